//! Tokens, and machines that ask to enroll without one.

use std::net::SocketAddr;

use saltern_model::{Digest, Facts, NodeName, Roles};
use serde::{Deserialize, Serialize};

/// What a token allows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terms {
    pub roles: Roles,
    pub name: Option<NodeName>,
    pub expires_at: i64,
    pub uses_left: u32,
    /// It may take over `name` from the machine that has it.
    pub replace: bool,
}

impl std::fmt::Display for Terms {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let roles: Vec<_> = self.roles.iter().map(ToString::to_string).collect();
        write!(f, "for {} of {}", self.uses_left, roles.join(","))?;
        let verb = if self.replace { "replacing" } else { "named" };
        self.name.iter().try_for_each(|name| write!(f, ", {verb} {name}"))
    }
}

/// A machine that asked without a token. Kept in memory only: strangers cannot fill the disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Applicant {
    pub name: NodeName,
    /// Of its public key. The machine prints the same.
    pub fingerprint: Digest,
    pub from: SocketAddr,
    pub asked_at: i64,
    pub facts: Facts,
}

impl Applicant {
    /// The shortest start of a fingerprint that is taken at all. `saltern node pending` shows this much.
    pub const WORKER_DIGITS: usize = 12;
    /// What a role beyond worker takes: too many to forge a key for, and only the machine prints them.
    pub const PRIVILEGED_DIGITS: usize = 32;
}
