//! What can be asked of the master.

use std::path::PathBuf;

use saltern_model::{Facts, NodeName};
use serde::{Deserialize, Serialize};

use crate::{
    AuditQuery, Backup, Command, Defragmentation, ImageChange, ImageJob, Inquiry, Invitation, Login,
    OperatorName, Origin, Proposal, Reboot, Recovery, Rejoin, Removal, Renewal, Replacement, Rollout, Rotate,
    SomeStates, Terms, Upgrade, Visitor,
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
    /// Answered by [`About`](crate::About).
    About,
    /// Answered by the token.
    CreateToken(Terms),
    /// Answered by each live token's id and [`Terms`].
    ListTokens,
    RevokeToken(String),
    /// Answered by the [`Applicant`](crate::Applicant)s.
    Applicants,
    /// Answered by the [`Applicant`](crate::Applicant).
    Accept {
        name: NodeName,
        fingerprint: Option<String>,
    },
    /// Answered by every [`Revision`](crate::Revision), oldest first.
    Revisions,
    /// Answered by that revision's text, fit for the Kubernetes version that runs now.
    Recall(u64),
    /// Answered by the [`Contents`](crate::Contents) in force: the config, and the trees on the master's disk.
    Contents,
    /// Answered by the paths of the files in which it differs from those, unless it would undo another's work.
    Changes(Proposal),
    /// Answered by the [`RoleChange`](crate::RoleChange)s that applying it would make.
    RoleChanges(Proposal),
    /// Answered by what it would do to existing workloads, as texts for the operator to agree to.
    Consequences(Rollout),
    /// Answered by the digest of the program that the master runs.
    Program,
    /// Answered by [`Status`](crate::Status).
    Status,
    /// Answered by the [`Check`](crate::Check)s.
    Validate,
    /// Answered by the pillar, with secrets masked.
    Pillar(NodeName),
    /// Answered by the plan that a highstate would release now, with secrets masked.
    Render(NodeName),
    /// Likewise, the cluster-wide plan.
    RenderCluster,
    /// Answered by [`Expiries`](crate::Expiries).
    Certificates,
    /// Answered by a [`Credential`](crate::Credential).
    Kubeconfig(Visitor),
    /// Answered by a [`Takeover`](crate::Takeover). It is never passed on to another master.
    Takeover {
        preview: bool,
    },
    /// Answered by [`Finding`](crate::Finding)s.
    Support(Inquiry),
    /// Answered by an [`ImageList`](crate::ImageList).
    Images,
    /// Answered by the manifest of each architecture's bundle.
    Bundles,
    /// Answered by the token.
    AddOperator(Invitation),
    /// Answered by the [`Operator`](crate::Operator)s.
    Operators,
    RemoveOperator(OperatorName),
    /// As [`Message::Login`](crate::Message::Login), for a machine that reaches the master only by SSH.
    Login(Login),
    /// Answered by lists of [`AuditEntry`](crate::AuditEntry), of which only the last is empty.
    Audit(AuditQuery),
    /// Answered by the text of a file with the cluster's backup key.
    BackupKey,
    /// Answered by each job's [`Summary`](crate::Summary).
    Jobs,
    /// This and all below are answered by a job's events.
    Follow(u64),
    Cancel(u64),
    Rollout(Rollout),
    SomeStates(SomeStates),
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
    Rejoin(Rejoin),
    ChangeImages(ImageJob),
}

impl Request {
    /// Itself again, if it only looks, so that a call that was cut short can be repeated.
    pub fn repeat(&self) -> Option<Self> {
        Some(match self {
            Self::About => Self::About,
            Self::Status => Self::Status,
            Self::Jobs => Self::Jobs,
            Self::Revisions => Self::Revisions,
            Self::Validate => Self::Validate,
            _ => return None,
        })
    }

    /// Whether it would bring nodes in line with the config, keys and bundles in the store.
    pub fn spreads_the_store(&self) -> bool {
        match self {
            Self::Rollout(asked) => !asked.preview,
            Self::SomeStates(asked) => !asked.preview,
            Self::Upgrade(asked) => !asked.preview,
            Self::Rotate(asked) => !asked.preview,
            Self::ChangeImages(asked) => !asked.preview,
            _ => false,
        }
    }

    /// Whether it names files of the host that it was made on, so that only a master there can serve it.
    pub fn is_about_this_host(&mut self) -> bool {
        match self {
            Self::Found { .. } | Self::Takeover { .. } | Self::Backup(_) | Self::Program => true,
            Self::Restore(recovery) => matches!(recovery.origin, Origin::Backup(_)),
            Self::Changes(_) | Self::RoleChanges(_) | Self::Consequences(_) => false,
            _ => !self.inputs().is_empty(),
        }
    }

    /// The files that the master would read.
    pub fn inputs(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Self::Upgrade(Upgrade { bundles: files, .. })
            | Self::Replace(Replacement { binaries: files, .. })
            | Self::ChangeImages(ImageJob { change: ImageChange::Add { files, .. }, .. }) => {
                files.iter_mut().collect()
            }
            _ => self.proposal().and_then(|proposal| proposal.bundle.as_mut()).into_iter().collect(),
        }
    }

    pub fn proposal(&mut self) -> Option<&mut Proposal> {
        match self {
            Self::Found { proposal, .. } | Self::Changes(proposal) | Self::RoleChanges(proposal) => {
                Some(proposal)
            }
            Self::Rollout(rollout) | Self::Consequences(rollout) => rollout.proposal.as_mut(),
            _ => None,
        }
    }
}
