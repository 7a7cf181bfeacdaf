//! Where text goes, and what the exit status says.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use console::style;
use serde::Serialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Out {
    #[default]
    #[value(alias = "highstate", alias = "nested")]
    Text,
    Json,
}

/// Bad usage or config, which exits with 2.
#[derive(Debug)]
pub struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn usage(message: impl fmt::Display) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Prints a line of the result. A reader that has gone away is no error.
pub fn say(line: impl fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line beside the result, on standard error.
pub fn remark(line: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn complain(message: impl fmt::Display) {
    remark(format_args!("{} {message}", style("error:").for_stderr().red().bold()));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    say(serde_json::to_string_pretty(value)?);
    Ok(())
}

pub fn exit(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
