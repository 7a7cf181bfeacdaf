//! `saltern addons`, which the unit `saltern-addons` runs.

use std::{path::PathBuf, process::ExitCode};

use saltern_addons::{Addons, Config};

use crate::{output::usage, service};

/// Serves NetworkPolicy, LoadBalancer addresses and local volumes on this node (run by systemd)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern addons --config /etc/saltern/addons.json")]
pub struct Args {
    /// The settings that highstate writes
    #[arg(long, value_name = "FILE", default_value = "/etc/saltern/addons.json")]
    config: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::read(&args.config).map_err(usage)?;
    service::log_to_journal();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let addons = Addons::start(config).await?;
        tokio::select! {
            served = addons.serve() => served?,
            () = service::until_stopped()? => {}
        }
        Ok(ExitCode::SUCCESS)
    });
    // The deletion of a large volume may be under way. The next process finishes it.
    runtime.shutdown_background();
    ended
}
