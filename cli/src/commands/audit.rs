use std::{pin::pin, process::ExitCode, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use saltern_api::{AuditEntry, AuditQuery, Request};

use crate::{
    admin,
    display::table,
    output::{self, Out},
};

/// Shows who asked the master for what, and how it ended
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern audit\n  saltern audit --since 7d --user ada --out json")]
pub struct Args {
    /// How far back to go [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Show only what this user asked for
    #[arg(long)]
    user: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(Args { since, user, out }: Args) -> Result<ExitCode> {
    let entries = admin::block_on(entries(AuditQuery { since_seconds: since.map(|it| it.as_secs()), user }))?;
    let row = |entry: &AuditEntry| {
        [
            table::time(entry.at),
            printable(&entry.user),
            table::list(entry.job),
            entry.status.as_str().into(),
            printable(&entry.what),
        ]
    };
    match out {
        Out::Json => output::json(&entries)?,
        Out::Text => table::show(["WHEN", "BY", "JOB", "STATUS", "WHAT"], entries.iter().map(row)),
    }
    Ok(ExitCode::SUCCESS)
}

async fn entries(query: AuditQuery) -> Result<Vec<AuditEntry>> {
    // On a master it is read from the disk, so that it works while the master is down or stands by.
    #[cfg(feature = "node")]
    if admin::is_local()? {
        let mut entries = saltern_master::audit::read(crate::paths::MASTER_STATE.as_ref())?;
        entries.retain(|entry| query.matches(entry, saltern_wire::now()));
        return Ok(entries);
    }
    let (mut answers, mut entries) =
        (pin!(admin::answers::<Vec<_>>(Request::Audit(query)).await?), Vec::new());
    while let Some(some) = answers.try_next().await?.filter(|some| !some.is_empty()) {
        entries.extend(some);
    }
    Ok(entries)
}

/// On one line, so that no command can pass for further entries.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
