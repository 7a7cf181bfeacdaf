use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use console::style;
use saltern_api::{Check, Request};

use crate::{
    admin,
    output::{self, Out, say},
};

/// Checks the cluster end to end, and names what is wrong
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern validate --wait 2m")]
pub struct Args {
    /// Keep checking for this long, until all is well
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let began = Instant::now();
    let is_well = |checks: &[Check]| checks.iter().all(|check| check.problems.is_empty());
    let checks = loop {
        // A master that is still starting is one more thing to wait for.
        let checks: Result<Vec<Check>> = admin::block_on(admin::ask(Request::Validate));
        if checks.as_ref().is_ok_and(|checks| is_well(checks)) || began.elapsed() >= args.wait {
            break checks?;
        }
        std::thread::sleep(Duration::from_secs(1));
    };
    match args.out {
        Out::Json => output::json(&checks)?,
        Out::Text => {
            for Check { what, problems, is_skipped, notes } in &checks {
                match (is_skipped, problems.is_empty()) {
                    (true, _) => say(format_args!("{} {what}: not known", style("-").dim())),
                    (false, true) => say(format_args!("{} {what}", style("✓").green())),
                    (false, false) => say(format_args!("{} {what}", style("✗").red())),
                }
                for line in problems.iter().chain(notes) {
                    say(format_args!("    {}", line.replace('\n', "\n      ")));
                }
            }
        }
    }
    Ok(output::exit(is_well(&checks)))
}
