//! `highstate` while several masters are without etcd: each node gets the plan last released to it.

use std::sync::Arc;

use saltern_api::Rollout;
use saltern_wire::protocol::Scope;

use super::{
    converge::{Converge, Source},
    select,
};
use crate::{
    Master, Renderer,
    error::Result,
    executor::{Graph, Job},
    store::{decide::Duty, replicated::read_only},
};

/// Whether a rollout would have to release plans, and cannot.
pub async fn is_called_for(master: &Master, rollout: &Rollout) -> bool {
    !rollout.preview && master.store.settled_duty().await == Duty::ReadOnly
}

pub fn start(master: &Arc<Master>, user: &str, rollout: Rollout) -> Result<Arc<Job>> {
    if rollout.proposal.is_some() {
        return Err(read_only());
    }
    let names = select(master, &Renderer::of(master)?, &rollout.target)?;
    master.start_job(format!("highstate {}", rollout.target), user, |master, job| async move {
        job.note("etcd is down or full, so each node gets the plan last released to it, and nothing new.");
        let master = &*master;
        // All at once by default: a quorum needs several members, and the gate guards those that are well.
        let size = rollout.batch.map_or(names.len(), |batch| batch.size(names.len()));
        let is_member =
            |name| master.ledger.read().node(name).is_ok_and(|(entry, _)| entry.etcd.id.is_some());
        let mut graph = Graph::default();
        for (position, name) in names.iter().enumerate() {
            let converge = move |step| async move {
                Converge { master, step: &step, name }.run(Source::Released(Scope::Everything)).await
            };
            let ahead = position.checked_sub(size).filter(|_| !is_member(name));
            graph.step(format!("Converge {name}"), converge).on(name).after(ahead);
        }
        job.run(graph).await.map(drop)
    })
}
