//! Whose copy of the store counts, and who serves. No I/O.

use std::cmp::{Ordering, Reverse};

use saltern_model::NodeName;
use serde::{Deserialize, Serialize};

use super::log::Position;

/// How a copy relates to what is shared. It is committed with the documents that it describes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// `None`: this store has never been shared.
    pub at: Option<Position>,
    /// It has commits that etcd has not seen.
    pub ahead: bool,
    /// The epoch in which it had to give way to another master.
    pub outranked_in: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Own {
    pub epoch: u64,
    pub mark: Mark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Current,
    /// etcd's copy counts.
    Behind,
    /// This copy counts, and replaces etcd's.
    Prevails,
}

impl Own {
    pub fn serial(&self) -> u64 {
        self.mark.at.as_ref().map_or(0, |at| at.serial)
    }

    /// Whether its master writes without etcd: it is or was the only one, took over, or was restored.
    pub fn decides_alone(&self) -> bool {
        self.has_diverged() && self.mark.outranked_in != Some(self.epoch)
    }

    pub fn has_diverged(&self) -> bool {
        self.mark.ahead || self.mark.at.as_ref().is_none_or(|at| at.epoch < self.epoch)
    }

    pub fn against(&self, head: Option<&Position>, name: &NodeName) -> Comparison {
        let Some(head) = head else { return Comparison::Prevails };
        match self.epoch.cmp(&head.epoch) {
            Ordering::Greater => Comparison::Prevails,
            Ordering::Less => Comparison::Behind,
            // etcd has gone back in time.
            Ordering::Equal if self.serial() > head.serial => Comparison::Prevails,
            // What it decided alone stands, unless another master has led since.
            Ordering::Equal if self.has_diverged() && head.by == *name => Comparison::Prevails,
            Ordering::Equal if !self.has_diverged() && self.mark.at.as_ref() == Some(head) => {
                Comparison::Current
            }
            Ordering::Equal => Comparison::Behind,
        }
    }
}

/// Whether a master may take the lead. One that finds its own name there has just been restarted.
pub fn may_claim(comparison: Comparison, leader: Option<&NodeName>, name: &NodeName) -> bool {
    match comparison {
        Comparison::Prevails => true,
        Comparison::Current => leader.is_none_or(|leader| leader == name),
        Comparison::Behind => false,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// It commits through etcd.
    Leading,
    /// It commits to its own store only.
    Alone,
    /// It serves the plans already released, and commits nothing.
    #[serde(rename = "caretaking")]
    ReadOnly,
}

/// What a master that serves tells the others of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MasterStatus {
    pub name: NodeName,
    pub duty: Duty,
    pub epoch: u64,
    pub serial: u64,
}

impl MasterStatus {
    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.epoch, self.serial) > (other.epoch, other.serial)
    }

    /// Whether a standby leaves a vacant lead to this master. One that has taken over is about to
    /// replace what etcd holds. One that served through an outage gets a head start, to keep its jobs.
    pub fn precedes(&self, standby: &Self, is_early: bool) -> bool {
        self.epoch > standby.epoch
            || (is_early && self.duty == Duty::ReadOnly && !standby.is_newer_than(self))
    }

    /// Settles who serves while etcd cannot.
    pub fn outranks(&self, other: &Self) -> bool {
        let rank = |it: &Self| (it.epoch, it.duty != Duty::ReadOnly, it.serial, Reverse(it.name.clone()));
        rank(self) > rank(other)
    }
}
