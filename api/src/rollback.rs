//! What the operator is told when the master's store has gone back in time.

use std::fmt;

use saltern_model::NodeName;
use serde::{Deserialize, Serialize};

const NAMES_SHOWN: usize = 5;

/// The evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    /// Commits that the master made, and that its store lacks.
    pub lost_commits: u64,
    /// The nodes that say they keep a later plan than the store knows of.
    pub nodes_ahead: Vec<NodeName>,
}

impl Rollback {
    /// What the lost time may hold, and what to do about each.
    pub const CONSEQUENCES: &str = "\
What was decided in the lost time is forgotten. Before the next highstate:
- If a key was rotated since, stop: highstate would bring the old key back, and Secrets could become
  unreadable. Use `saltern restore` with a backup instead.
- Make later changes again: cluster.yaml and the trees (`saltern apply`), and any upgrade.
- Nodes that were removed are members again, and tokens that were used or revoked work again. Check
  `saltern status` and `saltern token list`, and remove them once more.
- Nodes that joined are unknown, and their pod ranges count as free. Before any other node joins, run
  `saltern reset` on each, delete its Node, and join it again.";
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.lost_commits > 0 {
            write!(
                f,
                "the master's store has gone back in time: it lacks its last {} commits",
                self.lost_commits
            )?;
        } else {
            let shown: Vec<_> = self.nodes_ahead.iter().take(NAMES_SHOWN).map(NodeName::as_str).collect();
            write!(
                f,
                "the master's store seems to have gone back in time: it has no record of the plan on {}",
                shown.join(", ")
            )?;
            if self.nodes_ahead.len() > NAMES_SHOWN {
                write!(f, " and {} more", self.nodes_ahead.len() - NAMES_SHOWN)?;
            }
        }
        f.write_str(". `saltern takeover --test` says what may be lost, and `saltern takeover` goes on from this store")
    }
}
