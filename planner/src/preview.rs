//! A job run against a simulated cluster, in which all work succeeds.

use crate::{
    Action, Decision, Disruption, Health, Job, Outcome, Reason, Snapshot, TaskId, Unavailable, Work, next,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Forecast {
    /// It would be done in this round, counted from 1. The tasks of one round run together.
    Round(u32),
    Blocked(Reason),
    /// Its inspection went this way.
    Stopped(Outcome),
    /// It would be skipped, because of that task.
    Skipped(Option<TaskId>),
}

/// What would become of each task. `inspect` says what its inspection found.
pub fn preview(mut snapshot: Snapshot, job: &mut Job, inspect: impl Fn(TaskId) -> Outcome) -> Vec<Forecast> {
    // The real job would wait for other jobs, and find them done.
    for (name, _) in std::mem::take(&mut snapshot.claims) {
        snapshot.trials.remove(&name);
    }
    let mut forecasts = vec![Forecast::Skipped(None); job.tasks.len()];
    let (mut performing, mut round) = (Vec::new(), 0);
    loop {
        match next(&snapshot, job) {
            Decision::Done => return forecasts,
            Decision::Act(steps) => {
                for step in steps {
                    job.start(step);
                    hold(&mut snapshot, job, step.task);
                    let outcome = match step.action {
                        Action::Perform => {
                            performing.push(step.task);
                            continue;
                        }
                        Action::Inspect => {
                            forecasts[step.task] = Forecast::Stopped(inspect(step.task));
                            inspect(step.task)
                        }
                        Action::Skip(cause) => {
                            forecasts[step.task] = Forecast::Skipped(cause);
                            Outcome::Skipped
                        }
                        _ => Outcome::Done,
                    };
                    finish(&mut snapshot, job, step.task, outcome);
                }
            }
            Decision::Wait(_) if !performing.is_empty() => {
                round += 1;
                for task in performing.drain(..) {
                    forecasts[task] = Forecast::Round(round);
                    perform(&mut snapshot, job, task);
                    finish(&mut snapshot, job, task, Outcome::Done);
                }
            }
            Decision::Wait(held) => {
                let lasting = held.iter().find(|(_, reason)| !reason.is_temporary());
                let Some((task, reason)) = lasting.or(held.first()) else { return forecasts };
                forecasts[*task] = Forecast::Blocked(reason.clone());
                finish(&mut snapshot, job, *task, Outcome::Blocked);
            }
        }
    }
}

fn hold(snapshot: &mut Snapshot, job: &Job, task: TaskId) {
    snapshot.claims.extend(job.tasks[task].node.clone().zip(job.tasks[task].claim));
}

fn finish(snapshot: &mut Snapshot, job: &mut Job, id: TaskId, outcome: Outcome) {
    let had_claim = job.tasks[id].claim.is_some();
    job.finish(id, outcome);
    if let Some(name) = job.tasks[id].node.as_ref().filter(|_| had_claim && job.tasks[id].claim.is_none()) {
        snapshot.claims.remove(name);
    }
}

/// What successful work leaves behind.
fn perform(snapshot: &mut Snapshot, job: &Job, id: TaskId) {
    let (task, stage) = (&job.tasks[id], job.stage_of(id));
    let (Some(name), Some(effect)) = (&task.node, task.effect) else { return };
    if snapshot.is_trying(name, stage.revision) {
        snapshot.trials.remove(name);
    }
    let mends = stage.work.converges() || effect.disrupts.contains(Disruption::PODS);
    if mends && let Ok(unavailable) = &mut snapshot.unavailable {
        let was = unavailable.remove(name);
        if !effect.drains
            && matches!(was, Some(Unavailable::Cordoned | Unavailable::NotReady { is_cordoned: true }))
        {
            unavailable.insert(name.clone(), Unavailable::Cordoned);
        }
    }
    let Some(member) = snapshot.members.get_mut(name) else { return };
    if mends && member.is_down() {
        let down = member.etcd.iter_mut().chain(&mut member.api).filter(|health| health.is_down());
        down.for_each(|health| *health = Health::Healthy);
        if snapshot.unavailable.is_err() {
            snapshot.unavailable = Ok(Default::default());
        }
    }
    match stage.work {
        Work::AddMember => member.etcd = Some(Health::Healthy),
        Work::RemoveMember => member.etcd = None,
        Work::RevokeRoles if effect.disrupts.contains(Disruption::LEAVES_API) => member.api = None,
        _ => {}
    }
}
