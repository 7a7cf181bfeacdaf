use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use console::style;
use saltern_master::admin::{Batch, Command, Request};

use super::highstate::{TargetKind, parse_batch};
use crate::{
    admin,
    display::job::{self, Account},
    output::{self, Out, say},
};

/// Runs a shell command on nodes, and records it in the job history
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern run R@etcd 'df -h /var/lib/etcd'")]
pub struct Args {
    #[command(flatten)]
    target: TargetKind,
    /// As for highstate
    #[arg(value_name = "TARGET")]
    expression: String,
    /// One word is a line for the shell; several are a program and its arguments
    #[arg(required = true)]
    command: Vec<String>,
    /// Nodes at a time, as a number or a percentage [default: all]
    #[arg(long, short, value_parser = parse_batch)]
    batch: Option<Batch>,
    /// When to kill the command
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let command = match &args.command[..] {
        [line] => line.clone(),
        words => shlex::try_join(words.iter().map(String::as_str))?,
    };
    let target = args.target.compound(&args.expression);
    let request = Request::Run(Command {
        target,
        command,
        batch: args.batch,
        timeout_seconds: args.timeout.as_secs().max(1),
    });
    let account = admin::block_on(async { job::follow(admin::job(request).await?, false).await })?;
    match args.out {
        Out::Json => output::json(&account.outputs_as_json())?,
        Out::Text => show(&account),
    }
    Ok(output::exit(account.succeeded))
}

pub fn show(account: &Account) {
    for (node, output) in &account.outputs {
        say(format_args!("{}:", style(node).bold()));
        output.stdout.lines().chain(output.stderr.lines()).for_each(|line| say(format_args!("    {line}")));
    }
}
