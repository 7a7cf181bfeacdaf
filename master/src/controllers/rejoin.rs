//! Former members that come back after a restore. Each is made to join afresh, unasked, since its
//! data is of a cluster that is no more.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use saltern_api::Stage;
use saltern_model::{NodeName, Role, action::cluster::EtcdPhase};

use crate::{
    Master, Renderer,
    error::Result,
    executor::{Graph, Job},
    jobs::{
        converge::{Converge, Source},
        membership,
        restore::{is_unfinished, restoration::Restoration},
    },
};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(300);

/// Never returns.
pub async fn run(master: Arc<Master>) {
    let mut tried = BTreeMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        if let Err(error) = look(&master, &mut tried) {
            tracing::error!("cannot take former etcd members back: {error}");
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn look(master: &Arc<Master>, tried: &mut BTreeMap<NodeName, Instant>) -> Result<()> {
    if is_unfinished(master) {
        tried.clear();
        return Ok(());
    }
    for name in Restoration::read(&master.ledger)?.into_iter().flat_map(|restoration| restoration.ousted) {
        let is_owed = master.ledger.read().node(&name).is_ok_and(|(entry, record)| {
            entry.roles.contains(&Role::Etcd)
                && entry.etcd.phase != EtcdPhase::Voter
                && record.stage == Stage::Joined
        });
        if !is_owed {
            Restoration::update(&master.ledger, |restoration| _ = restoration.ousted.remove(&name))?;
        } else if master.agents.get(&name).is_some() && tried.get(&name).is_none_or(|at| at.elapsed() > RETRY)
        {
            tried.insert(name.clone(), Instant::now());
            master.ensure_job(format!("take {name} back"), "the master", |master, job| async move {
                take_back(&master, &job, &name).await
            })?;
        }
    }
    Ok(())
}

/// Like a join, it does not wait for other jobs.
async fn take_back(master: &Master, job: &Arc<Job>, name: &NodeName) -> Result<()> {
    let renderer = &Renderer::of(master)?;
    let mut graph = Graph::halting();
    let stop =
        |step| async move { Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await };
    let stopped = graph.step(format!("Stop the former etcd on {name}"), stop).on(name).id;
    let admit =
        |step| async move { membership::admit(Converge { master, step: &step, name }, renderer).await };
    let admitted = graph.step(format!("Add {name} to etcd"), admit).on(name).needs([stopped]).id;
    if !membership::remote_clients(master).is_empty() {
        let repoint = |step| async move { membership::repoint(master, &step, renderer).await };
        graph.step("Tell the API servers of the new member", repoint).needs([admitted]);
    }
    job.run(graph).await.map(drop)
}
