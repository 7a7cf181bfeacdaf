//! What the agent does with its kept plan when no job asks: keep the network, and look for drift.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use saltern_model::State;
use saltern_wire::protocol::Scope;

use super::{Daemon, blocking, jittered};
use crate::{
    executor::Options,
    home::Kept,
    host::{NoMaster, Supplier},
    node::{self, RunLock},
    settings::{Drift, Settings},
    supplier::FromMaster,
    upkeep::{self, Upkeep},
};

const RETRY: Duration = Duration::from_secs(5);
const KERNEL_CHECK: Duration = Duration::from_secs(1);
/// For a loss of routes that the kernel has not told of.
const ROUTES: Duration = Duration::from_secs(60);
/// Used until a plan has written the settings, or if they are damaged.
const DEFAULT_INTERVAL_SECONDS: u64 = 600;

impl Daemon {
    /// Restores routes and rules at start, with or without a master, and again whenever a peer changes.
    pub(super) async fn follow_peers(&self) {
        let everything: fn(&State) -> bool =
            |state| node::follows_peers(state) || upkeep::restores_network(state);
        let mut only = everything;
        loop {
            let (home, cancellation) = (self.home.clone(), self.cancellation());
            let followed = blocking(move || {
                let run_lock = RunLock::take_unless(&home, &cancellation, || {})?;
                let Some(Kept { plan, .. }) = home.read()? else { return Ok(true) };
                let options = Options { only: Some(only), ..Options::default() };
                let report = run_lock.run(&plan, Some(Arc::new(NoMaster)), &options, &|_| {});
                report.changed().for_each(|result| tracing::info!("updated: {}", result.id));
                report.failures().for_each(|result| tracing::warn!("{}", result.summary()));
                Ok(report.succeeded())
            });
            if followed.await.inspect_err(|failure| tracing::warn!("{failure}")) == Ok(true) {
                only = self.next_to_follow().await;
            } else if tokio::time::timeout(RETRY, self.next_to_follow()).await.is_ok() {
                only = everything;
            }
        }
    }

    /// Needs neither the master nor the run lock.
    pub(super) async fn watch_the_kernel(self: &Arc<Self>) {
        let (daemon, (_watching, ended)) = (self.clone(), mpsc::channel::<()>());
        // A thread of its own costs less than waking one of the runtime's each second.
        thread::spawn(move || {
            let (mut upkeep, mut last_complaint) = (Upkeep::open(daemon.home.clone()), None);
            while ended.recv_timeout(KERNEL_CHECK) == Err(mpsc::RecvTimeoutError::Timeout) {
                let complaint = match &mut upkeep {
                    Ok(upkeep) => upkeep.round(&|| daemon.network_lost.notify_one()).err(),
                    Err(failure) => Some(failure.clone()),
                };
                if let Some(failure) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                    tracing::warn!("{failure}");
                }
                last_complaint = complaint;
            }
        });
        std::future::pending().await
    }

    async fn next_to_follow(&self) -> fn(&State) -> bool {
        loop {
            tokio::select! {
                () = self.peers_changed.notified() => return node::follows_peers,
                () = self.network_lost.notified() => return upkeep::restores_network,
                () = self.job_ran.notified() => {}
                () = tokio::time::sleep(ROUTES) => return |state| state.module == "network" && state.function == "routes",
            }
        }
    }

    pub(super) async fn watch_for_drift(&self) {
        loop {
            let default = Drift { interval_seconds: DEFAULT_INTERVAL_SECONDS, repair: false };
            let drift = Settings::read(&self.settings_file).map_or(default, |settings| settings.drift);
            let pause = jittered(Duration::from_secs(drift.interval_seconds.max(1)));
            if tokio::time::timeout(pause, self.job_ran.notified()).await.is_ok() {
                continue;
            }
            let cancellation = self.cancellation();
            let supplier = drift.repair.then(|| match self.connection.borrow().clone() {
                Some(connection) => {
                    Arc::new(FromMaster::new(connection).until(&cancellation)) as Arc<dyn Supplier>
                }
                None => Arc::new(NoMaster),
            });
            let home = self.home.clone();
            // Only the master can tell whether the control plane can spare a unit of this node.
            let options = Options { spare_gated: true, ..node::options(Scope::Everything) };
            match blocking(move || {
                RunLock::take_unless(&home, &cancellation, || {})?.run_kept(supplier, &options)
            })
            .await
            {
                Ok(report) => report.notable().results.iter().for_each(|result| {
                    tracing::info!(outcome = ?result.outcome, "drift: {}", result.id);
                }),
                Err(failure) => tracing::warn!("{failure}"),
            }
        }
    }
}
