use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use console::style;
use saltern_api::{Batch, Command, Request};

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
    /// Show which nodes would run it, in which order, and run nothing
    #[arg(long)]
    test: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(flag) =
        taken_flag(std::env::args_os().map(|word| word.to_string_lossy().into()), &args.command[0])
    {
        return Err(output::usage(format_args!(
            "{flag} could be saltern's or the command's: put the whole command in quotes, or {flag} before the target"
        )));
    }
    let command = match &args.command[..] {
        [line] => line.clone(),
        words => shlex::try_join(words.iter().map(String::as_str))?,
    };
    let target = args.target.compound(&args.expression);
    let request = Request::Run(Command {
        target,
        command,
        batch: args.batch,
        preview: args.test,
        timeout_seconds: args.timeout.as_secs().max(1),
    });
    let account = admin::block_on(async { job::follow(admin::job(request).await?, false).await })?;
    match args.out {
        Out::Json if args.test => account.show_steps_as_json()?,
        Out::Json => output::json(&account.outputs_as_json())?,
        Out::Text => show(&account),
    }
    Ok(output::exit(account.succeeded))
}

/// A short flag of ours, or `--test`, that stands among the command's words, as in `run w1 grep -E x f`.
fn taken_flag(typed: impl Iterator<Item = String>, program: &str) -> Option<String> {
    let is_short = |word: &String| {
        word == "--test" || (word.starts_with('-') && !word.starts_with("--") && word.len() > 1)
    };
    let before_escape = typed.skip(2).take_while(|word| word != "--");
    before_escape.skip_while(|word| word != program).find(is_short).filter(|_| !program.contains(' '))
}

pub fn show(account: &Account) {
    for (node, output) in &account.outputs {
        say(format_args!("{}:", style(node).bold()));
        output.stdout.lines().chain(output.stderr.lines()).for_each(|line| say(format_args!("    {line}")));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_that_may_be_the_commands_is_never_taken_silently() {
        let taken = |line, program| super::taken_flag(shlex::split(line).unwrap().into_iter(), program);
        assert_eq!(taken("saltern run w1 grep -E x f", "grep").as_deref(), Some("-E"));
        assert_eq!(taken("saltern run -E 'w.*' -- grep -E x f", "grep"), None);
        assert_eq!(taken("saltern run -b 2 w1 uptime --out json", "uptime"), None);
        assert_eq!(taken("saltern run w1 'df -h' -b 2", "df -h"), None);
    }
}
