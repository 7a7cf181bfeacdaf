//! Removes what built-in states made and the plan no longer wants.

use std::{cmp::Reverse, collections::BTreeSet, path::Path};

use saltern_model::{
    Outcome, State,
    action::{Action, Claim, unit_name},
};

use super::{
    ledger::is_same,
    run::{End, Run},
};
use crate::{
    error::{Context, Result},
    resource::{Resource, Setting, change, dispatch::resource_for},
};

impl Run<'_> {
    pub(super) fn prune(&self) {
        let mut made = match self.ledger.states() {
            Ok(made) => made,
            Err(failure) => return self.fail("ledger", failure.to_string()),
        };
        made.retain(|state| self.options.only.is_none_or(|only| only(state)));
        // Newest first; but units stop before anything they use goes, and directories empty first.
        made.reverse();
        made.sort_by_key(|state| match (state.module.as_str(), state.function.as_str()) {
            ("service", _) => (0, Reverse(0)),
            ("file", "directory") => (2, Reverse(Path::new(&state.name).components().count())),
            _ => (1, Reverse(0)),
        });
        let claimed: BTreeSet<Claim> = self.actions.iter().flatten().flat_map(Action::claims).collect();
        for old in &made {
            if self.plan.states.iter().any(|state| state.origin.builtin && is_same(state, old)) {
                continue;
            }
            let claims = Action::parse(old).map(|action| action.claims()).unwrap_or_default();
            let is_claimed = claims.iter().any(|claim| claimed.contains(claim))
                || self.plan.states.iter().any(|state| has_same_subject(state, old));
            // By ID too, since a name may have a version in it.
            let is_excluded =
                self.plan.excluded.iter().any(|state| state.id == old.id || has_same_subject(state, old));
            let label = State { function: "pruned".into(), ..old.clone() };
            let is_handed_over = is_claimed || is_excluded;
            if !is_handed_over && self.resource_of(old).is_ok_and(|resource| resource.is_in_use()) {
                continue;
            }
            if is_handed_over || !self.start(&label, || self.remove(old)).outcome.is_failure() {
                self.ledger.strike(old);
            } else if old.module == "service" {
                return;
            }
        }
    }

    fn resource_of<'a>(&'a self, old: &'a State) -> Result<Box<dyn Resource + 'a>> {
        let setting = Setting {
            state: old,
            plan: self.plan,
            shared: &self.shared,
            triggered: false,
            spare_gated: false,
        };
        resource_for(Action::parse(old).context("read the ledger's entry")?, setting)
    }

    fn remove(&self, old: &State) -> End {
        let Some(writer) = self.writer else {
            let changes = change("removed", old.name.as_str());
            return End { changes, ..End::new(Outcome::Pending, "no longer wanted: would be removed") };
        };
        let removed = self
            .resource_of(old)
            .and_then(|resource| resource.remove(self.host, writer))
            // Once the ledger has forgotten it, nothing would remove a file that a power cut brought back.
            .and_then(|changes| {
                let path = Some(Path::new(&old.name)).filter(|path| path.is_absolute());
                path.map_or(Ok(()), crate::disk::sync_above).context("sync the removal").map(|()| changes)
            });
        self.shared.systemd.saw_change(old);
        match removed {
            Ok(changes) => {
                old.running_unit().inspect(|unit| _ = self.pending_restarts.clear(unit, |_| true));
                End { changes, ..End::new(Outcome::Done, "no longer wanted") }
            }
            Err(failure) => failure.into(),
        }
    }
}

/// Whether a state now looks after the thing that `old` made, even without claiming it.
fn has_same_subject(state: &State, old: &State) -> bool {
    state.module == old.module
        && match old.module.as_str() {
            "service" => unit_name(&state.name) == unit_name(&old.name),
            "file" | "kmod" | "host" => state.name == old.name,
            // A host has one of each. Their name is only their ID, which a release may reword.
            "swap" => true,
            "network" if old.function == "routes" => state.function == old.function,
            _ => is_same(state, old),
        }
}
