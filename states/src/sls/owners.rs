//! Each thing on a node has one owner, and no state undoes another's work.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use saltern_model::{
    State,
    action::{Action, Claim, normal_path, unit_name},
    plan::{Guards, RequisiteKind},
};

use super::lower::Step;
use crate::error::{Error, Result};

type Parsed<'a> = (&'a Step, Action);

/// Checks every state's arguments too.
pub fn check(steps: &[Step]) -> Result<()> {
    let (mut parsed, mut owners, mut keys) = (Vec::new(), BTreeMap::new(), HashSet::new());
    for step in steps {
        let action = Action::parse(&step.state).map_err(|invalid| step.error(invalid.0))?;
        if !keys.insert(step.state.key()) {
            return Err(step.error(format!("`{}` is in `names` twice", step.state.name)));
        }
        for claim in action.claims() {
            if let Some(owner) =
                owners.insert(claim.clone(), step).filter(|owner| !std::ptr::eq(*owner, step))
            {
                return Err(clash(step, &claim, owner));
            }
        }
        parsed.push((step, action));
    }
    check_built_in_paths(&parsed, &owners)?;
    check_units(&parsed)
}

fn clash(step: &Step, claim: &Claim, owner: &Step) -> Error {
    let State { id, origin, .. } = &owner.state;
    step.error(format!(
        "{claim} is already managed by `{id}` at {origin}: \
         keep one of them, and change it with `extend` or drop it with `exclude`"
    ))
}

/// Nothing may own a file that a built-in state keeps lines in, or remove a directory above what it keeps.
/// An operator's states run in order, so among themselves they may.
fn check_built_in_paths(parsed: &[Parsed], owners: &BTreeMap<Claim, &Step>) -> Result<()> {
    let mut removers = BTreeMap::new();
    for (step, action) in parsed {
        if let Action::FileAbsent(file) = action {
            removers.insert(normal_path(&file.name), *step);
        }
    }
    for (keeper, action) in parsed.iter().filter(|(step, _)| step.file.builtin) {
        let shared = action.shared_file().map(Claim::path);
        if let Some((claim, step)) = shared.as_ref().and_then(|claim| owners.get_key_value(claim)) {
            return Err(clash(step, claim, keeper));
        }
        for claim in action.claims().into_iter().chain(shared) {
            let Claim::Path(path) = &claim else { continue };
            if let Some(step) = path.ancestors().skip(1).find_map(|above: &Path| removers.get(above)) {
                return Err(clash(step, &claim, keeper));
            }
        }
    }
    Ok(())
}

/// A unit cannot be kept both enabled and disabled, or both in use and masked.
fn check_units(parsed: &[Parsed]) -> Result<()> {
    let (mut enabled, mut used) = (BTreeMap::new(), BTreeMap::new());
    for (step, action) in parsed {
        let is_enabled = match action {
            Action::ServiceRunning(service) => service.enable == Some(true),
            Action::ServiceEnabled(_) => true,
            _ => continue,
        };
        used.insert(unit_name(&step.state.name), *step);
        enabled.extend(is_enabled.then(|| (unit_name(&step.state.name), *step)));
    }
    for (step, action) in parsed {
        let keepers = match action {
            Action::ServiceDisabled(_) => &enabled,
            Action::ServiceMasked(_) => &used,
            _ => continue,
        };
        let unit = unit_name(&step.state.name);
        // Masking a unit just while its package is installed is a common way to keep it from starting.
        let is_at_odds = |keeper: &&&Step| keeper.file.builtin || always_runs(&step.state);
        if let Some(keeper) = keepers.get(&unit).filter(is_at_odds) {
            return Err(clash(step, &Claim::Unit(unit), keeper));
        }
    }
    Ok(())
}

fn always_runs(state: &State) -> bool {
    use RequisiteKind::{Onchanges, OnchangesAny, Onfail, OnfailAll, Prereq};
    let is_condition = |kind| matches!(kind, Onchanges | OnchangesAny | Onfail | OnfailAll | Prereq);
    state.guards == Guards::default()
        && !state.requisites.iter().any(|requisite| is_condition(requisite.kind))
}
