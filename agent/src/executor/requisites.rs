//! Whether a state runs, given how its requisites ended.

use saltern_model::{Outcome, plan::RequisiteKind};

use super::{
    attempt::Attempt,
    pending_reactions::Trigger,
    run::{End, Run},
};

pub enum Decision {
    /// `triggered`: something that it watches changed.
    Go {
        triggered: bool,
    },
    Stop(End),
}

impl End {
    /// In a real run, what is pending has not happened.
    pub(super) fn changed(&self, is_preview: bool) -> bool {
        match self.outcome {
            Outcome::Done => !self.changes.is_empty(),
            Outcome::Pending => is_preview,
            _ => false,
        }
    }
}

impl Run<'_> {
    pub(super) fn targets(&self, step: usize, kind: RequisiteKind) -> impl Iterator<Item = usize> {
        let requisites = self.plan.states[step].requisites.iter();
        requisites.filter(move |r| r.kind == kind && self.chosen[r.target]).map(|r| r.target)
    }

    /// `askers` are the states, innermost last, whose `prereq` led to this look ahead.
    pub(super) fn decide(&self, step: usize, is_preview: bool, askers: &[usize]) -> Decision {
        use RequisiteKind::*;
        let askers = [askers, &[step]].concat();
        let ends = |kind| -> Vec<(usize, End)> {
            let end = |target: usize| match self.ends[target].get() {
                Some(end) => end.clone(),
                None if matches!(kind, Watch | WatchAny | Onchanges | OnchangesAny | Prereq) => {
                    self.look_ahead_at(target, &askers)
                }
                None => End::new(Outcome::Done, ""),
            };
            self.targets(step, kind).map(|target| (target, end(target))).collect()
        };
        let failed = |(_, end): &(usize, End)| end.outcome.is_failure();
        let changed = |(_, end): &(usize, End)| end.changed(is_preview);
        let skip = |why| Decision::Stop(End::new(Outcome::Done, format!("not run: {why}")));

        let [require, require_any, watch, watch_any, onchanges, onchanges_any] =
            [Require, RequireAny, Watch, WatchAny, Onchanges, OnchangesAny].map(ends);
        let hopeless = [&require_any, &watch_any].into_iter().filter(|any| any.iter().all(failed));
        let blockers = [&require, &watch].into_iter().chain(hopeless).flatten().filter(|e| failed(e));
        let mut blockers: Vec<_> = blockers.map(|(target, _)| self.plan.states[*target].label()).collect();
        blockers.sort_unstable();
        blockers.dedup();
        if !blockers.is_empty() {
            let comment = format!("not run: a requisite failed: {}", blockers.join(", "));
            return Decision::Stop(End::new(Outcome::Blocked, comment));
        }

        let [onfail, onfail_all] = [Onfail, OnfailAll].map(ends);
        if self.writer.is_none() && onfail.len() + onfail_all.len() > 0 {
            return skip("a preview does not fire onfail");
        }
        if !(onfail.is_empty() || onfail.iter().any(failed)) || !onfail_all.iter().all(failed) {
            return skip("its onfail requisites did not fail");
        }
        // A target that failed has not changed, and holds nothing up.
        let triggers = [onchanges, onchanges_any].concat();
        if !triggers.is_empty()
            && !triggers.iter().any(changed)
            && !self.is_reaction_due(step, Trigger::Onchanges)
        {
            return skip("its onchanges requisites did not change");
        }

        let prereq = ends(Prereq);
        if let Some((target, end)) = prereq.iter().find(|end| failed(end)) {
            let target = &self.plan.states[*target];
            let why = if target.origin.is_private { "a preview says why" } else { &end.comment };
            let comment = format!("not run: {} would fail: {why}", target.label());
            return Decision::Stop(End::new(Outcome::Failed, comment));
        }
        if !prereq.is_empty() && !prereq.iter().any(|(_, end)| end.changed(true)) {
            return skip("its prereq requisites are not about to change");
        }
        let triggered = watch.iter().chain(&watch_any).any(changed);
        Decision::Go { triggered: triggered || self.is_reaction_due(step, Trigger::Watch) }
    }

    /// Previews a state that has not run yet.
    fn look_ahead_at(&self, step: usize, askers: &[usize]) -> End {
        if askers.contains(&step) {
            return End::new(Outcome::Done, "");
        }
        match self.decide(step, true, askers) {
            Decision::Go { triggered } => Attempt::new(self, step, triggered).look_ahead(),
            Decision::Stop(end) => end,
        }
    }
}
