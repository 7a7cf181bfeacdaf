//! `cluster.yaml` once it is read: checked, with defaults filled in and ranges resolved.

mod backup;
pub mod components;
mod descriptions;
mod field;
mod foreign;
mod gates;
mod kubernetes;
mod metalk8s;
mod networks;
mod nodes;
mod pool;
mod problem;
mod protected;
mod read;
pub mod registries;
mod resolved;
mod restate;
mod schema;
mod secrets;
mod settings;
mod site;
mod storage;
mod syntax;
mod workable;
mod yaml;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use ipnet::IpNet;
use saltern_model::{AddressRange, Cni, NodeName, Roles, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::syntax::reserved;
pub use self::{
    backup::{Backup, S3},
    gates::{Gate, GatePlace},
    problem::{Fault, Problem, Problems},
    read::{Parsed, is_metalk8s, parse},
    restate::with_version,
    schema::schema,
    yaml::MAX_BYTES,
};

/// What stands for no file at all.
pub const DEFAULTS: &str = "# Every field is optional. After a change, run `saltern apply`.\napiVersion: saltern/v1\nkind: Cluster\n";

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub name: String,
    pub kubernetes: Kubernetes,
    pub networks: Networks,
    /// `storage.local`
    pub volumes: LocalStorage,
    pub api: Api,
    pub access: Access,
    pub proxies: Proxies,
    /// By host.
    pub registries: BTreeMap<String, registries::Registry>,
    /// `metrics.listen`. `None`: the master serves none.
    pub metrics: Option<std::net::SocketAddr>,
    pub drift: Drift,
    pub backup: Backup,
    /// In the order of the file.
    pub gates: Vec<Gate>,
    /// `certificates.lifetime`, of leaves. Default: a year.
    pub certificate_lifetime: Duration,
    /// What a node gets that is not listed. A listed node's settings already include these.
    pub node_defaults: NodeSettings,
    pub nodes: BTreeMap<NodeName, Node>,
}

impl Config {
    /// A node's settings, whether it is listed or not.
    pub fn settings(&self, name: &NodeName) -> &NodeSettings {
        self.nodes.get(name).map_or(&self.node_defaults, |node| &node.settings)
    }

    /// A node's roles: those spelled out here, or else those it was granted.
    pub fn roles<'a>(&'a self, name: &NodeName, granted: &'a Roles) -> &'a Roles {
        self.nodes.get(name).and_then(|node| node.roles.as_ref()).unwrap_or(granted)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Kubernetes {
    /// `1.34.3`, or `1.34` for any patch release. `None`: the bundle's.
    pub version: Option<String>,
    pub cluster_domain: String,
    pub api_server: Component,
    pub controller_manager: Component,
    pub scheduler: Component,
    pub etcd: Component,
    pub proxy: Component,
    /// `proxy.enabled`
    pub proxy_enabled: bool,
    /// `coreDNS.enabled`
    pub coredns_enabled: bool,
    /// `apiServer.audit`
    pub audit: Option<Audit>,
    /// `extraFiles`: text by file name, for `/etc/kubernetes/extra` on control-plane nodes.
    pub extra_files: BTreeMap<String, ExtraFile>,
}

impl Kubernetes {
    /// Whether the API server's flags ask for other authorizers than saltern's. It takes them from its
    /// flags or from one file, so saltern then cannot add the one that refuses removed machines.
    pub fn has_own_authorizers(&self) -> bool {
        self.api_server.extra_args.iter().any(|(flag, values)| match flag.as_str() {
            "authorization-mode" => values.join(",") != "Node,RBAC",
            flag => flag.starts_with("authorization-"),
        })
    }

    /// Whether a bundle of this version is what the config asks for.
    pub fn accepts(&self, version: &str) -> bool {
        let version = version.trim_start_matches('v');
        self.version
            .as_ref()
            .is_none_or(|wanted| version == wanted || version.starts_with(&format!("{wanted}.")))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Component {
    /// By flag, without its dashes. A flag may repeat; with no values, saltern's default is removed.
    pub extra_args: BTreeMap<String, Vec<String>>,
    /// Merged into the component's configuration file. Only `proxy` has one.
    pub config: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Audit {
    /// An audit `Policy` object. `None`: the built-in one.
    pub policy: Option<Value>,
    pub max_age_days: u32,
    pub max_size_mib: u32,
    pub max_backups: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ExtraFile {
    pub content: String,
    pub secret: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Networks {
    pub prefix: Vec<IpNet>,
    /// Empty: the first node's, which the inventory keeps.
    pub control_plane: Vec<IpNet>,
    /// Empty: the control plane's.
    pub workload_plane: Vec<IpNet>,
    /// One for each family, in the order of `services`.
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub node_mask_ipv4: u8,
    pub node_mask_ipv6: u8,
    pub cni: Cni,
    pub mtu: Option<u32>,
    /// Whether saltern enforces NetworkPolicy.
    pub policy: bool,
    pub load_balancers: Vec<AddressRange>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct LocalStorage {
    pub enabled: bool,
    pub directory: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Api {
    pub name: Option<String>,
    /// At most one of each family.
    pub vips: Vec<IpAddr>,
    pub extra_sans: Vec<String>,
    pub endpoint: Option<Endpoint>,
    /// `api.dns`
    pub dns: Option<DnsUpdate>,
}

impl Api {
    /// The names and addresses in the API's certificate that something other than saltern serves.
    pub fn other_names(&self) -> impl Iterator<Item = &str> {
        self.extra_sans.iter().chain(self.endpoint.iter().map(|it| &it.host)).map(String::as_str)
    }
}

/// The operator's own load balancer over the API servers.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Where the master keeps the API's records, by RFC 2136.
#[derive(Debug, Clone, PartialEq)]
pub struct DnsUpdate {
    pub server: std::net::SocketAddr,
    pub zone: String,
    pub ttl: u32,
    pub key_name: String,
    /// `hmac-sha256`, `hmac-sha384` or `hmac-sha512`.
    pub algorithm: String,
    /// In base64.
    pub secret: Secret,
}

/// A list that is absent leaves its port open.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Access {
    pub api: Option<Vec<IpNet>>,
    pub ssh: Option<Vec<IpNet>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Vec<String>,
}

/// `drift: {interval: 10m, repair: false}`
#[derive(Debug, Clone, PartialEq)]
pub struct Drift {
    pub interval: Duration,
    pub repair: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    /// `None`: all four for the first node, the token's or `worker` for any other.
    pub roles: Option<Roles>,
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<PodCidr>,
    /// Where `saltern up` finds it.
    pub ssh: Option<String>,
    pub settings: NodeSettings,
}

impl Node {
    pub fn fixed_pod_cidrs(&self) -> impl Iterator<Item = IpNet> {
        self.pod_cidrs
            .iter()
            .filter_map(|cidr| if let PodCidr::Fixed(net) = cidr { Some(*net) } else { None })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PodCidr {
    Fixed(IpNet),
    /// `/LEN`: the lowest free one of this length.
    Open(u8),
}

/// A label that saltern gives to a control-plane node that is no worker.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeSettings {
    pub labels: BTreeMap<String, String>,
    /// Whether a null removes [`EXCLUDE_FROM_LOAD_BALANCERS`].
    pub stays_in_load_balancers: bool,
    pub taints: Vec<Taint>,
    /// `kubelet.config`, over `kubernetes.kubelet.config`. A null removes one of saltern's defaults.
    pub kubelet_config: Map<String, Value>,
    /// `kubelet.extraArgs`, over `kubernetes.kubelet.extraArgs`.
    pub kubelet_args: BTreeMap<String, Vec<String>>,
    /// `containerd.config`, merged into `config.toml`.
    pub containerd_config: Map<String, Value>,
    pub data_dirs: DataDirs,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// `dataDirs`
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataDirs {
    pub etcd: String,
    pub containerd: String,
    pub kubelet: String,
}

impl Default for DataDirs {
    fn default() -> Self {
        Self {
            etcd: "/var/lib/etcd".into(),
            containerd: "/var/lib/containerd".into(),
            kubelet: "/var/lib/kubelet".into(),
        }
    }
}
