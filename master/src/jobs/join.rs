//! A node's way from enrolled to Ready. The first node takes the same way as any other.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Stage};
use saltern_model::{Cni, NodeName, Role};
use saltern_planner::{Work, requests};

use super::{
    adopt,
    cluster::Cluster,
    converge::{Converger, Node, Source},
    newcomer::{PATIENCE, despite_restarts, is_ready},
    services::Services,
    smoke, target,
};
use crate::{
    clients::{
        kube::{
            Kube, Servers, nodes,
            objects::{self, Extent},
        },
        lookup,
    },
    error::{Result, fail},
    executor::{Asker, Inspection, Job, Performer, Spec, Task},
};

/// Starts the join of the machine that has the name now, or finds it running.
pub fn start(services: &Arc<Services>, name: &NodeName) -> Result<Arc<Job>> {
    let (machine, asker) = (target::machine(&services.ledger, name)?, Asker::Node(name.clone()));
    for job in
        services.jobs.running().iter().filter(|job| job.spec.asker == asker && job.spec.machine != machine)
    {
        job.cancel(format!("Another machine has taken the name {name}."));
    }
    let name = name.clone();
    let is_adoption = adopt::is_under_way(&services.ledger.read(), &name);
    let title = format!("{} {name}", if is_adoption { "adopt" } else { "join" });
    services.start(Spec { kind: JobKind::Join, title, asker, machine }, |services, job| async move {
        match is_adoption {
            true => adopt::run(&services, &job, &name).boxed().await,
            false => join(&services, &job, &name).await,
        }
    })
}

async fn join(services: &Services, job: &Arc<Job>, name: &NodeName) -> Result<()> {
    let ledger = &services.ledger;
    let is_own = services.executor.leader().as_ref() == Some(name);
    let has_objects = objects::ever_applied(&*ledger.store)?;
    let (asked, founds_api, key) = {
        let state = ledger.read();
        let ((entry, record), config) = (state.node(name)?, &state.config);
        if !target::is_staying(&state, name) {
            fail!("{name} is being removed: finish that with `saltern node remove {name}`");
        }
        let (has, exists) =
            (|role| entry.roles.contains(&role), |role| state.with_role(role).next().is_some());
        let (is_new, is_first) =
            (record.stage == Stage::Joining, is_own && state.meta.first_node.as_ref() == Some(name));
        let (has_api, founds_api) =
            (exists(Role::ControlPlane) && exists(Role::Etcd), is_new && !has_objects);
        let is_outdated = |other: &NodeName| state.records[other].refreshes > 0;
        let outdated =
            target::api_servers(&state, name).into_iter().filter(|other| is_new && is_outdated(other));
        let clients = target::etcd_clients(&state);
        let dropping =
            clients.iter().filter(|other| is_new && entry.etcd.id.is_some() && !is_outdated(other));
        let asked = requests::Join {
            is_new,
            joins_etcd: is_new && has(Role::Etcd) && !is_first,
            to_tell: outdated.chain(dropping.cloned()).collect(),
            etcd_clients: clients,
            // Masters share their store through etcd, so one that joins before there is any stands by later.
            stands_by: has(Role::Master) && !is_own && exists(Role::Etcd),
            serves_api: has(Role::ControlPlane) && has_api,
            publishes_name: has(Role::ControlPlane) && config.api.dns.is_some(),
            has_api,
            becomes_ready: config.networks.cni != Cni::None,
            awaits_dns: (is_first || founds_api) && lookup::expects_dns(config),
        };
        (asked, founds_api, record.key)
    };
    // A new worker's components are seen to stay up while it is tried with a pod.
    let is_worker = !ledger.read().core.nodes.contains_key(name);
    let is_tried = asked.is_new && asked.has_api && asked.becomes_ready;
    let converger = Converger::new(services).deferring_crash_check((is_worker && is_tried).then_some(name));
    let joining = Joining { converger, name, founds_api };
    let revision = asked.is_new.then(|| joining.converger.proved()).transpose()?;
    if !services.executor.execute(job, requests::join(name, &asked), &joining).await?.succeeded() {
        return Ok(());
    }

    if !asked.has_api {
        job.note("There is no API yet: join nodes with the control-plane and etcd roles.");
    } else if !asked.becomes_ready {
        job.note("With `cni: none`, nodes become Ready and DNS answers once you have installed a CNI.");
    }
    let Some(revision) = revision else { return Ok(()) };
    if services.revisions.on_disk().is_ok_and(|newest| newest.id.trees != revision.id.trees) {
        job.note(format!("{name} has the states and pillar of the last highstate of all nodes. They have changed since: run highstate."));
    }
    ledger.write().update_node(name, |_, record| {
        if record.stage == Stage::Joining && record.key == key {
            (record.stage, record.revision) = (Stage::Joined, Some(revision.id));
        }
    })
}

struct Joining<'a> {
    converger: Converger<'a>,
    name: &'a NodeName,
    /// The node that brings the API up registers those that joined before there was one.
    founds_api: bool,
}

impl Performer for Joining<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            match task.work {
                Work::Refresh | Work::Repair => {
                    despite_restarts(self.converger.node(task)?, |_| self.converger.inspect(task)).await
                }
                _ => self.converger.inspect(task).await,
            }
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let (converger, step, name) = (&self.converger, task.step, self.name);
            let (services, node) = (converger.services, converger.node(Task { node: Some(name), ..task })?);
            match task.work {
                Work::PlaceNode => despite_restarts(node, |_| node.place(Source::Own).boxed()).await,
                Work::Refresh | Work::Repair => despite_restarts(node, |_| converger.perform(task)).await,
                Work::AddMember => {
                    despite_restarts(node, |is_again| self.add_member(task, node, is_again).boxed()).await
                }
                Work::AwaitStandby => {
                    let is_ready = || async {
                        match (services.standby_problem)(name) {
                            Some(problem) => fail!("the master on {name} is not ready: {problem}"),
                            None => Ok(()),
                        }
                    };
                    step.retry_for(PATIENCE, is_ready).await
                }
                Work::AwaitApiServer => {
                    node.unless_crashing(step.retry_for(PATIENCE, || serves_api(node).boxed())).await
                }
                Work::ReachApi => {
                    step.retry_for(PATIENCE, || Kube::connect(node.ledger).boxed()).await.map(drop)
                }
                Work::RegisterNodes => self.register(node).boxed().await,
                Work::AwaitReady => {
                    node.unless_crashing(step.retry_for(PATIENCE, || is_ready(node).boxed())).await
                }
                // Later joins only keep CoreDNS in step with the cluster's size.
                Work::ApplyObjects if self.founds_api => {
                    Cluster::new(services, step)
                        .apply_objects(&*converger.proved()?, Extent::WithoutReleases)
                        .boxed()
                        .await
                }
                Work::AwaitDns => {
                    let config = node.ledger.read().config.clone();
                    node.unless_crashing(
                        step.retry_for(PATIENCE, || lookup::cluster_dns(node.agents, &config, name).boxed()),
                    )
                    .await
                }
                Work::SmokeTest => {
                    let watching = despite_restarts(node, |_| node.await_steady().boxed());
                    let trying = despite_restarts(node, |_| smoke::of_node(services, step, name).boxed());
                    tokio::try_join!(trying, watching).map(drop)
                }
                _ => converger.perform(task).await,
            }
        }
        .boxed()
    }
}

impl Joining<'_> {
    /// A node that was cut off in its admission may have its vote, and not yet the plan that goes with that.
    async fn add_member(&self, task: Task<'_>, node: Node<'_>, is_again: bool) -> Result<()> {
        if is_again {
            let _lock = node.lock().await?;
            super::membership::settle(node).await?;
            self.converger.force(node, Source::Own).await?;
        }
        self.converger.perform(task).await
    }

    async fn register(&self, Node { ledger, step, name, .. }: Node<'_>) -> Result<()> {
        let (names, machine_id) = {
            let state = ledger.read();
            let names =
                if self.founds_api { state.records.keys().cloned().collect() } else { vec![name.clone()] };
            (names, state.node(name)?.1.facts.machine_id.clone())
        };
        // A Node left by the machine that had the name would pass for Ready, and keep its pods.
        let kube = step.retry_for(PATIENCE, || Kube::connect(ledger)).await?;
        if nodes::summary(&kube, name)
            .await?
            .is_some_and(|it| !it.machine_id.is_empty() && it.machine_id != machine_id)
        {
            nodes::delete(&kube, name).await?;
        }
        Cluster::new(self.converger.services, step).register(&names).await
    }
}

async fn serves_api(Node { ledger, name, .. }: Node<'_>) -> Result<()> {
    let server = Servers::new(&ledger.read())?.only(name);
    match server.health().await.first().and_then(|(_, probe)| probe.problem()) {
        Some(problem) => fail!("the API server on {name} is not ready: {problem}"),
        None => Ok(()),
    }
}
