use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{NodeName, Roles};

/// Every node of the cluster, this one included. It travels apart from plans, as deltas.
pub type Peers = BTreeMap<NodeName, Peer>;

/// What each node needs to know of every other.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub roles: Roles,
    /// On the control-plane network: at most one of each family, the primary one first.
    pub addresses: Vec<IpAddr>,
    /// On the network that carries pod traffic, likewise.
    pub workload_addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<IpNet>,
    /// Those that it had before it was last renumbered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_pod_cidrs: Vec<IpNet>,
}
