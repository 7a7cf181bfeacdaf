//! One module for each kind of resource. Each is observe, diff, apply.

use std::{fmt, time::Duration};

use saltern_model::Changes;

use crate::host::{Hands, Host};

/// Why a resource is not as it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The message gives the cause and, where there is one, the remedy.
    #[error("{0}")]
    Failed(String),
    /// An apply tries again until `patience` runs out; a preview reports the state as pending.
    #[error("{reason}")]
    NotYet { reason: String, patience: Duration },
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

/// The methods block; the executor runs them on threads of its own.
pub trait Resource: Send + Sync {
    /// What applying would change. One comparison serves preview and repair, and it cannot write.
    fn observe(&self, host: &Host) -> Result<Changes>;

    /// Makes the changes that `observe` found, and returns them as they turned out.
    fn apply(&self, host: &Host, hands: &Hands, found: Changes) -> Result<Changes>;

    /// Takes away what a built-in state made, once no plan wants it. Data is moved aside.
    fn remove(&self, _host: &Host, _hands: &Hands) -> Result<Changes> {
        Ok(Changes::new())
    }

    /// A remark for the result's comment, such as a rule that was left out.
    fn note(&self, _host: &Host) -> Option<String> {
        None
    }
}
