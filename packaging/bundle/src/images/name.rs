//! Images' names, as the kubelet completes them.

/// `nginx` is `docker.io/library/nginx:latest`. `None` if it is no name of an image.
pub fn full_name(name: &str) -> Option<String> {
    let (name, digest) = name.split_once('@').map_or((name, None), |(name, digest)| (name, Some(digest)));
    let names_registry = |host: &str| host.contains(['.', ':']) || host == "localhost";
    let (host, rest) =
        name.split_once('/').filter(|(host, _)| names_registry(host)).unwrap_or(("docker.io", name));
    let host = if host == "index.docker.io" { "docker.io" } else { host };
    let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let library = if host == "docker.io" && !path.contains('/') { "library/" } else { "" };

    let is_word = |text: &str, more: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    let is_valid = is_word(host, ".-:")
        && path.split('/').all(|part| is_word(part, "._-") && part == part.to_lowercase())
        && is_word(tag, "._-")
        && digest.is_none_or(|digest| is_word(digest, ":"))
        && host.len() + path.len() < 255
        && tag.len() <= 128;
    is_valid.then(|| match digest {
        Some(digest) => format!("{host}/{library}{path}@{digest}"),
        None => format!("{host}/{library}{path}:{tag}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_completed_and_a_wrong_one_refused() {
        for (given, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("team/app:1.0", "docker.io/team/app:1.0"),
            ("index.docker.io/app:V1", "docker.io/library/app:V1"),
            ("localhost/app:1", "localhost/app:1"),
            ("registry.example:5000/app", "registry.example:5000/app:latest"),
            ("a.example/app:1@sha256:ab", "a.example/app@sha256:ab"),
        ] {
            assert_eq!(full_name(given).as_deref(), Some(full));
        }
        assert_eq!(["", "App:1", "-rf", "a b", "a/", "a:1:2"].map(full_name), [const { None }; 6]);
    }
}
