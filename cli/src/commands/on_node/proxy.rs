//! `saltern proxy`, which the unit `saltern-proxy` runs.

use std::{path::PathBuf, process::ExitCode};

use saltern_agent::proxy::{Config, LISTEN, Proxy};

use crate::{output::usage, service};

/// Balances this node's connections over the API servers, and keeps the VIP (run by systemd)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern proxy --config /etc/saltern/proxy.json")]
pub struct Args {
    /// The settings that highstate writes
    #[arg(long, value_name = "FILE", default_value = "/etc/saltern/proxy.json")]
    config: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::read(&args.config).map_err(usage)?;
    service::log_to_journal();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let proxy = Proxy::bind(config, LISTEN).await?;
        proxy.serve(service::until_stopped()?).await;
        Ok(ExitCode::SUCCESS)
    })
}
