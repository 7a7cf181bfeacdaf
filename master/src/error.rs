use std::{fmt, path::PathBuf};

use saltern_model::NodeName;
use saltern_wire::protocol::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message gives the cause and the remedy.
    #[error("{0}")]
    Failed(String),
    /// As `Failed`, where the fault is in what was typed or configured.
    #[error("{0}")]
    Usage(String),
    #[error("{0} did not answer: check that it is on, and look at `systemctl status saltern-agent` there")]
    Unanswered(NodeName),
    /// The node fell silent under some work, or lost something that was healthy.
    #[error("{0}")]
    Harmed(String),
    /// The work would do more than the planner allowed, and was not begun.
    #[error("the node has changed since it was inspected")]
    Replan(saltern_planner::Effect),
    #[error("the job was cancelled")]
    Cancelled,
    #[error(
        "the master does not know this machine, which was removed or replaced, or joined after the backup or \
         snapshot that the master went back to: run `saltern reset` on it, then join it again"
    )]
    NotEnrolled,
    #[error("there is no node {0}: `saltern status` lists those that have enrolled")]
    UnknownNode(NodeName),
    #[error("the store {} is unusable: {cause}. Nothing was changed: put back a good copy of the file, or run `saltern reset` and then `saltern restore` with a backup", path.display())]
    Store { path: PathBuf, cause: String },
    /// With why nothing shared can be written.
    #[error(
        "{0}, so this master changes nothing: `saltern highstate` repairs nodes from the plans already \
         released, and `saltern takeover` goes on without etcd"
    )]
    ReadOnly(String),
    #[error("no API server is ready ({reasons})")]
    NoApi {
        reasons: String,
        /// Whether one of them runs, and says that it cannot reach etcd.
        lacks_etcd: bool,
    },
    #[error("the API answered {status}: {message}")]
    Api { status: u16, message: String },
    #[error("cannot make a key or certificate: {0}")]
    Pki(#[from] rcgen::Error),
    #[error(transparent)]
    Wire(#[from] saltern_wire::Error),
    #[error(transparent)]
    Bundle(#[from] saltern_bundle::Error),
    #[error(transparent)]
    Render(#[from] saltern_states::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self {
            usage: matches!(error, Error::Usage(_) | Error::UnknownNode(_)),
            stranger: matches!(error, Error::NotEnrolled),
            message: error.to_string(),
        }
    }
}

/// Returns [`Error::Failed`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::Error::Failed(format!($($message)*))) };
}

/// Returns [`Error::Usage`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Usage(format!($($message)*))) };
}

pub(crate) use {fail, refuse};

/// Turns any error into one that says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {doing}: {}", saltern_wire::https::cause(&error))))
    }
}
