//! Bringing a plan up to date that takes privilege away, on a node that its job could not reach: a demoted
//! node still has keys, and an API server has yet to refuse a removed node.

use std::sync::Arc;

use saltern_api::{JobKind, Stage};
use saltern_planner::Work;

use super::retry::keep_starting;
use crate::{
    jobs::{Services, repair, restore},
    ledger::{Record, State},
};

/// Never returns.
pub async fn run(services: Arc<Services>) {
    // If the store takes nothing now, the first job that needs a revision does this.
    if let Err(error) = services.revisions.assume_released().await {
        tracing::warn!("cannot record which revision the nodes have: {error}");
    }
    // These jobs see to it themselves.
    let is_busy = || {
        let kinds = [JobKind::Apply, JobKind::Remove, JobKind::Restore];
        services.jobs.running().iter().any(|job| kinds.contains(&job.spec.kind))
    };
    let is_needed = |_: &State, record: &Record| record.refreshes > 0 && record.stage == Stage::Joined;
    let is_ready = || !is_busy() && !restore::is_unfinished(&services.ledger);
    keep_starting(&services, is_ready, is_needed, |name| repair::unattended(&services, name, Work::Refresh))
        .await;
}
