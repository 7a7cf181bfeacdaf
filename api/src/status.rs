//! What the master says of the cluster.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use saltern_model::{Digest, NodeName, Roles};
use serde::{Deserialize, Serialize};

use crate::Rollback;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    /// Of the enrollment CA.
    pub fingerprint: Digest,
    pub addresses: Vec<SocketAddr>,
    /// The adopted `cluster.yaml`, if there is one.
    pub config: Option<String>,
    /// Whether that has yet to reach every node.
    pub is_rolling_out: bool,
    /// Whether the first node has finished joining.
    pub bootstrapped: bool,
    pub first_node: Option<NodeName>,
    pub api_name: Option<String>,
    pub api_addresses: Vec<IpAddr>,
    /// The networks that node addresses are taken from, where the config names none.
    #[serde(default)]
    pub control_plane: Vec<IpNet>,
    /// A restore from a backup has begun, and has not finished.
    #[serde(default)]
    pub is_restoring: bool,
    /// The age public key that pillar values are encrypted to.
    #[serde(default)]
    pub recipient: Option<String>,
    /// The master's release.
    #[serde(default)]
    pub version: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    /// The master that answered.
    pub leader: Option<NodeName>,
    pub masters: Vec<Member>,
    pub nodes: Vec<Node>,
    pub etcd: Vec<Member>,
    pub api: Vec<Member>,
    /// `None` unless the store has gone back in time.
    #[serde(default)]
    pub rollback: Option<Rollback>,
    /// Of an unfinished adoption and of versions that should be left, each with its remedy.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Why the latest scheduled backup is not in `backup.s3`.
    #[serde(default)]
    pub upload_failure: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub roles: Roles,
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<IpNet>,
    pub kubelet_version: Option<String>,
    pub agent_version: Option<String>,
    pub connected: bool,
    pub stage: Stage,
    pub condition: Condition,
    /// Absent while the API cannot be asked.
    pub ready: Option<bool>,
    pub not_ready_reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: NodeName,
    /// Absent if it is healthy.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Joining,
    Joined,
    /// A node of an adopted cluster that has no agent yet.
    Kubeadm,
    /// Being removed: it has no roles left.
    Leaving,
    /// Being removed, and already shut out.
    Revoked,
}

/// How the node stood when it was last looked at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "state", content = "detail")]
pub enum Condition {
    #[default]
    Unknown,
    Converged,
    /// With the states that differ.
    Drifted(Vec<String>),
    Waiting(String),
    Failed(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub what: String,
    /// Empty if it holds, or is skipped.
    pub problems: Vec<String>,
    /// It could not be tried, or fails only because an earlier check does.
    #[serde(default, rename = "skipped")]
    pub is_skipped: bool,
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Check {
    pub fn new(what: &str, problems: Vec<String>) -> Self {
        Self { what: what.into(), problems, is_skipped: false, notes: Vec::new() }
    }

    pub fn skipped(what: &str) -> Self {
        Self { is_skipped: true, ..Self::new(what, Vec::new()) }
    }
}

/// What a takeover did, or would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Takeover {
    /// This master could already change things.
    Needless,
    /// etcd answers, so the lead moves and nothing can be lost.
    ThroughEtcd,
    /// The epoch rises, and this master's copy becomes the one that counts.
    WithoutEtcd,
    /// The store has gone back in time. The epoch rises, so that nodes take plans from it again.
    AfterRollback,
}
