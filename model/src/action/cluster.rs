//! The arguments of the state functions that are saltern's own.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{AddressRange, Cni, bundle::Blob};

/// `bundle.installed`: the executable `name` is this blob, with mode 0755 and owned by root.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleInstalled {
    pub name: String,
    pub blob: Blob,
}

/// `image.present`: containerd has the image `name`, unpacked and safe from garbage collection.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImagePresent {
    pub name: String,
    pub blob: Blob,
    /// The path of containerd's client.
    pub ctr: String,
    /// Those that the archive `blob` leaves out. Only the ones that containerd lacks are fetched.
    #[serde(default)]
    pub layers: Vec<Blob>,
    /// With `layers`, containerd's data directory.
    #[serde(default)]
    pub root: Option<String>,
}

/// What a leaf certificate says. The master signs from the node's pillar, never from a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its key among the pillar's `certificates`, by which a node asks for it.
    pub name: String,
    pub issuer: Issuer,
    pub common_name: String,
    /// Empty for none.
    pub group: String,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub server: bool,
    pub client: bool,
}

impl Profile {
    pub fn client(name: &str, issuer: Issuer, common_name: &str, group: &str) -> Self {
        let (name, common_name, group) = (name.into(), common_name.into(), group.into());
        Self {
            name,
            issuer,
            common_name,
            group,
            dns_names: vec![],
            addresses: vec![],
            server: false,
            client: true,
        }
    }

    pub fn server(
        name: &str,
        issuer: Issuer,
        common_name: &str,
        dns_names: Vec<String>,
        addresses: Vec<IpAddr>,
    ) -> Self {
        Self {
            dns_names,
            addresses,
            server: true,
            client: false,
            ..Self::client(name, issuer, common_name, "")
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Issuer {
    Enrollment,
    Kubernetes,
    Etcd,
    FrontProxy,
}

/// `pki.certificate`: `name` is a current certificate for the private key at `key`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PkiCertificate {
    pub name: String,
    pub key: String,
    pub profile: Profile,
    /// PEM. The first certificate is the one that must have signed.
    pub ca: String,
    pub user: String,
}

/// `pki.kubeconfig`: `name` is a kubeconfig that holds a current certificate and its key.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PkiKubeconfig {
    pub name: String,
    pub server: String,
    /// The name to verify the server's certificate for, in place of its address.
    pub server_name: Option<String>,
    pub cluster: String,
    pub profile: Profile,
    /// PEM. The first certificate is the one that must have signed.
    pub ca: String,
    pub user: String,
}

/// Where a node stands in etcd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EtcdPhase {
    /// Not a member: etcd must not run.
    #[default]
    Outside,
    /// Starts the cluster. One node is in this phase, once.
    Founder,
    /// Starts the cluster again, alone, from a backup's snapshot.
    Restorer,
    /// Starts the cluster again, alone, from the data that it held as a member.
    Survivor,
    Learner,
    Voter,
}

impl EtcdPhase {
    pub fn restores(self) -> bool {
        matches!(self, Self::Restorer | Self::Survivor)
    }

    /// Whether it is the first member of a cluster that has not answered yet.
    pub fn founds(self) -> bool {
        self == Self::Founder || self.restores()
    }
}

/// `etcd.data`: the directory `name` holds this member's data, or may begin to.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EtcdData {
    pub name: String,
    pub phase: EtcdPhase,
    /// Tells this membership from the node's earlier ones.
    pub membership: String,
    pub user: String,
    /// In the phases that restore.
    pub restore: Option<EtcdRestore>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EtcdRestore {
    /// `etcdutl`, or before etcd 3.6 `etcdctl`.
    pub program: String,
    /// `None`: the member's own database.
    pub snapshot: Option<String>,
    pub member: String,
    pub peer_url: String,
}

/// `port.listening`: the unit `unit`, which cannot tell systemd that it is ready, listens at `name`.
/// It only waits.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortListening {
    pub name: std::net::SocketAddr,
    pub unit: String,
}

/// `kubeadm.stopped`: the static pod with the manifest `name` has ended, and left `address` to `unit`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeadmStopped {
    pub name: std::path::PathBuf,
    pub address: std::net::SocketAddr,
    pub unit: String,
}

/// `kubeadm.retired`: the folder `name` has none of kubeadm's CA keys, and its files will not be given back.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeadmRetired {
    pub name: std::path::PathBuf,
}

/// `swap.off`: no swap is in use, and none comes back at boot.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwapOff {
    pub name: String,
}

/// `network.address`: the address `name` is on an interface and usable. It only waits.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkAddress {
    pub name: IpAddr,
}

/// `network.routes`: there is a route to every peer's pods. It follows the table of peers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkRoutes {
    pub name: String,
    pub cni: Cni,
    /// The MTU that pods have, and the VXLAN device with them.
    pub mtu: u32,
    /// The service ranges, which a host with no default route could not otherwise send to.
    #[serde(default)]
    pub services: Vec<IpNet>,
}

/// `network.backends`: the file `name` lists the API servers for `saltern-proxy`.
/// It follows the table of peers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkBackends {
    pub name: String,
}

/// `network.api_name`: `name` resolves through `/etc/hosts` to the VIP of each family or, without
/// one, to the control-plane nodes. It follows the table of peers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkApiName {
    pub name: String,
    pub vips: Vec<IpAddr>,
}

/// `network.firewall`: saltern's nftables table, live and in the file `name` that is loaded at boot.
/// It follows the table of peers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkFirewall {
    pub name: String,
    /// Who may reach the API besides the cluster itself. `None`: everyone.
    #[serde(default)]
    pub api: Option<Vec<IpNet>>,
    /// Who may reach SSH. `None`: everyone.
    #[serde(default)]
    pub ssh: Option<Vec<IpNet>>,
    pub pods: Vec<IpNet>,
    /// Whether pod traffic that leaves the cluster takes the node's address.
    pub masquerade: bool,
    /// The addresses of Services, on which the host itself serves nothing.
    #[serde(default)]
    pub load_balancers: Vec<AddressRange>,
}

/// `kubernetes.applied`: the objects of a manifest are in the cluster, by server-side apply.
/// The compiler turns `source`, `contents` or `dataset` into `objects`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubernetesApplied {
    pub name: String,
    pub objects: Vec<serde_json::Value>,
    /// For objects that belong in one and name none.
    #[serde(default)]
    pub namespace: Option<String>,
}
