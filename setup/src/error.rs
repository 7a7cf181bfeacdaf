use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message gives the cause and the remedy.
    #[error("{0}")]
    Failed(String),
    /// As `Failed`, where the fault is in what was typed or configured.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Wire(#[from] saltern_wire::Error),
    #[error(transparent)]
    Bundle(#[from] saltern_bundle::Error),
    #[error(transparent)]
    Agent(#[from] saltern_agent::error::Failure),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<saltern_master::Error> for Error {
    fn from(error: saltern_master::Error) -> Self {
        match error {
            saltern_master::Error::Usage(message) => Self::Usage(message),
            other => Self::Failed(other.to_string()),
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

/// Turns an error into one that says what was being done.
pub(crate) trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {doing}: {error}")))
    }
}
