//! Jobs that give nodes nothing new: the plan last released, or the same revision with today's inventory.

use std::sync::Arc;

use saltern_api::{JobKind, Rollout};
use saltern_model::NodeName;
use saltern_planner::{Tolerance, Work, requests};

use super::{converge::Converger, services::Services, target};
use crate::{
    error::Result,
    executor::{Job, Spec},
    store::replicated::read_only,
};

/// `highstate` while several masters are without etcd, and so can release nothing.
pub fn without_etcd(services: &Arc<Services>, user: &str, asked: Rollout) -> Result<Arc<Job>> {
    if asked.proposal.is_some() {
        return Err(read_only());
    }
    let names = target::select(&services.ledger, &services.revisions, &asked.target)?;
    let spec = Spec::command(JobKind::Highstate, format!("highstate {}", asked.target), user, asked.preview);
    services.start(spec, move |services, job| async move {
        job.note("etcd is down or full, so each node gets the plan last released to it, and nothing new.");
        let nodes = target::split(&services.ledger.read(), &names);
        let request = requests::rolling(Work::Repair, &nodes, None, Tolerance::Failure, asked.batch);
        services.executor.execute(&job, request, &Converger::new(&services)).await.map(drop)
    })
}

/// `work` is `Repair` or `Refresh`.
pub fn unattended(services: &Arc<Services>, name: &NodeName, work: Work) -> Result<Arc<Job>> {
    let spec =
        Spec::unattended(JobKind::Repair, format!("repair {name}"), target::machine(&services.ledger, name)?);
    let nodes = target::split(&services.ledger.read(), [name]);
    services.start(spec, move |services, job| async move {
        let request = requests::rolling(work, &nodes, None, Tolerance::Failure, None);
        services.executor.execute(&job, request, &Converger::new(&services)).await.map(drop)
    })
}
