//! Checks text that goes into a line of a system file.

use crate::error::{Failure, Result};

/// Refuses text that would not stay one field of one line.
pub fn word<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if text.is_empty()
        || text.starts_with(['-', '#'])
        || text.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        return Err(Failure::Failed(format!("{what} must be one word that does not begin with - or #")));
    }
    Ok(text)
}
