use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{AddressRange, Cni, Peer, Role, Roles, ports};

/// What a machine is about to become, for preflight to judge it by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expectation {
    pub roles: Roles,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub cni: Cni,
    pub kube_proxy: bool,
    /// saltern enforces NetworkPolicy.
    pub policy: bool,
    /// The shared libraries that the bundle's binaries need.
    pub libraries: BTreeSet<String>,
    /// The oldest glibc that they run on; empty for any.
    pub glibc: String,
    /// Where etcd, if the node has it, containerd and the kubelet will keep their data, in that order.
    pub data_dirs: Vec<String>,
    /// TCP ports of other nodes that must be reachable.
    pub peers: Vec<SocketAddr>,
    /// The node's own, as in [`Peer`]. Empty while they are not known.
    pub addresses: Vec<IpAddr>,
    pub workload_addresses: Vec<IpAddr>,
    /// The API's floating addresses, while no node can have them yet.
    pub vips: Vec<IpAddr>,
    /// The pool for Services, likewise.
    pub load_balancers: Vec<AddressRange>,
    /// A few of the other nodes, the masters first.
    pub nodes: Vec<Peer>,
    /// The API's name goes into `/etc/hosts`.
    pub names_api: bool,
}

impl Expectation {
    pub fn kubelet_dir(&self) -> Option<&str> {
        self.data_dirs.last().map(String::as_str)
    }

    pub fn containerd_dir(&self) -> Option<&str> {
        self.data_dirs.iter().nth_back(1).map(String::as_str)
    }

    pub fn etcd_dir(&self) -> Option<&str> {
        self.data_dirs.iter().nth_back(2).map(String::as_str)
    }

    /// The ports at the node's first address that a master's host must reach. VXLAN's is UDP, the others TCP.
    pub fn ports_for_master(&self) -> Vec<u16> {
        let has = |role| self.roles.contains(&role);
        let mut masters = self.nodes.iter().filter(|node| node.roles.contains(&Role::Master));
        let all = [
            (ports::KUBELET, true),
            (ports::API, has(Role::ControlPlane)),
            (ports::ETCD_CLIENT, has(Role::Etcd)),
            (ports::ETCD_PEER, has(Role::Etcd) && masters.all(|master| master.roles.contains(&Role::Etcd))),
            (
                ports::VXLAN,
                self.cni == Cni::Vxlan && self.workload_addresses.first() == self.addresses.first(),
            ),
        ];
        all.into_iter().filter_map(|(port, is_needed)| is_needed.then_some(port)).collect()
    }
}
