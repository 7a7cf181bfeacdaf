use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use saltern_master::audit::{self, Entry};

use crate::{
    display::table,
    output::{self, Out},
    paths,
};

/// Shows who asked this master for what, and how it ended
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
    let earliest =
        since.map_or(i64::MIN, |since| saltern_wire::now().saturating_sub_unsigned(since.as_secs()));
    let mut entries = audit::read(Path::new(paths::MASTER_STATE))?;
    // A standby passes a call on as "USER on NODE".
    let is_theirs =
        |entry: &Entry, user: &str| entry.user.split(" on ").next() == Some(user) || entry.user == user;
    entries.retain(|entry| entry.at >= earliest && user.as_ref().is_none_or(|user| is_theirs(entry, user)));
    let row = |entry: &Entry| {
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

/// On one line, so that no command can pass for further entries.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
