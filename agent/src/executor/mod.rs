//! Runs a plan on this machine, or previews it.

mod attempt;
mod batching;
mod displacing;
mod durable;
mod ledger;
mod pending;
mod pending_reactions;
mod prune;
mod reactions;
#[cfg(test)]
mod releases;
mod requisites;
mod run;
#[cfg(test)]
mod tests;
mod workers;

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use saltern_model::{
    Outcome, Plan, Report, State, StateResult, action::Action, graph::Scheduler, plan::RequisiteKind,
    report::Progress,
};

use self::{
    attempt::Attempt,
    ledger::Ledger,
    pending::Pending,
    pending_reactions::{PendingReactions, Trigger},
    requisites::Decision,
    run::{End, Run},
};
use crate::{
    cancel::Cancellation,
    disk,
    host::{Host, WriteAccess},
    process::Tools,
    resource::{RunContext, image, service::crash_loop},
    sync::lock,
};

pub use self::{displacing::give_back, run::Options};

/// Blocks until every state has ended. Without `writer` it is a preview.
pub fn run(
    plan: &Plan,
    host: &Host,
    writer: Option<&WriteAccess>,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Report {
    run_with(
        RunContext::new(plan, Tools::default(), Cancellation::NEVER),
        plan,
        host,
        writer,
        options,
        progress,
    )
}

/// What built-in states have made on this machine, oldest first.
pub fn made(state_dir: &std::path::Path) -> crate::error::Result<Vec<State>> {
    Ledger::new(state_dir).states()
}

/// The report of a run that was cancelled before it began.
pub fn cancelled(plan: &Plan, options: &Options) -> Report {
    let cancellation = Cancellation::root();
    cancellation.cancel();
    let host = Host { state_dir: Default::default(), node: None, peers: Default::default() };
    let options = Options { prune: false, ..*options };
    run_with(RunContext::new(plan, Tools::default(), cancellation), plan, &host, None, &options, &|_| {})
}

/// As [`run`], with the tools and the cancellation of `shared`.
pub(crate) fn run_with(
    shared: RunContext,
    plan: &Plan,
    host: &Host,
    writer: Option<&WriteAccess>,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Report {
    let chosen = choose(plan, options);
    let run = Run {
        plan,
        host,
        writer,
        options,
        progress,
        actions: plan.states.iter().map(Action::parse).collect(),
        reactions: PendingReactions::new(plan, &chosen, &host.state_dir),
        chosen,
        reactors: reactors(plan),
        shared,
        pending_restarts: Pending::new(host.state_dir.join(disk::PENDING_RESTARTS)),
        ledger: Ledger::new(&host.state_dir),
        ends: plan.states.iter().map(|_| OnceLock::new()).collect(),
        halted: AtomicBool::new(false),
        batched: Mutex::default(),
        report: Mutex::default(),
    };
    match schedule(plan) {
        Some(scheduler) => {
            run.ask_early();
            workers::drive(scheduler, &|step| run.step(step));
            if let Err(failure) = run.shared.batch.sync() {
                run.fail("sync", failure.to_string());
            }
            run.listeners();
            run.fail_crash_loops();
            run.close();
        }
        None => run.fail("plan", "its requisites form a cycle or name no state: compile it again".into()),
    }
    std::mem::take(&mut *lock(&run.report))
}

fn schedule(plan: &Plan) -> Option<Scheduler> {
    let needs =
        |state: &State| state.requisites.iter().filter(|r| r.kind.waits()).map(|r| r.target).collect();
    let in_range =
        plan.states.iter().flat_map(|state| &state.requisites).all(|r| r.target < plan.states.len());
    Scheduler::new(plan.states.iter().map(needs).collect()).ok().filter(|_| in_range)
}

/// For each state, the services that react to its changes, and by which requisite.
fn reactors(plan: &Plan) -> Vec<Vec<(usize, RequisiteKind)>> {
    use RequisiteKind::{Listen, Watch, WatchAny};
    let mut reactors = vec![Vec::new(); plan.states.len()];
    for (step, state) in plan.states.iter().enumerate().filter(|(_, state)| state.running_unit().is_some()) {
        for requisite in state.requisites.iter().filter(|r| matches!(r.kind, Watch | WatchAny | Listen)) {
            if let Some(list) = reactors.get_mut(requisite.target) {
                list.push((step, requisite.kind));
            }
        }
    }
    reactors
}

fn choose(plan: &Plan, options: &Options) -> Vec<bool> {
    let Some(only) = options.only else { return vec![true; plan.states.len()] };
    let mut chosen: Vec<_> = plan.states.iter().map(only).collect();
    for (_, services) in plan.states.iter().zip(reactors(plan)).filter(|(state, _)| only(state)) {
        services.iter().for_each(|&(service, _)| chosen[service] = true);
    }
    chosen
}

impl Run<'_> {
    fn ask_early(&self) {
        if self.options.only.is_some() || self.shared.cancellation.is_cancelled() {
            return;
        }
        image::check_early(&self.shared, self.actions.iter().flatten());
        let components = self.plan.states.iter().filter(|state| state.running_component().is_some());
        let (tools, units) =
            (self.shared.tools.clone(), Vec::from_iter(components.filter_map(State::running_unit)));
        if self.writer.is_some() && !units.is_empty() && !self.options.defers_crash_check {
            self.shared.steadiness.ask(move || crash_loop::are_steady(&tools, &units));
        }
    }

    fn step(&self, step: usize) {
        if !self.chosen[step] || self.halted.load(Ordering::SeqCst) {
            return;
        }
        let state = &self.plan.states[step];
        let end = self.start(state, || match self.decide(step, self.writer.is_none(), &[]) {
            Decision::Go { triggered } => match self.sync_batch_for(step) {
                Ok(()) => Attempt::new(self, step, triggered).run(),
                Err(failure) => failure.into(),
            },
            Decision::Stop(end) => end,
        });
        if state.failhard && end.outcome.is_failure() && self.writer.is_some() {
            self.halted.store(true, Ordering::SeqCst);
        }
        self.end_batch_at(step);
        self.settle_reactions(step, &end);
        self.ends[step].get_or_init(|| end);
    }

    /// Each state that listens to one that changed reacts once, under the name Salt gives it.
    fn listeners(&self) {
        for (step, state) in self.plan.states.iter().enumerate().filter(|(step, _)| self.chosen[*step]) {
            let heard = self
                .targets(step, RequisiteKind::Listen)
                .any(|target| self.ends[target].get().is_some_and(|end| end.changed(self.writer.is_none())));
            let heard = heard || self.is_reaction_due(step, Trigger::Listen);
            let end = if heard && matches!(state.module.as_str(), "cmd" | "module" | "service" | "test") {
                let id = format!("listener_{}", state.id);
                let listener = State { id, function: "mod_watch".into(), ..state.clone() };
                self.start(&listener, || Attempt::listener(self, step).run())
            } else {
                self.shared.cancellation.check().map_or_else(End::from, |()| End::new(Outcome::Done, ""))
            };
            self.settle_reaction(step, Trigger::Listen, &end);
        }
    }

    /// systemd takes a component for started before it has done what it may fail at. They are watched
    /// together at the end, when none has another left to wait for.
    fn fail_crash_loops(&self) {
        let RunContext { steadiness, systemd, .. } = &self.shared;
        if self.options.defers_crash_check || steadiness.take(|| systemd.has_seen_change()) == Some(true) {
            return;
        }
        let has_run = |step: usize| self.ends[step].get().is_some_and(|end| end.outcome == Outcome::Done);
        let states =
            self.plan.states.iter().enumerate().filter(|(step, _)| self.writer.is_some() && has_run(*step));
        let states: Vec<_> =
            states.map(|(_, state)| state).filter(|it| it.running_component().is_some()).collect();
        let units = states.iter().filter_map(|state| state.running_unit()).collect();
        for (unit, failure) in crash_loop::find(&self.shared.tools, units, &self.shared.cancellation) {
            let is_its = |state: &&&State| state.running_unit().as_ref() == Some(&unit);
            let key = states.iter().find(is_its).map(|state| self.masked(&state.key()));
            if let Some(result) =
                lock(&self.report).results.iter_mut().find(|it| Some(&it.key) == key.as_ref())
            {
                (result.outcome, result.comment) = (Outcome::Failed, self.masked(&failure.to_string()));
            }
        }
    }

    fn close(&self) {
        let unfinished = |result: &StateResult| self.writer.is_some() && result.outcome == Outcome::Pending;
        let is_whole = !lock(&self.report).results.iter().any(|r| r.outcome.is_failure() || unfinished(r));
        if self.options.prune && is_whole {
            self.prune();
        }
        if self.writer.is_some() {
            if self.options.prune && self.options.only.is_none() {
                self.reactions.prune();
            }
            if let Err(failure) = self.ledger.save() {
                self.fail("ledger", failure.to_string());
            }
            self.shared.systemd.close();
        }
    }
}
