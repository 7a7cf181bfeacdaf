//! `highstate` and `apply`, which are one job with and without a new config.

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use futures::StreamExt;
use saltern_api::{About, Batch, Request, RoleChange, Rollout};
use saltern_setup::Operator;

use crate::{
    admin,
    config_file::ConfigFile,
    display::job,
    operator::Terminal,
    output::{self, Out, remark, usage},
    paths,
    preflight::Lockout,
};

/// With `--detailed-exit-code`: all is well, but something would change.
const PENDING: u8 = 3;

/// Brings nodes to the state that they should be in, or previews that
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern highstate --test\n  saltern highstate 'w* and G@os:Debian' --batch 25%"
)]
pub struct Args {
    #[command(flatten)]
    target: TargetKind,
    /// A glob, or a compound of L@list, E@regex, G@grain:value, I@pillar:value, R@role, and, or, not
    #[arg(default_value = "*", value_name = "TARGET")]
    expression: String,
    #[command(flatten)]
    how: How,
}

/// Adopts a changed cluster.yaml and rolls it out, stopping at the first node that fails
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern apply --test\n  saltern apply cluster.yaml")]
pub struct ApplyArgs {
    /// [default: /etc/saltern/cluster.yaml]
    file: Option<PathBuf>,
    /// Apply an earlier config again, by its number in `saltern config list`
    #[arg(long, value_name = "N", conflicts_with = "file")]
    revision: Option<u64>,
    /// Also upload this bundle, with the cluster's own binaries: for another architecture, or with more images
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    lockout: Lockout,
}

#[derive(clap::Args)]
struct How {
    /// Show the steps, and what would change and restart, and write nothing
    #[arg(long)]
    test: bool,
    /// With --test, exit with 3 if something would change
    #[arg(long, requires = "test")]
    detailed_exit_code: bool,
    /// At most this many workers at a time, as a number or a percentage [default: 25% for a change, all for a repair]
    #[arg(long, short, value_parser = parse_batch)]
    batch: Option<Batch>,
    /// Agree to what would be asked: changes of etcd's members, of who holds keys, or to existing workloads
    #[arg(long, short)]
    yes: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

/// Salt's flags for a target that is all of one kind.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct TargetKind {
    /// TARGET is a list of names
    #[arg(short = 'L', long)]
    list: bool,
    /// TARGET is a regular expression
    #[arg(short = 'E', long)]
    pcre: bool,
    /// TARGET is grain:value
    #[arg(short = 'G', long)]
    grain: bool,
    /// TARGET is pillar:value
    #[arg(short = 'I', long)]
    pillar: bool,
    /// TARGET is a role
    #[arg(short = 'R', long)]
    role: bool,
    /// TARGET is a compound, as it is without a flag
    #[arg(short = 'C', long)]
    compound: bool,
}

impl TargetKind {
    pub fn compound(&self, expression: &str) -> String {
        let kinds = [
            (self.list, "L@"),
            (self.pcre, "E@"),
            (self.grain, "G@"),
            (self.pillar, "I@"),
            (self.role, "R@"),
        ];
        let prefix = kinds.into_iter().find(|(given, _)| *given).map_or("", |(_, prefix)| prefix);
        format!("{prefix}{expression}")
    }
}

pub fn parse_batch(text: &str) -> std::result::Result<Batch, &'static str> {
    let count = text.trim_end_matches('%').parse().ok().filter(|count| *count > 0);
    let count = count.ok_or("give a number of nodes, such as 5, or a share of them, such as 25%")?;
    Ok(if text.ends_with('%') { Batch::Percent(count) } else { Batch::Nodes(count) })
}

pub fn run(Args { target, expression, how }: Args) -> Result<ExitCode> {
    admin::block_on(async {
        let about: About = admin::ask(Request::About).await?;
        if ConfigFile::read(None).ok().flatten().is_some_and(|file| Some(file.text) != about.config) {
            remark(format_args!("note: {} has changes that only `saltern apply` takes up", paths::CONFIG));
        }
        roll_out(Rollout { target: target.compound(&expression), ..Rollout::default() }, None, &how).await
    })
}

pub fn apply(args: ApplyArgs) -> Result<ExitCode> {
    let file = match args.revision {
        Some(number) => {
            let text = admin::block_on(admin::ask(Request::Recall(number)))?;
            Some(ConfigFile { name: format!("revision {number}"), text })
        }
        None => ConfigFile::read(args.file.as_deref())?,
    };
    let file =
        file.ok_or_else(|| usage(format_args!("there is no {}: name the file to apply", paths::CONFIG)))?;
    args.lockout.check(file.parse()?.access.ssh.as_deref())?;
    let proposal = file.proposal(args.bundle.as_deref())?;
    let confirmed: Vec<RoleChange> = admin::block_on(admin::ask(Request::RoleChanges(proposal.clone())))?;
    let lines: Vec<_> = confirmed.iter().map(ToString::to_string).collect();
    let is_asked = confirmed.iter().any(|change| change.needs_consent() || stdin().is_terminal());
    if is_asked && !args.how.yes && !args.how.test {
        Terminal::default().confirm(&lines.iter().map(String::as_str).collect::<Vec<_>>())?;
    } else {
        lines.iter().for_each(remark);
    }
    let rollout = Rollout { target: "*".into(), proposal: Some(proposal), confirmed, ..Rollout::default() };
    admin::block_on(roll_out(rollout, Some(&file), &args.how))
}

/// Whether the operator has agreed to what the rollout does to existing workloads.
async fn confirm_consequences(rollout: &Rollout, how: &How) -> Result<bool> {
    let all: Vec<String> = admin::ask(Request::Consequences(rollout.clone())).await?;
    if all.is_empty() {
        return Ok(how.yes);
    }
    match how.yes || how.test {
        true => all.iter().for_each(remark),
        false => Terminal::default().confirm(&Vec::from_iter(all.iter().map(String::as_str)))?,
    }
    Ok(true)
}

async fn roll_out(rollout: Rollout, file: Option<&ConfigFile>, how: &How) -> Result<ExitCode> {
    let may_enforce = confirm_consequences(&rollout, how).await?;
    let rollout = Rollout { batch: how.batch, preview: how.test, may_enforce, ..rollout };
    let events = admin::job(Request::Rollout(rollout)).await?;
    let mut events = Box::pin(events.peekable());
    // The job has begun, so the master has taken the file.
    if let (Some(file), Some(Ok(_))) = (file.filter(|_| !how.test), events.as_mut().peek().await) {
        file.install()?;
    }
    let account = job::follow(events, true).await?;
    account.show_states(how.out)?;
    if how.test && how.out == Out::Text {
        account.show_restarts();
    }
    if account.succeeded && how.detailed_exit_code && account.has_changes() {
        return Ok(PENDING.into());
    }
    Ok(output::exit(account.succeeded))
}
