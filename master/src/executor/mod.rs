//! Runs jobs: work that belongs to the master, not to the terminal that asked for it.
//!
//! The planner decides each step. The executor observes the cluster for it, carries the step out through
//! the command's [`Performer`], and keeps the claims, the trials and the history.

mod claims;
mod gates;
pub mod health;
mod history;
mod job;
pub mod locks;
mod observer;
mod performer;
mod preview;
mod registry;
mod run;
mod step;
mod tally;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

pub use job::{Asker, Follower, Job, Logged, Spec};
pub use performer::{Inspection, Performer, Task};
pub use registry::Jobs;
use saltern_model::NodeName;
pub use step::Step;
pub use tally::{BUCKETS, Tally};

use crate::{clients::agents::Agents, ledger::Ledger};

pub struct Executor {
    pub ledger: Arc<Ledger>,
    pub agents: Arc<Agents>,
    pub locks: locks::Locks,
    claims: claims::Claims,
    /// For the credentials that gates are given.
    state_dir: PathBuf,
    /// Reads which node this host is. `None` until it has enrolled.
    read_name: Box<dyn Fn() -> Option<NodeName> + Send + Sync>,
    /// Kept, since reading the identity also reads the whole table of peers.
    name: OnceLock<NodeName>,
}

impl Executor {
    pub fn new(
        ledger: Arc<Ledger>,
        agents: Arc<Agents>,
        state_dir: PathBuf,
        read_name: impl Fn() -> Option<NodeName> + Send + Sync + 'static,
    ) -> Self {
        let (locks, claims, name) = Default::default();
        Self { ledger, agents, locks, claims, state_dir, read_name: Box::new(read_name), name }
    }

    /// The node that this master runs on.
    pub fn leader(&self) -> Option<NodeName> {
        let read = || (self.read_name)().map(|name| self.name.get_or_init(|| name));
        self.name.get().or_else(read).cloned().or_else(|| self.ledger.read().meta.first_node.clone())
    }
}
