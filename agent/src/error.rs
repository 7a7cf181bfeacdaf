//! The agent's error, which also tells the executor how to treat a state.

use std::{fmt, time::Duration};

use saltern_model::Changes;

use crate::cancel::Cancelled;

/// Why a resource is not as it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The message gives the cause and, where there is one, the remedy.
    #[error("{0}")]
    Failed(String),
    /// It failed, having made these changes.
    #[error("{reason}")]
    FailedAfter { reason: String, changes: Box<Changes> },
    /// Something it needs is not there. An apply fails; a preview reports the state as pending if
    /// an earlier one, which might provide it, is.
    #[error("{0}")]
    Missing(String),
    /// An apply tries again until `timeout` runs out; a preview reports the state as pending.
    #[error("{reason}")]
    NotYet { reason: String, timeout: Duration },
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub type Result<T> = std::result::Result<T, Failure>;

/// Turns any error into a [`Failure`] that says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Failure::Failed(format!("cannot {doing}: {error}")))
    }
}

impl From<saltern_wire::Error> for Failure {
    fn from(error: saltern_wire::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
