//! Readiness of a unit that cannot tell systemd of it.

use std::{net::TcpStream, time::Duration};

use saltern_model::{Changes, action::cluster::PortListening};

use super::{Backoff, Resource, Result, Setting, change};
use crate::host::{Hands, Host};

/// Ample for a slow machine. A unit that keeps crashing ends the wait early.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Listening<'a>(pub PortListening, pub Setting<'a>);

impl Listening<'_> {
    fn is_open(&self) -> bool {
        TcpStream::connect_timeout(&self.0.name, Duration::from_secs(1)).is_ok()
    }
}

impl Resource for Listening<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(if self.is_open() { Changes::new() } else { change("listening", "awaited") })
    }

    /// Waiting changes nothing.
    fn apply(&self, _: &Host, _: &Hands, _: Changes) -> Result<Changes> {
        let (systemd, unit) = (&self.1.shared.systemd, &self.0.unit);
        let began = std::time::Instant::now();
        let restarts = || -> Result<u32> {
            let said = self
                .1
                .shared
                .tools
                .run("systemctl", ["show", "--value", "--property=NRestarts", "--", unit])?;
            Ok(said.trim().parse().unwrap_or_default())
        };
        let before = restarts()?;
        let mut backoff = Backoff::up_to(250);
        while !self.is_open() {
            if began.elapsed() > Duration::from_secs(2) && restarts()? >= before + 2 {
                return Err(systemd.failure(unit, "keeps failing"));
            }
            if began.elapsed() > PATIENCE {
                return Err(systemd.failure(unit, &format!("does not listen at {}", self.0.name)));
            }
            backoff.pause();
        }
        Ok(Changes::new())
    }
}
