//! Which leaves a node is entitled to, and what each says.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use saltern_model::{
    NodeName, Role,
    action::cluster::{Issuer, Profile},
};

use super::nth_address;
use crate::{config::Config, inventory::Entry};

const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), IpAddr::V6(std::net::Ipv6Addr::LOCALHOST)];

pub fn profiles(
    config: &Config,
    services: &[IpNet],
    name: &NodeName,
    entry: &Entry,
) -> BTreeMap<String, Profile> {
    use Issuer::{Etcd, FrontProxy, Kubernetes};

    let kubelet = format!("system:node:{name}");
    // A node may choose its own name. The API server reaches kubelets by address, and needs none.
    let own_names = Vec::from_iter((!is_clusters_name(config, name.as_str())).then(|| name.to_string()));
    let local_names = vec![name.to_string(), "localhost".into()];
    let local_addresses = [&entry.addresses[..], &LOOPBACK].concat();
    let mut profiles = vec![
        Profile::client("kubelet", Kubernetes, &kubelet, "system:nodes"),
        Profile::server("kubelet-server", Kubernetes, &kubelet, own_names, entry.addresses.clone()),
    ];
    if config.kubernetes.proxy_enabled {
        profiles.push(Profile::client("kube-proxy", Kubernetes, "system:kube-proxy", ""));
    }
    if entry.roles.contains(&Role::Etcd) {
        // etcd dials itself and its peers with the certificates that it serves with.
        let member = |profile| Profile {
            client: true,
            ..Profile::server(profile, Etcd, name.as_str(), local_names.clone(), local_addresses.clone())
        };
        let health = Profile::client("etcd-healthcheck-client", Etcd, "kube-etcd-healthcheck-client", "");
        profiles.extend([member("etcd-server"), member("etcd-peer"), health]);
    }
    if entry.roles.contains(&Role::ControlPlane) {
        let (names, addresses) = api_names(config, services, local_names, local_addresses);
        profiles.extend([
            Profile::server("apiserver", Kubernetes, "kube-apiserver", names, addresses),
            Profile::client("apiserver-kubelet-client", Kubernetes, "kube-apiserver-kubelet-client", ""),
            Profile::client("apiserver-etcd-client", Etcd, "kube-apiserver-etcd-client", ""),
            Profile::client("front-proxy-client", FrontProxy, "front-proxy-client", ""),
            Profile::client("controller-manager", Kubernetes, "system:kube-controller-manager", ""),
            Profile::client("scheduler", Kubernetes, "system:kube-scheduler", ""),
            Profile::client("addons", Kubernetes, "saltern:addons", ""),
            Profile::client("admin", Kubernetes, "kubernetes-admin", "system:masters"),
        ]);
        if !config.api.vips.is_empty() {
            profiles.push(Profile::client("vip", Kubernetes, "saltern:vip", ""));
        }
    }
    profiles.into_iter().map(|profile| (profile.name.clone(), profile)).collect()
}

/// Whether whoever has a serving certificate for this name could pass for the API, or for a Service.
fn is_clusters_name(config: &Config, name: &str) -> bool {
    let fits = |api: &String| match api.strip_prefix("*.") {
        Some(domain) => name.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => api.eq_ignore_ascii_case(name),
    };
    let service = format!(".svc.{}", config.kubernetes.cluster_domain);
    api_names(config, &[], vec!["localhost".into()], Vec::new()).0.iter().any(fits)
        || name.ends_with(".svc")
        || name.ends_with(&service)
}

fn api_names(
    config: &Config,
    services: &[IpNet],
    mut names: Vec<String>,
    mut addresses: Vec<IpAddr>,
) -> (Vec<String>, Vec<IpAddr>) {
    names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from));
    names.push(format!("kubernetes.default.svc.{}", config.kubernetes.cluster_domain));
    names.extend(config.api.name.clone());
    addresses.extend(services.iter().map(|range| nth_address(range, 1)));
    addresses.extend(&config.api.vips);
    for extra in config.api.other_names() {
        match extra.parse() {
            Ok(address) => addresses.push(address),
            Err(_) => names.push(extra.into()),
        }
    }
    (names, addresses)
}
