//! Carrying a smoke test out: in rounds, each of which tries all that has yet to pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures::future::join_all;
use saltern_model::{NodeName, Probes, Role};
use saltern_pillar::config::Config;
use saltern_wire::{dial::Miss, protocol::Order};

use super::{
    diagnosis::{Diagnosis, Stage},
    hops::{Evidence, Findings, Hop, Scope, Tested},
    registry::Test,
};
use crate::{
    Error,
    clients::kube::{
        Kube,
        test_pods::{self, Objects, Progress},
    },
    error::{Result, fail},
    jobs::Services,
    ledger::upgrade::Host,
};

/// For an agent, on top of the time that its dials may take.
const ANSWERING: Duration = Duration::from_secs(3);

struct Patience {
    /// Until causes are looked for. One that is certain then ends the test.
    certain: Duration,
    /// For a pod to be created and scheduled, and to start.
    pod: Duration,
    /// For the hops, from when the last pod started.
    hops: Duration,
}

impl Patience {
    /// A node that has only just come up is slow, and has faults that pass.
    fn of(scope: Scope) -> Self {
        let [certain, pod, hops] = match scope {
            Scope::Cluster => [5, 45, 10],
            Scope::Join => [20, 120, 30],
            Scope::Founding => [60, 180, 60],
        };
        let [certain, pod, hops] = [certain, pod, hops].map(Duration::from_secs);
        Self { certain, pod, hops }
    }
}

/// For how long a join waits on what is not the fault of its node.
const FOR_OTHERS: Duration = Duration::from_secs(5);

struct Run<'a> {
    services: &'a Services,
    config: &'a Config,
    test: &'a str,
    images: Vec<String>,
    found: Findings,
}

/// Tests, and deletes what it made. `waiting` is told what has yet to work.
pub async fn run(
    services: &Services,
    config: &Config,
    mut test: Test<'_>,
    scope: Scope,
    waiting: impl Fn(&str),
) -> Result<Findings> {
    let (nodes, images) =
        test.nodes.iter().map(|name| describe(services, config, name)).collect::<Result<_>>()?;
    let service = (scope != Scope::Join).then(|| Err("it has not been asked yet".into()));
    let found = Findings { scope, nodes, service, hops: BTreeMap::new(), evidence: Evidence::default() };
    let mut kube = Kube::connect(&services.ledger).await?;
    let mut run = Run { services, config, test: &test.id, images, found };
    run.rounds(&mut kube, waiting).await;
    let found = run.found;
    test.is_cleaned_up = test_pods::delete(&kube, |id| id == test.id).await.is_ok();
    Ok(found)
}

/// With the image for its pod, which differs among nodes in mid-upgrade.
fn describe(services: &Services, config: &Config, name: &NodeName) -> Result<(Tested, String)> {
    let state = services.ledger.read();
    let (entry, record) = state.node(name)?;
    let host = Host { name, arch: &record.facts.arch, roles: &entry.roles };
    let Some(image) = services.bundles.manifest(&state.meta, host)?.images.remove("coredns") else {
        fail!("the bundle has no CoreDNS image: build it again with `saltern bundle build`");
    };
    Ok((Tested::new(config, name, entry, &record.facts), image.reference))
}

impl Run<'_> {
    async fn rounds(&mut self, kube: &mut Kube, waiting: impl Fn(&str)) {
        let (began, patience) = (Instant::now(), Patience::of(self.found.scope));
        let (mut started, mut last_start) = (0, began);
        // Where the API refuses it, the hops show whether it was needed.
        let _ = self.objects(kube).allow_traffic().await;
        loop {
            self.start_pods(kube).await;
            let count = self.found.nodes.iter().filter(|node| node.has_started()).count();
            if count > started {
                (started, last_start) = (count, Instant::now());
            }
            let quiet = last_start.elapsed();
            // Short at first: a packet that is sent before its route or its rule is there is simply lost.
            self.try_hops(kube, quiet.clamp(Duration::from_millis(200), Duration::from_secs(2))).await;
            if self.found.is_complete(self.config) {
                return;
            }
            if quiet > FOR_OTHERS.min(patience.certain) {
                self.found.evidence = self.gather_evidence(kube).await;
                if self.is_over(&patience, began.elapsed(), quiet, &waiting) {
                    return;
                }
                // The fault may be that of this API server, which has stopped since.
                if let Ok(ready) = Kube::connect(&self.services.ledger).await {
                    *kube = ready;
                }
            }
            tokio::time::sleep((quiet / 20).clamp(Duration::from_millis(50), Duration::from_millis(500)))
                .await;
        }
    }

    fn is_over(
        &self,
        patience: &Patience,
        elapsed: Duration,
        quiet: Duration,
        waiting: impl Fn(&str),
    ) -> bool {
        let diagnosis = Diagnosis { config: self.config, found: &self.found };
        let mut problems = diagnosis.problems();
        if self.found.scope == Scope::Join {
            problems.retain(|problem| diagnosis.fails_the_join(problem));
        }
        problems.first().inspect(|problem| waiting(&problem.symptom));
        // Some hops are tried only to tell why another has failed.
        let has_tried_all = self.found.pending(self.config).into_iter().all(|hop| self.found.has_failed(hop));
        (has_tried_all || quiet > patience.hops * 2)
            && problems.iter().all(|problem| match problem.stage {
                _ if problem.cause.is_certain && quiet > patience.certain => true,
                Stage::Create => quiet > patience.certain,
                Stage::Schedule | Stage::Start => elapsed > patience.pod,
                _ => quiet > patience.hops,
            })
    }

    fn objects<'k>(&'k self, kube: &'k Kube) -> Objects<'k> {
        Objects { kube, test: self.test }
    }

    async fn start_pods(&mut self, kube: &Kube) {
        let (objects, found, images) = (self.objects(kube), &self.found, &self.images);
        let advance = async |index: usize| {
            let node = &found.nodes[index];
            if node.pod.is_err() {
                let creating =
                    objects.create_pod(index, &node.name, &images[index], found.scope != Scope::Join);
                creating.await.map_err(|error| error.to_string())?;
            }
            // Also of a pod that has started: its end would otherwise be taken for a fault of the network.
            match objects.progress(index).await {
                Ok(progress) => progress.ok_or_else(|| "something deleted it".into()),
                Err(error) => node.pod.clone().map_err(|_| error.to_string()),
            }
        };
        let expose = async {
            match &found.service {
                Some(Err(_)) => Some(objects.expose(0).await.map_err(|error| error.to_string())),
                other => other.clone(),
            }
        };
        let advancing: Vec<_> = (0..found.nodes.len()).map(advance).collect();
        let (pods, service) = tokio::join!(join_all(advancing), expose);
        self.found.service = service;
        self.found.nodes.iter_mut().zip(pods).for_each(|(node, pod)| node.pod = pod);
    }

    async fn try_hops(&mut self, kube: &Kube, timeout: Duration) {
        // In each round, since an agent that restarts stops listening.
        let listening: Vec<_> = (0..self.found.nodes.len()).map(|node| self.is_outdated(node)).collect();
        let outdated = join_all(listening).await;
        self.found.nodes.iter_mut().zip(outdated).for_each(|(node, is)| node.is_outdated = is);

        let (pending, mut by_source) = (self.found.pending(self.config), BTreeMap::<_, Vec<_>>::new());
        for hop in &pending {
            by_source.extend(hop.source().map(|source| {
                (source, pending.iter().copied().filter(|other| other.source() == Some(source)).collect())
            }));
        }
        let dialling: Vec<_> =
            by_source.into_iter().map(|(source, hops)| self.dial(source, hops, timeout)).collect();
        let asking: Vec<_> =
            pending.iter().map(|hop| self.ask_kubelet(kube, *hop, timeout + ANSWERING)).collect();
        let (dialled, asked) = tokio::join!(join_all(dialling), join_all(asking));
        // A miss that was not tried again, as from another source, no longer says how things are.
        self.found.hops.retain(|_, miss| miss.is_none());
        self.found.hops.extend(dialled.into_iter().flatten().chain(asked.into_iter().flatten()));
    }

    fn uid(&self, node: usize) -> Option<String> {
        match &self.found.nodes[node].pod {
            Ok(Progress::Running { uid, .. }) => Some(uid.clone()),
            _ => None,
        }
    }

    /// Has the node's pod listen. Any other failure to do so shows in the hops.
    async fn is_outdated(&self, node: usize) -> bool {
        let Some(pod) = self.uid(node) else { return false };
        matches!(
            self.ask::<()>(&self.found.nodes[node].name, Order::Listen { pod }, ANSWERING).await,
            Err(Error::Wire(saltern_wire::Error::Refused(refusal))) if refusal.is_of_unknown_order()
        )
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        name: &NodeName,
        order: Order,
        patience: Duration,
    ) -> Result<T> {
        self.services
            .agents
            .get(name)
            .ok_or_else(|| Error::Unanswered(name.clone()))?
            .ask_within(&order, patience)
            .await
    }

    async fn dial(
        &self,
        (node, is_from_pod): (usize, bool),
        hops: Vec<Hop>,
        timeout: Duration,
    ) -> Vec<(Hop, Option<Miss>)> {
        let (hops, dials): (Vec<_>, Vec<_>) =
            hops.into_iter().filter_map(|hop| Some((hop, self.found.dial(self.config, hop)?))).unzip();
        let (pod, timeout_ms) = (self.uid(node).filter(|_| is_from_pod), timeout.as_millis() as u64);
        let order = Order::Dial { pod, dials, timeout_ms };
        let misses = match self
            .ask::<Vec<Option<Miss>>>(&self.found.nodes[node].name, order, timeout * 3 + ANSWERING)
            .await
        {
            Ok(misses) if misses.len() == hops.len() => misses,
            Ok(_) => vec![Some(Miss::Silence); hops.len()],
            Err(error) => vec![Some(Miss::Error(error.to_string())); hops.len()],
        };
        hops.into_iter().zip(misses).collect()
    }

    async fn ask_kubelet(&self, kube: &Kube, hop: Hop, timeout: Duration) -> Option<(Hop, Option<Miss>)> {
        let result = match hop {
            Hop::Logs(node) => self.objects(kube).logs(node, timeout).await,
            Hop::Exec(node) => self.objects(kube).exec(node, timeout).await,
            _ => return None,
        };
        Some((hop, result.err().map(|error| Miss::Error(error.to_string()))))
    }

    async fn gather_evidence(&self, kube: &Kube) -> Evidence {
        let (objects, nodes) = (self.objects(kube), &self.found.nodes);
        let mut names: BTreeSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
        names.extend(self.services.ledger.read().with_role(Role::ControlPlane).map(|(name, _)| name.clone()));
        let probe = async |name: NodeName| {
            let probes = match self.ask::<Probes>(&name, Order::Probe, ANSWERING).await {
                Err(Error::Wire(saltern_wire::Error::Refused(_))) => Some(Probes::new()),
                probes => probes.ok(),
            };
            (name, probes)
        };
        let probing: Vec<_> = names.into_iter().map(probe).collect();
        let mut evidence =
            Evidence { probes: join_all(probing).await.into_iter().collect(), ..Evidence::default() };
        for index in
            (0..nodes.len()).filter(|index| matches!(nodes[*index].pod, Ok(Progress::Starting(None))))
        {
            evidence.warnings.extend(objects.last_warning(index).await.ok().flatten().map(|it| (index, it)));
        }
        evidence.lacks_endpoints =
            self.found.service.is_some() && matches!(objects.has_endpoints().await, Ok(false));
        evidence.lacks_dns_pods = matches!(test_pods::has_endpoints(kube, "kube-dns").await, Ok(false));
        evidence
    }
}
