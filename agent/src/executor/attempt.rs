//! One state, once its requisites allow it: guards, observe and apply, waiting, `check_cmd`, `retry`.

use std::{
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use saltern_model::{
    Changes, Outcome, State,
    action::{Action, system::Cmd},
    plan::RequisiteKind,
    report::Progress,
};

use super::{
    pending::Cause,
    pending_reactions::Trigger,
    run::{End, Run},
};
use crate::{
    cancel::{Cancellation, Cancelled},
    displaced,
    error::{Failure, Result},
    home::Home,
    host::WriteAccess,
    resource::{Resource, Setting, cmd, dispatch::resource_for},
    sync::lock,
    wait::{PollDelay, seconds},
};

pub struct Attempt<'a> {
    run: &'a Run<'a>,
    step: usize,
    state: &'a State,
    writer: Option<&'a WriteAccess>,
    triggered: bool,
    is_listener: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(run: &'a Run<'a>, step: usize, triggered: bool) -> Self {
        let state = &run.plan.states[step];
        let is_asked_for = run.options.trigger && run.options.only.is_some_and(|only| only(state));
        let triggered = triggered
            || is_asked_for
            || state.running_unit().is_some_and(|unit| run.pending_restarts.is_due(&unit));
        Self { run, step, state, writer: run.writer, triggered, is_listener: false }
    }

    pub fn listener(run: &'a Run<'a>, step: usize) -> Self {
        Self { is_listener: true, ..Self::new(run, step, true) }
    }

    pub fn look_ahead(self) -> End {
        Self { writer: None, ..self }.run()
    }

    pub fn run(&self) -> End {
        let action = match &self.run.actions[self.step] {
            Ok(action) => action,
            Err(invalid) => return self.refuse(invalid.to_string()),
        };
        let mut end = self.tries(action);
        if !self.state.unused.is_empty() {
            end.comment +=
                &format!(" ({} {})", saltern_model::report::UNUSED_ARGUMENTS, self.state.unused.join(", "));
        }
        end
    }

    fn tries(&self, action: &Action) -> End {
        let mut end = self.once(action);
        let Some(retry) = self.state.retry.as_ref().filter(|_| self.writer.is_some()) else { return end };
        for tried in 1..retry.attempts {
            if end.outcome.is_failure() != retry.until
                || end.outcome.is_failure() && self.cancellation().is_cancelled()
            {
                break;
            }
            self.waiting(&format!("try {tried} of {}: {}", retry.attempts, end.comment));
            let chance = RandomState::new().hash_one(tried) as f64 / u64::MAX as f64;
            if let Err(cancelled) = self.cancellation().sleep(seconds(retry.interval + retry.splay * chance))
            {
                return End { changes: end.changes, ..cancelled.into() };
            }
            end = self.once(action);
            end.comment = format!("{} (try {} of {})", end.comment, tried + 1, retry.attempts);
        }
        end
    }

    fn cancellation(&self) -> &Cancellation {
        &self.run.shared.cancellation
    }

    /// How the state ends, if its guards keep it from running.
    fn held_back(&self, shell: &Cmd) -> Option<End> {
        // As in Salt, a command that cannot be started counts as one that failed.
        let holds = |command: &String| cmd::succeeds(command, shell, &self.run.shared);
        let guards = &self.state.guards;
        if !guards.creates.is_empty() && guards.creates.iter().all(|path| std::path::Path::new(path).exists())
        {
            return Some(End::new(Outcome::Done, "not run: what it creates exists"));
        }
        let skipped = if !guards.onlyif.iter().all(holds) {
            Some("not run: onlyif is false")
        } else {
            (!guards.unless.is_empty() && guards.unless.iter().all(holds))
                .then_some("not run: unless is true")
        };
        // A guard that was killed has given no answer.
        if let Err(cancelled) = self.cancellation().check() {
            return Some(cancelled.into());
        }
        skipped.map(|comment| End::new(Outcome::Done, comment))
    }

    /// A state that this agent cannot carry out fails only if it is due.
    fn refuse(&self, reason: String) -> End {
        let State { module, args, .. } = self.state;
        if self.state.waits_for_a_change() && !self.triggered {
            return End::new(Outcome::Done, "not run: nothing that it watches changed");
        }
        // Guards that are meant for another user or directory must not run as the agent's.
        let has_plain_guards = module != "cmd" && !args.contains_key("runas");
        let held_back = has_plain_guards.then(|| self.held_back(&Cmd::default())).flatten();
        held_back.unwrap_or_else(|| End::new(Outcome::Failed, reason))
    }

    fn once(&self, action: &Action) -> End {
        let plain = Cmd::default();
        let shell = match action {
            Action::CmdRun(cmd)
            | Action::CmdWait(cmd)
            | Action::CmdScript(cmd)
            | Action::CmdWaitScript(cmd) => cmd,
            _ => &plain,
        };
        if let Some(end) = self.held_back(shell) {
            return end;
        }

        let setting = Setting {
            state: self.state,
            plan: self.run.plan,
            shared: &self.run.shared,
            triggered: self.triggered,
            spare_gated: self.run.options.spare_gated,
        };
        let resource = match resource_for(action.clone(), setting) {
            Ok(resource) => resource,
            Err(failure) => return failure.into(),
        };
        let in_the_way = self.run.in_the_way(self.state, action, &*resource);
        let mut end = match self.writer {
            Some(writer) => {
                match displaced::keep_aside(&Home(self.run.host.state_dir.clone()), &in_the_way) {
                    Ok(()) => self.converge(&*resource, writer),
                    Err(failure) => return failure.into(),
                }
            }
            None if in_the_way.is_empty() => self.preview(&*resource),
            None => self.end(&*resource, Outcome::Pending, Changes::new()),
        };
        if !in_the_way.is_empty() {
            let names: Vec<_> = in_the_way.iter().map(ToString::to_string).collect();
            end.changes.insert("kept aside".into(), names.join(", ").into());
        }
        let checks = &self.state.guards.check_cmd;
        if self.writer.is_some() && !checks.is_empty() {
            let passed = checks.iter().all(|command| cmd::succeeds(command, shell, &self.run.shared));
            if !passed && self.cancellation().is_cancelled() {
                (end.outcome, end.comment) =
                    (Outcome::Failed, format!("not checked: {Cancelled} ({})", end.comment));
            } else if !passed {
                (end.outcome, end.comment) = (Outcome::Failed, format!("check_cmd failed ({})", end.comment));
            } else if end.outcome.is_failure() {
                (end.outcome, end.comment) = (Outcome::Done, format!("check_cmd passed ({})", end.comment));
            }
        }
        end
    }

    fn preview(&self, resource: &dyn Resource) -> End {
        let is_anything_pending = || lock(&self.run.report).changed().next().is_some();
        match resource.observe(self.run.host) {
            Ok(changes) if changes.is_empty() => self.end(resource, Outcome::Done, changes),
            Ok(changes) => self.end(resource, Outcome::Pending, changes),
            Err(Failure::NotYet { reason, .. }) => End::new(Outcome::Pending, reason),
            Err(Failure::Missing(reason)) if is_anything_pending() => End::new(
                Outcome::Pending,
                format!("{reason} (unless an earlier state makes it when this is applied)"),
            ),
            Err(failure) => failure.into(),
        }
    }

    fn converge(&self, resource: &dyn Resource, writer: &WriteAccess) -> End {
        if let Err(failure) = resource.prepare(writer) {
            return failure.into();
        }
        let mut first_found = None;
        let mend = || {
            self.cancellation().check()?;
            let found = resource.observe(self.run.host)?;
            if found.is_empty() {
                return Ok(found);
            }
            first_found.get_or_insert_with(|| found.clone());
            self.apply(resource, writer, found)
        };
        let applied = retry_while_not_yet(mend, |reason| self.waiting(reason));

        let is_untouched = || match &applied {
            Ok(changes) => changes.is_empty(),
            Err(Failure::FailedAfter { .. }) => false,
            Err(_) => resource.observe(self.run.host).ok() == first_found,
        };
        if first_found.is_some() && self.restarts_caused().next().is_some() && is_untouched() {
            self.restarts_caused()
                .for_each(|(unit, cause)| _ = self.run.pending_restarts.clear(&unit, |other| other == cause));
        }
        let changes = match applied {
            Ok(changes) => changes,
            Err(failure) => return failure.into(),
        };
        self.run.ledger.note(self.state);
        let mut end = self.end(resource, Outcome::Done, changes);
        if self.run.options.spare_gated && end.restart.as_ref().is_some_and(|restart| restart.gated) {
            (end.outcome, end.comment) = (
                Outcome::Pending,
                "its restart is pending: `saltern highstate` restarts it, one node at a time".into(),
            );
        } else if let Some(unit) = self.state.running_unit().filter(|_| self.triggered) {
            self.run
                .pending_restarts
                .clear(&unit, |cause| self.is_listener || !matches!(cause, Cause::Heard(_)));
        }
        end
    }

    /// What must survive a crash is on disk before anything changes.
    fn apply(&self, resource: &dyn Resource, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        self.restarts_caused()
            .try_for_each(|(unit, cause)| self.run.pending_restarts.record(&unit, cause))?;
        // A listener comes after all that could react to it.
        if !self.is_listener {
            self.run.reactions.record(self.step)?;
        }
        // A command is begun only once: it may be what ends the run, as a reboot does.
        if matches!(self.state.module.as_str(), "cmd" | "module") {
            let own: &[_] =
                if self.is_listener { &[Trigger::Listen] } else { &[Trigger::Onchanges, Trigger::Watch] };
            own.iter().for_each(|trigger| self.run.reactions.clear(self.step, *trigger, |_| true));
        }
        if self.run.ledger.note(self.state) {
            self.run.ledger.save()?;
        }
        self.run.prepare_batch(self.step, writer);
        let applied = resource.apply(self.run.host, writer, found);
        self.run.shared.systemd.saw_change(self.state);
        applied
    }

    /// The restarts that a change by this state calls for.
    fn restarts_caused(&self) -> impl Iterator<Item = (String, Cause)> {
        self.run.reactors[self.step].iter().filter_map(|&(service, kind)| {
            let cause = if kind == RequisiteKind::Listen { Cause::Heard } else { Cause::Watched };
            Some((self.run.plan.states[service].running_unit()?, cause(self.step)))
        })
    }

    fn end(&self, resource: &dyn Resource, outcome: Outcome, changes: Changes) -> End {
        let comment = resource.note(self.run.host).unwrap_or_else(|| match outcome {
            Outcome::Pending => "would change".into(),
            _ if changes.is_empty() => "already as it should be".into(),
            _ => "changed".into(),
        });
        End { outcome, restart: resource.restart(&changes), changes, comment }
    }

    fn waiting(&self, reason: &str) {
        let reason = if self.state.origin.is_private { "a state is waiting" } else { reason };
        let (id, reason) = (self.run.masked(&self.state.label()), self.run.masked(reason));
        (self.run.progress)(Progress::Waiting { id, reason });
    }
}

/// Tries again for as long as the answer is "not yet" and its timeout has not passed.
fn retry_while_not_yet<T>(mut work: impl FnMut() -> Result<T>, mut waiting: impl FnMut(&str)) -> Result<T> {
    let (began, mut delay, mut said) = (Instant::now(), PollDelay::up_to(250), String::new());
    loop {
        match work() {
            Err(Failure::NotYet { reason, timeout }) if began.elapsed() < timeout => {
                if reason != said {
                    waiting(&reason);
                    said = reason;
                }
                delay.pause();
            }
            ended => return ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn not_yet(reason: &str, milliseconds: u64) -> Result<()> {
        Err(Failure::NotYet { reason: reason.into(), timeout: Duration::from_millis(milliseconds) })
    }

    #[test]
    fn not_yet_is_polled_until_it_passes_or_it_times_out() {
        let mut answers = ["a", "a", "b"].map(|reason| not_yet(reason, 60_000)).into_iter();
        let mut said = String::new();
        assert_eq!(
            retry_while_not_yet(|| answers.next().unwrap_or(Ok(())), |reason| said.push_str(reason)),
            Ok(())
        );
        assert_eq!(said, "ab");

        let failure = retry_while_not_yet(|| not_yet("never", 60), |_| {}).unwrap_err();
        assert_eq!(End::from(failure).outcome, Outcome::NotYet);
    }
}
