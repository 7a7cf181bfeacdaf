//! The admin socket: how the command line talks to the master. It is for the master's own user alone.
//!
//! A connection carries one [`Call`], answered as each [`Request`] says.

mod server;

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
};

use saltern_model::{Digest, Facts, NodeName};
use saltern_wire::{Error, frame};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub(crate) use server::{dispatch, listen, receive, serve};
use tokio::net::UnixStream;

pub use crate::{
    enroll::Applicant,
    job::Summary,
    ledger::{Condition, Revision, Stage},
    pki::{
        expiries::{Expiries, Expiry, Standing},
        rotation::Rotated,
        visitor::{Credential, Visitor},
    },
    standby::takeover::Takeover,
    status::{Member, Node, Status},
    support::{Finding, Inquiry},
    tokens::Terms,
    work::{
        backup::Backup,
        certs::Renewal,
        command::Command,
        config::Proposal,
        maintain::{Pace, etcd::Defragmentation},
        reboot::Reboot,
        remove::Removal,
        restore::{Origin, Recovery},
        rollout::{Batch, Rollout},
        rotate::Rotate,
        upgrade::{Upgrade, program::Replacement},
        validate::Check,
    },
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    /// For the job history.
    pub user: String,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by the first node's token.
    Found {
        proposal: Proposal,
        name: NodeName,
        facts: Box<Facts>,
    },
    /// Answered by [`About`].
    About,
    /// Answered by the token.
    CreateToken(Terms),
    /// Answered by each live token's id and [`Terms`].
    ListTokens,
    RevokeToken(String),
    /// Answered by the [`Applicant`]s.
    Applicants,
    /// Answered by the [`Applicant`].
    Accept {
        name: NodeName,
        fingerprint: Option<String>,
    },
    /// Answered by every [`Revision`], oldest first.
    Revisions,
    /// Answered by that revision's text, fit for the Kubernetes version that runs now.
    Recall(u64),
    /// Answered by the digest of the program that the master runs.
    Program,
    /// Answered by [`Status`].
    Status,
    /// Answered by the [`Check`]s.
    Validate,
    /// Answered by the pillar, with secrets masked.
    Pillar(NodeName),
    /// Answered by the plan that a highstate would release now, with secrets masked.
    Render(NodeName),
    /// Likewise, the cluster-wide plan.
    RenderCluster,
    /// Answered by [`Expiries`].
    Certificates,
    /// Answered by a [`Credential`].
    Kubeconfig(Visitor),
    /// Answered by a [`Takeover`]. It is never passed on to another master.
    Takeover {
        preview: bool,
    },
    /// Answered by [`Finding`]s.
    Support(Inquiry),
    /// Answered by each job's [`Summary`].
    Jobs,
    /// This and all below are answered by a job's events.
    Follow(u64),
    Rollout(Rollout),
    Upgrade(Upgrade),
    Replace(Replacement),
    Reboot(Reboot),
    Defragment(Defragmentation),
    Run(Command),
    Backup(Backup),
    Restore(Recovery),
    Renew(Renewal),
    Rotate(Rotate),
    Remove(Removal),
    RejoinEtcd(NodeName),
}

impl Request {
    /// Whether it names files of the host that it was made on, so that only a master there can serve it.
    pub(crate) fn is_about_this_host(&self) -> bool {
        match self {
            Self::Found { .. } | Self::Takeover { .. } | Self::Backup(_) => true,
            Self::Upgrade(_) | Self::Replace(_) | Self::Program => true,
            Self::Restore(recovery) => matches!(recovery.origin, Origin::Backup(_)),
            Self::Rollout(rollout) => {
                rollout.proposal.as_ref().is_some_and(|proposal| proposal.bundle.is_some())
            }
            _ => false,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    /// Of the enrollment CA.
    pub fingerprint: Digest,
    pub addresses: Vec<SocketAddr>,
    /// The adopted `cluster.yaml`, if there is one.
    pub config: Option<String>,
    /// Whether that has yet to reach every node.
    pub is_rolling_out: bool,
    /// Whether the first node has finished joining.
    pub bootstrapped: bool,
    pub first_node: Option<NodeName>,
    pub api_name: Option<String>,
    pub api_addresses: Vec<IpAddr>,
}

/// A call in progress.
pub struct Client(UnixStream);

impl Client {
    pub async fn connect(socket: &Path) -> std::io::Result<Self> {
        UnixStream::connect(socket).await.map(Self)
    }

    pub async fn send(&mut self, call: &Call) -> Result<(), Error> {
        frame::write(&mut self.0, call).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        frame::read_reply(&mut self.0).await
    }
}
