//! Keeps `onchanges`, `watch` and `listen` from being lost when a run is cut short between a change and the
//! state that reacts to it. As in Salt, that state has only one turn, however it ends.

use saltern_model::Outcome;

use super::{
    pending::Cause,
    pending_reactions::{Trigger, triggers},
    run::{End, Run},
};

impl Run<'_> {
    /// Whether an earlier run left the state to react. It waits while a target fails, which may be the one
    /// that was being changed.
    pub(super) fn is_reaction_due(&self, step: usize, trigger: Trigger) -> bool {
        self.reactions.is_from_earlier_run(step, trigger) && !self.has_failed_target(step, trigger)
    }

    /// For a state that has had its turn, which `listen` is no part of.
    pub(super) fn settle_reactions(&self, step: usize, end: &End) {
        if !end.changed(false) && self.is_final(end) {
            self.reactions.withdraw(step);
        }
        self.settle_reaction(step, Trigger::Onchanges, end);
        self.settle_reaction(step, Trigger::Watch, end);
    }

    pub(super) fn settle_reaction(&self, step: usize, trigger: Trigger, end: &End) {
        if self.is_final(end) {
            let is_held_up = end.outcome == Outcome::Blocked || self.has_failed_target(step, trigger);
            self.reactions.clear(step, trigger, |cause| cause != Cause::EarlierRun || !is_held_up);
        }
    }

    fn has_failed_target(&self, step: usize, trigger: Trigger) -> bool {
        let mut targets = triggers(&self.plan.states[step]).filter(|(_, its)| *its == trigger);
        targets.any(|(target, _)| self.ends[target].get().is_some_and(|end| end.outcome.is_failure()))
    }

    fn is_final(&self, end: &End) -> bool {
        self.writer.is_some() && !(end.outcome.is_failure() && self.shared.cancellation.is_cancelled())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        panic::{AssertUnwindSafe, catch_unwind},
        sync::atomic::{AtomicUsize, Ordering},
    };

    use saltern_model::{
        Plan,
        plan::RequisiteKind::{self, After, Listen, Onchanges, OnchangesAny, Require, Watch, WatchAny},
        report::Progress,
    };
    use serde_json::json;

    use crate::{
        cancel::Cancellation,
        disk,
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

    #[test]
    fn a_reaction_waits_out_a_failure_and_follows_a_corrected_command() {
        for (kind, held_up) in KINDS.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
            let machine = Machine::new();
            let mut plan = reloading(&machine, "a", kind);
            crash_once_first_ends(&machine, &plan);
            plan.states[1].name = "echo corrected >> log".into();
            let mut blocked = plan.clone();
            blocked.states[held_up] = blocked.states[held_up].clone().with(Require, 2);
            blocked.states.push(state("test.fail_without_changes", "broken", json!({})));
            assert!(!machine.apply(&blocked).succeeded());
            machine.apply(&plan);
            assert_eq!(machine.read("log").as_deref(), Some("corrected\n"), "{kind:?} {held_up}");
        }
    }

    #[test]
    fn a_command_that_has_begun_is_on_no_record_so_that_a_reboot_is_not_repeated() {
        for kind in KINDS {
            let machine = Machine::new();
            let mut plan = reloading(&machine, "a", kind);
            plan.states[1].name = format!("ls -A state/{} > log", disk::PENDING_REACTIONS);
            assert!(machine.apply(&plan).succeeded());
            assert_eq!(machine.read("log").as_deref(), Some(""), "{kind:?}");
        }
    }

    #[test]
    fn a_listeners_change_comes_too_late_for_any_reaction() {
        let machine = Machine::new();
        let mut plan = reloading(&machine, "a", Listen);
        plan.states.push(state("test.succeed_with_changes", "late", json!({})).with(Onchanges, 1));
        assert_eq!([0; 2].map(|_| machine.apply(&plan).changed().count()), [2, 0]);
    }
}
