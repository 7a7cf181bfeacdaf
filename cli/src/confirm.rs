//! Asking the person at the terminal.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, bail};

use crate::output::{remark, usage};

/// Fails unless they accept these consequences, for `cluster` if that is not this host's.
pub fn confirm(consequences: &[impl AsRef<str>], cluster: Option<&str>) -> Result<()> {
    consequences.iter().for_each(|line| remark(line.as_ref()));
    if !stdin().is_terminal() {
        return Err(usage("nothing was changed: confirm this on a terminal, or pass --yes"));
    }
    remark(format_args!(
        "Type yes to go on{}:",
        cluster.map(|name| format!(" with {name}")).unwrap_or_default()
    ));
    match stdin().lines().next() {
        Some(Ok(answer)) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
        _ => bail!("nothing was changed"),
    }
}
