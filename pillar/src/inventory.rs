//! What the master has decided about each node, and keeps for good.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use saltern_model::{Handover, NodeName, Roles, action::cluster::EtcdPhase};
use serde::{Deserialize, Serialize};

use crate::renumber::Renumbering;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// The first node's networks, which stand in for a `controlPlane` that the config leaves out.
    pub control_plane: Vec<IpNet>,
    /// Set once etcd has started. From then on no node is a founder.
    pub etcd_cluster_id: Option<u64>,
    pub nodes: BTreeMap<NodeName, Entry>,
    pub pod_ranges: PodRanges,
    /// kubeadm made the cluster.
    pub is_adopted: bool,
    /// The nodes that still have kubeadm's kubelet.
    pub kubeadm_nodes: BTreeSet<NodeName>,
    /// While one is unfinished.
    pub renumbering: Option<Renumbering>,
}

/// How pod ranges are given out after a restore. Nodes that joined after the backup still use theirs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodRanges {
    /// Each restore changes ends, away from those nodes, whether or not anything knows of them.
    pub highest_first: bool,
    /// The ranges of those that are known, until a machine enrolls under that name.
    pub reserved: BTreeMap<NodeName, Vec<IpNet>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// The roles that it was last given: by its token, or by the config since. They hold where the config
    /// lists none.
    pub granted: Roles,
    /// The roles in force.
    pub roles: Roles,
    /// Pinned: at most one of each family, the primary one first. Empty while the node waits for them.
    pub addresses: Vec<IpAddr>,
    pub workload_addresses: Vec<IpAddr>,
    /// In the order of the cluster's pod ranges.
    pub pod_cidrs: Vec<IpNet>,
    /// Those that it had before it was last renumbered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_pod_cidrs: Vec<IpNet>,
    pub etcd: Membership,
    /// Its API server has run, and so goes on with the other voters while its own etcd has no vote.
    pub has_served: bool,
    /// `None` for a node that kubeadm never had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
}

impl Entry {
    /// Whether kubeadm has some of the node, or could be given it back.
    pub fn is_kubeadms(&self) -> bool {
        self.handover.is_some_and(|reached| reached < Handover::Done)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.workload_addresses.contains(&address)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    pub phase: EtcdPhase,
    /// Tells this membership from the node's earlier ones.
    pub tag: String,
    /// etcd's id of the member, once known.
    pub id: Option<u64>,
    /// etcd's `initial-cluster` for a learner, as of when it was added.
    pub initial_cluster: String,
}
