//! A node's way from enrolled to Ready. The first node takes the same way as any other.

use std::{sync::Arc, time::Duration};

use saltern_api::Stage;
use saltern_model::{Cni, NodeName, Role};
use saltern_wire::protocol::Scope;

use super::{
    cluster::Cluster,
    converge::{Converge, Source},
    membership,
};
use crate::{
    Master, Renderer,
    clients::{
        agents::Agent,
        kube::{
            Kube, Servers, nodes,
            objects::{self, Extent},
        },
        lookup,
    },
    error::{Result, fail},
    executor::{Graph, Job, Step},
};

/// Generous, for slow machines. A unit that fails ends the wait at once.
const PATIENCE: Duration = Duration::from_secs(300);
/// Of the agent, within one step. More would be a plan that keeps killing it.
const MAX_RESTARTS: u32 = 5;

pub fn start(master: &Arc<Master>, name: &NodeName) -> Result<Arc<Job>> {
    let node = name.clone();
    master.ensure_job(format!("join {name}"), name.as_str(), |master, job| async move {
        join(&master, &job, &node).await
    })
}

async fn join(master: &Master, job: &Arc<Job>, name: &NodeName) -> Result<()> {
    let is_own = master.name().as_ref() == Some(name);
    let (config, roles, stage, is_first) = {
        let state = master.ledger.read();
        let (entry, record) = state.node(name)?;
        (
            state.config.clone(),
            entry.roles.clone(),
            record.stage,
            is_own && state.meta.first_node.as_ref() == Some(name),
        )
    };
    if stage == Stage::Leaving {
        fail!("{name} is being removed: finish that with `saltern node remove {name}`");
    }
    let renderer = &Renderer::of(master)?;
    let has = |role| roles.contains(&role);
    let is_new = stage == Stage::Joining;
    // A node that has joined can only ask for the plan that it was given.
    let source = if is_new { Source::Fresh(renderer) } else { Source::Released(Scope::Everything) };
    let founds_api = is_new && !objects::ever_applied(&*master.ledger.store)?;
    let expects_api = {
        let state = master.ledger.read();
        [Role::ControlPlane, Role::Etcd].into_iter().all(|role| state.with_role(role).next().is_some())
    };

    let mut graph = Graph::halting();
    let placed = graph
        .step("Choose addresses and pod ranges", |step| async move {
            let node = Converge { master, step: &step, name };
            despite_restarts(node, |_| place(node, is_new)).await
        })
        .on(name)
        .id;
    let converged = graph
        .step(format!("Converge {name}"), |step| async move {
            let node = Converge { master, step: &step, name };
            despite_restarts(node, |_| node.run(source)).await
        })
        .on(name)
        .needs([placed])
        .id;
    let mut settled = converged;
    if is_new && has(Role::Etcd) && !is_first {
        let repoint = |step| async move { membership::repoint(master, &step, renderer).await };
        let has_clients = !membership::remote_clients(master).is_empty();
        // A rebuilt machine has the address of a voter, which API servers must drop while it learns.
        if has_clients && master.ledger.read().node(name)?.0.etcd.id.is_some() {
            settled = graph.step(membership::REPOINT, repoint).needs([settled]).id;
        }
        let admit = |step| async move {
            let node = Converge { master, step: &step, name };
            despite_restarts(node, |is_again| admit(node, renderer, is_again)).await
        };
        settled = graph.step(format!("Add {name} to etcd"), admit).on(name).needs([settled]).id;
        if has_clients {
            settled = graph.step(membership::REPOINT, repoint).needs([settled]).id;
        }
    }
    // Masters share their store through etcd, so one that joins before there is any stands by later.
    if has(Role::Master) && !is_own && master.ledger.read().with_role(Role::Etcd).next().is_some() {
        graph
            .step(format!("Wait for {name} to stand by"), |step| stand_by(master, step, name))
            .needs([settled]);
    }
    if has(Role::ControlPlane) && expects_api {
        let wait = |step| serve_api(master, step, name);
        settled = graph.step(format!("Wait for the API server on {name}"), wait).needs([settled]).id;
    }
    if has(Role::ControlPlane) && config.api.dns.is_some() {
        let publish = |step| async move { Cluster::new(master, &step).publish_name().await };
        graph.step("Publish the API's name", publish).needs([settled]);
    }
    if expects_api {
        // The Node and the objects need only the API, which is up before the rest of the node is.
        let wait = |step: Step| async move {
            step.patiently(PATIENCE, || Kube::connect(&master.ledger)).await.map(drop)
        };
        let api = graph.step("Reach the API", wait).needs([placed]).id;
        let registered = graph
            .step(format!("Register {name}"), |step| register(master, step, name, founds_api))
            .needs([api])
            .id;
        let mut ready = vec![settled, registered];
        if config.networks.cni != Cni::None {
            ready = vec![
                graph
                    .step(format!("Wait for {name} to be Ready"), |step| wait_ready(master, step, name))
                    .needs(ready)
                    .id,
            ];
        }
        // Later joins only keep CoreDNS in step with the cluster's size: the operator's objects wait for highstate.
        let extent = if founds_api { Extent::Everything } else { Extent::BuiltIn };
        let apply =
            move |step| async move { Cluster::new(master, &step).apply_objects(renderer, extent).await };
        let applied = graph.step("Apply the cluster's objects", apply).needs([api]).id;
        if (is_first || founds_api) && lookup::expects_dns(&config) {
            let ask = |step: Step| async move {
                let config = master.ledger.read().config.clone();
                step.patiently(PATIENCE, || lookup::cluster_dns(&master.agents, &config, name)).await
            };
            graph.step("Wait for cluster DNS to answer", ask).needs(ready).needs([applied]);
        }
    }
    if !job.run(graph).await? {
        return Ok(());
    }

    if !expects_api {
        job.note("There is no API yet: join nodes with the control-plane and etcd roles.");
    } else if config.networks.cni == Cni::None {
        job.note("With `cni: none`, nodes become Ready and DNS answers once you have installed a CNI.");
    }
    master.ledger.write().update_node(name, |_, record| {
        if record.stage == Stage::Joining {
            record.stage = Stage::Joined;
        }
    })
}

/// Does the work again if it fails and the agent has since connected anew. That agent found this job
/// running and started none, so a failure here would leave the node half joined.
async fn despite_restarts<F>(node: Converge<'_>, work: impl Fn(bool) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut restarts = 0;
    loop {
        let before = node.agent().await?.connection;
        let result = Box::pin(work(restarts > 0)).await;
        let is_new = |agent: Agent| agent.connection.stable_id() != before.stable_id();
        if result.is_ok() || restarts == MAX_RESTARTS || !node.agent().await.is_ok_and(is_new) {
            return result;
        }
        restarts += 1;
    }
}

/// A node that was cut off in its admission may have its vote, and not yet the plan that goes with that.
async fn admit(node: Converge<'_>, renderer: &Renderer, is_again: bool) -> Result<()> {
    if is_again {
        Box::pin(node.run(Source::Fresh(renderer))).await?;
    }
    membership::admit(node, renderer).await
}

async fn place(node: Converge<'_>, is_new: bool) -> Result<()> {
    let agent = node.agent().await?;
    if is_new { node.place(&agent).await } else { Ok(()) }
}

/// The node that brings the API up registers those that joined before there was one.
async fn register(master: &Master, step: Step, name: &NodeName, everyone: bool) -> Result<()> {
    let (names, machine_id) = {
        let state = master.ledger.read();
        let names: Vec<_> =
            state.records.keys().filter(|other| everyone || *other == name).cloned().collect();
        (names, state.node(name)?.1.facts.machine_id.clone())
    };
    // A Node left by the machine that had the name would pass for Ready, and keep its pods.
    let kube = step.patiently(PATIENCE, || Kube::connect(&master.ledger)).await?;
    let held = nodes::summary(&kube, name).await?.unwrap_or_default().machine_id;
    if !held.is_empty() && held != machine_id {
        nodes::delete(&kube, name).await?;
    }
    Cluster::new(master, &step).register(&names).await
}

async fn stand_by(master: &Master, step: Step, name: &NodeName) -> Result<()> {
    let is_ready = || async {
        match master.standbys.problem(name) {
            Some(problem) => fail!("the master on {name} is not ready: {problem}"),
            None => Ok(()),
        }
    };
    step.patiently(PATIENCE, is_ready).await
}

async fn serve_api(master: &Master, step: Step, name: &NodeName) -> Result<()> {
    let is_ready = || async {
        let servers = Servers::new(&master.ledger.read())?;
        let health = servers.health().await;
        match health.iter().find(|(server, _)| server == name).and_then(|(_, probe)| probe.problem()) {
            Some(problem) => fail!("the API server on {name} is not ready: {problem}"),
            _ => Ok(()),
        }
    };
    step.patiently(PATIENCE, is_ready).await
}

async fn wait_ready(master: &Master, step: Step, name: &NodeName) -> Result<()> {
    let is_ready = || async {
        let node = nodes::summary(&Kube::connect(&master.ledger).await?, name).await?.unwrap_or_default();
        match node.unready {
            Some(reason) => fail!("{name} is not Ready: {reason}"),
            None => Ok(()),
        }
    };
    step.patiently(PATIENCE, is_ready).await
}
