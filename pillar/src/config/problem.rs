//! What is wrong with a file, or worth knowing about it.

use std::fmt;

use saltern_model::Invalid;
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    /// Such as `networks.pods`. Empty for the file as a whole.
    pub field: String,
    pub cause: String,
    pub remedy: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, line, field, cause, remedy } = self;
        let colon = if field.is_empty() { "" } else { ": " };
        write!(f, "{file}:{line}: {field}{colon}{cause}\n    {remedy}")
    }
}

/// Everything that is wrong with a file, in the order of its lines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// What is wrong with one value. The cause follows on from the value: "is not a range".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub cause: String,
    pub remedy: String,
}

impl Fault {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// Keeps the remedy with which the model's messages end.
    pub(super) fn from_invalid(cause: &str, Invalid(message): Invalid) -> Self {
        Self::new(cause, message.rsplit(": ").next().unwrap_or_default())
    }
}
