//! One node's part in a renumbering.

use std::{sync::Arc, time::Duration};

use saltern_model::Role;
use saltern_pillar::renumber::{Move, Renumbering, unpin};
use saltern_planner::{Change, Disruption, Effect};
use saltern_wire::protocol::Order;

use super::survey::Survey;
use crate::{
    Error,
    clients::kube::{
        API_PATIENCE, Kube,
        drain::{self, Drain},
        pods::on_node,
        renumber::{aliases, node as object, replicas},
    },
    error::{Result, fail},
    executor::{Inspection, Task},
    jobs::{
        converge::{Converger, Node, Source},
        pods::{self, Draining},
        smoke,
    },
    revisions::Revision,
};

/// For a pod elsewhere to take over, and for one that has restarted to be ready. The job then goes on.
const SETTLING: Duration = Duration::from_secs(60);
/// Includes the pods' grace periods.
const RESTARTING: Duration = Duration::from_secs(300);

/// Gives the node the job's revision. An address that it gains or loses restarts its kubelet, after which its
/// pods must be ready again before the next node's.
pub async fn converge(converger: &Converger<'_>, task: Task<'_>, revision: &Arc<Revision>) -> Result<()> {
    let node = converger.node(task)?;
    let addresses = || node.ledger.read().node(node.name).map(|(entry, _)| entry.addresses.clone());
    let work = async {
        let before = addresses()?;
        converger.apply(task, Source::Rollout(revision)).await?;
        Ok(addresses()? != before)
    };
    Box::pin(pods::sparing(node, work)).await
}

pub struct Mover<'a> {
    pub converger: Converger<'a>,
    revision: &'a Arc<Revision>,
    renumbering: &'a Renumbering,
    draining: Draining,
    /// Two nodes that are cordoned together would each wait for the other's replicas.
    cordoning: tokio::sync::Mutex<()>,
}

impl<'a> Mover<'a> {
    pub fn new(converger: Converger<'a>, revision: &'a Arc<Revision>, survey: &'a Survey) -> Self {
        let (renumbering, draining) = (&survey.renumbering, survey.draining);
        Self { converger, revision, renumbering, draining, cordoning: Default::default() }
    }

    pub async fn inspect(&self, task: Task<'_>) -> Result<Inspection> {
        let node = self.converger.node(task)?;
        node.agent().await?;
        let (disrupts, drains) = (Disruption::PODS | Disruption::KUBELET, self.draining.check(node).await?);
        Ok(Effect { change: Change::Plan, disrupts, drains }.into())
    }

    /// For a preview, which cannot ask the node about a plan that is several steps away.
    pub async fn foresee_finish(&self, task: Task<'_>) -> Result<Inspection> {
        let (name, state) = (task.name()?, self.converger.services.ledger.read());
        let (entry, mut disrupts) = (state.node(name)?.0, Disruption::empty());
        let mut unpinned = entry.clone();
        unpin(&self.revision.config, name, &mut unpinned);
        let loses_address = unpinned != *entry;
        disrupts.set(Disruption::ETCD, loses_address && entry.roles.contains(&Role::Etcd));
        let adds_family = self.renumbering.added_family().is_some();
        disrupts.set(Disruption::API, adds_family && entry.roles.contains(&Role::ControlPlane));
        Ok(Effect { change: Change::Plan, disrupts, drains: false }.into())
    }

    pub async fn drain(&self, task: Task<'_>) -> Result<()> {
        let node = self.converger.node(task)?;
        if let Err(error) = self.spread_replicas(node).await {
            drain::uncordon(&Kube::connect(node.ledger).await?, node.name).await?;
            return Err(error);
        }
        self.draining.drain(node).await
    }

    /// Cordons the node, and waits until no Deployment has all its ready pods there.
    async fn spread_replicas(&self, Node { ledger, step, name, .. }: Node<'_>) -> Result<()> {
        let _turn = step.unless_cancelled(async { Ok(self.cordoning.lock().await) }).await?;
        let cordon =
            || async { Drain::begin(&Kube::connect(ledger).await?, name, self.draining.flags()).await };
        step.retry_for(API_PATIENCE, cordon).await?;
        let at_risk = || async { replicas::spread(&Kube::connect(ledger).await?, name).await };
        let is_spread = || async {
            match at_risk().await?.first() {
                Some(last) => fail!("{} has no ready replica on another node", last.pod),
                None => Ok(()),
            }
        };
        let reason = match step.retry_for(SETTLING, is_spread).await {
            Err(Error::Failed(reason)) => reason,
            other => return other,
        };
        if at_risk().await?.iter().any(|it| it.is_dns) {
            fail!(
                "{name} has the last ready CoreDNS pod, so it is not drained: see `kubectl -n kube-system get pods \
                 -o wide`, and run this again"
            );
        }
        step.job.note(format!("Draining {name}, though {reason}."));
        Ok(())
    }

    pub async fn renumber(&self, task: Task<'_>) -> Result<()> {
        // From here on, stopping would leave the node out of service.
        let step = task.step.committed();
        let task = Task { step: &step, ..task };
        let node = self.converger.node(task)?;
        let (ledger, name) = (node.ledger, node.name);
        match self.switch(node, task).await {
            Ok(()) => {}
            Err(error @ (Error::Replan(_) | Error::Unanswered(_))) => return Err(error),
            Err(error) => fail!(
                "{error}\n{name} is half renumbered, and stays cordoned if it was drained. Mend the cause, and run \
                 this again"
            ),
        }
        pods::uncordon(node, |_| None).await?;
        ledger.write().update_renumbering(|it| _ = it.nodes.remove(name))
    }

    async fn switch(&self, node: Node<'_>, task: Task<'_>) -> Result<()> {
        let (services, Node { ledger, step, name, .. }) = (self.converger.services, node);
        let Some(Move { pod_cidrs, .. }) = self.renumbering.nodes.get(name) else { return task.unknown() };
        let connect = || Kube::connect(ledger);
        let look = || async {
            let kube = connect().await?;
            aliases::refresh(&kube).await?;
            on_node(&kube, name).await
        };
        let (before, mut ready) = (node.vitals().await?, step.retry_for(API_PATIENCE, look).await?);
        ready.retain(|pod| pod.is_ready);

        ledger
            .write()
            .update_renumbering(|it| _ = it.nodes.entry(name.clone()).and_modify(|it| it.is_begun = true))?;
        ledger.write().update_node(name, |entry, _| {
            if entry.pod_cidrs != *pod_cidrs {
                entry.former_pod_cidrs = std::mem::replace(&mut entry.pod_cidrs, pod_cidrs.clone());
            }
        })?;
        self.converger.apply(task, Source::Rollout(self.revision)).await?;
        let remake = || async { object::remake(&connect().await?, &*ledger.store, name, pod_cidrs).await };
        step.retry_for(SETTLING, remake).await?;
        restart_pods(node).await?;
        node.recover(&before, SETTLING).await?;

        let are_ready = || async {
            let kube = connect().await?;
            let now = on_node(&kube, name).await?;
            match now.iter().find(|pod| !pod.is_ready && ready.iter().any(|was| was.name == pod.name)) {
                Some(pod) => fail!("the pod {} is not ready again", pod.name),
                None => aliases::refresh(&kube).await,
            }
        };
        if let Err(error) = step.retry_for(SETTLING, are_ready).await {
            step.job.note(format!("Going on after {name}, though {error}."));
        }
        // A pod cannot reach all addresses of one that has other families.
        let is_last = {
            let state = ledger.read();
            let mut left = state.meta.renumbering.iter().flat_map(|it| it.nodes.keys());
            left.all(|other| other == name || !state.records.contains_key(other))
        };
        if is_last || !self.renumbering.changes_families() {
            Box::pin(smoke::of_node(services, step, name)).await?;
        }
        Ok(())
    }
}

/// Waits until no container from before is left.
async fn restart_pods(node: Node<'_>) -> Result<()> {
    let Node { ledger, step, name, .. } = node;
    let running = || async { object::containers(&Kube::connect(ledger).await?, name).await };
    let former = step.retry_for(API_PATIENCE, running).await?;
    node.agent().await?.ask_within::<()>(&Order::RestartPods, RESTARTING).await?;
    let have_ended = || async {
        match running().await?.intersection(&former).next() {
            Some((pod, _)) => fail!("the pod {pod} has yet to restart"),
            None => Ok(()),
        }
    };
    step.retry_for(RESTARTING, have_ended).await
}
