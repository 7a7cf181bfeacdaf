//! A node's way from kubeadm to saltern, one component at a time, and back if one of them fails.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::Stage;
use saltern_model::{Component, Facts, Handover, NodeName};
use saltern_planner::{Outcome, Tolerance, Work, requests};
use saltern_wire::protocol::Order;

use super::{
    cluster::{self, Cluster},
    converge::{Converger, Node, Source},
    newcomer::{PATIENCE, despite_restarts, is_ready},
    services::Services,
    smoke, target,
};
use crate::{
    Error,
    clients::kube::{
        kubeadm,
        objects::{self, Extent},
    },
    error::{Result, fail},
    executor::{Asker, Job, Performer, Step, Task},
    ledger::{Record, State, Writer},
};

/// How long a component may take to be healthy, while the node goes without it.
const STARTING: Duration = Duration::from_secs(90);
/// One that is bound to fail may take a moment to.
const STEADY: Duration = Duration::from_secs(1);
const NAMED: usize = 10;

pub fn is_under_way(state: &State, name: &NodeName) -> bool {
    state.node(name).is_ok_and(|(entry, record)| entry.handover.is_some() && record.stage == Stage::Joining)
}

/// Each with the command that does it.
pub fn what_is_left(state: &State) -> Vec<String> {
    let (begun, waiting): (Vec<_>, Vec<_>) =
        state.unadopted().partition(|(name, _)| is_under_way(state, name));
    let mut names: Vec<_> = waiting.iter().take(NAMED).map(|(name, _)| name.to_string()).collect();
    names.extend((waiting.len() > NAMED).then(|| format!("{} more", waiting.len() - NAMED)));
    let waiting = (!names.is_empty())
        .then(|| format!("kubeadm still has {}: run `saltern join TOKEN --adopt` on each", names.join(", ")));
    let describe = |(name, reached): &(&NodeName, Handover)| match reached {
        Handover::Undoing => {
            format!("{name} is being put back as kubeadm had it: `saltern reset` there finishes that")
        }
        _ => format!(
            "the adoption of {name} has got as far as {}. Unless `saltern jobs` shows it running, finish it there with \
             `saltern {}`, or undo it with `saltern reset`",
            reached.title(),
            if state.meta.first_node.as_ref() == Some(*name) { "adopt" } else { "join TOKEN --adopt" }
        ),
    };
    begun.iter().map(describe).chain(waiting).collect()
}

pub async fn run(services: &Services, job: &Arc<Job>, name: &NodeName) -> Result<()> {
    let Services { ledger, executor, .. } = services;
    let adopting = Adopting { converger: Converger::new(services), name };
    let entry = ledger.read().node(name)?.0.clone();
    if let Some(reached) = entry.handover.filter(|reached| *reached != Handover::Undoing) {
        let revision = adopting.converger.proved()?;
        let plan = executor.execute(job, requests::adopt(name, &entry.roles, reached), &adopting).await?;
        if plan.succeeded() {
            let servers = {
                let mut ledger = ledger.write();
                let is_last = ledger.unadopted().next().is_none();
                let servers = if is_last { outdate_api_servers(&mut ledger, name)? } else { Vec::new() };
                ledger.update_node(name, |_, it| {
                    (it.stage, it.revision) = (Stage::Joined, Some(revision.id))
                })?;
                target::split(&ledger, &servers)
            };
            let request = requests::rolling(Work::UpdateApiServer, &servers, None, Tolerance::Absence, None);
            executor.execute(job, request, &adopting.converger).await?;
            what_is_left(&ledger.read()).into_iter().for_each(|it| job.note(format!("note: {it}")));
            return Ok(());
        }
        // A node that is silent, or that a gate has stopped, works as it is.
        let has_failed =
            plan.tasks.iter().any(|it| matches!(it.outcome(), Some(Outcome::Failed | Outcome::Harmed)));
        if !has_failed || job.is_cancelled() || !begin_to_undo(&mut ledger.write(), name)? {
            return Ok(());
        }
    }
    executor.execute(job, requests::put_back(name), &adopting).await.map(drop)
}

/// Stops the node's adoption, so that its next job puts it back.
pub async fn abandon(services: &Services, name: &NodeName) -> Result<()> {
    if services.ledger.read().node(name)?.0.handover != Some(Handover::Undoing) {
        let asker = Asker::Node(name.clone());
        for job in services.jobs.running().iter().filter(|job| job.spec.asker == asker) {
            job.cancel(format!("{name} is to be put back."));
            job.succeeds().await;
        }
    }
    if !begin_to_undo(&mut services.ledger.write(), name)? {
        fail!(
            "the adoption of {name} is past the point of going back: run the same command again to finish it"
        );
    }
    Ok(())
}

fn begin_to_undo(ledger: &mut Writer, name: &NodeName) -> Result<bool> {
    let can = ledger.node(name)?.0.is_kubeadms();
    ledger.update_node(name, |entry, _| {
        entry.handover = if can { Some(Handover::Undoing) } else { entry.handover }
    })?;
    Ok(can)
}

/// They verify kubelets only while none is kubeadm's. Gives their names.
fn outdate_api_servers(ledger: &mut Writer, but: &NodeName) -> Result<Vec<NodeName>> {
    let servers = target::api_servers(ledger, but);
    servers.iter().try_for_each(|server| ledger.update_node(server, |_, record| record.refreshes += 1))?;
    Ok(servers)
}

/// Keeps kubeadm's DaemonSet to the nodes that have no kube-proxy of saltern's, and in the end deletes it.
pub async fn confine_kube_proxy(services: &Services, step: &Step) -> Result<()> {
    if !services.ledger.read().config.kubernetes.proxy_enabled {
        return Ok(());
    }
    let attempt = || async {
        let kube = cluster::connect(&services.ledger, step).await?;
        let _lock = services.executor.locks.objects.take(step).await?;
        let (is_over, names, total) = {
            let state = services.ledger.read();
            let needing = state.unadopted().filter(|(_, reached)| *reached < Handover::KubeProxy);
            let names: Vec<_> = needing.map(|(name, _)| name.clone()).collect();
            (state.unadopted().next().is_none(), names, state.records.len())
        };
        match is_over {
            true => kubeadm::delete_kube_proxy(&kube).await,
            false => kubeadm::confine_kube_proxy(&kube, (names.len() < total).then_some(&names[..])).await,
        }
    };
    step.retry_for(STARTING, attempt).await
}

struct Adopting<'a> {
    converger: Converger<'a>,
    name: &'a NodeName,
}

impl Performer for Adopting<'_> {
    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let (services, step, name) = (self.converger.services, task.step, self.name);
            let node = self.converger.node(Task { node: Some(name), ..task })?;
            match task.work {
                Work::ApplyObjects => {
                    let (cluster, revision) = (Cluster::new(services, step), self.converger.proved()?);
                    let is_first = !objects::ever_applied(&*services.ledger.store)?;
                    let extent = if is_first { Extent::WithoutReleases } else { Extent::BuiltIn };
                    cluster.apply_objects(&revision, extent).boxed().await
                }
                Work::Adopt(part) => despite_restarts(node, |_| self.take_over(node, part).boxed()).await,
                Work::AwaitReady => {
                    node.unless_crashing(step.retry_for(PATIENCE, || is_ready(node).boxed())).await
                }
                Work::SmokeTest => {
                    despite_restarts(node, |_| smoke::of_node(services, step, name).boxed()).await
                }
                Work::RegisterNodes => {
                    Cluster::new(services, step).register(std::slice::from_ref(name)).boxed().await
                }
                Work::ConfineKubeProxy => confine_kube_proxy(services, step).boxed().await,
                Work::PutBack => self.put_back(node.with_step(&step.committed())).boxed().await,
                _ => task.unknown(),
            }
        }
        .boxed()
    }
}

impl Adopting<'_> {
    /// It is not cancelled halfway, which could leave the node with neither kubeadm's component nor saltern's.
    async fn take_over(&self, node: Node<'_>, part: Handover) -> Result<()> {
        let _lock = node.lock().await?;
        let step = node.step.committed();
        let (node @ Node { ledger, name, .. }, services) = (node.with_step(&step), self.converger.services);
        node.agent().await?;
        {
            let mut ledger = ledger.write();
            if ledger.node(name)?.0.handover == Some(Handover::Undoing) {
                return Err(Error::Cancelled);
            }
            ledger.update_node(name, |entry, _| entry.handover = entry.handover.max(Some(part)))?;
        }
        if part == Handover::KubeProxy && ledger.read().config.kubernetes.proxy_enabled {
            confine_kube_proxy(services, &step).await?;
            let has_ended = || async {
                match kubeadm::has_kube_proxy_pod(&cluster::connect(ledger, &step).await?, name).await? {
                    true => fail!("kubeadm's kube-proxy pod on {name} has not ended"),
                    false => Ok(()),
                }
            };
            step.retry_for(STARTING, has_ended).await?;
        }
        self.converger.force(node, Source::Own).await?;
        tokio::time::sleep(STEADY).await;
        let is_healthy = || async {
            // kubeadm's API server is the next to go, and need not find etcd again first.
            let counts = |component| part != Handover::Etcd || matches!(component, Component::Etcd);
            match node.vitals().await?.problems().find(|(component, _)| counts(*component)) {
                Some((component, why)) => fail!("{component} on {name} is not healthy: {why}"),
                None => Ok(()),
            }
        };
        node.unless_crashing(step.retry_for(STARTING, is_healthy)).await
    }

    async fn put_back(&self, node: Node<'_>) -> Result<()> {
        let (Node { ledger, step, name, .. }, services) = (node, self.converger.services);
        let _lock = node.lock().await?;
        let order = || async { node.agent().await?.ask_within::<()>(&Order::PutBack, PATIENCE).await };
        despite_restarts(node, |_| order().boxed()).await?;
        let is_serving = || async {
            match node.vitals().await?.control_plane_problem() {
                Some((component, why)) => fail!("kubeadm's {component} on {name} is not healthy: {why}"),
                None => is_ready(node).await,
            }
        };
        let serving = step.retry_for(PATIENCE, is_serving).await;
        confine_kube_proxy(services, step).await?;
        let mut ledger = ledger.write();
        outdate_api_servers(&mut ledger, name)?;
        ledger.update_node(name, |entry, record| {
            entry.handover = Some(Handover::Waiting);
            let facts = Facts { arch: record.facts.arch.clone(), ..Facts::default() };
            *record =
                Record { stage: Stage::Kubeadm, facts, issued: record.issued.clone(), ..Record::default() };
        })?;
        serving
    }
}
