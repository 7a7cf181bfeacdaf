//! Salt's ways to merge maps, and RFC 7386's.

use minijinja::{State, Value};

use super::{
    args::{Argument, Result, bind, fail},
    values::{self, deep_copy, get, insert, is_list, is_map, pairs},
};

/// Merges `update` into `target`, in place.
pub fn update(target: &Value, update_with: &Value, merge_lists: bool) -> Result<()> {
    for (key, new) in pairs(update_with)? {
        match get(target, &key) {
            Some(old) if is_map(&old) && is_map(&new) => update(&old, &new, merge_lists)?,
            Some(old) if merge_lists && is_list(&old) && is_list(&new) => {
                let old = old.items()?;
                let added = new.try_iter()?.filter(|item| !old.contains(item));
                insert(target, key, values::list(old.iter().cloned().chain(added)))?;
            }
            _ => insert(target, key, new)?,
        }
    }
    Ok(())
}

/// A new map, with `over` merged into a copy of `base`.
pub fn merged(base: &Value, over: &Value, strategy: &str, merge_lists: bool) -> Result<Value> {
    let result = values::shallow_copy(&deep_copy(base)?)?;
    let over = deep_copy(over)?;
    match strategy {
        "smart" | "recurse" | "none" => update(&result, &over, merge_lists)?,
        "overwrite" | "aggregate" => {
            pairs(&over)?.into_iter().try_for_each(|(key, new)| insert(&result, key, new))?
        }
        "list" => {
            for (key, new) in pairs(&over)? {
                if let Some(old) = get(&result, &key) {
                    insert(&result, key, values::list([old, new]))?;
                }
            }
        }
        _ => {
            return Err(fail(format!(
                "`{strategy}` is not a merge strategy: use smart, recurse, overwrite or list"
            )));
        }
    }
    Ok(result)
}

pub fn slsutil_merge(_: &mut State, args: &[Value]) -> Result<Value> {
    let [base, over, strategy, _, lists] =
        bind(args, ["obj_a", "obj_b", "strategy", "renderer", "merge_lists"])?;
    merged(&base, &over, strategy.text_or("smart")?, lists.is_true())
}

pub fn slsutil_merge_all(_: &mut State, args: &[Value]) -> Result<Value> {
    let [maps, strategy, _, lists] = bind(args, ["lst", "strategy", "renderer", "merge_lists"])?;
    let strategy = strategy.text_or("smart")?;
    maps.items()?
        .iter()
        .try_fold(values::dict([]), |base, over| merged(&base, over, strategy, lists.is_true()))
}

pub fn slsutil_update(_: &mut State, args: &[Value]) -> Result<Value> {
    let [target, over, recursive, lists] = bind(args, ["dest", "upd", "recursive_update", "merge_lists"])?;
    if recursive.flag_or(true) {
        update(&target, &over, lists.is_true())?;
    } else {
        pairs(&over)?.into_iter().try_for_each(|(key, new)| insert(&target, key, new))?;
    }
    Ok(target)
}

pub fn defaults_merge(_: &mut State, args: &[Value]) -> Result<Value> {
    let [target, over, lists, in_place, _] =
        bind(args, ["dest", "src", "merge_lists", "in_place", "convert_none"])?;
    let target = if in_place.flag_or(true) { target } else { deep_copy(&target)? }.or(values::dict([]));
    update(&target, &over.or(values::dict([])), lists.is_true())?;
    Ok(target)
}

/// Puts the defaults under each value of a map.
pub fn defaults_update(_: &mut State, args: &[Value]) -> Result<Value> {
    let [target, defaults, lists, in_place, _] =
        bind(args, ["dest", "defaults", "merge_lists", "in_place", "convert_none"])?;
    let target = if in_place.flag_or(true) { target } else { deep_copy(&target)? }.or(values::dict([]));
    for (key, own) in pairs(&target)? {
        let filled = merged(
            &defaults.or(values::dict([])),
            &own.or(values::dict([])),
            "recurse",
            lists.flag_or(true),
        )?;
        insert(&target, key, filled)?;
    }
    Ok(target)
}

/// A new value, in which the patch's maps are merged, its nulls remove, and all else replaces.
pub fn merge_patch(_: &mut State, args: &[Value]) -> Result<Value> {
    fn apply(target: Value, patch: Value) -> Result<Value> {
        if !is_map(&patch) {
            return Ok(patch);
        }
        let mut entries: indexmap::IndexMap<_, _> = pairs(&target).unwrap_or_default().into_iter().collect();
        for (key, change) in pairs(&patch)? {
            if change.is_none() {
                entries.shift_remove(&key);
            } else {
                let old = entries.get(&key).cloned().unwrap_or_default();
                entries.insert(key, apply(old, change)?);
            }
        }
        Ok(values::dict(entries))
    }
    let [target, patch] = bind(args, ["value", "other"])?;
    if patch.is_undefined() {
        return Err(fail("the patch given to merge_patch is undefined"));
    }
    apply(deep_copy(&target)?, deep_copy(&patch)?)
}
