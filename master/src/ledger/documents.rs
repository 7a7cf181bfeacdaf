//! The ledger as the store holds it. Every later release must read these: fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use saltern_api::{Condition, Stage};
use saltern_model::{Component, Digest, Facts, Generation, NodeName, job::Trial};
use saltern_pillar::{
    inventory::{Entry, PodRanges},
    renumber::Renumbering,
};
use serde::{Deserialize, Serialize};

use super::{reboot::Unfinished, upgrade::Progress};

pub const KEYS: &str = "keys";

/// What is true of the cluster as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub epoch: u64,
    /// The number of the latest config; 0 before there is one.
    pub revision: u64,
    /// The config that is in force instead, since the latest was withdrawn.
    pub fallback: Option<u64>,
    /// What a node that joins is given.
    pub proved: Option<RevisionId>,
    /// The trees that the store has, the latest to be rolled out last.
    pub trees: Vec<Digest>,
    /// An `apply` has begun, and none has reached every node since.
    pub is_rolling_out: bool,
    /// The files in the config directory have yet to be made those of the revision in force.
    pub is_installing: bool,
    /// The host that ran bootstrap, or `adopt`.
    pub first_node: Option<NodeName>,
    /// kubeadm made the cluster.
    pub is_adopted: bool,
    /// The bundle in use, by architecture.
    pub bundles: BTreeMap<String, Digest>,
    /// While one is unfinished.
    pub upgrade: Option<Progress>,
    pub reboot: Option<Unfinished>,
    pub control_plane: Vec<IpNet>,
    pub etcd_cluster_id: Option<u64>,
    pub pod_ranges: PodRanges,
    /// While one is unfinished.
    pub renumbering: Option<Renumbering>,
    /// The kubelet certificates of removed machines, each with its expiry.
    #[serde(rename = "barred")]
    pub blocked: BTreeMap<Digest, i64>,
    /// The name whose records the master last wrote to the site's DNS.
    pub published_name: Option<String>,
}

impl Meta {
    pub fn config_in_force(&self) -> u64 {
        self.fallback.unwrap_or(self.revision)
    }
}

/// Names a config and trees in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionId {
    pub config: u64,
    pub trees: Digest,
    /// Of their contents, the bundles and saltern's version.
    pub digest: Digest,
}

/// What the master knows of a node besides its inventory entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Of the public key that it enrolled with. A certificate for any other key is not this node.
    pub key: Digest,
    pub facts: Facts,
    pub stage: Stage,
    /// The plan last released to it, and a digest of that.
    pub released: Option<(Generation, Digest)>,
    /// A digest of the answers that are kept with that plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Digest>,
    /// What it has worked under.
    pub revision: Option<RevisionId>,
    pub trial: Option<Trial>,
    /// What was healthy before its trial, and has not been seen to be so since.
    pub baseline: Baseline,
    /// A rollout was meant for it, and did not reach it.
    pub is_behind: bool,
    /// How often its plan has gone out of date in a way that cannot wait for a highstate.
    pub refreshes: u32,
    /// The serial of the added images that it has.
    pub images: u64,
    pub condition: Condition,
    /// It has a new address, of which etcd has yet to be told.
    pub has_moved: bool,
    /// Its present certificates and its earlier kubelet ones, in order of issue.
    pub issued: Vec<Issued>,
}

/// A node's healthy components.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// By its own account.
    pub own: BTreeSet<Component>,
    /// Those that serve the master.
    pub reached: BTreeSet<Component>,
}

impl Baseline {
    pub fn union(&self, other: &Self) -> Self {
        Self { own: &self.own | &other.own, reached: &self.reached | &other.reached }
    }
}

/// A certificate that a node was given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Issued {
    pub profile: String,
    pub fingerprint: Digest,
    pub not_before: i64,
    pub renew_at: i64,
    pub not_after: i64,
    /// The certificate itself, for the latest of a kubelet's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredNode {
    pub name: NodeName,
    pub entry: Entry,
    pub record: Record,
}

pub fn revision_key(number: u64) -> String {
    format!("config/{number:08}")
}

pub fn node_key(name: &NodeName) -> String {
    format!("node/{name}")
}
