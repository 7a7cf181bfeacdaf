//! The one event stream that feeds the terminal, JSON output and the job history.

use saltern_model::{NodeName, Report, report::Progress};
use serde::{Deserialize, Serialize};

use crate::protocol::CommandOutput;

/// The name under which the cluster-wide plan reports. No node can have it.
pub const CLUSTER: &str = "(cluster)";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Began {
        job: u64,
        /// The cluster's name. Only an operator is told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    },
    Step {
        index: usize,
        step: Step,
    },
    State {
        node: NodeName,
        progress: Progress,
    },
    /// `of` is a node's name, or [`CLUSTER`].
    Report {
        of: String,
        report: Report,
    },
    Output {
        node: NodeName,
        output: CommandOutput,
    },
    Note(String),
    Ended {
        succeeded: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub title: String,
    pub node: Option<NodeName>,
    pub status: Status,
    /// What it runs or waits for, or why it failed or was skipped.
    pub detail: String,
    /// Since the job began.
    pub began_ms: u64,
    /// Until its status or its detail last changed.
    pub took_ms: u64,
    /// In a preview: the steps of one round would run together, after those of the round before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
}

impl Step {
    pub fn new(title: String) -> Self {
        let (status, detail) = (Status::Queued, String::new());
        Self { title, node: None, status, detail, began_ms: 0, took_ms: 0, round: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Waiting,
    Done,
    Failed,
    Skipped,
    /// The master stopped while it ran.
    Interrupted,
    Cancelled,
    /// In a preview: it would be done.
    Planned,
}

impl Status {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::Planned)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Planned => "planned",
        }
    }
}
