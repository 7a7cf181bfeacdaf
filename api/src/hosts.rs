//! What `saltern up` says to the saltern that it runs on each host, over SSH's standard streams.
//!
//! The host begins with [`Host`]. It then answers each [`Order`] with [`Update`]s, of which
//! [`Update::Done`] is the last, and ends when its input does.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use ipnet::IpNet;
use saltern_model::{Digest, Expectation, Facts, NodeName, Secret};
use saltern_wire::{
    job::Event,
    protocol::{Proof, Reply},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Call, Proposal};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub version: String,
    pub facts: Facts,
    pub clock: i64,
    /// The node that it is, and the CA of its cluster.
    pub enrolled: Option<(NodeName, Digest)>,
    /// A join has begun on it.
    pub has_key: bool,
    /// It has a master's store.
    pub has_store: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Answered by the manifest of the bundle that bootstrap would find on the host, if there is one.
    FindBundle,
    /// Answered by the findings, each with its remedy.
    Check {
        expected: Box<Expectation>,
        ssh: Option<Vec<IpNet>>,
        overrides: Overrides,
    },
    /// `size` bytes follow. Answered by their path, which lasts until the input ends.
    Receive {
        size: u64,
    },
    /// This and the next two are answered by whether they succeeded.
    Bootstrap {
        name: NodeName,
        proposal: Proposal,
        overrides: Overrides,
    },
    Restore {
        name: NodeName,
        backup: Restoring,
        bundles: Vec<PathBuf>,
        overrides: Overrides,
    },
    Join {
        name: NodeName,
        masters: Vec<SocketAddr>,
        ca: Digest,
        proof: Option<Proof>,
        overrides: Overrides,
    },
    /// For the master on the host. Answered by its one answer, or by nothing once its job's events are over.
    Call(Box<Call>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Restoring {
    /// A path on the host, or an `s3://` URL.
    pub source: String,
    /// Paths on the host.
    pub identities: Vec<PathBuf>,
    /// The folder's config, which says where the S3 server is.
    pub config: Secret,
    /// The operator's `AWS_` variables.
    pub variables: BTreeMap<String, Secret>,
    pub preview: bool,
}

/// What the operator has said to go on in spite of.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overrides {
    pub skipped_checks: Vec<String>,
    pub allow_ssh_lockout: bool,
}

impl Overrides {
    pub fn skips(&self, check: &str) -> bool {
        self.skipped_checks.iter().any(|skipped| skipped == check)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    /// A step of the host's own has begun.
    Step(String),
    Event(Event),
    /// Part of the result.
    Line(String),
    Remark(String),
    Done(Reply<Value>),
}
