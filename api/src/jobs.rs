//! What starts a job, and the record that it leaves.

use std::path::PathBuf;

use saltern_model::{Digest, NodeName};
use saltern_wire::job::{self, Status};
use serde::{Deserialize, Serialize};

use crate::{Batch, Rotated};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: u64,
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
}

/// A `cluster.yaml` as the operator has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub file: String,
    pub text: String,
    /// A bundle to take in with it.
    pub bundle: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rollout {
    pub target: String,
    /// How many workers at a time. Absent: all in a highstate, a tenth in an apply.
    pub batch: Option<Batch>,
    pub preview: bool,
    /// The config to adopt first. With one, the rollout stops at the first node that fails.
    pub proposal: Option<Proposal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// How many workers at a time. Absent: a tenth.
    pub batch: Option<Batch>,
    /// How long a node's pods get to leave. Absent: they are not asked to.
    pub drain_seconds: Option<u64>,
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
    /// How long pods get to leave. Absent: they are not asked to.
    pub drain_seconds: Option<u64>,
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
    /// How long pods get to read their new tokens. Absent: a minute, which is what client-go takes.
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
