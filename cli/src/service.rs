//! What saltern's own services do for systemd.

use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

pub fn log_to_journal() {
    // The journal adds the time.
    let log =
        tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false).finish();
    // kube logs each failed request, which its callers report in their own words.
    log.with(Targets::new().with_default(LevelFilter::INFO).with_target("kube_client", LevelFilter::OFF))
        .init();
}

/// Tells systemd that the service is ready, and feeds its watchdog until it is asked to stop.
pub fn until_stopped() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    sd_notify::notify(&[NotifyState::Ready])?;
    let mut heartbeat =
        tokio::time::interval(sd_notify::watchdog_enabled().unwrap_or(Duration::from_secs(3600)) / 4);
    Ok(async move {
        loop {
            tokio::select! {
                _ = heartbeat.tick() => drop(sd_notify::notify(&[NotifyState::Watchdog])),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    })
}
