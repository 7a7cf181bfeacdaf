//! `saltern apply --renumber`. An ordinary rollout first has every node route both ranges. This is the rest:
//! the Services move, then each node, and then the former ranges go.

mod explain;
mod nodes;
mod resume;
mod services;
mod survey;

use std::sync::Arc;

pub use explain::consequences;
use futures::{FutureExt, future::BoxFuture};
pub use nodes::converge;
pub use resume::resume;
use saltern_api::Rollout;
use saltern_pillar::{
    config::Config,
    renumber::{Progress, Renumbering},
};
use saltern_planner::{
    Work,
    renumber::{self, Step},
};
pub use survey::survey;

use self::{nodes::Mover, survey::Survey};
use super::{
    cluster::Cluster,
    converge::{Converger, Source},
    services::Services,
    target,
};
use crate::{
    clients::kube::{objects::Extent, renumber::node},
    error::Result,
    executor::{Inspection, Job, Performer, Task},
    revisions::Revision,
};

/// Follows the rollout of `revision`. Nothing moves unless that has reached every node.
pub async fn carry_on(
    services: &Services,
    job: &Arc<Job>,
    asked: &Rollout,
    survey: &Survey,
    revision: &Arc<Revision>,
    is_prepared: bool,
) -> Result<()> {
    let result = match is_prepared {
        true => renumber(services, job, asked, survey, revision).await,
        false => Ok(()),
    };
    let state = services.ledger.read();
    match state.meta.renumbering.as_ref().map(|it| it.progress) {
        _ if job.is_preview() => {}
        Some(Progress::Preparing) => job.note(
            "No pod and no Service has moved. Run this again to go on, or with the former ranges to go back.",
        ),
        Some(_) => job.note(
            "The renumbering is unfinished, and the cluster can stay so for a while. Run this again to go on.",
        ),
        None if is_prepared && survey.renumbering.from != survey.renumbering.to => {
            job.note("The cluster is renumbered. Make a new backup: the earlier ones have the former ranges.")
        }
        None => {}
    }
    result
}

async fn renumber(
    services: &Services,
    job: &Arc<Job>,
    asked: &Rollout,
    survey: &Survey,
    revision: &Arc<Revision>,
) -> Result<()> {
    let (ledger, renumbering) = (&services.ledger, &survey.renumbering);
    let moves_services = renumbering.moves_services() && renumbering.progress < Progress::Finishing;
    let request = {
        let state = ledger.read();
        renumber::request(&renumber::Asked {
            moves_services,
            moving: target::split(&state, renumbering.nodes.keys()),
            everyone: target::split(&state, state.records.keys()),
            adds_family: renumbering.added_family().is_some(),
            publishes_name: revision.config.api.dns.is_some(),
            batch: asked.batch,
        })
    };
    let converger = Converger::new(services).asking_nothing(asked.asks_nothing);
    let mover = Mover::new(converger, revision, survey);
    let performer = Renumberer { services, mover, revision, renumbering, may_enforce: asked.may_enforce };
    if !job.is_preview() && !job.is_cancelled() {
        performer.advance(if moves_services { Progress::MovingServices } else { Progress::MovingNodes })?;
    }
    services.executor.execute(job, request, &performer).await.map(drop)
}

struct Renumberer<'a> {
    services: &'a Services,
    mover: Mover<'a>,
    revision: &'a Arc<Revision>,
    /// As it was when the job began.
    renumbering: &'a Renumbering,
    may_enforce: bool,
}

impl Performer for Renumberer<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        match task.work {
            Work::Renumber(Step::MoveNode) => self.mover.inspect(task).boxed(),
            Work::Renumber(Step::FinishNode) if task.is_preview => self.mover.foresee_finish(task).boxed(),
            Work::Renumber(Step::FinishNode) => {
                self.mover.converger.examine(task, Source::Rollout(self.revision))
            }
            // The rollout has left the objects out. Those that need the new ranges cannot pass a dry run yet.
            Work::ApplyObjects
                if task.is_preview && self.renumbering.from.services != self.renumbering.to.services =>
            {
                self.perform(task).map(|_| Ok(Inspection::default())).boxed()
            }
            _ => async move { task.as_declared() }.boxed(),
        }
    }

    fn config(&self) -> Option<&Config> {
        Some(&self.revision.config)
    }

    fn drain<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        self.mover.drain(task).boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        let Self { services, revision, renumbering, may_enforce, .. } = *self;
        let previewing = task.is_preview.then_some(&*revision.config);
        let cluster = Cluster { previewing, may_enforce, ..Cluster::new(services, task.step) };
        match task.work {
            Work::Renumber(Step::MoveServices) => async move {
                services::move_all(services, task.step, renumbering).await?;
                self.advance(Progress::MovingNodes)?;
                services::await_dns(services, task.step).await
            }
            .boxed(),
            Work::Renumber(Step::MoveNode) => self.mover.renumber(task).boxed(),
            Work::Renumber(Step::RetireAddresses) => {
                services::retire(services, task.step, renumbering).boxed()
            }
            Work::Renumber(Step::RecordMoves) => async { self.advance(Progress::Finishing) }.boxed(),
            Work::Renumber(Step::FinishNode) => converge(&self.mover.converger, task, revision).boxed(),
            Work::Renumber(Step::AddFamily) => services::add_family(services, task.step, renumbering).boxed(),
            Work::Renumber(Step::RecordRanges) => async { self.finish() }.boxed(),
            Work::RegisterNodes => async move {
                let names: Vec<_> = target::staying(&services.ledger.read()).cloned().collect();
                cluster.register(&names).await
            }
            .boxed(),
            Work::ApplyObjects => cluster.apply_objects(revision, Extent::Everything).boxed(),
            _ => self.mover.converger.perform(task),
        }
    }
}

impl Renumberer<'_> {
    fn advance(&self, progress: Progress) -> Result<()> {
        self.services.ledger.write().update_renumbering(|it| it.progress = it.progress.max(progress))
    }

    fn finish(&self) -> Result<()> {
        let ledger = &self.services.ledger;
        // Of nodes that were removed halfway.
        node::unfinished(&*ledger.store)?.iter().try_for_each(|name| node::forget(&*ledger.store, name))?;
        ledger.write().update_meta(|meta| meta.renumbering = None)
    }
}
