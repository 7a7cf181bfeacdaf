//! A preview: every task is inspected for real, and the job is then run against a simulated cluster.

use futures::future::join_all;
use saltern_pillar::config::Config;
use saltern_planner::{self as planner, Effect, Forecast, Needs, Outcome, Request, TaskId};
use saltern_wire::job::Status;

use super::{
    Executor, gates,
    observer::Observation,
    performer::{Performer, Task},
    run::outcome_of,
    step::Step,
};
use crate::error::Result;

impl Executor {
    pub(super) async fn preview(
        &self,
        mut plan: planner::Job,
        steps: &[Step],
        performer: &dyn Performer,
    ) -> Result<planner::Job> {
        let inspect = |id: TaskId| {
            let (work, node, step) = (plan.stage_of(id).work, plan.tasks[id].node.as_ref(), &steps[id]);
            step.unless_cancelled(performer.inspect(Task {
                work,
                node,
                step,
                allowed: Effect::NONE,
                is_preview: true,
            }))
        };
        let found = join_all((0..steps.len()).map(inspect).collect::<Vec<_>>()).await;
        let outcome =
            |id: TaskId| found[id].as_ref().map_or_else(outcome_of, |it| Outcome::Inspected(it.effect));
        let effects = found.iter().flatten().map(|inspection| inspection.effect);
        let needs =
            Needs { order: true, health: true, availability: effects.clone().any(|it| it.takes_node_out()) };
        let mut snapshot =
            Observation::take(self, needs).await?.snapshot(self, &self.claims.lock().held.clone());
        let in_force = self.ledger.read().config.clone();
        let config = performer.config().unwrap_or(&in_force);
        snapshot.has_gates = !config.gates.is_empty();

        plan.tasks.iter_mut().for_each(|task| task.effect = None);
        // A job may make one request after another.
        let earlier = steps.iter().take(1).flat_map(|step| step.job.summary().steps);
        let earlier = earlier.filter_map(|step| step.round).max().unwrap_or(0);
        for (id, forecast) in planner::preview(snapshot, &mut plan, outcome).into_iter().enumerate() {
            let (status, detail, round) = match (forecast, &found[id]) {
                (Forecast::Round(round), Ok(found)) => {
                    (Status::Planned, self.describe(config, &plan, id, found.effect), Some(earlier + round))
                }
                _ if plan.is_excused(id) => (Status::Planned, "passed over: it does not answer".into(), None),
                (_, Err(error)) => (Status::Failed, error.to_string(), None),
                (Forecast::Blocked(reason), _) => (Status::Failed, reason.to_string(), None),
                (Forecast::Skipped(Some(cause)), _) => {
                    (Status::Skipped, format!("\"{}\" would not succeed", plan.title(cause)), None)
                }
                _ => (Status::Skipped, String::new(), None),
            };
            steps[id].job.set_step(steps[id].index, status, detail, round);
        }
        Ok(plan)
    }

    /// Whether the budget would allow the whole of a request that needs no inspection to tell.
    pub async fn would_allow(&self, request: Request) -> Result<bool> {
        let needs = Needs { order: true, health: true, availability: false };
        let snapshot = Observation::take(self, needs).await?.snapshot(self, &Default::default());
        let mut plan = planner::Job::new(self.claims.holder().id, request);
        planner::preview(snapshot, &mut plan, |_| Outcome::Inspected(Effect::NONE));
        Ok(plan.succeeded())
    }

    fn describe(&self, config: &Config, plan: &planner::Job, id: TaskId, effect: Effect) -> String {
        let name = plan.tasks[id].node.as_ref().filter(|_| effect.is_guarded());
        let gates =
            name.and_then(|name| gates::guarding(&self.ledger.read(), config, name).ok()).unwrap_or_default();
        let gates = gates.iter().map(|gate| format!("waits for the gate {}", gate.name));
        gates.chain(effect.describe().map(str::to_owned)).collect::<Vec<_>>().join("; ")
    }
}
