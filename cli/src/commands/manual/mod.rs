//! Reference that is made from the commands' own definitions: completions, man pages and the manual's page.

#[cfg(test)]
mod tests;

use std::{fmt::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, output::say};

/// Prints a shell's completions for saltern
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern completions bash >/etc/bash_completion.d/saltern")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

/// Prints the reference of every command as Markdown, or writes it as man pages
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern manual\n  saltern manual --man /usr/local/share/man/man1")]
pub struct Args {
    /// The folder to write man pages in
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs) -> Result<ExitCode> {
    // Given standard output itself, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "saltern", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(ExitCode::SUCCESS)
}

pub fn run(Args { man }: Args) -> Result<ExitCode> {
    match man {
        None => say(markdown()?.trim_end()),
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| {
                clap_mangen::generate_to(Cli::command().version(env!("CARGO_PKG_VERSION")), &folder)
            })
            .with_context(|| format!("cannot write man pages in {}", folder.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn markdown() -> Result<String> {
    let mut page =
        "# Commands\n\nThis page is the output of `saltern manual`: each command's `--help`.\n".to_owned();
    for mut command in all() {
        let name = command.get_bin_name().unwrap_or("saltern").to_owned();
        if name != "saltern" {
            // It stands once, at the top.
            command = command
                .mut_args(|option| if option.get_id() == "context" { option.hide(true) } else { option });
        }
        let help = command.render_help().to_string();
        let lines: Vec<_> = help.lines().map(str::trim_end).collect();
        write!(page, "\n## {name}\n\n```text\n{}\n```\n", lines.join("\n"))?;
    }
    Ok(page)
}

/// Every command and subcommand, each before its own.
fn all() -> Vec<Command> {
    fn add(command: &Command, all: &mut Vec<Command>) {
        all.push(command.clone());
        command
            .get_subcommands()
            .filter(|it| it.get_name() != "help" && !it.is_hide_set())
            .for_each(|it| add(it, all));
    }
    let (mut root, mut all) = (Cli::command(), Vec::new());
    root.build();
    add(&root, &mut all);
    all
}
