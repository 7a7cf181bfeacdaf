//! Which parts of a config must never be shown.

use saltern_model::Secret;
use serde_json::{Map, Value};

use super::Config;

impl Config {
    pub fn secrets(&self) -> Vec<Secret> {
        let kubernetes = &self.kubernetes;
        let mut found: Vec<&str> = Vec::new();
        found.extend(
            [&self.proxies.http, &self.proxies.https].into_iter().flatten().filter_map(|url| password(url)),
        );
        found.extend(
            self.registries.values().filter_map(|registry| Some(registry.login.as_ref()?.1.expose())),
        );
        found.extend(self.backup.s3.iter().filter_map(|s3| Some(s3.login.as_ref()?.1.expose())));
        found.extend(self.api.dns.iter().map(|dns| dns.secret.expose()));
        found.extend(
            kubernetes.extra_files.values().filter(|file| file.secret).map(|file| file.content.as_str()),
        );

        let components = [
            &kubernetes.api_server,
            &kubernetes.controller_manager,
            &kubernetes.scheduler,
            &kubernetes.etcd,
            &kubernetes.proxy,
        ];
        let settings = || self.nodes.values().map(|node| &node.settings).chain([&self.node_defaults]);
        let flags = components.into_iter().flat_map(|component| &component.extra_args);
        for (flag, values) in flags.chain(settings().flat_map(|settings| &settings.kubelet_args)) {
            found.extend(values.iter().filter_map(|value| secret_part(flag, value)));
        }
        in_object(&kubernetes.proxy.config, &mut found);
        for settings in settings() {
            in_object(&settings.containerd_config, &mut found);
            in_object(&settings.kubelet_config, &mut found);
        }
        found.sort_unstable();
        found.dedup();
        found.into_iter().filter(|text| !text.is_empty()).map(Secret::new).collect()
    }
}

/// The password in a URL, as it was typed.
pub(super) fn password(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1).filter(|password| !password.is_empty())
}

pub(super) fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let endings = ["password", "passphrase", "secret", "token", "authorization", "-key"];
    // etcd's `auth-token` names a kind of token; containerd's `auth` is a registry's login.
    name == "auth" || (name != "auth-token" && endings.iter().any(|end| name.ends_with(end)))
}

/// What is secret in the value of a flag or setting, going by its name.
pub(super) fn secret_part<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let is_path_or_switch = value.starts_with("/etc/") || matches!(value, "" | "true" | "false");
    if sounds_secret(name) && !is_path_or_switch { Some(value) } else { password(value) }
}

fn in_object<'a>(object: &'a Map<String, Value>, found: &mut Vec<&'a str>) {
    object.iter().for_each(|(name, value)| in_value(name, value, found));
}

fn in_value<'a>(name: &str, value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.extend(secret_part(name, text)),
        Value::Array(items) => items.iter().for_each(|item| in_value(name, item, found)),
        Value::Object(object) => in_object(object, found),
        _ => {}
    }
}
