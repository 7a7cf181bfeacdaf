//! Certificates: their lifetimes, their rotation, and those issued to people.

use saltern_model::{
    Digest, NodeName,
    job::{Phase, Rotated},
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expiries {
    /// The master's clock, in seconds since 1970 like all times here.
    pub now: i64,
    pub certificates: Vec<Expiry>,
    pub rotation: Option<Unfinished>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expiry {
    /// Absent for a CA.
    pub node: Option<NodeName>,
    pub name: String,
    pub fingerprint: Digest,
    pub not_before: i64,
    /// Absent for a CA, which never renews by itself.
    pub renew_at: Option<i64>,
    pub not_after: i64,
    pub status: Validity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Validity {
    Valid,
    Due,
    Expired,
    NotYetValid,
}

impl Validity {
    pub fn of(not_before: i64, renew_at: Option<i64>, not_after: i64, now: i64) -> Self {
        match renew_at {
            _ if now < not_before => Self::NotYetValid,
            _ if now >= not_after => Self::Expired,
            Some(renew_at) if now >= renew_at => Self::Due,
            _ => Self::Valid,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unfinished {
    pub of: Rotated,
    pub stage: Phase,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visitor {
    pub user: String,
    pub groups: Vec<String>,
    pub ttl_seconds: u64,
    /// `None`: the API's name, or else its VIP, or else a control-plane node's address.
    pub server: Option<String>,
    /// DER (SPKI).
    pub public_key: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    pub cluster: String,
    pub server: String,
    /// The name to expect in the API's certificate, where the server's own is not in it.
    pub server_name: Option<String>,
    pub ca: String,
    pub certificate: String,
    pub not_after: i64,
}
