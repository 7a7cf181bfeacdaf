//! What the states of one run share, and how each is reported.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant},
};

use saltern_model::{
    Changes, Invalid, Outcome, Plan, Report, State, StateResult,
    action::Action,
    plan::RequisiteKind,
    report::{Progress, Restart},
};

use super::{ledger::Ledger, pending::Pending, pending_reactions::PendingReactions};
use crate::{
    cancel::Cancelled,
    error::Failure,
    host::{Host, WriteAccess},
    resource::RunContext,
    sync::lock,
};

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// After a successful run, remove what built-in states made and the plan no longer wants, within `only`.
    pub prune: bool,
    /// Do not restart a running gated unit: the restart stays pending, and its state is pending.
    pub spare_gated: bool,
    /// Run just these states and the services that watch them. Requisites on others are ignored.
    pub only: Option<fn(&State) -> bool>,
    /// The states that `only` names act as though something that they watch had changed.
    pub trigger: bool,
    /// End without waiting to see that the components stay up.
    pub defers_crash_check: bool,
}

/// How a state ended, before secrets are masked.
#[derive(Debug, Clone)]
pub struct End {
    pub outcome: Outcome,
    pub changes: Changes,
    pub comment: String,
    pub restart: Option<Restart>,
}

impl End {
    pub fn new(outcome: Outcome, comment: impl Into<String>) -> Self {
        Self { outcome, changes: Changes::new(), comment: comment.into(), restart: None }
    }
}

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub host: &'a Host,
    pub writer: Option<&'a WriteAccess>,
    pub options: &'a Options,
    pub progress: &'a (dyn Fn(Progress) + Sync),
    pub actions: Vec<Result<Action, Invalid>>,
    pub chosen: Vec<bool>,
    pub reactors: Vec<Vec<(usize, RequisiteKind)>>,
    pub shared: RunContext,
    pub pending_restarts: Pending,
    pub reactions: PendingReactions,
    pub ledger: Ledger,
    pub ends: Vec<OnceLock<End>>,
    /// A `failhard` state failed: nothing more starts.
    pub halted: AtomicBool,
    /// The steps that the latest batch of files has looked at.
    pub batched: Mutex<Range<usize>>,
    pub report: Mutex<Report>,
}

impl Run<'_> {
    /// As [`Self::announce`], unless the run has been cancelled.
    pub fn start(&self, state: &State, work: impl FnOnce() -> End) -> End {
        self.announce(state, || self.shared.cancellation.check().map_or_else(End::from, |()| work()))
    }

    /// Does one state's work between its two events, and puts its result in the report.
    pub fn announce(&self, state: &State, work: impl FnOnce() -> End) -> End {
        (self.progress)(Progress::Started { id: self.masked(&state.label()) });
        let began = Instant::now();
        let end = catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| End::new(Outcome::Failed, "saltern panicked, which is a bug: see its log"));
        // The master's gates go by these names, and a built-in state's come from no pillar.
        let label = |text: &str| if state.origin.builtin { text.to_owned() } else { self.masked(text) };
        let mut result = StateResult {
            key: self.masked(&state.key()),
            id: self.masked(&state.label()),
            name: self.masked(&state.name),
            sls: label(&state.origin.sls),
            outcome: end.outcome,
            changes: end.changes.clone(),
            comment: self.masked(&end.comment),
            restart: end.restart.as_ref().map(|restart| Restart { unit: label(&restart.unit), ..*restart }),
            duration_ms: began.elapsed().as_secs_f64() * 1e3,
            is_private: state.origin.is_private,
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
    pub fn fail(&self, what: &str, comment: String) {
        let (module, function) = ("saltern".into(), "usable".into());
        let state = State { id: what.into(), name: what.into(), module, function, ..State::default() };
        self.announce(&state, || End::new(Outcome::Failed, comment));
    }

    pub fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.shared.redactor.text(&mut text);
        text
    }
}

impl From<Cancelled> for End {
    fn from(cancelled: Cancelled) -> Self {
        Self::new(Outcome::Blocked, cancelled.to_string())
    }
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Failed(reason) | Failure::Missing(reason) => Self::new(Outcome::Failed, reason),
            Failure::Cancelled(cancelled) => cancelled.into(),
            Failure::FailedAfter { reason, changes } => {
                Self { changes: *changes, ..Self::new(Outcome::Failed, reason) }
            }
            Failure::NotYet { reason, timeout } => {
                let waited = humantime::format_duration(Duration::from_millis(timeout.as_millis() as u64));
                Self::new(Outcome::NotYet, format!("{reason} (waited {waited})"))
            }
        }
    }
}
