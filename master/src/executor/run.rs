//! The loop behind every job: observe, ask the planner, act, and ask again.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use saltern_model::{Digest, NodeName};
use saltern_planner::{self as planner, Action, Change, Decision, Outcome, Reason, Request, TaskId, Work};
use saltern_wire::job::Status;

use super::{
    Executor,
    claims::Holder,
    job::Job,
    observer::Observation,
    performer::{Inspection, Performer, Task},
    step::Step,
};
use crate::{
    Error,
    clients::kube::{Kube, drain},
    error::Result,
};

/// How long a shut gate is waited for. A member that has just restarted needs some seconds.
const OPENING: Duration = Duration::from_secs(30);
/// How often a task that is held back is decided again.
const TICK: Duration = Duration::from_millis(250);
/// How old an observation may be that only sets an order, or explains a wait.
const RECENT: Duration = Duration::from_secs(2);
/// A decision looks at every task. While work is under way, the next waits this many times as long as the
/// last one took, so that deciding keeps to the same share of the time however many nodes there are.
const GATHERING: u32 = 20;
const STALLING: Duration = Duration::from_secs(5);

/// An inspection's finding, if the action was one.
type Ended = (TaskId, Result<Option<Inspection>>);

impl Executor {
    /// Runs the request, or previews it if the job is a preview. Returns how each task went.
    pub fn execute<'a>(
        &'a self,
        job: &'a Arc<Job>,
        request: Request,
        performer: &'a dyn Performer,
    ) -> BoxFuture<'a, Result<planner::Job>> {
        async move {
            let holder = self.claims.holder();
            let (plan, halted) = (planner::Job::new(holder.id, request), Arc::<AtomicBool>::default());
            let add = |id| Step::add(job, plan.title(id), plan.tasks[id].node.clone(), halted.clone());
            let steps: Vec<_> = (0..plan.tasks.len()).map(add).collect();
            if job.is_preview() {
                return self.preview(plan, &steps, performer).await;
            }
            let nodes: Vec<_> = plan.tasks.iter().map(|task| task.node.clone()).collect();
            let run = Run {
                executor: self,
                job,
                performer,
                steps: &steps,
                nodes: &nodes,
                follows: vec![None; steps.len()],
                plan,
                holder,
                halted,
                running: FuturesUnordered::new(),
                ended: Vec::new(),
                seen: Observation::default(),
                held_since: BTreeMap::new(),
                hurry_at: BTreeMap::new(),
                last_ended: (None, Instant::now()),
                deciding: Duration::ZERO,
            };
            run.finish().await
        }
        .boxed()
    }
}

struct Run<'a> {
    executor: &'a Executor,
    job: &'a Arc<Job>,
    performer: &'a dyn Performer,
    /// These three are by task.
    steps: &'a [Step],
    nodes: &'a [Option<NodeName>],
    /// The task that ended last before each began: the critical path runs along these.
    follows: Vec<Option<TaskId>>,
    plan: planner::Job,
    holder: Holder<'a>,
    halted: Arc<AtomicBool>,
    running: FuturesUnordered<BoxFuture<'a, Ended>>,
    ended: Vec<Ended>,
    seen: Observation,
    held_since: BTreeMap<TaskId, Instant>,
    hurry_at: BTreeMap<TaskId, Instant>,
    last_ended: (Option<TaskId>, Instant),
    /// How long the last decision took.
    deciding: Duration,
}

impl<'a> Run<'a> {
    async fn finish(mut self) -> Result<planner::Job> {
        loop {
            self.record_ended();
            match self.decide().await? {
                None => {}
                Some(Decision::Act(steps)) => steps.into_iter().for_each(|step| self.start(step)),
                Some(Decision::Wait(held)) => self.wait(held).await,
                Some(Decision::Done) => break,
            }
        }
        let path = std::iter::successors(self.last_ended.0, |task| self.follows[*task]);
        let path: Vec<_> = path.map(|task| self.steps[task].index).collect();
        self.job.extend_critical_path(path.into_iter().rev());
        Ok(self.plan)
    }

    /// Risky steps are only taken on an observation made since the last risky work ended, anywhere.
    /// `None`: something happened meanwhile, which must be recorded first.
    async fn decide(&mut self) -> Result<Option<Decision>> {
        let (began, needs) = (Instant::now(), self.plan.needs());
        let is_enough = |run: &Self, decision: &Decision| match decision {
            _ if needs.order && run.seen.is_older_than(RECENT) => false,
            _ if !needs.health && !needs.availability => true,
            Decision::Act(steps) => !steps.iter().any(|step| run.is_risky(step)),
            Decision::Wait(held) if held.iter().any(|(_, reason)| !reason.is_temporary()) => false,
            Decision::Wait(held) => held.is_empty() || !run.seen.is_older_than(RECENT),
            Decision::Done => true,
        };
        let decision = self.ask(is_enough);
        self.deciding = began.elapsed();
        if decision.is_some() {
            return Ok(decision);
        }
        let version = self.executor.claims.lock().version;
        let mut observing = std::pin::pin!(Observation::take(self.executor, needs));
        self.seen = loop {
            tokio::select! {
                seen = &mut observing => break seen?,
                Some(ended) = self.running.next() => self.ended.push(ended),
            }
        };
        // What has ended well may wait, since its claim still stands. A failure may halt the job.
        if self.ended.iter().any(|(_, result)| result.is_err())
            || (self.job.is_cancelled() && !self.plan.is_halted())
        {
            return Ok(None);
        }
        let executor = self.executor;
        let mut claims = executor.claims.lock();
        Ok((claims.version == version).then(|| {
            let decision = planner::next(&self.seen.snapshot(executor, &claims.held), &self.plan);
            claims.held.extend(self.claims_of(&decision));
            decision
        }))
    }

    /// Deciding and claiming are one step, so that two jobs never spend the same budget.
    fn ask(&self, is_enough: impl FnOnce(&Self, &Decision) -> bool) -> Option<Decision> {
        let mut claims = self.executor.claims.lock();
        let decision = planner::next(&self.seen.snapshot(self.executor, &claims.held), &self.plan);
        is_enough(self, &decision).then(|| {
            claims.held.extend(self.claims_of(&decision));
            decision
        })
    }

    fn claims_of(&self, decision: &Decision) -> Vec<(NodeName, planner::Claim)> {
        let Decision::Act(steps) = decision else { return Vec::new() };
        steps
            .iter()
            .filter_map(|step| step.claim.and_then(|it| Some((self.nodes[step.task].clone()?, it))))
            .collect()
    }

    fn is_risky(&self, step: &planner::Step) -> bool {
        step.claim.is_some()
            || (matches!(step.action, Action::Drain | Action::Perform)
                && self.plan.tasks[step.task].claim.is_some())
    }

    fn start(&mut self, planned: planner::Step) {
        let (id, action) = (planned.task, planned.action);
        self.plan.start(planned);
        self.held_since.remove(&id);
        match action {
            Action::Release => return self.end(id, Outcome::Done, String::new()),
            Action::Skip(cause) => {
                let why = cause.map(|cause| format!("\"{}\" did not succeed", self.plan.title(cause)));
                return self.end(id, Outcome::Skipped, why.unwrap_or_else(|| Error::Cancelled.to_string()));
            }
            Action::Inspect => {}
            _ => {
                self.follows[id] = self.follows[id].or(self.last_ended.0);
                self.steps[id].resume();
            }
        }
        let (stage, executor, performer) = (self.plan.stage_of(id), self.executor, self.performer);
        let allowed = self.plan.tasks[id].effect.unwrap_or_default();
        let task = Task {
            work: stage.work,
            node: self.nodes[id].as_ref(),
            step: &self.steps[id],
            allowed,
            is_preview: false,
        };
        let revision = stage.revision.filter(|_| allowed.change == Change::Revision);
        let acting = async move {
            let acting = act(executor, performer, task, action, revision);
            match task.node {
                Some(name) => tokio::select! {
                    result = acting => result,
                    error = executor.locks.evicted(name, task.step.job.id) => Err(error),
                },
                None => acting.await,
            }
        };
        self.running.push(acting.map(move |result| (id, result)).boxed());
    }

    /// Returns once something has happened, or it is time to look again.
    async fn wait(&mut self, held: Vec<(TaskId, Reason)>) {
        if !self.ended.is_empty() {
            return;
        }
        self.held_since
            .retain(|task, _| held.iter().any(|(it, reason)| it == task && !reason.is_temporary()));
        for (id, reason) in &held {
            if reason.is_temporary() {
                self.steps[*id].waiting(reason.to_string());
                continue;
            }
            let is_final = self.plan.stage_of(*id).work == Work::CheckRemoval;
            if is_final || self.held_since.entry(*id).or_insert_with(Instant::now).elapsed() >= OPENING {
                return self.end(*id, Outcome::Blocked, self.refusal(*id, reason));
            }
            self.steps[*id].waiting(reason.to_string());
        }
        if self.last_ended.1.elapsed() >= STALLING {
            self.performer.stalled(&self.plan);
        }
        let pause = if held.is_empty() { TICK * 4 } else { TICK };
        tokio::select! {
            Some(ended) = self.running.next() => self.ended.push(ended),
            () = self.job.cancelled(), if !self.plan.is_halted() => {}
            () = tokio::time::sleep(pause) => {}
        }
        self.gather().await;
    }

    /// One decision serves all that ended together.
    async fn gather(&mut self) {
        let patience = (self.deciding * GATHERING).min(TICK);
        // No timer is finer than that.
        if patience > Duration::from_millis(2) {
            let gathering = async {
                while let Some(ended) = self.running.next().await {
                    self.ended.push(ended);
                }
            };
            let _ = tokio::time::timeout(patience, gathering).await;
        }
        while let Some(Some(ended)) = self.running.next().now_or_never() {
            self.ended.push(ended);
        }
    }

    fn refusal(&self, id: TaskId, reason: &Reason) -> String {
        match (&self.nodes[id], self.plan.tasks[id].claim) {
            (Some(name), Some(claim)) if claim.effect.drains => {
                format!("{reason}\n{name} may be cordoned: run this again, or `kubectl uncordon {name}`")
            }
            (Some(name), _) => format!("{reason}\nThis step changed nothing on {name}"),
            (None, _) => reason.to_string(),
        }
    }

    fn record_ended(&mut self) {
        for (id, result) in std::mem::take(&mut self.ended) {
            match result {
                Ok(Some(Inspection { effect, hurry_after })) => {
                    self.hurry_at.extend(hurry_after.map(|wait| (id, Instant::now() + wait)));
                    self.end(id, Outcome::Inspected(effect), String::new());
                }
                Ok(None) => self.end(id, Outcome::Done, String::new()),
                Err(error) => self.end(id, outcome_of(&error), error.to_string()),
            }
        }
        for (id, _) in self.hurry_at.extract_if(.., |_, at| *at <= Instant::now()) {
            self.plan.hurry(id);
        }
        if self.job.is_cancelled() {
            self.plan.cancel();
        }
    }

    fn end(&mut self, id: TaskId, outcome: Outcome, detail: String) {
        let claim = self.plan.tasks[id].claim;
        self.plan.finish(id, outcome);
        let (task, step) = (&self.plan.tasks[id], &self.steps[id]);
        if let (Some(name), Some(claim), None) = (&task.node, claim, task.claim) {
            let is_member = self.executor.ledger.read().core.nodes.contains_key(name);
            let takes_out =
                claim.effect.drains || !(claim.effect.disrupts - planner::Disruption::KUBELET).is_empty();
            self.holder.release(name, is_member || takes_out);
        }
        self.halted.store(self.plan.is_halted(), Ordering::Relaxed);
        match task.outcome() {
            None if task.claim.is_some() => return,
            None => return step.set(Status::Queued, String::new()),
            Some(Outcome::Done) => step.set(Status::Done, String::new()),
            Some(_) if self.plan.is_excused(id) => {
                step.set(Status::Done, "passed over: it did not answer".into())
            }
            Some(Outcome::Skipped) => return step.set(Status::Skipped, detail),
            Some(_) => step.set(Status::Failed, detail),
        }
        self.last_ended = (Some(id), Instant::now());
    }
}

pub(super) fn outcome_of(error: &Error) -> Outcome {
    match error {
        Error::Unanswered(_) => Outcome::Absent,
        Error::Harmed(_) => Outcome::Harmed,
        Error::Replan(effect) => Outcome::Inspected(*effect),
        _ => Outcome::Failed,
    }
}

async fn act(
    executor: &Executor,
    performer: &dyn Performer,
    task: Task<'_>,
    action: Action,
    revision: Option<Digest>,
) -> Result<Option<Inspection>> {
    match (action, revision) {
        (Action::Inspect, _) => return task.step.unless_cancelled(performer.inspect(task)).await.map(Some),
        (Action::CheckGates, _) => {
            let (name, consequence) = (task.name()?, &format!("nothing was changed on {}", task.name()?));
            Box::pin(executor.pass_gates(task.step, name, consequence)).await?;
        }
        (Action::Drain, _) => performer.drain(task).await?,
        (Action::Perform, Some(revision)) => {
            executor.on_trial(task.step, task.name()?, revision, performer.perform(task)).await?
        }
        (Action::Perform, None) => performer.perform(task).await?,
        (Action::RecheckGates, _) => {
            let (name, consequence) =
                (task.name()?, &format!("the job stops now that {} is done", task.name()?));
            Box::pin(executor.pass_gates(task.step, name, consequence)).await?;
        }
        (Action::Uncordon, _) => {
            let uncordon =
                async { drain::uncordon(&Kube::connect(&executor.ledger).await?, task.name()?).await };
            Box::pin(uncordon).await?;
        }
        (Action::Release | Action::Skip(_), _) => {}
    }
    Ok(None)
}
