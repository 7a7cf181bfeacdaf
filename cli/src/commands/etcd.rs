use std::process::ExitCode;

use anyhow::Result;
use saltern_api::{Defragmentation, Request};

use crate::{
    admin,
    output::{self, Out},
};

/// Frees space in etcd
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern etcd defrag --test")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Show each member's size, and change nothing
    #[arg(long, global = true)]
    test: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand, PartialEq)]
enum Action {
    /// Defragments the members, one at a time
    #[command(after_help = "Example:\n  saltern etcd defrag")]
    Defrag,
    /// Recovers from "database space exceeded": compacts, defragments, and lifts the NOSPACE alarm
    #[command(after_help = "Example:\n  saltern etcd reclaim")]
    Reclaim,
}

pub fn run(Args { action, test, out }: Args) -> Result<ExitCode> {
    let request = Request::Defragment(Defragmentation { reclaim: action == Action::Reclaim, preview: test });
    admin::block_on(super::upgrade::follow(request, out)).map(output::exit)
}
