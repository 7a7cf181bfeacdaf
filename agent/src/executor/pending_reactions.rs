//! The records on disk of which states have yet to react to a change.

use std::{collections::BTreeMap, path::Path};

use saltern_model::{Digest, Plan, State, plan::RequisiteKind};

use super::pending::{Cause, Pending};
use crate::{disk, error::Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
            RequisiteKind::Watch | RequisiteKind::WatchAny if state.running_unit().is_none() => {
                Some(Self::Watch)
            }
            RequisiteKind::Listen if state.running_unit().is_none() => Some(Self::Listen),
            _ => None,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Onchanges => "onchanges",
            Self::Watch => "watch",
            Self::Listen => "listen",
        }
    }
}

/// The targets whose changes a state reacts to.
pub fn triggers(state: &State) -> impl Iterator<Item = (usize, Trigger)> {
    state.requisites.iter().filter_map(|it| Some((it.target, Trigger::of(state, it.kind)?)))
}

pub struct PendingReactions {
    pending: Pending,
    /// Of the record for each state that reacts. It outlasts a correction of the state's command.
    names: BTreeMap<(usize, Trigger), String>,
    by_target: BTreeMap<usize, Vec<(usize, Trigger)>>,
}

impl PendingReactions {
    pub fn new(plan: &Plan, chosen: &[bool], state_dir: &Path) -> Self {
        let (mut names, mut by_target) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        // The items of `names` share an ID.
        let mut namesakes = BTreeMap::<_, usize>::new();
        for (step, state) in plan.states.iter().enumerate().filter(|(_, it)| triggers(it).next().is_some()) {
            let number = namesakes.entry((&state.module, &state.id)).or_default();
            *number += 1;
            let digest = Digest::of(format!("{number} {} {}", state.module, state.id));
            for (target, trigger) in triggers(state).filter(|_| chosen[step]) {
                names.entry((step, trigger)).or_insert_with(|| format!("{}-{digest}", trigger.word()));
                by_target.entry(target).or_default().push((step, trigger));
            }
        }
        Self { pending: Pending::new(state_dir.join(disk::PENDING_REACTIONS)), names, by_target }
    }

    /// For a state that is about to change something.
    pub fn record(&self, target: usize) -> Result<()> {
        self.caused_by(target).try_for_each(|name| self.pending.record(name, Cause::Watched(target)))
    }

    pub fn is_from_earlier_run(&self, step: usize, trigger: Trigger) -> bool {
        self.names.get(&(step, trigger)).is_some_and(|name| self.pending.is_from_earlier_run(name))
    }

    /// For a state that changed nothing after all.
    pub fn withdraw(&self, target: usize) {
        self.caused_by(target).for_each(|name| self.remove(name, |cause| cause == Cause::Watched(target)));
    }

    pub fn clear(&self, step: usize, trigger: Trigger, is_settled: impl Fn(Cause) -> bool) {
        self.names.get(&(step, trigger)).inspect(|name| self.remove(name, is_settled));
    }

    /// Forgets those of states that the plan no longer has.
    pub fn prune(&self) {
        let is_gone = |name: &&String| !self.names.values().any(|wanted| wanted == *name);
        self.pending.names().iter().filter(is_gone).for_each(|name| self.remove(name, |_| true));
    }

    fn caused_by(&self, target: usize) -> impl Iterator<Item = &String> {
        self.by_target.get(&target).into_iter().flatten().map(|reaction| &self.names[reaction])
    }

    /// A power cut must not bring the record back: a command may not bear repeating, as a restart does.
    fn remove(&self, name: &str, is_settled: impl Fn(Cause) -> bool) {
        if let Some(removed) = self.pending.clear(name, is_settled)
            && let Err(error) = disk::sync_above(&removed)
        {
            tracing::warn!(%error, "cannot sync the end of a pending reaction");
        }
    }
}
