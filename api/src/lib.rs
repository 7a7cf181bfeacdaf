//! The operator's calls to the master, their replies, and the client.
//!
//! A connection carries one [`Call`]. The command line and the master may be a release apart, and the
//! store holds some of these types, so serialised names never change.

mod call;
mod certificates;
mod client;
mod enrollment;
mod images;
mod jobs;
mod rollback;
mod status;
mod support;

pub use call::{Call, Request};
pub use certificates::{Credential, Expiries, Expiry, Unfinished, Validity, Visitor};
pub use client::Client;
pub use enrollment::{Applicant, Terms};
pub use images::{Image, ImageChange, ImageJob, ImageList};
pub use jobs::{
    Backup, Command, Defragmentation, Eviction, JobKind, Origin, Pace, Proposal, Reboot, Recovery, Rejoin,
    Removal, Renewal, Replacement, Requester, RoleChange, Rollout, Rotate, Summary, Upgrade,
};
pub use rollback::Rollback;
pub use saltern_model::job::{Batch, Phase, Rotated};
pub use status::{About, Check, Condition, Member, Node, Revision, Stage, Status, Takeover};
pub use support::{Finding, Inquiry};
