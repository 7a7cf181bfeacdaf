//! No state undoes another's work.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use saltern_model::{
    State,
    action::{Action, Claim, normal_path, unit_name},
    plan::Content,
};

use super::{Renderers, lower::Step};
use crate::{
    data::python_text,
    error::{Error, Result},
};

type Parsed<'a> = (&'a Step, Action);

/// The arguments on which two states of one function could undo each other's work.
const OUTCOMES: &str = "user group mode dir_mode file_mode source target enable value uid gid home shell groups \
    members password device fstype opts";

/// `actions` are the steps', where their arguments could be read.
pub fn check(renderers: &Renderers, steps: &[Step], actions: Vec<Option<Action>>) -> Result<()> {
    let parsed: Vec<_> =
        steps.iter().zip(actions).filter_map(|(step, action)| Some((step, action?))).collect();
    let (mut owners, mut keys) = (BTreeMap::<Claim, Vec<&Step>>::new(), HashSet::new());
    for (step, action) in &parsed {
        if !keys.insert(step.state.key()) {
            renderers
                .tolerate::<()>(Err(step.error(format!("`{}` is in `names` twice", step.state.name))))?;
        }
        for claim in action.claims() {
            let others = owners.entry(claim.clone()).or_default();
            // A loop may declare one directory for each of a thousand users.
            let nearest = others.first().into_iter().chain(others.iter().rev().take(16));
            if let Some(owner) =
                nearest.filter(|owner| !can_share(owner, step)).min_by_key(|it| only_set_attributes(it))
            {
                if only_set_attributes(owner) && only_set_attributes(step) {
                    renderers.engine.warn(step.error(format!(
                        "`{}` at {} gives {claim} another owner or mode, so every run changes it twice",
                        owner.state.id, owner.state.origin
                    )));
                } else {
                    renderers.tolerate::<()>(Err(clash(step, &claim, owner)))?;
                }
            }
            others.push(step);
        }
    }
    let owners = owners.into_iter().map(|(claim, steps)| (claim, steps[0])).collect();
    renderers.tolerate(check_built_in_paths(&parsed, &owners))?;
    renderers.tolerate(check_units(&parsed)).map(drop)
}

/// An operator's states may manage one thing if they agree on it, or if one runs only on a condition.
fn can_share(first: &Step, second: &Step) -> bool {
    let (a, b) = (&first.state, &second.state);
    let agree_on =
        |key| match [a, b].map(|state| state.args.get(key).filter(|it| !it.is_null()).map(python_text)) {
            [Some(a), Some(b)] => a.trim_start_matches('0') == b.trim_start_matches('0'),
            _ => true,
        };
    let writes = |state: &State| {
        matches!(state.content, Content::File(_) | Content::Tree(_))
            && state.args.get("replace").is_none_or(|it| it != false)
    };
    let agree = (&a.module, &a.function) == (&b.module, &b.function)
        && (a.content == b.content || !writes(a) || !writes(b))
        && OUTCOMES.split_whitespace().all(agree_on);
    let are_own = !first.file.builtin && !second.file.builtin;
    std::ptr::eq(first, second)
        || are_own
            && a.args.get("gated") == b.args.get("gated")
            && (agree || !a.always_runs() || !b.always_runs())
}

/// Formulas declare a directory once for each user of it. Nothing is lost if they disagree, and the last wins.
fn only_set_attributes(step: &Step) -> bool {
    let State { module, function, args, .. } = &step.state;
    let deletes = |key| args.get(key).is_some_and(|it| *it == true);
    !step.file.builtin
        && module == "file"
        && function == "directory"
        && !deletes("clean")
        && !deletes("force")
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
        let is_at_odds = |keeper: &&&Step| keeper.file.builtin || step.state.always_runs();
        if let Some(keeper) = keepers.get(&unit).filter(is_at_odds) {
            return Err(clash(step, &Claim::Unit(unit), keeper));
        }
    }
    Ok(())
}
