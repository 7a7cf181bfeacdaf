use std::{collections::BTreeSet, net::SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Cni, Roles};

/// What a machine is about to become, for preflight to judge it by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expectation {
    pub roles: Roles,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub cni: Cni,
    pub kube_proxy: bool,
    /// The shared libraries that the bundle's binaries need.
    pub libraries: BTreeSet<String>,
    /// The oldest glibc that they run on; empty for any.
    pub glibc: String,
    /// Where etcd, containerd and the kubelet will keep their data on this node.
    pub data_dirs: Vec<String>,
    /// TCP ports of other nodes that must be reachable.
    pub peers: Vec<SocketAddr>,
}
