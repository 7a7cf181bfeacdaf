//! The audit trail's entries.

use saltern_wire::job::Status;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub format: u32,
    /// In seconds since 1970.
    pub at: i64,
    pub user: String,
    /// A job has one entry when it begins, and one when it ends.
    pub job: Option<u64>,
    pub status: Status,
    pub what: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AuditQuery {
    pub since_seconds: Option<u64>,
    pub user: Option<String>,
}

impl AuditQuery {
    pub fn matches(&self, entry: &AuditEntry, now: i64) -> bool {
        // A standby passes a call on as "USER on NODE".
        let is_theirs = |user: &String| entry.user.split(" on ").next() == Some(user) || entry.user == *user;
        self.since_seconds.is_none_or(|since| entry.at >= now.saturating_sub_unsigned(since))
            && self.user.as_ref().is_none_or(is_theirs)
    }
}
