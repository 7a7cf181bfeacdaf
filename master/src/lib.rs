//! The master: store, certificate authority, enrollment and orchestration.

mod allocator;
pub mod archive;
pub mod audit;
mod bundles;
mod clients;
pub mod components;
mod controllers;
mod disk;
mod encrypted;
mod error;
mod etcd;
mod executor;
mod images;
mod jobs;
mod keys;
pub mod kubeadm;
mod ledger;
mod mirror;
mod pki;
mod probe;
#[cfg(test)]
mod releases;
mod render;
mod revisions;
mod rollback;
mod server;
mod store;

use std::{
    fs::DirBuilder,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use allocator::Allocator;
use clients::agents;
pub use clients::{dns, s3};
pub use error::Error;
use error::{Context, Result};
pub use jobs::restore::Rebuild;
pub use render::{Renderer, Rendering};
use saltern_model::{NodeName, Role};
pub use server::standby::{Identity, Standby};
use server::{admin, applicants::Applicants, enroll::Enrollment, metrics, standby};
use store::replicated::Replicated;
pub use store::{FORMAT as STORE_FORMAT, path as store_path};
use store::{Sqlite, Write};

/// Where a master keeps and finds things.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The store and the bundles.
    pub state_dir: PathBuf,
    /// Holds the operator's `states/` and `pillar/` trees.
    pub config_dir: PathBuf,
    pub admin_socket: PathBuf,
    pub listen: SocketAddr,
    /// Reads which node this host is. `None` until it has enrolled.
    pub identity: fn() -> Option<Identity>,
}

/// What every task of a running master shares.
struct Master {
    settings: Settings,
    store: Arc<Replicated>,
    standbys: Arc<standby::reports::Standbys>,
    ledger: Arc<ledger::Ledger>,
    bundles: Arc<bundles::Bundles>,
    agents: Arc<agents::Agents>,
    applicants: Applicants,
    operators: clients::connections::Connections<saltern_api::OperatorName>,
    audit: Arc<audit::Trail>,
    /// The part of all this that jobs are given.
    services: Arc<jobs::Services>,
}

impl Master {
    fn enrollment(&self) -> Enrollment<'_> {
        let Self { ledger, agents, applicants, bundles, audit, .. } = self;
        Enrollment { ledger, agents, applicants, bundles, audit }
    }

    /// The node that this master runs on.
    fn name(&self) -> Option<NodeName> {
        self.services.executor.leader()
    }
}

/// Makes a new cluster's store, with all its keys, or nothing. A running master opens a store and never
/// creates one.
pub fn initialize(state_dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(state_dir);
    created.context(format_args!("create {}", state_dir.display()))?;
    let keys = Write::put(ledger::KEYS, &keys::Keys::generate()?);
    Sqlite::create(&store_path(state_dir), &[keys, Write::put(store::META, &ledger::Meta::default())])
}

/// A master that has opened its store and its sockets.
pub struct Listening {
    master: Arc<Master>,
    endpoint: quinn::Endpoint,
    admin: tokio::net::UnixListener,
}

impl Listening {
    pub fn open(settings: Settings) -> Result<Self> {
        let store = Replicated::open(&settings.state_dir)?;
        Self::on(settings, store, None)
    }

    /// A standby hands over its admin socket, so that no call finds it closed.
    fn on(
        mut settings: Settings,
        store: Arc<Replicated>,
        admin: Option<tokio::net::UnixListener>,
    ) -> Result<Self> {
        let ledger = Arc::new(ledger::Ledger::load(store.clone())?);
        if ledger.read().with_role(Role::Master).count() < 2 {
            store.go_alone();
        }
        let fleet = ledger.read().records.len();
        Allocator::expect_nodes(fleet);
        // The port is bound first: it is what keeps a second master from taking the admin socket.
        let endpoint = server::quic::listen(settings.listen, &ledger.read().keys, fleet)?;
        settings.listen = endpoint.local_addr().context("read the master's own address")?;
        let admin = admin.map_or_else(|| admin::listen(&settings.admin_socket), Ok)?;
        if let Some(rollback) = rollback::evidence(&ledger)? {
            tracing::error!("{rollback}");
        }
        let Settings { state_dir, config_dir, identity, .. } = settings.clone();
        let (audit, bundles) =
            (Arc::new(audit::Trail::new(&state_dir)), Arc::new(bundles::Bundles::new(&state_dir)));
        let (agents, standbys) =
            (Arc::new(agents::Agents::expecting(fleet)), Arc::<standby::reports::Standbys>::default());
        let (own_name, reports) = (move || identity().map(|it| it.name), standbys.clone());
        let services = Arc::new(jobs::Services {
            store: store.clone(),
            ledger: ledger.clone(),
            agents: agents.clone(),
            bundles: bundles.clone(),
            revisions: revisions::Revisions::new(
                ledger.clone(),
                bundles.clone(),
                config_dir.clone(),
                &state_dir,
            ),
            jobs: Arc::new(executor::Jobs::load(store.clone(), audit.clone())?),
            executor: executor::Executor::new(ledger.clone(), agents.clone(), state_dir.clone(), own_name),
            smoke: Default::default(),
            changing_images: Default::default(),
            state_dir,
            config_dir,
            standby_problem: Box::new(move |name| reports.problem(name)),
        });
        let (applicants, operators) = Default::default();
        let master = Master {
            settings,
            store,
            standbys,
            ledger,
            bundles,
            agents,
            applicants,
            operators,
            audit,
            services,
        };
        Ok(Self { master: Arc::new(master), endpoint, admin })
    }

    /// Where it listens, with the port that it was given if it asked for any.
    pub fn address(&self) -> SocketAddr {
        self.master.settings.listen
    }

    /// Serves until `stop` completes or another master leads. Jobs that are cut short are
    /// finished by running them again.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        disk::sweep_drafts(&self.master.settings.state_dir);
        let ledger = self.master.ledger.clone();
        // If the store takes nothing now, the next highstate does this.
        tokio::task::spawn_blocking(move || clients::kube::registration::record_ownership(&ledger));
        let services = &self.master.services;
        if let Err(error) = services.revisions.install() {
            tracing::error!("the files of the revision in force are not in place: {error}");
        }
        jobs::reboot::resume(services);
        jobs::renumber::resume(services);
        tokio::select! {
            () = server::quic::serve(self.master.clone(), &self.endpoint) => {}
            () = admin::serve(self.master.clone(), self.admin) => {}
            () = controllers::renewal::run(services.clone()) => {}
            () = controllers::refresh::run(services.clone()) => {}
            () = controllers::images::run(services.clone()) => {}
            () = controllers::backups::run(services.clone()) => {}
            () = controllers::uploads::run(services.clone()) => {}
            () = controllers::rejoin::run(services.clone()) => {}
            () = controllers::witnesses::run(&services.ledger, &services.agents) => {}
            () = controllers::test_pods::run(services) => {}
            () = standby::serve::until_deposed(self.master.clone()) => {}
            () = controllers::checkpoints::run(self.master.store.clone()) => {}
            () = metrics::serve(self.master.clone()) => {}
            () = stop => {}
        }
        self.endpoint.close(0u32.into(), b"the master is stopping");
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.endpoint.wait_idle()).await;
    }
}

/// Locks a mutex whose data stays valid even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work that takes a while without holding up the tasks on this thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("finish a task")?
}

/// Answers a request, from a node or on the admin socket.
async fn reply(to: &mut (impl tokio::io::AsyncWrite + Unpin), answer: impl serde::Serialize) -> Result<()> {
    Ok(saltern_wire::frame::write(to, &saltern_wire::protocol::Reply::Ok(answer)).await?)
}
