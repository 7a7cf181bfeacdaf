use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use saltern_api::{Backup, Request};

use crate::{
    admin,
    display::job,
    output::{self, usage},
};

/// Writes the config, the trees, the master's store and keys, and a snapshot of etcd to one file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern backup /mnt/backups/demo.backup --recipient age1…")]
pub struct Args {
    /// An earlier backup of this name is replaced, once the new one is whole
    file: PathBuf,
    /// Encrypt it to this age public key; may be repeated [default: backup.recipients in cluster.yaml]
    #[arg(long = "recipient", short, value_name = "KEY")]
    recipients: Vec<String>,
    /// Check that a backup could be made, and write nothing
    #[arg(long)]
    test: bool,
}

pub fn run(Args { file, recipients, test }: Args) -> Result<ExitCode> {
    let file =
        std::path::absolute(&file).map_err(|error| usage(format_args!("cannot use {file:?}: {error}")))?;
    let request = Request::Backup(Backup { file, recipients, preview: test });
    let account = admin::block_on(async { job::follow(admin::job(request).await?, false).await })?;
    Ok(output::exit(account.succeeded))
}
