//! What the agent does with its kept plan when no job asks: keep the network, and look for drift.

use std::{sync::Arc, time::Duration};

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
};

const RETRY: Duration = Duration::from_secs(5);
/// The kernel drops a link's routes when it goes down, and so may a network manager.
const ROUTES: Duration = Duration::from_secs(60);
/// Used until a plan has written the settings, or if they are damaged.
const DEFAULT_INTERVAL_SECONDS: u64 = 600;

impl Daemon {
    /// Restores routes and rules at start, with or without a master, and again whenever a peer changes.
    pub(super) async fn follow_peers(&self) {
        let mut only: fn(&State) -> bool = node::follows_peers;
        loop {
            let (home, cancellation) = (self.home.clone(), self.cancellation());
            let followed = blocking(move || {
                let run_lock = RunLock::take_unless(&home, &cancellation, || {})?;
                let Some(Kept { plan, .. }) = home.read()? else { return Ok(true) };
                let options = Options { only: Some(only), ..Options::default() };
                let report = run_lock.run(&plan, Some(Arc::new(NoMaster)), &options, &|_| {});
                report.failures().for_each(|result| tracing::warn!("{}: {}", result.id, result.comment));
                Ok(report.succeeded())
            });
            if followed.await.inspect_err(|failure| tracing::warn!("{failure}")) == Ok(true) {
                only = self.next_to_follow().await;
            } else if tokio::time::timeout(RETRY, self.peers_changed.notified()).await.is_ok() {
                only = node::follows_peers;
            }
        }
    }

    async fn next_to_follow(&self) -> fn(&State) -> bool {
        loop {
            tokio::select! {
                () = self.peers_changed.notified() => return node::follows_peers,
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
