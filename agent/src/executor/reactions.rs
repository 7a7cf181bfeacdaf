//! Keeps `onchanges`, `watch` and `listen` from being lost when a run is cut short between a change and the
//! state that reacts to it. As in Salt, that state has only one turn, however it ends.

use std::collections::BTreeSet;

use saltern_model::{Digest, Plan, State, plan::RequisiteKind};

use super::{
    pending::Cause,
    run::{End, Run, unit_of},
};
use crate::{disk, error::Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Onchanges,
    Watch,
    Listen,
}

impl Trigger {
    /// A service's restart is recorded by its unit, and stays pending until it succeeds.
    fn of(state: &State, kind: RequisiteKind) -> Option<Self> {
        match kind {
            RequisiteKind::Onchanges | RequisiteKind::OnchangesAny => Some(Self::Onchanges),
            RequisiteKind::Watch | RequisiteKind::WatchAny if unit_of(state).is_none() => Some(Self::Watch),
            RequisiteKind::Listen if unit_of(state).is_none() => Some(Self::Listen),
            _ => None,
        }
    }

    /// It names a file, so it holds none of the state's own text.
    fn record_name(self, state: &State) -> String {
        let requisite = match self {
            Self::Onchanges => "onchanges",
            Self::Watch => "watch",
            Self::Listen => "listen",
        };
        format!("{requisite}-{}", Digest::of(state.key()))
    }
}

/// The targets whose changes a state reacts to.
fn triggers(state: &State) -> impl Iterator<Item = (usize, Trigger)> {
    state.requisites.iter().filter_map(|it| Some((it.target, Trigger::of(state, it.kind)?)))
}

/// For each state, the names of the records that its change calls for.
pub fn by_target(plan: &Plan, chosen: &[bool]) -> Vec<Vec<String>> {
    let mut records = vec![Vec::new(); plan.states.len()];
    for (state, _) in plan.states.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen) {
        for (target, trigger) in triggers(state) {
            if let Some(names) = records.get_mut(target) {
                names.push(trigger.record_name(state));
            }
        }
    }
    records
}

impl Run<'_> {
    /// For a state that is about to change something.
    pub(super) fn record_reactions(&self, step: usize) -> Result<()> {
        self.reactions[step].iter().try_for_each(|it| self.pending_reactions.record(it, Cause::Watched(step)))
    }

    /// Whether an earlier run left the state to react. What it began to change must not have failed since.
    pub(super) fn is_reaction_pending(&self, step: usize, trigger: Trigger) -> bool {
        let state = &self.plan.states[step];
        let mut targets = triggers(state).filter(|(_, its)| *its == trigger).peekable();
        targets.peek().is_some()
            && self.pending_reactions.is_from_earlier_run(&trigger.record_name(state))
            && !targets.any(|(target, _)| self.ends[target].get().is_some_and(|it| it.outcome.is_failure()))
    }

    /// For a state that has had its turn, which `listen` is no part of.
    pub(super) fn settle_reactions(&self, step: usize, end: &End) {
        if !end.changed(false) && self.is_final(end) {
            self.reactions[step]
                .iter()
                .for_each(|it| self.clear_reaction(it, |it| it == Cause::Watched(step)));
        }
        self.settle_reaction(step, Trigger::Onchanges, end);
        self.settle_reaction(step, Trigger::Watch, end);
    }

    pub(super) fn settle_reaction(&self, step: usize, trigger: Trigger, end: &End) {
        let state = &self.plan.states[step];
        if triggers(state).any(|(_, its)| its == trigger) && self.is_final(end) {
            self.clear_reaction(&trigger.record_name(state), |_| true);
        }
    }

    /// Forgets those of states that the plan no longer has.
    pub(super) fn prune_reactions(&self) {
        let wanted: BTreeSet<_> = self.reactions.iter().flatten().collect();
        for name in self.pending_reactions.names().iter().filter(|name| !wanted.contains(name)) {
            self.clear_reaction(name, |_| true);
        }
    }

    fn is_final(&self, end: &End) -> bool {
        self.writer.is_some() && !(end.outcome.is_failure() && self.shared.cancellation.is_cancelled())
    }

    /// A power cut must not bring the record back: a command may not bear repeating, as a restart does.
    fn clear_reaction(&self, name: &str, is_settled: impl Fn(Cause) -> bool) {
        if let Some(removed) = self.pending_reactions.clear(name, is_settled)
            && let Err(error) = disk::sync_above(&removed)
        {
            tracing::warn!(%error, "cannot sync the end of a pending reaction");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        panic::{AssertUnwindSafe, catch_unwind},
        sync::atomic::{AtomicUsize, Ordering},
    };

    use saltern_model::{
        plan::RequisiteKind::{After, Listen, Onchanges, OnchangesAny, Require, Watch, WatchAny},
        report::Progress,
    };
    use serde_json::json;

    use super::*;
    use crate::{
        cancel::Cancellation,
        executor::Options,
        resource::fixture::{Build, Machine, plan, state},
    };

    const KINDS: [RequisiteKind; 5] = [Onchanges, OnchangesAny, Watch, WatchAny, Listen];

    /// A file, and a command that copies it to the end of `log` when it changes.
    fn reloading(machine: &Machine, text: &str, kind: RequisiteKind) -> Plan {
        let function = if matches!(kind, Onchanges | OnchangesAny) { "cmd.run" } else { "cmd.wait" };
        plan([
            state("file.managed", &machine.path("conf"), json!({})).holding(text),
            state(function, "cat conf >> log", json!({"cwd": machine.path("")})).with(kind, 0).with(After, 0),
        ])
    }

    fn crash_once_first_ends(machine: &Machine, plan: &Plan) {
        let crash = |event| assert!(!matches!(event, Progress::Finished(_)), "the agent dies here");
        catch_unwind(AssertUnwindSafe(|| machine.run(plan, false, Options::default(), &crash))).unwrap_err();
    }

    #[test]
    fn a_reaction_outlasts_a_crash_and_a_preview_and_happens_once() {
        for kind in KINDS {
            let machine = Machine::new();
            let plan = reloading(&machine, "a", kind);
            crash_once_first_ends(&machine, &plan);
            assert_eq!((machine.read("conf").as_deref(), machine.read("log")), (Some("a"), None));
            assert_eq!(machine.preview(&plan).changed().count(), 1, "{kind:?}");
            assert_eq!([0; 2].map(|_| machine.apply(&plan).changed().count()), [1, 0], "{kind:?}");
            assert_eq!(machine.read("log").unwrap(), "a");
        }
    }

    #[test]
    fn a_reaction_outlasts_a_cancelled_run() {
        for kind in KINDS {
            let mut machine = Machine::new();
            let plan = reloading(&machine, "a", kind);
            let cancel = |event| {
                if matches!(event, Progress::Finished(_)) {
                    machine.cancellation.cancel();
                }
            };
            assert!(!machine.run(&plan, false, Options::default(), &cancel).succeeded());
            machine.cancellation = Cancellation::root();
            assert_eq!([0; 2].map(|_| machine.apply(&plan).changed().count()), [1, 0], "{kind:?}");
            assert_eq!(machine.read("log").unwrap(), "a");
        }
    }

    #[test]
    fn of_two_that_react_only_the_one_that_had_no_turn_is_left() {
        let machine = Machine::new();
        let mut plan = reloading(&machine, "a", Onchanges);
        let second = state("cmd.run", "printf b >> log", json!({"cwd": machine.path("")}));
        plan.states.push(second.with(Onchanges, 0).with(After, 1));
        let started = AtomicUsize::new(0);
        let crash = |event| {
            assert!(!matches!(event, Progress::Started { .. }) || started.fetch_add(1, Ordering::SeqCst) < 2);
        };
        catch_unwind(AssertUnwindSafe(|| machine.run(&plan, false, Options::default(), &crash))).unwrap_err();
        assert_eq!(machine.read("log").unwrap(), "a");
        machine.apply(&plan);
        assert_eq!(machine.read("log").unwrap(), "ab");
    }

    #[test]
    fn a_reaction_that_failed_or_was_blocked_is_not_repeated() {
        for kind in KINDS {
            let machine = Machine::new();
            let mut failing = reloading(&machine, "a", kind);
            failing.states[1].name += "; false";
            assert_eq!([0; 2].map(|_| machine.apply(&failing).succeeded()), [false, true], "{kind:?}");
        }
        let machine = Machine::new();
        let mut blocked = reloading(&machine, "a", Onchanges);
        blocked.states[1] = blocked.states[1].clone().with(Require, 2);
        blocked.states.push(state("test.fail_without_changes", "broken", json!({})));
        machine.apply(&blocked);
        machine.apply(&reloading(&machine, "a", Onchanges));
        assert_eq!(machine.read("log"), None);
    }

    #[test]
    fn nothing_reacts_to_a_target_that_fails_when_it_is_tried_again() {
        for kind in KINDS {
            let machine = Machine::new();
            let mut refused = reloading(&machine, "a", kind);
            refused.states[0].args.insert("check_cmd".into(), "false".into());
            crash_once_first_ends(&machine, &refused);
            assert_eq!(machine.apply(&refused).changed().count(), 0, "{kind:?}");
        }
    }

    #[test]
    fn a_whole_run_without_the_state_forgets_its_reaction_and_a_partial_one_does_not() {
        for (prune, log) in [(true, None), (false, Some("a"))] {
            let machine = Machine::new();
            let whole = reloading(&machine, "a", Onchanges);
            crash_once_first_ends(&machine, &whole);
            machine.run(
                &plan([whole.states[0].clone()]),
                false,
                Options { prune, ..Options::default() },
                &|_| {},
            );
            machine.apply(&whole);
            assert_eq!(machine.read("log").as_deref(), log);
        }
    }
}
