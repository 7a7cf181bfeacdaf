//! The `cluster.yaml` that a host is set up with.

use std::fs;

use saltern_pillar::config::{self, Config};

use crate::{Error, Host, Operator, Result, install, paths};

pub struct Source {
    /// For messages.
    pub name: String,
    pub text: String,
}

impl Source {
    /// Parses it, and shows its notes.
    pub fn parse(&self, operator: &impl Operator) -> Result<Config> {
        let parsed =
            config::parse(&self.name, &self.text).map_err(|error| Error::Usage(error.to_string()))?;
        parsed.notes.iter().for_each(|note| operator.remark(format_args!("note: {note}")));
        Ok(parsed.config)
    }
}

/// Makes this text the usual file, so that a later `saltern apply` does not undo it.
/// Other text that was there is kept beside it.
pub fn install(host: &impl Host, text: &str) -> Result<()> {
    let path = host.path(paths::CONFIG);
    if let Some(held) = fs::read(&path).ok().filter(|held| held != text.as_bytes()) {
        install::put(&path.with_added_extension("previous"), &held, 0o600)?;
    }
    install::put(&path, text.as_bytes(), 0o600).map(drop)
}
