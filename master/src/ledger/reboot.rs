//! A reboot that has not reached every node yet.

use std::collections::BTreeMap;

use saltern_api::Reboot;
use saltern_model::NodeName;
use serde::{Deserialize, Serialize};

/// A reboot that has not ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub asked: Reboot,
    pub user: String,
    pub began_at: i64,
    /// The nodes that are not back in service. Each has its boot id, once it is about to go down.
    pub left: BTreeMap<NodeName, Option<String>>,
}

/// After this long, the same command means a new reboot of every node.
pub const MEMORY_SECONDS: u64 = 24 * 3600;

impl Unfinished {
    pub fn continues(&self, earlier: &Self) -> bool {
        self.asked.target == earlier.asked.target
            && self.began_at.abs_diff(earlier.began_at) < MEMORY_SECONDS
            && earlier.left.keys().any(|name| self.left.contains_key(name))
    }
}
