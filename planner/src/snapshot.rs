//! The cluster as it was last seen.

use std::collections::BTreeMap;

use saltern_model::{Digest, NodeName, job::Trial};

use crate::Effect;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// It says so itself, or its node's agent does.
    Down(String),
    /// It may be well. It is protected as if it were, and counts for nothing in a quorum.
    Unknown(String),
}

impl Health {
    /// From what the master found, and what the node's agent says if it could be asked.
    pub fn of_unreachable(why: &str, agent: Option<Option<&str>>) -> Self {
        match agent {
            Some(Some(problem)) => Self::Down(problem.into()),
            Some(None) => Self::Unknown(format!("its agent finds it healthy, but the master gets: {why}")),
            None => Self::Unknown(why.into()),
        }
    }

    pub fn is_down(&self) -> bool {
        matches!(self, Self::Down(_))
    }
}

/// A node with any role but worker.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    /// `None`: it has no vote.
    pub etcd: Option<Health>,
    /// `None`: it serves no API.
    pub api: Option<Health>,
}

impl Member {
    pub fn is_down(&self) -> bool {
        self.etcd.iter().chain(&self.api).any(Health::is_down)
    }
}

/// Why a node is out of service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("does not answer")]
    Silent,
    #[error("is not Ready")]
    NotReady { is_cordoned: bool },
    #[error("is cordoned")]
    Cordoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobId(pub u64);

/// A job's right to do risky work on a node. It lasts until that work has ended and been verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub job: JobId,
    pub effect: Effect,
    pub revision: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub members: BTreeMap<NodeName, Member>,
    /// The node of the master that runs the job.
    pub leader: Option<NodeName>,
    /// How many nodes have no other role than worker.
    pub workers: usize,
    /// False until etcd has first answered: until then it holds nothing that could be lost.
    pub is_founded: bool,
    /// The error says why it is not known which nodes are out of service.
    pub unavailable: Result<BTreeMap<NodeName, Unavailable>, String>,
    /// Of all jobs.
    pub claims: BTreeMap<NodeName, Claim>,
    pub trials: BTreeMap<NodeName, Trial>,
    /// Whether the operator has gates of their own.
    pub has_gates: bool,
}

impl Snapshot {
    pub(crate) fn is_member_down(&self, name: &NodeName) -> bool {
        self.members.get(name).is_some_and(Member::is_down)
    }

    pub(crate) fn unavailability(&self, name: &NodeName) -> Option<Unavailable> {
        self.unavailable.as_ref().ok()?.get(name).copied()
    }

    /// Whether the node was given this revision, and has not been seen to work under it.
    pub(crate) fn is_trying(&self, name: &NodeName, revision: Option<Digest>) -> bool {
        self.trials.get(name).is_some_and(|trial| Some(trial.revision) == revision)
    }
}
