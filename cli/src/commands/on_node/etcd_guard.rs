use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{admin, output::remark, paths};

/// What etcd's unit takes for a refusal. On any other failure etcd starts.
const REFUSED: u8 = 3;

/// Asks the masters whether etcd may start from its data; etcd's unit does this
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example:\n  saltern etcd-guard /var/lib/etcd")]
pub struct Args {
    /// etcd's data directory
    data_dir: PathBuf,
}

pub fn run(Args { data_dir }: Args) -> Result<ExitCode> {
    let asked = async { Ok(saltern_agent::guard::objection(&paths::agent_home(), &data_dir).await?) };
    let Some(objection) = admin::block_on(asked)? else { return Ok(ExitCode::SUCCESS) };
    remark(format_args!("etcd is not started, since {objection}"));
    Ok(REFUSED.into())
}
