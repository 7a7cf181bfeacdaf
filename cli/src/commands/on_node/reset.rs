use std::process::ExitCode;

use anyhow::Result;

use crate::{admin, terminal::Terminal};

/// Removes what saltern put on this host, or undoes an unfinished adoption; etcd's data and the master's keys are moved aside
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  saltern node remove w3    # on the master, first\n  saltern reset             # on w3"
)]
pub struct Args {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub fn run(Args { yes }: Args) -> Result<ExitCode> {
    admin::block_on(async { Ok(saltern_setup::reset::run(&Terminal { has_agreed: yes }).await?) })?;
    Ok(ExitCode::SUCCESS)
}
