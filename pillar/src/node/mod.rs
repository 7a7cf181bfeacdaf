//! One node's pillar, from the config, the inventory, the keys and its facts. Nothing else has a say:
//! the cluster's own state is never an input, so a half-built cluster cannot change a node's roles.

mod certificates;
mod encryption;
mod kubeadm;
pub mod placeholder;
mod registries;
mod types;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

pub use encryption::{Encrypted, EncryptionKey, Provider, encrypted_resources};
use ipnet::IpNet;
use saltern_model::{
    Cni, Digest, Expectation, Facts, Family, NodeName, Role, Secret,
    action::cluster::EtcdPhase,
    bundle::{BINARIES, CRICTL, ETCDUTL, HELM, Manifest},
    ports,
};
use serde_json::{Map, Value};
pub use types::*;

use crate::{
    config::{self, Config, NodeSettings, Taint},
    inventory::{Entry, Inventory},
    renumber,
};

/// The cluster's keys, as far as any node may see them.
#[derive(Debug, Clone)]
pub struct Keys {
    pub public: Public,
    pub shared: SharedKeys,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub config: &'a Config,
    pub inventory: &'a Inventory,
    pub keys: &'a Keys,
    pub manifest: &'a Manifest,
    pub name: &'a NodeName,
    pub entry: &'a Entry,
    pub facts: &'a Facts,
    /// The certificates of removed machines, by fingerprint, and when each expires.
    pub blocked: &'a BTreeMap<Digest, i64>,
}

impl Pillar {
    pub fn new(inputs: Inputs) -> Self {
        let Inputs { config, inventory, keys, manifest, name, entry, facts, blocked } = inputs;
        let settings = config.settings(name);
        let control_plane = entry.roles.contains(&Role::ControlPlane);
        let own_authorizers = control_plane && config.kubernetes.has_own_authorizers();
        let (used, own) = (renumber::in_use(config, inventory), renumber::of_node(config, inventory, name));
        let mut families: Vec<_> = used.services.iter().map(|range| Family::of(range.addr())).collect();
        families.sort_by_key(|family| *family != config.networks.primary_family());
        families.dedup();
        let extra_files = config.kubernetes.extra_files.iter().filter(|_| control_plane);
        let access = [("api", &config.access.api), ("ssh", &config.access.ssh)];
        let reachable = |server: &IpAddr| families.contains(&Family::of(*server));
        Self {
            name: name.clone(),
            roles: entry.roles.clone(),
            node: Node {
                address: entry.addresses.first().map_or_else(|| unknown_address(name), IpAddr::to_string),
                addresses: entry.addresses.clone(),
                workload_addresses: entry.workload_addresses.clone(),
                node_port_addresses: node_port_addresses(config, entry)
                    .into_iter()
                    .map(IpNet::from)
                    .collect(),
                pod_cidrs: entry.pod_cidrs.clone(),
                dns_address: own.dns_address(),
                cluster_cidrs: own.pods,
                labels: labels(config, name, entry),
                taints: taints(config, name, entry),
                data_dirs: settings.data_dirs.clone(),
                cgroup_v1: facts.cgroup_v1,
                has_addons: !facts.lacks_addons,
                nameservers: facts.nameservers.iter().copied().filter(reachable).take(3).collect(),
                search_domains: facts.search_domains.clone(),
            },
            cluster: Cluster {
                name: config.name.clone(),
                has_dns: config.kubernetes.coredns_enabled,
                domain: config.kubernetes.cluster_domain.clone(),
                dns_address: renumber::dns_address(config, inventory),
            },
            networks: Networks {
                pods: used.pods,
                services: used.services.clone(),
                families,
                cni: config.networks.cni,
                mtu: pod_mtu(config, entry, facts),
                policy: config.networks.policy,
                load_balancers: config.networks.load_balancers.clone(),
            },
            volumes: config.volumes.clone(),
            api: Api {
                name: config.api.name.clone().unwrap_or_default(),
                vips: config.api.vips.clone(),
                url: format!("https://127.0.0.1:{}", ports::API_PROXY),
                exists: api_exists(inventory),
                service_ranges: renumber::of_api_servers(config, inventory),
                etcd_servers: if control_plane { etcd_servers(inventory, entry) } else { Vec::new() },
                own_authorizers,
                blocked: blocked.keys().copied().filter(|_| control_plane && !own_authorizers).collect(),
            },
            etcd: etcd(name, entry),
            kubeadm: Kubeadm::new(inventory, entry),
            components: components(config, settings, entry),
            audit: config.kubernetes.audit.as_ref().map(audit).unwrap_or_default(),
            extra_files: extra_files.map(|(name, file)| (name.clone(), file.content.clone())).collect(),
            access: access.into_iter().filter_map(|(port, list)| Some((port, list.clone()?))).collect(),
            proxy_environment: proxy_environment(config, inventory),
            registries: registries::all(config),
            registry_logins: registries::logins(config),
            drift: Drift { interval_seconds: config.drift.interval.as_secs(), repair: config.drift.repair },
            bundle: bundle(manifest),
            public: keys.public.clone(),
            certificates: certificates::profiles(config, &used.services, name, entry),
            private: if control_plane {
                Private::ControlPlane(keys.shared.clone())
            } else {
                Private::Nothing {}
            },
        }
    }

    /// The pillar as templates see it.
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("the pillar's maps are all keyed by text")
    }

    /// The secrets that this pillar holds. A plan carries its secrets, so it must get no others.
    pub fn secrets(&self, config: &Config) -> Vec<Secret> {
        let text = LazyCell::new(|| self.to_value().to_string());
        let held =
            |secret: &Secret| text.contains(Value::from(secret.expose()).to_string().trim_matches('"'));
        let mut secrets: Vec<_> = config.secrets().into_iter().filter(held).collect();
        if let Private::ControlPlane(keys) = &self.private {
            secrets.extend([keys.service_account_key.clone(), keys.signing_key.clone()]);
            let all = keys.encryption_keys.iter().chain(keys.also_encrypted.iter().flat_map(|it| &it.keys));
            secrets
                .extend(all.filter(|key| key.provider != Provider::Identity).map(|key| key.secret.clone()));
        }
        secrets
    }
}

impl Fleet {
    pub fn new(config: &Config, inventory: &Inventory, blocked: Vec<Digest>) -> Self {
        let taints = inventory.nodes.keys().flat_map(|name| &config.settings(name).taints);
        let keys: BTreeSet<_> =
            taints.map(|taint| taint.key.clone()).chain([role_key(Role::ControlPlane)]).collect();
        let size = inventory.nodes.values().filter(|entry| !entry.roles.is_empty()).count();
        Self { size, api_url: api_url(config, inventory), taint_keys: keys.into_iter().collect(), blocked }
    }
}

/// By its endpoint, or else its name, or else its VIP, or else the first node that serves it.
fn api_url(config: &Config, inventory: &Inventory) -> String {
    if let Some(endpoint) = &config.api.endpoint {
        return format!("https://{endpoint}");
    }
    let mut servers = inventory.nodes.values().filter(|entry| serves_api(inventory, entry));
    let address = config.api.vips.first().or_else(|| servers.find_map(|entry| entry.addresses.first()));
    match (&config.api.name, address) {
        (Some(name), _) => format!("https://{name}:{}", ports::API),
        (None, Some(address)) => format!("https://{}", SocketAddr::new(*address, ports::API)),
        (None, None) => format!("https://<the API's address, not yet known>:{}", ports::API),
    }
}

fn node_port_addresses(config: &Config, entry: &Entry) -> Vec<IpAddr> {
    let vips = config.api.vips.iter().filter(|_| entry.roles.contains(&Role::ControlPlane));
    entry.addresses.iter().chain(&entry.workload_addresses).chain(vips).copied().collect()
}

/// What preflight is to check a machine against, before it becomes this node.
pub fn expectation(config: &Config, name: &NodeName, entry: &Entry, manifest: &Manifest) -> Expectation {
    let dirs = config.settings(name).data_dirs.clone();
    let etcd = entry.roles.contains(&Role::Etcd).then_some(dirs.etcd);
    Expectation {
        roles: entry.roles.clone(),
        pods: config.networks.pods.clone(),
        services: config.networks.services.clone(),
        cni: config.networks.cni,
        kube_proxy: config.kubernetes.proxy_enabled,
        policy: config.networks.policy,
        libraries: manifest.libraries.clone(),
        glibc: manifest.glibc.clone(),
        data_dirs: etcd.into_iter().chain([dirs.containerd, dirs.kubelet]).collect(),
        addresses: entry.addresses.clone(),
        workload_addresses: entry.workload_addresses.clone(),
        vips: config.api.vips.clone(),
        names_api: config.api.name.is_some(),
        load_balancers: Vec::new(),
        peers: Vec::new(),
        nodes: Vec::new(),
    }
}

fn role_key(role: Role) -> String {
    format!("node-role.kubernetes.io/{role}")
}

/// The labels that the master keeps on the Node object.
pub fn labels(config: &Config, name: &NodeName, entry: &Entry) -> BTreeMap<String, String> {
    let roles = entry.roles.iter().filter(|role| **role != Role::Master);
    let settings = config.settings(name);
    // Workers stay in: in a cluster whose nodes have every role, none would be left.
    let is_excluded = entry.roles.contains(&Role::ControlPlane)
        && !entry.roles.contains(&Role::Worker)
        && !settings.stays_in_load_balancers;
    let keys = roles
        .map(|role| role_key(*role))
        .chain(is_excluded.then(|| config::EXCLUDE_FROM_LOAD_BALANCERS.into()));
    keys.map(|key| (key, String::new())).chain(settings.labels.clone()).collect()
}

/// The taints that the master keeps on the Node object. Only a worker takes ordinary pods.
pub fn taints(config: &Config, name: &NodeName, entry: &Entry) -> Vec<Taint> {
    let mut taints = config.settings(name).taints.clone();
    let reserved =
        Taint { key: role_key(Role::ControlPlane), value: String::new(), effect: "NoSchedule".into() };
    let is_given = taints.iter().any(|taint| taint.key == reserved.key && taint.effect == reserved.effect);
    if !entry.roles.contains(&Role::Worker) && !is_given {
        taints.push(reserved);
    }
    taints
}

pub fn dns_address(config: &Config) -> IpAddr {
    nth_address(&config.networks.services[0], 10)
}

pub fn nth_address(range: &IpNet, n: u8) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => IpAddr::V4((first.to_bits() | u32::from(n)).into()),
        IpAddr::V6(first) => IpAddr::V6((first.to_bits() | u128::from(n)).into()),
    }
}

/// An HTTPS URL on the node's primary address.
pub fn url(entry: &Entry, port: u16) -> Option<String> {
    entry.addresses.first().map(|address| format!("https://{}", SocketAddr::new(*address, port)))
}

/// Whether etcd on this node has a vote, and so may be given clients.
pub fn votes(entry: &Entry) -> bool {
    entry.etcd.phase.founds() || entry.etcd.phase == EtcdPhase::Voter
}

/// Whether some node is meant to run an API server by now.
pub fn api_exists(inventory: &Inventory) -> bool {
    inventory.nodes.values().any(|entry| serves_api(inventory, entry))
}

pub fn serves_api(inventory: &Inventory, entry: &Entry) -> bool {
    entry.roles.contains(&Role::ControlPlane) && !etcd_servers(inventory, entry).is_empty()
}

/// An API server beside an etcd member uses that one alone, so that joins elsewhere do not restart it.
fn etcd_servers(inventory: &Inventory, entry: &Entry) -> Vec<String> {
    if entry.roles.contains(&Role::Etcd) && votes(entry) {
        return vec![format!("https://127.0.0.1:{}", ports::ETCD_CLIENT)];
    }
    if entry.roles.contains(&Role::Etcd) && !entry.has_served {
        return Vec::new();
    }
    let voters = inventory.nodes.values().filter(|other| votes(other) && other.roles.contains(&Role::Etcd));
    voters.filter_map(|voter| url(voter, ports::ETCD_CLIENT)).collect()
}

fn unknown_address(name: &NodeName) -> String {
    format!("<the address of {name}, not yet known>")
}

fn etcd(name: &NodeName, entry: &Entry) -> Etcd {
    let url = |port| url(entry, port).unwrap_or_else(|| format!("https://{}:{port}", unknown_address(name)));
    let initial_cluster = match entry.etcd.phase {
        EtcdPhase::Learner => entry.etcd.initial_cluster.clone(),
        _ => format!("{name}={}", url(ports::ETCD_PEER)),
    };
    Etcd {
        phase: entry.etcd.phase,
        membership: entry.etcd.tag.clone(),
        peer_url: url(ports::ETCD_PEER),
        client_url: url(ports::ETCD_CLIENT),
        initial_cluster,
    }
}

/// The control plane's settings may hold credentials, so a node gets only those of its own roles.
fn components(config: &Config, settings: &NodeSettings, entry: &Entry) -> BTreeMap<&'static str, Component> {
    let kubernetes = &config.kubernetes;
    let control_plane = entry.roles.contains(&Role::ControlPlane);
    let kubelet = config::Component {
        extra_args: settings.kubelet_args.clone(),
        config: settings.kubelet_config.clone(),
    };
    let containerd = config::Component { config: settings.containerd_config.clone(), ..Default::default() };
    let mut api_server = kubernetes.api_server.clone();
    if !kubernetes.has_own_authorizers() {
        // saltern's file has the same modes, and the API server does not start with both.
        api_server.extra_args.remove("authorization-mode");
    }
    let all = [
        ("etcd", entry.roles.contains(&Role::Etcd), &kubernetes.etcd),
        ("kube-apiserver", control_plane, &api_server),
        ("kube-controller-manager", control_plane, &kubernetes.controller_manager),
        ("kube-scheduler", control_plane, &kubernetes.scheduler),
        ("kube-proxy", kubernetes.proxy_enabled, &kubernetes.proxy),
        ("kubelet", true, &kubelet),
        ("containerd", true, &containerd),
    ];
    let unset = config::Component::default();
    all.into_iter()
        .map(|(unit, enabled, given)| {
            let given = if enabled { given } else { &unset };
            (
                unit,
                Component { enabled, args: given.extra_args.clone(), config: Overrides::new(&given.config) },
            )
        })
        .collect()
}

impl Overrides {
    fn new(patch: &Map<String, Value>) -> Self {
        let mut overrides = Self::default();
        for (key, value) in patch {
            match value {
                Value::Null => overrides.unset.push(vec![key.clone()]),
                Value::Object(inner) => {
                    let Self { set, unset } = Self::new(inner);
                    overrides.set.insert(key.clone(), set.into());
                    overrides.unset.extend(unset.into_iter().map(|path| [vec![key.clone()], path].concat()));
                }
                other => drop(overrides.set.insert(key.clone(), other.clone())),
            }
        }
        overrides
    }
}

fn audit(audit: &config::Audit) -> Audit {
    Audit {
        enabled: true,
        policy: Overrides::new(
            &audit.policy.as_ref().and_then(Value::as_object).cloned().unwrap_or_default(),
        )
        .set,
        max_age_days: audit.max_age_days,
        max_size_mib: audit.max_size_mib,
        max_backups: audit.max_backups,
    }
}

/// `networks.mtu` is the underlay's, as an interface's is, so VXLAN's headers come off either.
fn pod_mtu(config: &Config, entry: &Entry, facts: &Facts) -> u32 {
    let interfaces = entry.workload_addresses.iter().filter_map(|address| facts.interface_with(*address));
    let underlay = config.networks.mtu.or(interfaces.map(|interface| interface.mtu).min()).unwrap_or(1500);
    match config.networks.cni {
        Cni::Vxlan if entry.workload_addresses.iter().any(IpAddr::is_ipv6) => underlay.saturating_sub(70),
        Cni::Vxlan => underlay.saturating_sub(50),
        Cni::Routed | Cni::None => underlay,
    }
}

fn proxy_environment(config: &Config, inventory: &Inventory) -> BTreeMap<&'static str, String> {
    let proxies = [("HTTP_PROXY", &config.proxies.http), ("HTTPS_PROXY", &config.proxies.https)];
    let mut environment: BTreeMap<_, _> =
        proxies.into_iter().filter_map(|(variable, url)| Some((variable, url.clone()?))).collect();
    if !environment.is_empty() {
        environment.insert("NO_PROXY", crate::proxy::no_proxy(config, inventory).join(","));
    }
    environment
}

fn bundle(manifest: &Manifest) -> Bundle {
    let binary = |(name, project): &(&str, &str)| {
        let directory = match *project {
            "cni" => "/opt/cni/bin".to_owned(),
            // A container that outlives an upgrade goes on calling runc where it was started from.
            "runc" => "/opt/saltern/runc".to_owned(),
            // In mid-upgrade a project's binaries differ, and each has a version under its own name.
            _ => format!(
                "/opt/saltern/{project}-{}",
                manifest.versions.get(*name).or(manifest.versions.get(*project))?
            ),
        };
        let blob = *manifest.binaries.get(*name)?;
        Some(((*name).to_owned(), Binary { path: format!("{directory}/{name}"), directory, blob }))
    };
    Bundle {
        versions: manifest.versions.clone(),
        binaries: BINARIES.iter().chain([&ETCDUTL, &CRICTL, &HELM]).filter_map(binary).collect(),
        images: manifest.images.clone(),
    }
}
