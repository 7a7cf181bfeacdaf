//! The decision: in which order nodes are taken, how many at a time, and when a job halts.

use saltern_model::{
    NodeName,
    job::{Batch, TrialOutcome},
};

use crate::{
    Action, Change, Claim, Disruption, Effect, Job, Outcome, Reason, Snapshot, StageId, Step, Task, TaskId,
    Unavailable,
    budget::Budget,
    job::{Open, State},
};

/// A change goes to one worker, then to this many, then to [`WIDEST`] at a time.
const SECOND: Batch = Batch::Percent(10);
const WIDEST: Batch = Batch::Percent(25);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Act(Vec<Step>),
    /// With the tasks that are held back. If there are none, it waits for those under way.
    Wait(Vec<(TaskId, Reason)>),
    Done,
}

pub fn next(snapshot: &Snapshot, job: &Job) -> Decision {
    let open = job.open_stages();
    let is_inspected = |task: &Task| {
        task.effect.is_some() || task.is_over() || !matches!(open[task.stage], Open::Yes | Open::ToRepairs)
    };
    let mut round = Round {
        snapshot,
        job,
        budget: Budget::new(snapshot, job.id),
        is_inspected: job.tasks.iter().all(is_inspected),
        open: &open,
        steps: Vec::new(),
        held: Vec::new(),
    };
    (0..open.len()).for_each(|stage| round.stage(stage));
    if !round.steps.is_empty() {
        Decision::Act(round.steps)
    } else if job.tasks.iter().all(Task::is_over) {
        Decision::Done
    } else {
        Decision::Wait(round.held)
    }
}

struct Round<'a> {
    snapshot: &'a Snapshot,
    job: &'a Job,
    budget: Budget<'a>,
    open: &'a [Open],
    /// Risky work waits for every inspection: what can be refused is refused before anything is touched,
    /// and the order owes nothing to which node answered first.
    is_inspected: bool,
    steps: Vec<Step>,
    held: Vec<(TaskId, Reason)>,
}

impl<'a> Round<'a> {
    fn stage(&mut self, stage: StageId) {
        let (job, open) = (self.job, self.open[stage]);
        let revokes = job.request.stages[stage].work.revokes();
        let mut queue = Vec::new();
        for (id, task) in job.tasks_of(stage) {
            let State::Waiting(done) = task.state else { continue };
            if !task.is_queued() {
                self.go_on(id, done);
                continue;
            }
            let lost = task.node.as_ref().filter(|_| !revokes).and_then(|node| job.lost.get(node));
            match (job.halt, open, lost) {
                (Some(cause), ..) => self.act(id, Action::Skip(cause), None),
                (_, Open::Never(cause), _) | (_, Open::Yes, Some(&cause)) => {
                    self.act(id, Action::Skip(Some(cause)), None)
                }
                (_, Open::No, _) => {}
                _ if task.effect.is_none() => self.act(id, Action::Inspect, None),
                _ => queue.push(id),
            }
        }
        if !queue.is_empty() {
            self.admit(stage, queue);
        }
    }

    /// Starts as much of the queue as the stage's pace and the budget allow.
    fn admit(&mut self, stage: StageId, queue: Vec<TaskId>) {
        let mut pace = Pace::of(self.job, stage);
        let is_serial = self.job.request.stages[stage].is_serial;
        let (mut held, mut is_proved) = (None, false);
        for id in self.in_order(queue) {
            let (task, effect) = (&self.job.tasks[id], self.effect(id));
            let Some(name) = &task.node else {
                self.act(id, Action::Perform, None);
                continue;
            };
            // Members that are down go together, since a quorum may need several of them.
            let is_urgent =
                self.is_free(id, name) && (effect.change < Change::Revision || !self.budget.has_quorum());
            if !effect.is_risky() {
                if self.snapshot.is_member_down(name) || pace.has_room(&effect) {
                    pace.add(&effect);
                    self.act(id, Action::Perform, None);
                }
                continue;
            }
            let is_due = self.open[stage] == Open::Yes || self.is_trying(id);
            if !is_due || !(is_urgent || (self.is_inspected && pace.has_room(&effect))) {
                continue;
            }
            if held.is_some() && !is_serial {
                continue;
            }
            // Of workers, what holds for one holds for all, and finding that out takes a look at every trial.
            let needs_proof = !is_urgent && !is_proved && self.needs_proof(id, &effect);
            let proved = if needs_proof { self.check_proof(id) } else { Ok(()) };
            is_proved |= needs_proof && proved.is_ok() && !is_serial;
            match proved.and_then(|()| self.budget.check(name, &effect, self.job.request.batch)) {
                Ok(()) => {
                    let claim = Claim { job: self.job.id, effect, revision: self.job.stage_of(id).revision };
                    pace.add(&effect);
                    self.budget.grant(name, claim);
                    let is_gated = self.is_gated(name, &effect);
                    self.act(
                        id,
                        if is_gated { Action::CheckGates } else { after_gates(&effect) },
                        Some(claim),
                    );
                }
                Err(reason) => _ = held.get_or_insert((id, reason)),
            }
        }
        self.held.extend(held);
    }

    /// First the nodes that have this revision already, then those that cost nothing, then repairs.
    /// The leading master's own node is the last to be risked.
    fn in_order(&self, mut queue: Vec<TaskId>) -> Vec<TaskId> {
        let snapshot = self.snapshot;
        queue.sort_by_cached_key(|id| {
            let task = &self.job.tasks[*id];
            let name = task.node.as_ref()?;
            // A run observes only what `Job::needs` asks for, so nothing else may set the order.
            let is_out = (self.job.minds_health(*id) && snapshot.is_member_down(name))
                || (self.effect(*id).takes_node_out() && snapshot.unavailability(name).is_some());
            let is_leader = snapshot.leader.as_ref() == Some(name);
            Some((
                !self.is_trying(*id),
                !self.is_free(*id, name),
                !is_out,
                task.is_risky(),
                !snapshot.trials.contains_key(name),
                is_leader,
            ))
        });
        queue
    }

    /// Takes a task that has its claim to its next action. Gates and drains take long, so the budget is
    /// asked again each time.
    fn go_on(&mut self, id: TaskId, done: Option<Action>) {
        let task = &self.job.tasks[id];
        let (Some(name), Some(effect)) = (&task.node, task.effect) else { return };
        let action = match (done, self.job.halt) {
            (Some(Action::Perform), None) if self.is_gated(name, &effect) && self.is_more_to_disrupt() => {
                Action::RecheckGates
            }
            (Some(Action::Perform), _) => Action::Release,
            (Some(Action::Drain), Some(_)) => Action::Uncordon,
            (_, Some(cause)) => Action::Skip(cause),
            (_, None) => {
                let is_drained = done == Some(Action::Drain);
                match self.budget.recheck(name, &effect, self.job.request.batch, is_drained) {
                    Ok(()) if is_drained => Action::Perform,
                    Ok(()) => after_gates(&effect),
                    Err(reason) => return self.held.push((id, reason)),
                }
            }
        };
        self.act(id, action, None);
    }

    fn needs_proof(&self, id: TaskId, effect: &Effect) -> bool {
        effect.change == Change::Revision && self.job.stage_of(id).revision.is_some() && !self.is_trying(id)
    }

    /// A revision goes no further while a node that has had it has not been seen to work under it.
    fn check_proof(&self, id: TaskId) -> Result<(), Reason> {
        let revision = self.job.stage_of(id).revision;
        let is_serial = self.job.stage_of(id).is_serial;
        let is_proving =
            |claim: &Claim| claim.revision == revision && claim.effect.change == Change::Revision;
        let mut claims = self.budget.claims();
        if let Some((other, _)) =
            claims.find(|(_, it)| is_proving(it) && (is_serial || it.job != self.job.id))
        {
            return Err(Reason::Busy(other.clone()));
        }
        for (other, trial) in &self.snapshot.trials {
            // The same cause may be in this revision too. Leaving the node out of the target says that it is not.
            let is_absent =
                |task: &Task| task.node.as_ref() == Some(other) && task.outcome() == Some(Outcome::Absent);
            if Some(trial.revision) != revision
                && trial.outcome == TrialOutcome::CutOff
                && self.job.tasks.iter().any(is_absent)
            {
                return Err(Reason::CutOff(other.clone()));
            }
            if Some(trial.revision) != revision || self.snapshot.claims.get(other).is_some_and(is_proving) {
                continue;
            }
            let is_to_come = |task: &Task| {
                task.node.as_ref() == Some(other)
                    && !task.is_over()
                    && self.job.request.stages[task.stage].revision == revision
            };
            if self.job.tasks.iter().any(is_to_come) {
                return Err(Reason::Busy(other.clone()));
            }
            // A state that merely failed on a node which is now left out is no danger to the others.
            if trial.outcome != TrialOutcome::Failed {
                return Err(Reason::Unproved(other.clone()));
            }
        }
        Ok(())
    }

    /// A revision is new to a node until that node has worked under it.
    fn effect(&self, id: TaskId) -> Effect {
        let effect = self.job.tasks[id].effect.unwrap_or_default();
        if self.is_trying(id) { Effect { change: Change::Revision, ..effect } } else { effect }
    }

    fn is_free(&self, id: TaskId, name: &NodeName) -> bool {
        self.job.minds_health(id) && self.budget.is_free(name, &self.effect(id))
    }

    fn is_trying(&self, id: TaskId) -> bool {
        let revision = self.job.stage_of(id).revision;
        self.job.tasks[id].node.as_ref().is_some_and(|name| self.snapshot.is_trying(name, revision))
    }

    /// The operator's gates, like ours, never block the repair of what is down.
    fn is_gated(&self, name: &NodeName, effect: &Effect) -> bool {
        let is_down = match self.snapshot.unavailability(name) {
            Some(Unavailable::Silent | Unavailable::NotReady { .. }) => true,
            _ => self.budget.is_free(name, effect) && !effect.disrupts.contains(Disruption::PODS),
        };
        self.snapshot.has_gates && effect.is_guarded() && !is_down
    }

    fn is_more_to_disrupt(&self) -> bool {
        self.job.tasks.iter().any(|task| task.is_queued() && task.effect.is_none_or(|it| it.is_guarded()))
    }

    fn act(&mut self, task: TaskId, action: Action, claim: Option<Claim>) {
        self.steps.push(Step { task, action, claim });
    }
}

fn after_gates(effect: &Effect) -> Action {
    if effect.drains { Action::Drain } else { Action::Perform }
}

/// How many more of a stage's nodes may be worked on.
struct Pace {
    /// Of any work.
    room: usize,
    /// Of changes, which widen as they prove themselves.
    room_for_changes: usize,
}

impl Pace {
    fn of(job: &Job, stage: StageId) -> Self {
        let (mut nodes, mut running, mut changing, mut proved) = (0, 0, 0, 0);
        for (_, task) in job.tasks_of(stage) {
            let is_change = task.effect.is_some_and(|effect| effect.change != Change::None);
            let is_running =
                !task.is_queued() && !task.is_over() && task.state != State::Running(Action::Inspect);
            nodes += 1;
            running += usize::from(is_running);
            changing += usize::from(is_running && is_change);
            proved += usize::from(is_change && task.outcome() == Some(Outcome::Done));
        }
        let batch = job.request.batch;
        let most = match batch {
            _ if job.request.stages[stage].is_serial => 1,
            Some(batch) => batch.size(nodes),
            None => usize::MAX,
        };
        let width = match proved {
            0 => 1,
            _ if proved <= SECOND.size(nodes) => SECOND.size(nodes) + 1 - proved,
            _ => batch.unwrap_or(WIDEST).size(nodes),
        };
        Self { room: most.saturating_sub(running), room_for_changes: width.saturating_sub(changing) }
    }

    fn has_room(&self, effect: &Effect) -> bool {
        self.room > 0 && (effect.change == Change::None || self.room_for_changes > 0)
    }

    fn add(&mut self, effect: &Effect) {
        self.room = self.room.saturating_sub(1);
        self.room_for_changes =
            self.room_for_changes.saturating_sub(usize::from(effect.change != Change::None));
    }
}
