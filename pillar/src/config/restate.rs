//! The one edit that saltern makes to an operator's file.

use super::parse;

/// `text` with a `kubernetes.version` that accepts `version`, and no other byte changed. A field that
/// names only a minor version goes on doing so. Nothing, if that cannot be done.
pub fn with_version(text: &str, version: &str) -> Option<String> {
    let mut wanted = parse("", text).ok()?.config;
    if wanted.kubernetes.accepts(version) {
        return Some(text.into());
    }
    let old = wanted.kubernetes.version.take()?;
    let new = version.split('.').take(old.split('.').count()).collect::<Vec<_>>().join(".");
    wanted.kubernetes.version = Some(new.clone());
    // The number may stand in comments and other fields too: the parser tells which is the one.
    text.match_indices(&old)
        .map(|(at, _)| [&text[..at], &new, &text[at + old.len()..]].concat())
        .find(|edited| parse("", edited).is_ok_and(|parsed| parsed.config == wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_field_changes_and_it_keeps_its_precision() {
        let file = |version| {
            format!(
                "# since 1.33.4\nnodeDefaults: {{labels: {{was: 1.33.4}}}}\nkubernetes: {{version: {version}}}\n"
            )
        };
        for (old, new) in
            [("1.33.4", "1.34.3"), ("'1.33'", "'1.34'"), ("v1.33.4", "v1.34.3"), ("1.34", "1.34")]
        {
            assert_eq!(with_version(&file(old), "1.34.3"), Some(file(new)));
        }
        assert_eq!(with_version("name: demo\n", "1.34.3").unwrap(), "name: demo\n");
    }
}
