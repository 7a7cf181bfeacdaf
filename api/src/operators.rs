//! People and programs that use the master from other machines.

use std::{fmt, net::SocketAddr, path::PathBuf, str::FromStr};

use saltern_model::{Invalid, NodeName};
use saltern_wire::protocol::Proof;
use serde::{Deserialize, Serialize};

use crate::Request;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OperatorName(String);

/// What an operator's machine sends on a QUIC stream. No node's request has any of these names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The one message open to strangers. Answered by a [`Welcome`] with a certificate.
    Login(Login),
    /// Answered by a [`Welcome`]. It is all that an expired certificate is good for.
    Greet,
    /// Answered as on the admin socket. Its files must be this connection's.
    Call(Box<Request>),
    /// Answered by nothing once there is room. Then `size` bytes follow, answered by their path on the master.
    /// It lasts as long as the connection, and any job that uses it.
    Upload { name: String, size: u64 },
    /// Answered by such a path, for the master to write a file at.
    Reserve { name: String },
    /// Answered by that file's length, and its bytes.
    Download(PathBuf),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Login {
    pub proof: Proof,
    /// DER (SPKI).
    pub public_key: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Welcome {
    pub cluster: String,
    pub operator: OperatorName,
    pub is_read_only: bool,
    /// The master that answers, its release and its time.
    pub master: Option<NodeName>,
    pub version: String,
    pub now: i64,
    pub masters: Vec<SocketAddr>,
    /// A new one, if by the master's clock it is due.
    pub certificate: Option<String>,
}

/// Adds an operator, or lets one log in on another machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub name: OperatorName,
    pub is_read_only: bool,
    pub ttl_seconds: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operator {
    pub name: OperatorName,
    pub is_read_only: bool,
    pub added_by: String,
    pub added_at: i64,
    /// How many machines are logged in.
    pub logins: usize,
    /// When one last got a certificate.
    pub renewed_at: Option<i64>,
    /// Of a token that has not been used.
    pub token_expires_at: Option<i64>,
}

impl FromStr for OperatorName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if name.len() <= 54
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_allowed)
        {
            return Ok(Self(name));
        }
        Err(Invalid(format!(
            "{text:?} cannot name an operator: use at most 54 letters, digits and - _ . @, and begin with a letter \
             or digit"
        )))
    }
}

impl fmt::Display for OperatorName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

saltern_model::serde_as_text!(OperatorName);
