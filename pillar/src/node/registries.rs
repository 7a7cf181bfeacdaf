//! `registries`, in the terms of containerd's `certs.d`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::config::{
    Config,
    registries::{ANY, host_of},
};

const DOCKER_HUB: [&str; 2] = ["docker.io", "registry-1.docker.io"];

#[derive(Debug, Clone, Serialize)]
pub struct Registry {
    /// In PEM. Empty for none.
    pub ca: String,
    pub mirrors: Vec<Mirror>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Mirror {
    pub url: String,
    /// The registry whose CA is trusted for it. Empty for none.
    pub ca_of: String,
    /// Whether the URL is the API's root, to which containerd must not add `/v2`.
    pub is_api_root: bool,
}

/// By the name of each one's folder.
pub fn all(config: &Config) -> BTreeMap<String, Registry> {
    let mirror = |url: &String| {
        let listed = config.registries.get_key_value(host_of(url)).filter(|(_, it)| it.ca.is_some());
        Mirror {
            url: url.clone(),
            ca_of: listed.map(|(host, _)| host.clone()).unwrap_or_default(),
            is_api_root: url.split('/').skip(3).any(|part| part == "v2"),
        }
    };
    let mut all = BTreeMap::new();
    for (host, registry) in &config.registries {
        let folder = if host == ANY { "_default" } else { host };
        let mirrors = registry.mirrors.iter().map(mirror).collect();
        all.insert(folder.into(), Registry { ca: registry.ca.clone().unwrap_or_default(), mirrors });
    }
    all
}

/// The `configs` of containerd's CRI plugin, which go by the host that it dials.
pub fn logins(config: &Config) -> Map<String, Value> {
    let mut logins = Map::new();
    for (host, (username, password)) in
        config.registries.iter().filter_map(|(host, it)| Some((host, it.login.as_ref()?)))
    {
        let dialled = if host == DOCKER_HUB[0] { DOCKER_HUB[1] } else { host };
        logins.insert(dialled.into(), json!({"auth": {"username": username, "password": password}}));
    }
    logins
}
