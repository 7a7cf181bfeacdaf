//! Several masters: one leads, and the others stand by with a whole copy of its store.
//!
//! The leader's commits go first to a [`log`] in etcd, guarded by a key under its lease, and then to
//! its own SQLite. A process stands by ([`wait`]), then serves ([`serve`]), and ends when it is
//! deposed: systemd starts it again, so that no job of a former leader lives on.

mod ask;
mod decide;
pub mod errands;
mod files;
mod follow;
mod forward;
mod gateway;
mod log;
mod roster;
mod seal;
pub mod serve;
mod shared;
pub mod takeover;
#[cfg(test)]
mod tests;
mod wait;

use std::{
    net::SocketAddr,
    sync::{LazyLock, mpsc},
    time::Duration,
};

pub use decide::Duty;
pub use files::record_trees;
use quinn::Connection;
use saltern_model::{Digest, NodeName, Secret};
use saltern_wire::quic::{self, Credentials};
pub use shared::{Shared, read_only};
use tokio::runtime::{Builder, Runtime};
pub use wait::Standby;

use crate::{
    Settings,
    error::{Context, Result, fail},
};

/// How often a master looks at etcd.
const TICK: Duration = Duration::from_millis(500);
/// How long a leader that has gone quiet keeps the lead.
const LEASE: Duration = Duration::from_secs(10);
/// How long etcd may be away before it counts as down. A restart or an election takes less.
const PATIENCE: Duration = Duration::from_secs(10);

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

/// Waits for `work` on a runtime of its own. A commit waits for etcd with the ledger locked, and
/// by then every thread of the master's runtime may be waiting for the ledger.
fn apart<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let (done, result) = mpsc::channel();
    match &*RUNTIME {
        Ok(runtime) => runtime.spawn(async move { drop(done.send(work.await)) }),
        Err(error) => fail!("cannot start a thread: {error}"),
    };
    result.recv().context("finish a task")?
}

/// Logs a trouble once, for as long as it stays the same.
#[derive(Default)]
struct Complaint(Option<String>);

impl Complaint {
    fn about<T>(&mut self, result: Result<T>) -> Option<T> {
        let trouble = result.as_ref().err().map(ToString::to_string);
        if let Some(trouble) = trouble.as_ref().filter(|trouble| self.0.as_ref() != Some(trouble)) {
            tracing::warn!("{trouble}");
        }
        self.0 = trouble;
        result.ok()
    }
}
