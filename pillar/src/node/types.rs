//! The shape of the built-in pillar. No field is optional: templates never test for null.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use saltern_model::{
    AddressRange, Cni, Digest, Family, NodeName, Roles, Secret,
    action::cluster::{EtcdPhase, Profile},
    bundle::{Blob, Image},
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Encrypted, EncryptionKey, registries::Registry};
use crate::config::{DataDirs, LocalStorage, Taint};

/// What stands under the reserved pillar key `saltern`.
#[derive(Debug, Clone, Serialize)]
pub struct Pillar {
    pub name: NodeName,
    pub roles: Roles,
    pub node: Node,
    pub cluster: Cluster,
    pub networks: Networks,
    pub volumes: LocalStorage,
    pub api: Api,
    pub etcd: Etcd,
    pub kubeadm: Kubeadm,
    /// By unit name.
    pub components: BTreeMap<&'static str, Component>,
    pub audit: Audit,
    /// Empty on nodes outside the control plane.
    pub extra_files: BTreeMap<String, String>,
    /// By port (`api`, `ssh`). A port that is not named is open.
    pub access: BTreeMap<&'static str, Vec<IpNet>>,
    /// `HTTP_PROXY` and the like, for containerd.
    pub proxy_environment: BTreeMap<&'static str, String>,
    /// By the name of each one's folder in containerd's `certs.d`.
    pub registries: BTreeMap<String, Registry>,
    /// As containerd's configuration has them.
    pub registry_logins: Map<String, Value>,
    pub drift: Drift,
    pub bundle: Bundle,
    /// Certificates and public keys that everyone may know.
    pub public: Public,
    /// The leaves that the master will sign for this node, and no others.
    pub certificates: BTreeMap<String, Profile>,
    pub private: Private,
}

#[derive(Debug, Clone, Serialize)]
pub struct Node {
    /// The primary address, or a marked placeholder where it is not known yet.
    pub address: String,
    pub addresses: Vec<IpAddr>,
    pub workload_addresses: Vec<IpAddr>,
    /// Those two, and the VIPs that it may hold.
    pub node_port_addresses: BTreeSet<IpNet>,
    pub pod_cidrs: Vec<IpNet>,
    /// The cluster's pod ranges that have those, and its pods' resolver. In a renumbering, these two change
    /// when the node moves.
    pub cluster_cidrs: Vec<IpNet>,
    pub dns_address: IpAddr,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub data_dirs: DataDirs,
    pub cgroup_v1: bool,
    /// False until its saltern has been upgraded from 0.1.
    pub has_addons: bool,
    /// The host's resolvers that pods can reach.
    pub nameservers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
}

/// What an adoption means for this node.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Kubeadm {
    /// It made the cluster. Its API servers have no certificate for a loopback address.
    pub made_the_cluster: bool,
    /// Some node has its kubelet, whose certificate no API server can verify.
    pub has_kubelets: bool,
    pub had_this_node: bool,
    pub is_retired: bool,
    /// The components that are still its pods here.
    pub runs: Vec<&'static str>,
    /// For each static pod that is being handed over, the address that it must give up.
    pub stops: BTreeMap<&'static str, String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Cluster {
    pub name: String,
    /// Whether saltern deploys CoreDNS.
    pub has_dns: bool,
    pub domain: String,
    pub dns_address: IpAddr,
}

#[derive(Debug, Clone, Serialize)]
pub struct Networks {
    /// In a renumbering, the former ranges follow in these two.
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    /// Of pods and services, the primary one first.
    pub families: Vec<Family>,
    pub cni: Cni,
    /// Of pods' interfaces.
    pub mtu: u32,
    /// Whether saltern enforces NetworkPolicy.
    pub policy: bool,
    pub load_balancers: Vec<AddressRange>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Api {
    /// Empty for none.
    pub name: String,
    pub vips: Vec<IpAddr>,
    /// `saltern-proxy` on this node.
    pub url: String,
    /// Whether any node runs an API server yet.
    pub exists: bool,
    /// At most one of each family, also in a renumbering.
    pub service_ranges: Vec<IpNet>,
    /// What this node's API server stores in. Empty until there is a voter for it.
    pub etcd_servers: Vec<String>,
    /// Whether the operator's flags choose this API server's authorizers, in place of saltern's file.
    pub own_authorizers: bool,
    /// Fingerprints of the certificates that this node's API server must refuse.
    pub blocked: Vec<Digest>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Etcd {
    pub phase: EtcdPhase,
    pub membership: String,
    pub peer_url: String,
    pub client_url: String,
    pub initial_cluster: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Component {
    pub enabled: bool,
    /// A flag with no values removes saltern's default.
    pub args: BTreeMap<String, Vec<String>>,
    pub config: Overrides,
}

/// An operator's changes to a configuration file, with the nulls that remove defaults set apart.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Overrides {
    pub set: Map<String, Value>,
    pub unset: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Audit {
    pub enabled: bool,
    /// Empty for the built-in one.
    pub policy: Map<String, Value>,
    pub max_age_days: u32,
    pub max_size_mib: u32,
    pub max_backups: u32,
}

#[derive(Debug, Clone, Serialize)]
pub struct Drift {
    pub interval_seconds: u64,
    pub repair: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Bundle {
    pub versions: BTreeMap<String, String>,
    pub binaries: BTreeMap<String, Binary>,
    pub images: BTreeMap<String, Image>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Binary {
    pub directory: String,
    pub path: String,
    pub blob: Blob,
}

/// All in PEM. Where there are several, the first is the one in use.
#[derive(Debug, Clone, Serialize)]
pub struct Public {
    pub kubernetes_ca: String,
    pub etcd_ca: String,
    pub front_proxy_ca: String,
    /// The intermediate that signs for Kubernetes' CSR API.
    pub signing_ca: String,
    /// That, and during a rotation the other one.
    pub trusted_signing_cas: String,
    pub service_account_keys: String,
}

/// The shared keys of this node's roles: `{}` for a worker.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Private {
    ControlPlane(SharedKeys),
    Nothing {},
}

#[derive(Debug, Clone, Serialize)]
pub struct SharedKeys {
    pub service_account_key: Secret,
    pub signing_key: Secret,
    /// The first encrypts; all decrypt.
    pub encryption_keys: Vec<EncryptionKey>,
    pub also_encrypted: Vec<Encrypted>,
    /// Those two, as the API server's configuration has them.
    pub encrypted_resources: Vec<Value>,
}

/// What the cluster-wide plan knows besides, under `saltern:fleet`.
#[derive(Debug, Clone, Serialize)]
pub struct Fleet {
    pub size: usize,
    /// Where clients outside the cluster reach the API.
    pub api_url: String,
    /// Every taint that saltern sets on some node.
    pub taint_keys: Vec<String>,
    /// Fingerprints of the still valid certificates of removed machines.
    pub blocked: Vec<Digest>,
}
