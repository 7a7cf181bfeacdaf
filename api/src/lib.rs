//! The operator's calls to the master, their replies, and the client.
//!
//! On the admin socket a connection carries one [`Call`]. From elsewhere, each QUIC stream carries one
//! [`Message`]. The command line and the master may be a release apart, and the store holds some of these
//! types, so serialised names never change.

mod audit;
mod call;
mod certificates;
mod client;
mod enrollment;
pub mod hosts;
mod images;
mod jobs;
mod operators;
mod revisions;
mod rollback;
mod session;
mod status;
mod support;

pub use audit::{AuditEntry, AuditQuery};
pub use call::{Call, Request};
pub use certificates::{Credential, Expiries, Expiry, Unfinished, Validity, Visitor};
pub use client::Client;
pub use enrollment::{Applicant, Terms};
pub use images::{Image, ImageChange, ImageJob, ImageList};
pub use jobs::{
    Backup, Command, Defragmentation, Eviction, JobKind, Origin, Pace, Reboot, Recovery, Rejoin, Removal,
    Renewal, Renumber, Replacement, Requester, RoleChange, Rollout, Rotate, SomeStates, Summary, Upgrade,
};
pub use operators::{Invitation, Login, Message, Operator, OperatorName, Welcome};
pub use revisions::{
    Commit, Contents, Files, Folder, Lineage, Proposal, Revision, Source, Trees, is_editor_file,
};
pub use rollback::Rollback;
pub use saltern_model::job::{Batch, Phase, Rotated};
pub use session::{Identity, Session};
pub use status::{About, Check, Condition, Member, Node, Stage, Status, Takeover};
pub use support::{Finding, Inquiry};
