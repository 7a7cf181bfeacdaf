//! What fuel does not bound: our own lists and maps, text that is sized before it is made, and the
//! shape of a template.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering},
};

use minijinja::{Value, machinery::Token};

use super::args::{Result, refuse};
use crate::{data::MAX_ITEMS, tree::MAX_FILE_BYTES};

const MAX_HELD_BYTES: usize = 256 << 20;
const CONTAINER_BYTES: usize = 128;
const SLOT_BYTES: usize = 32;

const MAX_TOKENS: usize = 1_000_000;
/// minijinja goes one call deeper for each operator of an expression, and for each `elif`.
const MAX_OPERATORS: usize = 10_000;
const MAX_BRANCHES: usize = 5_000;

thread_local! {
    /// By all lists and maps that are alive. A compilation stays on one thread.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// One list's or map's share of what is held.
#[derive(Debug)]
pub struct Weight(AtomicUsize);

impl Weight {
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let bytes = CONTAINER_BYTES + values.into_iter().map(slot).sum::<usize>();
        HELD.set(HELD.get() + bytes);
        Self(bytes.into())
    }

    pub fn add(&self, value: &Value) {
        self.0.fetch_add(slot(value), Ordering::Relaxed);
        HELD.set(HELD.get() + slot(value));
    }
}

impl Drop for Weight {
    fn drop(&mut self) {
        HELD.set(HELD.get().saturating_sub(*self.0.get_mut()));
    }
}

fn slot(value: &Value) -> usize {
    SLOT_BYTES + length(value)
}

pub fn length(value: &Value) -> usize {
    value.as_str().map_or(0, str::len)
}

/// Passes on what a call made, unless too much is held with it.
pub fn hold(made: Value) -> Result<Value> {
    if HELD.get() > MAX_HELD_BYTES {
        let limit = MAX_HELD_BYTES >> 20;
        return Err(refuse(format!("lists and maps hold more than {limit} MiB: look for a runaway loop")));
    }
    Ok(made)
}

pub fn gather<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let items: Vec<_> = items.into_iter().take(MAX_ITEMS + 1).collect();
    if items.len() > MAX_ITEMS {
        return Err(refuse(format!("a list has more than {MAX_ITEMS} items: look for a runaway loop")));
    }
    Ok(items)
}

/// Refuses text of `count` parts of this size, if no file could hold it.
pub fn text(count: usize, bytes: usize) -> Result<()> {
    if count.saturating_mul(bytes) as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(refuse(format!("a string would be over {limit} MiB: look for a runaway loop or width")));
    }
    Ok(())
}

/// Refuses a format whose fields, each begun by `opener`, ask for too much.
pub fn format(template: &str, opener: char, operands: &[Value]) -> Result<()> {
    let (mut widths, mut fields) = (0usize, 0);
    for field in template.split(opener).skip(1) {
        let options = match opener {
            '%' => {
                let options =
                    field.strip_prefix('(').and_then(|key| key.split_once(')')).map_or(field, |it| it.1);
                options.split(|found| !"#0123456789-+ .".contains(found)).next()
            }
            _ => field.split_once('}').and_then(|(inside, _)| Some(inside.split_once(':')?.1)),
        };
        let numbers = options.unwrap_or_default().split(|found: char| !found.is_ascii_digit());
        widths = numbers.filter_map(|number| number.parse().ok()).fold(widths, usize::saturating_add);
        fields += 1;
    }
    // Fields beyond one for each operand repeat one.
    let repeats = usize::saturating_sub(fields, operands.len());
    text(1, widths).and(text(repeats, operands.iter().map(length).max().unwrap_or(0)))
}

/// Counts a template's tokens as they are read.
#[derive(Default)]
pub struct Outline {
    tokens: usize,
    operators: usize,
    branches: usize,
}

impl Outline {
    pub fn add(&mut self, token: &Token) -> std::result::Result<(), String> {
        use Token::*;
        self.tokens += 1;
        match token {
            BlockStart | VariableStart => self.operators = 0,
            Ident("elif" | "macro") => self.branches += 1,
            Str(_) | String(_) | Int(_) | Int128(_) | Float(_) | Comma | Colon => {}
            ParenClose | BracketClose | BraceClose => {}
            _ => self.operators += 1,
        }
        let (limit, what) = match self {
            Self { tokens, .. } if *tokens > MAX_TOKENS => (MAX_TOKENS, "words and signs in this template"),
            Self { operators, .. } if *operators > MAX_OPERATORS => {
                (MAX_OPERATORS, "names and operators in this tag")
            }
            Self { branches, .. } if *branches > MAX_BRANCHES => {
                (MAX_BRANCHES, "macros and `elif`s in this template")
            }
            _ => return Ok(()),
        };
        Err(format!(
            "there are more than {limit} {what}: split it up, or keep data in a file for `import_yaml`"
        ))
    }
}
