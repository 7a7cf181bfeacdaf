//! Runs a plan on this machine, or previews it.

mod attempt;
mod durable;
mod ledger;
mod owed;
mod prune;
#[cfg(test)]
mod releases;
mod requisites;
#[cfg(test)]
mod tests;
mod workers;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use saltern_model::{
    Changes, Invalid, Outcome, Plan, Report, State, StateResult,
    action::{Action, unit_name},
    graph::Scheduler,
    plan::RequisiteKind,
    report::{Progress, Restart},
};

use self::{attempt::Attempt, ledger::Ledger, owed::Owed, requisites::Verdict};
use crate::{
    cancel::Cancellation,
    host::{Hands, Host},
    resource::{Shared, Tools, lock},
};

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// After a full, successful run, remove what built-in states made and the plan no longer wants.
    pub prune: bool,
    /// Do not restart a running gated unit: the restart stays owed, and its state is pending.
    pub spare_gated: bool,
    /// Run just these states and the services that watch them. Requisites on others are ignored.
    pub only: Option<fn(&State) -> bool>,
    /// The states that `only` names act as though something that they watch had changed.
    pub trigger: bool,
}

/// Blocks until every state has ended. Without `hands` it is a preview.
pub fn run(
    plan: &Plan,
    host: &Host,
    hands: Option<&Hands>,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Report {
    run_with(Shared::new(plan, Tools::default(), Cancellation::NEVER), plan, host, hands, options, progress)
}

/// The report of a run that was cancelled before it began.
pub fn cancelled(plan: &Plan, options: &Options) -> Report {
    let cancellation = Cancellation::root();
    cancellation.cancel();
    let host = Host { state_dir: Default::default(), node: None, peers: Default::default() };
    let options = Options { prune: false, ..*options };
    run_with(Shared::new(plan, Tools::default(), cancellation), plan, &host, None, &options, &|_| {})
}

/// As [`run`], with the tools and the cancellation of `shared`.
pub(crate) fn run_with(
    shared: Shared,
    plan: &Plan,
    host: &Host,
    hands: Option<&Hands>,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Report {
    let run = Run {
        plan,
        host,
        hands,
        options,
        progress,
        actions: plan.states.iter().map(Action::parse).collect(),
        chosen: choose(plan, options),
        reactors: reactors(plan),
        shared,
        owed: Owed::new(&host.state_dir),
        ledger: Ledger::new(&host.state_dir),
        ends: plan.states.iter().map(|_| OnceLock::new()).collect(),
        halted: AtomicBool::new(false),
        report: Mutex::default(),
    };
    match schedule(plan) {
        Some(scheduler) => {
            workers::drive(scheduler, &|step| run.step(step));
            run.listeners();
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

/// The unit that a state keeps running.
fn unit_of(state: &State) -> Option<String> {
    (state.module == "service" && state.function == "running").then(|| unit_name(&state.name))
}

/// For each state, the services that react to its changes, and by which requisite.
fn reactors(plan: &Plan) -> Vec<Vec<(usize, RequisiteKind)>> {
    use RequisiteKind::{Listen, Watch, WatchAny};
    let mut reactors = vec![Vec::new(); plan.states.len()];
    for (step, state) in plan.states.iter().enumerate().filter(|(_, state)| unit_of(state).is_some()) {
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

/// How a state ended, before secrets are masked.
#[derive(Debug, Clone)]
struct End {
    outcome: Outcome,
    changes: Changes,
    comment: String,
    restart: Option<Restart>,
}

impl End {
    fn new(outcome: Outcome, comment: impl Into<String>) -> Self {
        Self { outcome, changes: Changes::new(), comment: comment.into(), restart: None }
    }
}

struct Run<'a> {
    plan: &'a Plan,
    host: &'a Host,
    hands: Option<&'a Hands>,
    options: &'a Options,
    progress: &'a (dyn Fn(Progress) + Sync),
    actions: Vec<Result<Action, Invalid>>,
    chosen: Vec<bool>,
    reactors: Vec<Vec<(usize, RequisiteKind)>>,
    shared: Shared,
    owed: Owed,
    ledger: Ledger,
    ends: Vec<OnceLock<End>>,
    /// A `failhard` state failed: nothing more starts.
    halted: AtomicBool,
    report: Mutex<Report>,
}

impl Run<'_> {
    fn step(&self, step: usize) {
        if !self.chosen[step] || self.halted.load(Ordering::SeqCst) {
            return;
        }
        let state = &self.plan.states[step];
        let end = self.start(state, || match self.verdict(step, self.hands.is_none(), &[]) {
            Verdict::Go { triggered } => Attempt::new(self, step, triggered).run(),
            Verdict::Stop(end) => end,
        });
        if state.failhard && end.outcome.is_failure() && self.hands.is_some() {
            self.halted.store(true, Ordering::SeqCst);
        }
        self.ends[step].get_or_init(|| end);
    }

    /// Each state that listens to one that changed reacts once, under the name Salt gives it.
    fn listeners(&self) {
        for (step, state) in self.plan.states.iter().enumerate().filter(|(step, _)| self.chosen[*step]) {
            let heard = self
                .targets(step, RequisiteKind::Listen)
                .any(|target| self.ends[target].get().is_some_and(|end| end.changed(self.hands.is_none())));
            if heard && matches!(state.module.as_str(), "cmd" | "service" | "test") {
                let id = format!("listener_{}", state.id);
                let listener = State { id, function: "mod_watch".into(), ..state.clone() };
                self.start(&listener, || Attempt::listener(self, step).run());
            }
        }
    }

    fn close(&self) {
        let unfinished = |result: &StateResult| self.hands.is_some() && result.outcome == Outcome::Pending;
        let is_whole = !lock(&self.report).results.iter().any(|r| r.outcome.is_failure() || unfinished(r));
        if self.options.prune && self.options.only.is_none() && is_whole {
            self.prune();
        }
        if self.hands.is_some() {
            if let Err(failure) = self.ledger.save() {
                self.fail("ledger", failure.to_string());
            }
            self.shared.systemd.close();
        }
    }

    /// As [`Self::announce`], unless the run has been cancelled.
    fn start(&self, state: &State, work: impl FnOnce() -> End) -> End {
        self.announce(state, || self.shared.cancellation.check().map_or_else(End::from, |()| work()))
    }

    /// Does one state's work between its two events, and puts its result in the report.
    fn announce(&self, state: &State, work: impl FnOnce() -> End) -> End {
        (self.progress)(Progress::Started { id: self.masked(&state.id) });
        let began = Instant::now();
        let end = catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| End::new(Outcome::Failed, "saltern panicked, which is a bug: see its log"));
        // The master's gates go by these names, and a built-in state's come from no pillar.
        let label = |text: &str| if state.origin.builtin { text.to_owned() } else { self.masked(text) };
        let mut result = StateResult {
            key: self.masked(&state.key()),
            id: self.masked(&state.id),
            name: self.masked(&state.name),
            sls: label(&state.origin.sls),
            outcome: end.outcome,
            changes: end.changes.clone(),
            comment: self.masked(&end.comment),
            restart: end.restart.as_ref().map(|restart| Restart { unit: label(&restart.unit), ..*restart }),
            duration_ms: began.elapsed().as_secs_f64() * 1e3,
        };
        self.shared.redactor.map(&mut result.changes);
        let mut report = lock(&self.report);
        // Masking can give two states one key, and a map of results would lose one of them.
        if result.key != state.key() && report.results.iter().any(|other| other.key == result.key) {
            result.key = result.key.replacen("_|-", &format!("_|-{}:", report.results.len()), 1);
        }
        report.results.push(result.clone());
        drop(report);
        (self.progress)(Progress::Finished(result));
        end
    }

    /// Reports a failure that belongs to no state.
    fn fail(&self, what: &str, comment: String) {
        let (module, function) = ("saltern".into(), "usable".into());
        let state = State { id: what.into(), name: what.into(), module, function, ..State::default() };
        self.announce(&state, || End::new(Outcome::Failed, comment));
    }

    fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.shared.redactor.text(&mut text);
        text
    }
}
