//! The ledger as the store holds it. Every later release must read these: fields are only ever added.

use std::collections::BTreeMap;

use ipnet::IpNet;
use saltern_api::{Condition, Stage};
use saltern_model::{Digest, Facts, Generation, NodeName};
use saltern_pillar::inventory::Entry;
use serde::{Deserialize, Serialize};

use super::{reboot::Unfinished, upgrade::Progress};

pub const KEYS: &str = "keys";

/// What is true of the cluster as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub epoch: u64,
    /// The number of the adopted config; 0 before there is one.
    pub revision: u64,
    /// An `apply` has begun, and none has reached every node since.
    pub is_rolling_out: bool,
    /// The host that ran bootstrap.
    pub first_node: Option<NodeName>,
    /// The bundle in use, by architecture.
    pub bundles: BTreeMap<String, Digest>,
    /// While one is unfinished.
    pub upgrade: Option<Progress>,
    pub reboot: Option<Unfinished>,
    pub control_plane: Vec<IpNet>,
    pub etcd_cluster_id: Option<u64>,
    /// The kubelet certificates of removed machines, each with its expiry.
    pub barred: BTreeMap<Digest, i64>,
    /// The name whose records the master last wrote to the site's DNS.
    pub published_name: Option<String>,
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
    pub condition: Condition,
    /// It has a new address, of which etcd has yet to be told.
    pub has_moved: bool,
    /// Its present certificates and its earlier kubelet ones, in order of issue.
    pub issued: Vec<Issued>,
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
