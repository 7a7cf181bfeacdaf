//! What the master, the agent and the proxy owe systemd.

use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

pub fn log_to_journal() {
    // The journal adds the time.
    tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false).init();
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
