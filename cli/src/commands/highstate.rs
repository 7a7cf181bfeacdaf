//! `highstate`, and the rollout that `apply` shares with it.

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use futures::StreamExt;
use saltern_api::{About, Batch, Request, Rollout, SomeStates};

use crate::{
    admin,
    config_file::ConfigFile,
    confirm::confirm,
    display::job,
    output::{self, Out, remark},
    paths,
};

/// With `--detailed-exit-code`: all is well, but something would change.
const PENDING: u8 = 3;

/// Brings nodes to the state that they should be in, or previews that
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern highstate --test\n  saltern highstate 'w* and G@os:Debian' --batch 25%\n  saltern highstate w1 --sls chrony"
)]
pub struct Args {
    #[command(flatten)]
    target: TargetKind,
    /// A glob, or a compound of L@list, E@regex, G@grain:value, I@pillar:value, R@role, and, or, not
    #[arg(default_value = "*", value_name = "TARGET")]
    expression: String,
    /// Apply only these of your SLS, with what they include and require; may repeat
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    sls: Vec<String>,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args, Default)]
pub struct How {
    /// Show the steps, and what would change and restart, and write nothing
    #[arg(long)]
    pub test: bool,
    /// With --test, exit with 3 if something would change
    #[arg(long, requires = "test")]
    detailed_exit_code: bool,
    /// At most this many workers at a time, as a number or a percentage [default: 25% for a change, all for a repair]
    #[arg(long, short, value_parser = parse_batch)]
    batch: Option<Batch>,
    /// Agree to what would be asked: changes of etcd's members, of who holds keys, or to existing workloads
    #[arg(long, short)]
    pub yes: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

impl How {
    pub fn new(test: bool, yes: bool) -> Self {
        Self { test, yes, ..Self::default() }
    }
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

pub fn run(Args { target, expression, sls, how }: Args) -> Result<ExitCode> {
    admin::block_on(async {
        let about: About = admin::ask(Request::About).await?;
        let differs = |file: ConfigFile| Some(file.text) != about.config;
        if admin::is_local()? && ConfigFile::read(None).ok().flatten().is_some_and(differs) {
            remark(format_args!("note: {} has changes that only `saltern apply` takes up", paths::CONFIG));
        }
        let target = target.compound(&expression);
        if sls.is_empty() {
            return roll_out(Rollout { target, ..Rollout::default() }, &how, || Ok(())).await;
        }
        let asked = SomeStates { target, sls, batch: how.batch, preview: how.test };
        follow(Request::SomeStates(asked), &how, || Ok(())).await
    })
}

/// Asks the operator, and says which cluster it is about.
pub fn agree_to(consequences: &[String]) -> Result<()> {
    confirm(consequences, admin::remote()?.map(|remote| remote.name.as_str()))
}

/// Whether the operator has agreed to what the rollout does to existing workloads.
async fn confirm_consequences(rollout: &Rollout, how: &How) -> Result<bool> {
    let all: Vec<String> = admin::ask(Request::Consequences(rollout.clone())).await?;
    if all.is_empty() {
        return Ok(how.yes);
    }
    match how.yes || how.test {
        true => all.iter().for_each(remark),
        false => agree_to(&all)?,
    }
    Ok(true)
}

/// `taken` is called once the master has taken a real rollout on.
pub async fn roll_out(rollout: Rollout, how: &How, taken: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
    let may_enforce = confirm_consequences(&rollout, how).await?;
    let rollout = Rollout { batch: how.batch, preview: how.test, may_enforce, ..rollout };
    follow(Request::Rollout(rollout), how, taken).await
}

async fn follow(request: Request, how: &How, taken: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
    let events = admin::job(request).await?;
    let mut events = Box::pin(events.peekable());
    if !how.test && matches!(events.as_mut().peek().await, Some(Ok(_))) {
        taken()?;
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
