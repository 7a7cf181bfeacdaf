//! One module for each command.

pub mod bundle;
mod call;
mod check;
pub mod proxy;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Runs one function on this machine, with salt-call's arguments
    Call(call::Args),
    Check(check::Args),
    Bundle(bundle::Args),
    Proxy(proxy::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bundle(args) => bundle::run(args),
            Self::Call(args) => call::run(args),
            Self::Check(args) => check::run(args),
            Self::Proxy(args) => proxy::run(args),
        }
    }
}
