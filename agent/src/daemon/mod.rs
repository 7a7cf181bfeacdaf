//! `saltern agent`: stays connected to the master, takes its orders, and looks for drift meanwhile.

mod backoff;
mod drift;
mod identity;
mod orders;
mod probe;
mod program;
mod progress;
mod renumber;
mod resolve;
mod run;
mod test_pod;
#[cfg(test)]
mod tests;
mod tokens;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use backoff::jittered;
use quinn::{Connection, SendStream};
use saltern_model::Peers;
use saltern_wire::{
    frame,
    peers::Table,
    protocol::{OwnRun, PeerUpdate, Reply, Request},
    quic,
};
use serde::Serialize;
use tokio::sync::{Notify, watch};

use crate::{
    cancel::Cancellation,
    departures, enroll,
    error::{Context, Failure, Result},
    facts, guard,
    home::{Home, Kept},
    removed,
    sync::lock,
};

pub use backoff::{Backoff, stagger};

/// How often the outbox and the identity's age are looked at.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(2);

pub struct Daemon {
    home: Home,
    /// Written by the built-in states.
    settings_file: PathBuf,
    /// While there is one.
    connection: watch::Sender<Option<Connection>>,
    /// The table of peers that is on disk, by this connection's numbering.
    peers_serial: watch::Sender<Option<u64>>,
    peers_changed: Notify,
    /// Something has taken routes, rules or settings out of the kernel.
    network_lost: Notify,
    /// A job has run, which may have changed the settings.
    job_ran: Notify,
    /// The parent of all work begun since the last `Order::Cancel`.
    cancellation: Mutex<Cancellation>,
}

impl Daemon {
    pub fn new(home: Home, settings_file: PathBuf) -> Result<Arc<Self>> {
        // A removed machine's agent stays up and says so, where a failure would only restart it.
        if !removed::is_removed(&home) {
            enroll::identity(&home)?;
        }
        let (connection, peers_serial) = (watch::Sender::new(None), watch::Sender::new(None));
        Ok(Arc::new(Self {
            home,
            settings_file,
            connection,
            peers_serial,
            peers_changed: Notify::new(),
            network_lost: Notify::new(),
            job_ran: Notify::new(),
            cancellation: Mutex::new(Cancellation::root()),
        }))
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let etcd_guard = guard::watch(&self.home, || self.connection.borrow().is_some());
        tokio::select! {
            biased;
            () = self.stay_connected() => tracing::warn!("{}", removed::REMOVED),
            _ = async { tokio::join!(self.follow_peers(), self.watch_the_kernel(), self.watch_for_drift(), etcd_guard) } => {}
        }
        std::future::pending().await
    }

    /// Tells the master that this agent is going, so that no job waits for it.
    pub fn hang_up(&self) {
        if let Some(connection) = self.connection.send_replace(None) {
            connection.close(0u32.into(), b"the agent is stopping");
        }
    }

    fn cancellation(&self) -> Cancellation {
        lock(&self.cancellation).child()
    }

    /// Returns once this machine has been removed.
    async fn stay_connected(self: &Arc<Self>) {
        let (mut backoff, mut last_complaint) = (Backoff::default(), None);
        while !removed::is_removed(&self.home) {
            let began = Instant::now();
            let Err(failure) = self.session().await;
            let ended = self.connection.borrow().clone();
            let turn =
                stagger(enroll::fellows(&self.home), ended.as_ref().and_then(Connection::close_reason));
            if let Some(ended) = ended
                && let Err(failure) = departures::forget_key_if_shut_out(&self.home, &ended).await
            {
                tracing::warn!("{failure}");
            }
            self.hang_up();
            self.peers_serial.send_replace(None);
            if last_complaint.as_ref() != Some(&failure) {
                tracing::warn!("{failure}");
            }
            last_complaint = Some(failure);
            tokio::time::sleep(backoff.after(began.elapsed()) + turn).await;
        }
    }

    async fn session(self: &Arc<Self>) -> Result<std::convert::Infallible> {
        let connection = self.connect().await?;
        self.connection.send_replace(Some(connection.clone()));
        let kept = self.home.read::<Kept>().ok().flatten().map(|kept| kept.generation);
        // A damaged table counts as none, so the master sends all of it.
        let mut table = Table::new(self.home.read::<Peers>().ok().flatten().unwrap_or_default());
        let hello = Request::Hello {
            facts: blocking(|| Ok(facts::gather())).await?,
            version: env!("CARGO_PKG_VERSION").into(),
            kept,
            peers: table.sums(),
        };
        let mut updates = quic::open(&connection, &hello).await?;
        let hear_of_peers = async {
            let mut on_disk = table.clone();
            loop {
                let serial = match frame::read_reply(&mut updates).await? {
                    PeerUpdate::Complete { serial } => serial,
                    change => {
                        table.apply(change);
                        continue;
                    }
                };
                departures::remember(&self.home, &on_disk, &table)?;
                self.home.write(&table.peers())?;
                on_disk = table.clone();
                if self.peers_serial.send_replace(Some(serial)).is_none() {
                    tracing::info!("connected to the master at {}", connection.remote_address());
                }
                self.peers_changed.notify_one();
            }
        };
        let housekeeping = async {
            let mut acknowledged = Vec::new();
            loop {
                tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
                if let Err(failure) = self
                    .deliver(&connection, &mut acknowledged)
                    .await
                    .and(self.renew_identity_if_due(&connection).await)
                {
                    tracing::warn!("{failure}");
                }
            }
        };
        tokio::select! {
            biased;
            ended = hear_of_peers => ended,
            ended = self.take_orders(&connection) => ended,
            ended = housekeeping => ended,
        }
    }

    async fn take_orders(self: &Arc<Self>, connection: &Connection) -> Result<std::convert::Infallible> {
        loop {
            let (send, receive) = connection.accept_bi().await.map_err(saltern_wire::Error::lost)?;
            // Streams come in order, so a short `Cancel` also reaches a long plan that is still being read.
            tokio::spawn(self.clone().handle_order(connection.clone(), self.cancellation(), send, receive));
        }
    }

    /// A report leaves the outbox only once the master has acknowledged it, and no run is writing there.
    async fn deliver(&self, connection: &Connection, acknowledged: &mut Vec<OwnRun>) -> Result<()> {
        let waiting: Vec<OwnRun> = self.home.read().ok().flatten().unwrap_or_default();
        acknowledged.retain(|run| waiting.contains(run));
        for run in waiting {
            if !acknowledged.contains(&run) {
                quic::ask::<()>(connection, &Request::Tell(run.clone())).await?;
                acknowledged.push(run);
            }
        }
        if acknowledged.is_empty() {
            return Ok(());
        }
        let (home, done) = (self.home.clone(), acknowledged.clone());
        blocking(move || {
            let Some(_lock) = home.try_lock()? else { return Ok(()) };
            let posted: Vec<OwnRun> = home.read()?.unwrap_or_default();
            home.write(&posted.into_iter().filter(|run| !done.contains(run)).collect::<Vec<_>>())
        })
        .await
    }
}

async fn reply(send: &mut SendStream, answer: impl Serialize) -> Result<()> {
    Ok(frame::write(send, &Reply::Ok(answer)).await?)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> std::result::Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.context("finish a task")?
}
