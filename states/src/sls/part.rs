//! The states that `highstate --sls` runs, out of all that were loaded.

use std::collections::HashSet;

use saltern_model::{
    State,
    plan::RequisiteKind::{After, Listen, Watch, WatchAny},
};

use super::{load::Loaded, lower::Step};
use crate::{
    error::{Error, Result},
    files::Files,
};

/// The built-in states that make files, with no more than tells which. `clean` spares those.
pub fn left_alone(steps: &[Step]) -> impl Iterator<Item = State> {
    steps.iter().filter(|step| step.file.builtin && step.state.name.starts_with('/')).map(
        |Step { state, .. }| {
            let args = state.args.get_key_value("key").map(|(name, path)| (name.clone(), path.clone()));
            let bare = State::implied(&state.module, &state.function, &state.name);
            State { args: args.into_iter().collect(), origin: state.origin.clone(), ..bare }
        },
    )
}

/// Those of the named SLS and their includes, the operator's states that they need, and the services that
/// react to any of these. Requisites on other states are dropped.
pub fn select(files: &Files, steps: Vec<Step>, loaded: &Loaded, names: &[String]) -> Result<Vec<Step>> {
    let (mut paths, mut pending) =
        (HashSet::new(), Vec::from_iter(names.iter().flat_map(|name| files.expand(name))));
    if let Some(name) =
        pending.iter().find(|name| files.sls_path(name).is_ok_and(|path| files.is_builtin(&path)))
    {
        return Err(Error::new(format!(
            "`{name}` is built in, and is applied only with the whole: leave out --sls"
        )));
    }
    while let Some(name) = pending.pop() {
        let path = files.sls_path(&name)?;
        let first_name = loaded.names_by_path.get(&path).unwrap_or(&name);
        if paths.insert(path) {
            pending.extend(loaded.includes.get(first_name).into_iter().flatten().cloned());
        }
    }
    let mut chosen = vec![false; steps.len()];
    let mut pending: Vec<_> = (0..steps.len()).filter(|at| paths.contains(&steps[*at].file.path)).collect();
    while let Some(at) = pending.pop() {
        if !steps[at].file.builtin && !std::mem::replace(&mut chosen[at], true) {
            pending
                .extend(steps[at].state.requisites.iter().filter(|it| it.kind != After).map(|it| it.target));
        }
    }
    let reacts = |step: &Step| {
        let mut watched =
            step.state.requisites.iter().filter(|it| matches!(it.kind, Watch | WatchAny | Listen));
        step.state.module == "service" && watched.any(|it| chosen[it.target])
    };
    let chosen: Vec<_> =
        steps.iter().zip(&chosen).map(|(step, is_chosen)| *is_chosen || reacts(step)).collect();
    let places: Vec<_> = (0..steps.len()).filter(|at| chosen[*at]).collect();
    let kept = steps.into_iter().zip(&chosen).filter(|(_, is_chosen)| **is_chosen).map(|(mut step, _)| {
        step.state
            .requisites
            .retain_mut(|it| places.binary_search(&it.target).map(|place| it.target = place).is_ok());
        step
    });
    Ok(kept.collect())
}
