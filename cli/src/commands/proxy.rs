//! `saltern proxy`, which the unit `saltern-proxy` runs.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use saltern_agent::proxy::{Config, LISTEN, Proxy};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::usage;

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
    // The journal adds the time.
    tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false).init();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let proxy = Proxy::bind(config, LISTEN).await?;
        sd_notify::notify(&[NotifyState::Ready]).context("cannot tell systemd that the proxy is ready")?;
        proxy.serve(stop).await;
        Ok(ExitCode::SUCCESS)
    })
}
