//! Lets `file.managed` states that follow each other share their syncs.

use saltern_model::{action::Action, plan::Content};

use super::run::Run;
use crate::{
    error::Result,
    host::WriteAccess,
    resource::{Setting, dispatch::resource_for, file::batch::MAX_FILES},
    sync::lock,
};

impl Run<'_> {
    /// Whether the state only writes what the plan holds, and runs no command that could depend on another's file.
    fn is_plain_file(&self, step: usize) -> bool {
        let state = &self.plan.states[step];
        matches!(&self.actions[step], Ok(Action::FileManaged(file)) if file.check_cmd.is_empty())
            && matches!(state.content, Content::File(_))
            && !state.origin.builtin
            && state.always_runs()
            && self.chosen[step]
    }

    fn awaited(&self, step: usize) -> impl Iterator<Item = usize> {
        self.plan.states[step].requisites.iter().filter(|it| it.kind.waits()).map(|it| it.target)
    }

    /// For a state that is about to apply: prepares its file with those of the states that come next.
    pub(super) fn prepare_batch(&self, first: usize, writer: &WriteAccess) {
        if !self.is_plain_file(first) {
            return;
        }
        // States that run side by side share the disk's flushes as it is.
        let mut batched = lock(&self.batched);
        if batched.contains(&first)
            || batched.clone().next_back().is_some_and(|it| self.ends[it].get().is_none())
        {
            return;
        }
        let is_next = |step: &usize| {
            let has_succeeded =
                |need: usize| self.ends[need].get().is_some_and(|end| !end.outcome.is_failure());
            self.is_plain_file(*step)
                && self.awaited(*step).any(|need| need + 1 == *step)
                && self.awaited(*step).all(|need| (first..*step).contains(&need) || has_succeeded(need))
        };
        let others = (first + 1..self.plan.states.len()).take(MAX_FILES - 1).take_while(is_next).count();
        if others == 0 {
            return;
        }
        *batched = first..first + 1 + others;
        let new_file = |step: usize| {
            let (state, plan, shared) = (&self.plan.states[step], self.plan, &self.shared);
            let setting = Setting { state, plan, shared, triggered: false, spare_gated: false };
            resource_for(self.actions[step].clone().ok()?, setting).ok()?.new_file()
        };
        self.shared.batch.prepare(writer, batched.clone().filter_map(new_file));
    }

    /// What follows a batch finds no draft of a file that was held back.
    pub(super) fn end_batch_at(&self, step: usize) {
        if lock(&self.batched).end == step + 1 {
            self.shared.batch.discard();
        }
    }

    /// Any other state that comes after such files finds them on the disk for good.
    pub(super) fn sync_batch_for(&self, step: usize) -> Result<()> {
        // It may come after them by way of a state that was skipped.
        let is_operators = |step: usize| !self.plan.states[step].origin.builtin;
        match !self.is_plain_file(step) && (is_operators(step) || self.awaited(step).any(is_operators)) {
            true => self.shared.batch.sync(),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use saltern_model::{
        Outcome,
        plan::RequisiteKind::{After, Require},
    };
    use serde_json::json;

    use crate::{
        disk::DRAFT,
        resource::fixture::{Build, Machine, plan, state},
    };

    #[test]
    fn files_in_a_row_keep_their_order_and_their_own_outcomes() {
        let machine = Machine::new();
        let name = |step: usize| if step == 277 { "nowhere/277".into() } else { format!("conf-{step}") };
        let file = |step: usize| {
            let file =
                state("file.managed", &machine.path(&name(step)), json!({})).holding(&step.to_string());
            match step {
                0 => file,
                278 => file.with(Require, 277),
                _ => file.with(After, step - 1),
            }
        };
        let check = format!("cd {} && grep -q 299 conf-299 && ! ls -A | grep -F {DRAFT}", machine.path(""));
        let plan = plan((0..300).map(file).chain([state("cmd.run", &check, json!({})).with(After, 299)]));
        let report = machine.apply(&plan);

        for (step, result) in report.results.iter().enumerate().take(300) {
            let (outcome, text) = match step {
                277 => (Outcome::Failed, None),
                278 => (Outcome::Blocked, None),
                _ => (Outcome::Done, Some(step.to_string())),
            };
            assert_eq!((&result.name, result.outcome), (&plan.states[step].name, outcome));
            assert_eq!(machine.read(&name(step)), text);
        }
        assert_eq!(report.results[300].outcome, Outcome::Done);
    }
}
