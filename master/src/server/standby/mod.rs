//! Several masters: one leads, and the others stand by with a whole copy of its store.
//!
//! The leader's commits go first to a [log](crate::store::log) in etcd, guarded by a key under its lease, and then to
//! its own SQLite. A process stands by ([`wait`]), then serves ([`serve`]), and ends when it is
//! deposed: systemd starts it again, so that no job of a former leader lives on.

pub mod answer;
mod ask;
mod follow;
mod forward;
pub mod reports;
mod request;
mod roster;
pub mod serve;
mod state;
pub mod takeover;
#[cfg(test)]
mod tests;
mod wait;

use std::net::SocketAddr;

use quinn::Connection;
use saltern_model::{Digest, NodeName, Secret};
use saltern_wire::quic::{self, Credentials};
pub use wait::Standby;

use crate::{
    Settings,
    error::{Result, fail},
};

/// The node that a master runs on, as its agent knows it.
#[derive(Debug, Clone)]
pub struct Identity {
    pub name: NodeName,
    pub certificate: String,
    pub key: Secret,
    /// The fingerprint of the masters' CA.
    pub ca: Digest,
    /// The other masters in the table of peers.
    pub masters: Vec<SocketAddr>,
}

impl Identity {
    fn of(settings: &Settings) -> Result<Self> {
        match (settings.identity)() {
            Some(identity) => Ok(identity),
            None => fail!("this machine is not enrolled: see `systemctl status saltern-agent`"),
        }
    }

    /// Only a master that serves listens, so the one that answers is the one to talk to.
    async fn connect(&self, masters: &[SocketAddr]) -> Result<Connection> {
        let credentials = Credentials { chain: &self.certificate, key: self.key.expose() };
        Ok(quic::connect(masters, self.ca, Some(credentials)).await?)
    }
}

/// Logs a trouble once, for as long as it stays the same.
#[derive(Default)]
struct WarnOnce(Option<String>);

impl WarnOnce {
    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        let trouble = result.as_ref().err().map(ToString::to_string);
        if let Some(trouble) = trouble.as_ref().filter(|trouble| self.0.as_ref() != Some(trouble)) {
            tracing::warn!("{trouble}");
        }
        self.0 = trouble;
        result.ok()
    }
}
