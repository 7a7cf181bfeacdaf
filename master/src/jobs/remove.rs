//! Taking a node out of the cluster, or out of etcd and back in. Each is finished by running it again.

use std::{sync::Arc, time::Duration};

use saltern_api::{Removal, Stage};
use saltern_model::{NodeName, Role};
use saltern_pillar::node;

use super::{
    cluster::Cluster,
    converge::{Converge, Source},
    gate::Health,
    membership::{self, REPOINT},
    take_turn,
};
use crate::{
    Error, Master, Renderer,
    clients::kube::{API_PATIENCE, Kube, nodes, objects::Extent},
    error::{Result, fail, refuse},
    executor::{Graph, Job, Step},
};

/// Each API server takes up a changed admission policy within a second, and does not say when it has.
const POLICY_DELAY: Duration = Duration::from_secs(2);

pub fn start(master: &Arc<Master>, user: &str, removal: Removal) -> Result<Arc<Job>> {
    let name = &removal.name;
    master.ledger.read().node(name)?;
    if master.name().as_ref() == Some(name) {
        refuse!(
            "{name} runs the master, which cannot remove itself: run `saltern takeover` on another master first"
        );
    }
    master.start_job(format!("remove {name}"), user, |master, job| async move {
        remove(&master, &job, &removal).await
    })
}

async fn remove(master: &Master, job: &Arc<Job>, removal: &Removal) -> Result<()> {
    let Some(_turn) = take_turn(master, job).await else { return Ok(()) };
    let name = &removal.name;
    let renderer = &Renderer::of(master)?;
    let (is_member, is_worker, publishes) = {
        let state = master.ledger.read();
        let entry = state.node(name)?.0;
        (
            entry.etcd != Default::default(),
            entry.roles == [Role::Worker].into(),
            state.config.api.dns.is_some(),
        )
    };

    let mut graph = Graph::halting();
    let mut last = graph.step("Check that the cluster can spare it", |_| check(master, name)).id;
    if let Some(seconds) = removal.drain_seconds {
        last = graph
            .step(format!("Drain {name}"), move |step| drain(master, step, name, seconds))
            .needs([last])
            .id;
    }
    if is_member {
        let dismiss = |step| async move { membership::dismiss(master, &step, name).await };
        last = graph.step(format!("Take {name} out of etcd"), dismiss).needs([last]).id;
    }
    last = graph
        .step("Take its roles and shared keys away", |step| strip(master, step, renderer, name))
        .needs([last])
        .id;
    last = graph.step("Revoke its identity", |step| revoke(master, step, renderer, name)).needs([last]).id;
    if !is_worker && !membership::remote_clients(master).is_empty() {
        let repoint = |step| async move { membership::repoint(master, &step, renderer).await };
        last = graph.step(REPOINT, repoint).needs([last]).id;
    }
    if !is_worker && publishes {
        let publish = |step| async move { Cluster::new(master, &step).publish_name().await };
        last = graph.step("Publish the API's name", publish).needs([last]).id;
    }
    // Last, since a node that is forgotten cannot be named to finish the job.
    graph.step("Delete its Node and free its ranges", |step| forget(master, step, name)).needs([last]);
    if job.run(graph).await? {
        job.note(format!("{name} is out of the cluster. Run `saltern reset` on the machine to clear it."));
    }
    Ok(())
}

async fn check(master: &Master, name: &NodeName) -> Result<()> {
    let health = Health::probe(master).await?;
    if let Some(reason) = health.blocks_departure(name) {
        fail!("{reason}");
    }
    health.blocks_api_loss(name).map_or(Ok(()), |reason| Err(Error::Failed(reason)))
}

async fn drain(master: &Master, step: Step, name: &NodeName, seconds: u64) -> Result<()> {
    if !node::api_exists(&master.ledger.read().inventory) {
        return Ok(());
    }
    let drain = super::maintain::pods::begin_drain(master, &step, name).await?;
    let attempt = || async { drain.attempt(&Kube::connect(&master.ledger).await?).await };
    step.patiently(Duration::from_secs(seconds), attempt).await.map_err(|error| {
        Error::Failed(format!(
            "{error}\n{name} is cordoned and still in the cluster. Run this again with a longer --drain-timeout or \
             with --skip-drain, or keep the node with `kubectl uncordon {name}`"
        ))
    })
}

async fn strip(master: &Master, step: Step, renderer: &Renderer, name: &NodeName) -> Result<()> {
    let had_keys = {
        let _node = master.locks.node(name).take(&step).await;
        let mut ledger = master.ledger.write();
        let (entry, record) = ledger.node(name)?;
        if record.stage == Stage::Revoked {
            return Ok(());
        }
        if entry.etcd != Default::default() {
            fail!("{name} has joined etcd in the meantime: run this again");
        }
        let had_keys = record.stage == Stage::Leaving || entry.roles.iter().any(|role| *role != Role::Worker);
        ledger.update_node(name, |entry, record| {
            (entry.roles, record.stage) = (Default::default(), Stage::Leaving)
        })?;
        had_keys
    };
    if had_keys
        && let Err(error) = (Converge { master, step: &step, name }).run(Source::Fresh(renderer)).await
    {
        step.job.note(format!(
            "Shared keys may still be on {name}'s disk, so reset or wipe it. The reason: {error}"
        ));
    }
    Ok(())
}

async fn revoke(master: &Master, step: Step, renderer: &Renderer, name: &NodeName) -> Result<()> {
    {
        let mut ledger = master.ledger.write();
        ledger.update_node(name, |_, record| record.stage = Stage::Revoked)?;
        ledger.bar(name)?;
    }
    master.agents.shut_out(name, "this node has been removed from the cluster");
    Cluster::new(master, &step).apply_objects(renderer, Extent::BuiltIn).await?;
    tokio::time::sleep(POLICY_DELAY).await;
    Ok(())
}

async fn forget(master: &Master, step: Step, name: &NodeName) -> Result<()> {
    if node::api_exists(&master.ledger.read().inventory) {
        step.patiently(API_PATIENCE, || async {
            nodes::delete(&Kube::connect(&master.ledger).await?, name).await
        })
        .await?;
    }
    master.ledger.write().forget_node(name)
}

/// For a member whose data is lost or damaged: it leaves etcd, and comes back with a fresh copy.
pub fn rejoin_etcd(master: &Arc<Master>, user: &str, name: NodeName) -> Result<Arc<Job>> {
    if !master.ledger.read().node(&name)?.0.roles.contains(&Role::Etcd) {
        refuse!("{name} does not have the etcd role");
    }
    master.start_job(format!("rejoin {name}"), user, |master, job| async move {
        let (master, name) = (&*master, &name);
        let Some(_turn) = take_turn(master, &job).await else { return Ok(()) };
        let renderer = &Renderer::of(master)?;
        let mut graph = Graph::halting();
        let dismiss = |step| async move {
            Converge { master, step: &step, name }.agent().await?;
            membership::dismiss(master, &step, name).await
        };
        let out = graph.step(format!("Take {name} out of etcd"), dismiss).id;
        let repoint = |step| async move { membership::repoint(master, &step, renderer).await };
        let avoided = graph.step(REPOINT, repoint).needs([out]).id;
        let stop =
            |step| async move { Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await };
        let stopped = graph.step(format!("Stop etcd on {name}"), stop).on(name).needs([avoided]).id;
        let admit =
            |step| async move { membership::admit(Converge { master, step: &step, name }, renderer).await };
        let back = graph.step(format!("Add {name} to etcd"), admit).on(name).needs([stopped]).id;
        graph.step(REPOINT, repoint).needs([back]);
        job.run(graph).await.map(drop)
    })
}
