//! The `registries` section: where containerd pulls from, whom it trusts there, and as whom.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use saltern_model::Secret;
use url::Url;

use super::{Config, Fault, field::Field, syntax};

/// Stands for every registry that is not listed.
pub const ANY: &str = "*";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Registry {
    /// URLs that are tried in order, before the registry itself.
    pub mirrors: Vec<String>,
    /// In PEM, trusted for this host beside the system's.
    pub ca: Option<String>,
    /// The user and the password.
    pub login: Option<(String, Secret)>,
}

/// By host, with its port if it has one.
pub fn read(field: &Field, config: &Config) -> BTreeMap<String, Registry> {
    let mut registries = BTreeMap::new();
    for (name, field) in field.entries() {
        let [mirrors, ca, username, password] = field.section(["mirrors", "ca", "username", "password"]);
        if name == ANY && ![&ca, &username, &password].iter().all(|field| field.is_absent()) {
            field.fail("\"*\" takes only mirrors", "list the mirror's own host for its ca and login");
        }
        let login = [&username, &password].map(|field| field.text().filter(|text| !text.is_empty()));
        match login {
            [Some(_), None] => password.fail("missing", "give it, or take username out"),
            [None, Some(_)] => username.fail("missing", "give it, or take password out"),
            [Some(user), _] if user.contains(':') => {
                username.fail("it has a colon", "give the password apart")
            }
            _ => {}
        }
        let registry = Registry {
            mirrors: mirrors.list(mirror),
            ca: ca.parse_secret(certificates),
            login: login[0].zip(login[1]).map(|(user, password)| (user.into(), Secret::new(password))),
        };
        if let Some(host) = field.accept(name, host(name))
            && registries.insert(host, registry).is_some()
        {
            field.fail("this registry is given twice", "merge the two");
        }
    }
    let mut settings = config.nodes.values().map(|node| &node.settings).chain([&config.node_defaults]);
    if !registries.is_empty() && settings.any(|settings| has_older_form(&settings.containerd_config)) {
        field.fail(
            "containerd refuses this beside the registry mirrors or tls in a containerd.config",
            "move those here",
        );
    }
    registries
}

fn has_older_form(config: &serde_json::Map<String, serde_json::Value>) -> bool {
    let Some(plugins) = config.get("plugins") else { return false };
    let registry = &plugins["io.containerd.grpc.v1.cri"]["registry"];
    let mut configs = registry["configs"].as_object().into_iter().flat_map(|configs| configs.values());
    registry["mirrors"].is_object() || configs.any(|config| config["tls"].is_object())
}

/// The host of a mirror's URL, as it is listed for its own `ca` and login.
pub fn host_of(mirror: &str) -> &str {
    mirror.split('/').nth(2).unwrap_or(mirror)
}

fn host(text: &str) -> Result<String, Fault> {
    let fault = || {
        Fault::new(
            "is not a registry's host",
            "write it as images name it: registry.example or registry.example:5000",
        )
    };
    if text == ANY {
        return Ok(text.into());
    }
    without_brackets(text)?;
    let text = text.trim().to_ascii_lowercase();
    let (name, port) = text.rsplit_once(':').unwrap_or((text.as_str(), "443"));
    let is_host = syntax::dns_name(name).is_ok_and(|read| read == name);
    let is_port =
        port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok_and(|port| port != 0);
    if is_host && is_port { Ok(text.clone()) } else { Err(fault()) }
}

/// containerd 1.7 reads no bracket in a TOML table's key: it would ignore the mirrors, or not start.
fn without_brackets(host: &str) -> Result<(), Fault> {
    if host.starts_with('[') {
        return Err(Fault::new(
            "is an IPv6 address, which containerd 1.7 cannot read",
            "give the host's name",
        ));
    }
    Ok(())
}

fn mirror(text: &str) -> Result<String, Fault> {
    let fault = |cause| Fault::new(cause, "write https://HOST[:PORT][/PATH], and any login under that host");
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let scheme =
        syntax::choice(scheme, &["https", "http"]).map_err(|_| fault("is neither HTTPS nor HTTP"))?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    without_brackets(authority)?;
    let authority =
        host(authority).ok().filter(|host| host != ANY).ok_or_else(|| fault("is not a mirror's URL"))?;
    let url = format!("{scheme}://{authority}/{path}").trim_end_matches('/').to_owned();
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "-._/".contains(c));
    if is_plain && Url::parse(&url).is_ok() { Ok(url) } else { Err(fault("is not a mirror's URL")) }
}

/// Only the certificates are kept, each in lines of 64: an editor may have folded or indented them.
pub(super) fn certificates(text: &str) -> Result<String, Fault> {
    const ARMOUR: [&str; 2] = ["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"];
    let fault = |cause| Fault::new(cause, "paste the CA's certificate in PEM, after `ca: |`");
    if text.contains("PRIVATE KEY") {
        return Err(fault("holds a private key, which nodes must not get"));
    }
    let mut pem = String::new();
    for block in text.split(ARMOUR[0]).skip(1) {
        let body: String =
            block.split_once(ARMOUR[1]).ok_or_else(|| fault("is cut short"))?.0.split_whitespace().collect();
        STANDARD
            .decode(&body)
            .ok()
            .filter(|der| der.starts_with(&[0x30]))
            .ok_or_else(|| fault("is damaged"))?;
        let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        pem += &format!("{}\n{}\n{}\n", ARMOUR[0], lines.join("\n"), ARMOUR[1]);
    }
    if pem.is_empty() { Err(fault("is not a certificate")) } else { Ok(pem) }
}

#[cfg(test)]
mod tests {
    use crate::config::parse;

    #[test]
    fn hosts_mirrors_and_logins_are_read_as_people_write_them() {
        let text = "registries:\n  Docker.IO: {mirrors: 'mirror.example:5000/hub/, HTTP://192.0.2.5'}\n  \
            mirror.example:5000:\n    username: ada\n    password: 007\n    \
            ca: -----BEGIN CERTIFICATE----- MAMC AQA= -----END CERTIFICATE-----\n";
        let config = parse("c.yaml", text).unwrap().config;
        assert_eq!(
            config.registries["docker.io"].mirrors,
            ["https://mirror.example:5000/hub", "http://192.0.2.5"]
        );
        let mirror = &config.registries["mirror.example:5000"];
        assert_eq!(
            mirror.ca.as_deref(),
            Some("-----BEGIN CERTIFICATE-----\nMAMCAQA=\n-----END CERTIFICATE-----\n")
        );
        assert_eq!(mirror.login.as_ref().unwrap().1.expose(), "007");
        assert!(config.secrets().iter().any(|secret| secret.expose() == "007"));
        assert!(!config.resolved().to_string().contains("007"));
    }

    #[test]
    fn what_containerd_could_not_use_is_refused_and_no_password_is_quoted() {
        for (section, reason) in [
            ("{'https://r.example': {}}", "not a registry's host"),
            ("{'../etc': {}}", "not a registry's host"),
            ("{'r.example:+80': {}}", "not a registry's host"),
            ("{'[2001:db8::1]:5000': {}}", "IPv6"),
            ("{r.example: {mirrors: 'http://[2001:db8::1]'}}", "IPv6"),
            ("{r.example: {}, R.example: {}}", "given twice"),
            ("{r.example: {mirrors: 'https://ada:hush@m.example'}}", "not a mirror's URL"),
            ("{r.example: {mirrors: 'https://m.example/\"'}}", "not a mirror's URL"),
            ("{r.example: {password: hush}}", "missing"),
            ("{r.example: {ca: /etc/ssl/ca.pem}}", "not a certificate"),
            ("{r.example: {ca: '-----BEGIN PRIVATE KEY----- hush'}}", "private key"),
            ("{'*': {username: ada, password: hush}}", "only mirrors"),
        ] {
            let refusal = parse("c.yaml", &format!("registries: {section}")).unwrap_err().to_string();
            assert!(refusal.contains(reason) && !refusal.contains("hush"), "{section}: {refusal}");
        }
    }
}
