//! What starts a job, and the record that it leaves.

use std::{fmt, path::PathBuf};

use saltern_model::{Digest, NodeName, Role, Roles};
use saltern_wire::job::{self, Status};
use serde::{Deserialize, Serialize};

use crate::{Batch, Proposal, Rotated};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Apply,
    Backup,
    /// `certs renew` and `certs rotate`.
    Certs,
    Etcd,
    Highstate,
    Image,
    Join,
    Kubeconfig,
    /// Any command with `--test`.
    Preview,
    Reboot,
    Rejoin,
    Remove,
    /// Of certificates that are due, unasked.
    Renew,
    Repair,
    Restore,
    Run,
    Upgrade,
    /// Of scheduled backups, to S3.
    Upload,
}

/// As it is serialised.
impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Who asked for a job. It comes from how the request arrived, never from a name that the caller gave.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Requester {
    #[default]
    Operator,
    Node,
    Master,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: u64,
    /// `None` for a job that 0.1.0 ran.
    #[serde(default)]
    pub kind: Option<JobKind>,
    #[serde(default)]
    pub requester: Requester,
    /// The node that a job which no operator asked for is about.
    #[serde(default)]
    pub node: Option<NodeName>,
    pub title: String,
    /// Who asked for it.
    pub user: String,
    pub began_at: i64,
    pub took_ms: u64,
    pub status: Status,
    pub steps: Vec<job::Step>,
    /// How many more it had than the history has room for.
    #[serde(default)]
    pub omitted_steps: usize,
    /// Indices of the steps that set the pace, in order.
    pub critical_path: Vec<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Backup {
    pub file: PathBuf,
    /// age public keys. Empty: those of the config.
    pub recipients: Vec<String>,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Renewal {
    pub target: String,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    pub target: String,
    pub command: String,
    pub batch: Option<Batch>,
    pub timeout_seconds: u64,
    #[serde(default)]
    pub preview: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rollout {
    pub target: String,
    /// At most this many workers at a time. `None`: a quarter for a change, and all for a repair.
    pub batch: Option<Batch>,
    pub preview: bool,
    /// The config to adopt first. With one, the rollout stops at the first node that fails.
    pub proposal: Option<Proposal>,
    /// What the operator has been shown, and has agreed to.
    #[serde(default)]
    pub confirmed: Vec<RoleChange>,
    /// Likewise, that existing NetworkPolicies begin to be enforced.
    #[serde(default)]
    pub may_enforce: bool,
    /// No template asks a node anything, or has it run a command.
    #[serde(default)]
    pub asks_nothing: bool,
}

/// `apply --renumber`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Renumber {
    /// How long a node's pods get to leave. `None`: they restart where they are.
    pub drain_seconds: Option<u64>,
    pub eviction: Eviction,
    /// Those of preflight's checks that the new ranges need not pass.
    pub skipped_checks: Vec<String>,
}

/// `highstate --sls`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SomeStates {
    pub target: String,
    pub sls: Vec<String>,
    pub batch: Option<Batch>,
    pub preview: bool,
}

/// A change of etcd's membership, or of who holds the cluster's keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoleChange {
    pub node: NodeName,
    pub gains: Roles,
    pub loses: Roles,
}

impl RoleChange {
    /// Taking keys away is not held up for want of a terminal. All else is.
    pub fn needs_consent(&self) -> bool {
        !self.gains.is_empty() || self.loses.contains(&Role::Etcd)
    }
}

impl fmt::Display for RoleChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gains = self.gains.iter().map(|role| match role {
            Role::Master => "becomes a master, with every key of the cluster",
            Role::ControlPlane => {
                "becomes a control-plane node, with the service-account and encryption keys"
            }
            Role::Etcd => "joins etcd, with a copy of all its data",
            Role::Worker => "becomes a worker",
        });
        let losses = self.loses.iter().map(|role| match role {
            Role::Master => "stops being a master",
            Role::ControlPlane => "stops being a control-plane node",
            Role::Etcd => "leaves etcd",
            Role::Worker => "stops being a worker",
        });
        write!(f, "{} {}.", self.node, gains.chain(losses).collect::<Vec<_>>().join("; "))
    }
}

/// Which pods a drain may evict though something would be lost, as with `kubectl drain`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    /// Those that no controller would bring back.
    pub force: bool,
    pub delete_emptydir_data: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// How many nodes may be out of service at a time. `None`: a tenth of the workers.
    pub batch: Option<Batch>,
    /// How long a node's pods get to leave. `None`: they are not asked to.
    pub drain_seconds: Option<u64>,
    #[serde(default)]
    pub eviction: Eviction,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Defragmentation {
    /// Also drop the history first, and lift the NOSPACE alarm afterwards.
    pub reclaim: bool,
    pub preview: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reboot {
    pub target: String,
    pub pace: Pace,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Removal {
    pub name: NodeName,
    /// How long pods get to leave. `None`: they are not asked to.
    pub drain_seconds: Option<u64>,
    #[serde(default)]
    pub eviction: Eviction,
    #[serde(default)]
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejoin {
    pub name: NodeName,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recovery {
    pub origin: Origin,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The one that [`Rebuild`] has put in place on this host.
    Backup(Digest),
    Member(NodeName),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rotate {
    pub what: Rotated,
    pub preview: bool,
    /// How long pods get to read their new tokens. `None`: a minute, which is what client-go takes.
    pub grace_seconds: Option<u64>,
    pub reissue_token_secrets: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Upgrade {
    /// One for each architecture.
    pub bundles: Vec<PathBuf>,
    pub pace: Pace,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replacement {
    /// One for each architecture.
    pub binaries: Vec<PathBuf>,
    pub batch: Option<Batch>,
    pub preview: bool,
}
