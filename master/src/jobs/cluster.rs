//! Steps that act on the cluster rather than on a host: its objects, its Nodes and its DNS records.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use saltern_api::Stage;
use saltern_bundle::{Arch, Proxies};
use saltern_model::{Changes, NodeName, Outcome, Report, State, StateResult};
use saltern_pillar::{config::Config, proxy::no_proxy, records::api_addresses};
use saltern_wire::job::{CLUSTER, Event};

use super::{converge::verdict, policies, services::Services};
use crate::{
    Error, blocking,
    clients::{
        dns,
        helm::Helm,
        kube::{
            API_PATIENCE, Kube,
            objects::{self, Extent},
            registration::{self, Registered, Wanted},
        },
    },
    error::Result,
    executor::{Step, locks::Held},
    ledger::Ledger,
    lock,
    revisions::Revision,
};

/// How many Nodes are written at a time.
const AT_ONCE: usize = 16;
/// After a long outage of etcd, an API server dials it only every two minutes or so.
const REDIALLING: Duration = Duration::from_secs(150);

/// Waits for an API server that is starting, or that has yet to find that etcd is back.
pub async fn connect(ledger: &Ledger, step: &Step) -> Result<Kube> {
    let connect = || Kube::connect(ledger);
    let mut kube = step.retry_for(API_PATIENCE, connect).await;
    let has_etcd = || async { super::membership::etcd(ledger)?.members().await };
    if matches!(kube, Err(Error::NoApi { lacks_etcd: true, .. })) && has_etcd().await.is_ok() {
        let explain = |error| Error::Failed(format!("{error}, though etcd is back"));
        kube = step.retry_for(REDIALLING, || async { connect().await.map_err(explain) }).await;
    }
    Ok(kube?.repeating_for(REDIALLING))
}

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub services: &'a Services,
    pub step: &'a Step,
    /// The config to preview. `None`: the adopted one is applied.
    pub previewing: Option<&'a Config>,
    /// The operator has agreed that existing NetworkPolicies begin to be enforced.
    pub may_enforce: bool,
}

impl<'a> Cluster<'a> {
    pub fn new(services: &'a Services, step: &'a Step) -> Self {
        Self { services, step, previewing: None, may_enforce: false }
    }

    pub async fn apply_objects(self, revision: &Revision, extent: Extent) -> Result<()> {
        let Some(kube) = self.api().await? else { return Ok(()) };
        let (extent, held) = match self.previewing {
            Some(_) => (Extent::Preview, None),
            None => (extent, Some(self.services.executor.locks.objects.take(self.step).await?)),
        };
        let mut plan = self.services.revisions.cluster_plan(revision).await?;
        if !self.may_enforce && !matches!(extent, Extent::Preview | Extent::Removals) {
            let unenforced = policies::unenforced(&self.services.ledger, &kube, &revision.config).await?;
            if let Some(reminder) = policies::reminder(&unenforced) {
                policies::withhold(&mut plan);
                self.step.job.note(reminder);
            }
        }
        if extent == Extent::WithoutReleases && plan.states.iter().any(|state| state.module == "helm") {
            self.step.job.note(
                "Helm releases wait for the first `saltern highstate`: add images and workers before that.",
            );
        }
        let caller = Applying { cluster: self, revision, lock: Mutex::new(held) };
        self.report(
            CLUSTER,
            objects::apply(&kube, &caller, &*self.services.ledger.store, &plan, extent).await?,
        )
    }

    /// Sets labels, taints and pod ranges, on the nodes that have been given their ranges.
    pub async fn register(self, names: &[NodeName]) -> Result<()> {
        let Some(kube) = self.api().await? else { return Ok(()) };
        self.register_through(kube, names).await
    }

    pub async fn register_through(self, kube: Kube, names: &[NodeName]) -> Result<()> {
        let kube = kube.repeating_for(REDIALLING);
        // A few commits for all the nodes that need one, in place of one for each.
        if names.len() > 1 && self.previewing.is_none() {
            registration::record_ownership(&self.services.ledger)?;
        }
        let mut existing = registration::look_up(&kube, names).await?;
        let (mut names, mut syncing, mut all) = (names.iter(), FuturesUnordered::new(), Ok(()));
        loop {
            while let Some(name) = (syncing.len() < AT_ONCE).then(|| names.next()).flatten() {
                let found = existing.remove(name.as_str());
                syncing.extend(self.wanted(name).map(|wanted| self.sync(&kube, wanted, found)));
            }
            // One that is refused must not keep the others from being written.
            let Some(synced) = syncing.next().await else { return all };
            all = all.and(synced);
        }
    }

    async fn sync(self, kube: &Kube, wanted: Wanted, found: Option<Registered>) -> Result<()> {
        let began = Instant::now();
        let changes = wanted.sync(kube, &*self.services.ledger.store, found, self.previewing.is_some()).await;
        let state = State::implied("kubernetes", "node", "The Node has its labels, taints and pod ranges");
        self.report(wanted.name.as_str(), self.single(&state, changes, began))
    }

    /// Makes the site's DNS hold exactly the API's addresses, and nothing under a former name.
    pub async fn publish_name(self) -> Result<()> {
        let _lock = self.services.executor.locks.objects.take(self.step).await?;
        let (config, addresses, former) = {
            let state = self.services.ledger.read();
            let config = self.previewing.unwrap_or(&state.config).clone();
            let addresses = api_addresses(&config, &state.inventory);
            (config, addresses, state.meta.published_name.clone())
        };
        let (Some(update), Some(name)) = (&config.api.dns, &config.api.name) else { return Ok(()) };
        let began = Instant::now();
        let zone = format!(".{}", update.zone.trim_end_matches('.'));
        let former = former.filter(|former| former != name && format!(".{former}").ends_with(&zone));
        let changes = async {
            let mut changes = Changes::new();
            for (name, mut addresses) in
                former.iter().map(|former| (former, vec![])).chain([(name, addresses)])
            {
                let mut held = dns::lookup(update, name).await?;
                held.sort();
                addresses.sort();
                // The same addresses may have another time to live.
                let is_published =
                    self.previewing.is_none() && dns::publish(update, name, &addresses).await?;
                if is_published || held != addresses {
                    changes.insert(name.clone(), serde_json::json!({"old": held, "new": addresses}));
                }
            }
            Ok(changes)
        };
        let changes = changes.await.map_err(|error: dns::Error| Error::Failed(error.to_string()));
        if changes.is_ok() && self.previewing.is_none() {
            self.services.ledger.write().update_meta(|meta| meta.published_name = Some(name.clone()))?;
        }
        let state = State::implied("dns", "records", "The site's DNS has the API's addresses");
        self.report(CLUSTER, self.single(&state, changes, began))
    }

    /// Nothing where there is no API to act on and that is no failure.
    async fn api(self) -> Result<Option<Kube>> {
        if !saltern_pillar::node::api_exists(&self.services.ledger.read().core) {
            return Ok(None);
        }
        if self.previewing.is_none() {
            return connect(&self.services.ledger, self.step).await.map(Some);
        }
        let error = match Kube::connect(&self.services.ledger).await {
            Ok(kube) => return Ok(Some(kube)),
            Err(error) => error,
        };
        // The real job may well bring the API back first, so this is unknown rather than failed.
        let state = State::implied("kubernetes", "reachable", "The cluster's objects are as they should be");
        let comment = format!("Not yet known, since {error}");
        let unknown = StateResult::of(&state, Outcome::Pending, Changes::new(), comment, Duration::ZERO);
        self.report(CLUSTER, Report { results: vec![unknown] }).map(|()| None)
    }

    fn wanted(self, name: &NodeName) -> Option<Wanted> {
        let state = self.services.ledger.read();
        let config = self.previewing.unwrap_or(&state.config);
        let (entry, record) = state.node(name).ok()?;
        let mut entry = entry.clone();
        if self.previewing.is_some() {
            entry.roles = config.roles(name, &entry.granted).clone();
        }
        let is_member = matches!(record.stage, Stage::Joining | Stage::Joined) && !entry.addresses.is_empty();
        // Its Node has the former ranges until the renumbering has made it again.
        let is_moving = state.meta.renumbering.as_ref().is_some_and(|it| it.is_moving(name));
        (is_member && !is_moving).then(|| Wanted::new(config, name, &entry))
    }

    fn single(self, state: &State, changes: Result<Changes>, began: Instant) -> Report {
        let (outcome, changes, comment) = match changes {
            Ok(changes) if self.previewing.is_some() && !changes.is_empty() => {
                (Outcome::Pending, changes, String::new())
            }
            Ok(changes) => (Outcome::Done, changes, String::new()),
            Err(error) => (Outcome::Failed, Changes::new(), error.to_string()),
        };
        Report { results: vec![StateResult::of(state, outcome, changes, comment, began.elapsed())] }
    }

    fn report(self, of: &str, report: Report) -> Result<()> {
        let verdict = verdict(&report);
        self.step.job.emit(Event::Report { of: of.into(), report });
        verdict
    }
}

struct Applying<'a> {
    cluster: Cluster<'a>,
    revision: &'a Revision,
    lock: Mutex<Option<Held>>,
}

impl objects::Caller for Applying<'_> {
    fn helm(&self) -> BoxFuture<'_, Result<Helm>> {
        async move {
            let (services, config) = (self.cluster.services, &self.revision.config);
            let (bundle, keys, no_proxy) = {
                let state = services.ledger.read();
                let bundle = services.bundles.current(&state.meta, &Arch::HOST.to_string())?;
                (bundle, state.keys.clone(), no_proxy(config, &state.inventory))
            };
            let (given, state_dir) = (config.proxies.clone(), services.state_dir.clone());
            let proxies = Proxies { http: given.http, https: given.https, no_proxy };
            blocking(move || Helm::open(&bundle, &keys, proxies, &state_dir)).await
        }
        .boxed()
    }

    fn unlock(&self) {
        lock(&self.lock).take();
    }

    fn lock(&self) -> BoxFuture<'_, Result<()>> {
        async move {
            // Also for a job that was cancelled, which still saves its record.
            let held =
                self.cluster.services.executor.locks.objects.take(&self.cluster.step.committed()).await?;
            *lock(&self.lock) = Some(held);
            Ok(())
        }
        .boxed()
    }

    fn running(&self, what: String) {
        self.cluster.step.running(what);
    }

    fn cancelled(&self) -> BoxFuture<'_, ()> {
        self.cluster.step.cancelled().boxed()
    }
}
