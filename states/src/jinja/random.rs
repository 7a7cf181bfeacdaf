//! Chance that is the same for a node at every rendering, so that a second run is empty. It is no secret.

use std::sync::atomic::Ordering;

use minijinja::{State, Value};
use saltern_model::Digest;

use super::{
    args::{Argument, Result, bind, refuse},
    scope::Scope,
    values,
};

fn number(seed: impl AsRef<[u8]>, below: usize) -> usize {
    let [a, b, c, d, ..] = Digest::of(seed).0;
    u32::from_be_bytes([a, b, c, d]) as usize % below
}

fn next_seed(scope: &Scope) -> String {
    format!("{} {}", scope.id, scope.draws.fetch_add(1, Ordering::Relaxed))
}

fn shuffled(state: &State, list: &Value, seed: &Value) -> Result<Vec<Value>> {
    let (scope, mut items) = (Scope::of(state)?, list.items()?);
    let seed = match seed.is_given() {
        true => seed.to_string(),
        false => next_seed(&scope),
    };
    for last in (1..items.len()).rev() {
        items.swap(last, number(format!("{seed} {last}"), last + 1));
    }
    Ok(items)
}

pub fn choice(state: &mut State, args: &[Value]) -> Result<Value> {
    let (scope, items) = (Scope::of(state)?, bind(args, ["seq"])?[0].items()?);
    if items.is_empty() {
        return Err(refuse("there is nothing to choose from"));
    }
    Ok(items[number(next_seed(&scope), items.len())].clone())
}

pub fn shuffle(state: &mut State, args: &[Value]) -> Result<Value> {
    let [list, seed] = bind(args, ["value", "seed"])?;
    shuffled(state, &list, &seed).map(values::list)
}

pub fn sample(state: &mut State, args: &[Value]) -> Result<Value> {
    let [list, size, seed] = bind(args, ["value", "size", "seed"])?;
    Ok(values::list(shuffled(state, &list, &seed)?.into_iter().take(size.int_or(1)?.max(0) as usize)))
}

/// `random.seed`: a number below `range`, by default from the node's name.
pub fn seeded(state: &mut State, args: &[Value]) -> Result<Value> {
    let [range, seed] = bind(args, ["range", "hash"])?;
    Ok(number(seed.or(Scope::of(state)?.id.as_str()).to_string(), range.int_or(10)?.max(1) as usize).into())
}

/// `random.rand_int`.
pub fn between(state: &mut State, args: &[Value]) -> Result<Value> {
    let ([start, end, seed], scope) = (bind(args, ["start", "end", "seed"])?, Scope::of(state)?);
    let (start, end) = (start.int_or(1)?, end.int_or(10)?);
    let count = end.checked_sub(start).and_then(|span| u32::try_from(span).ok());
    let count = count
        .ok_or_else(|| refuse("random.rand_int needs an end that is not before its start, nor far after"))?;
    let seed = if seed.is_given() { seed.to_string() } else { next_seed(&scope) };
    Ok((start + number(seed, count as usize + 1) as i64).into())
}
