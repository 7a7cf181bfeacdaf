//! The functions of `salt` that ask the node, with a file for each family. Each takes a null answer for
//! "there is nothing".

mod accounts;
pub mod commands;
mod files;
mod packages;
pub mod system;

use std::sync::atomic::Ordering;

use minijinja::{State, Value};
use saltern_model::question::Question;
use serde_json::Value as Json;

use super::{
    args::{Argument, Callable, Result, bind, fail, located, refuse},
    scope::Scope,
};

type Family = &'static [(&'static str, Callable)];

pub const FAMILIES: &[Family] =
    &[accounts::FUNCTIONS, commands::FUNCTIONS, files::FUNCTIONS, packages::FUNCTIONS, system::FUNCTIONS];

/// `function` is for messages.
fn ask(state: &State, function: &str, question: Question) -> Result<Json> {
    let scope = Scope::of(state)?;
    let Some(inquiry) = scope.inquiry.as_ref().filter(|_| !scope.is_in_top.load(Ordering::Relaxed)) else {
        return Err(refuse(format!(
            "`{function}` asks the node, which only the node's own states can do, and only with the node at hand. \
             In a top file, in pillar and under `cluster:`, use grains or labels"
        )));
    };
    let answer = inquiry.ask(function, question).map_err(located)?;
    answer.map_err(|reason| fail(format!("{function}: {reason:.300}")))
}

/// The one argument of a function, as text.
fn only(args: &[Value], name: &str) -> Result<String> {
    let [value] = bind(args, [name])?;
    if value.is_given() {
        Ok(value.to_string())
    } else {
        Err(refuse(format!("the argument `{name}` is missing")))
    }
}

fn text(answer: &Json) -> &str {
    answer.as_str().unwrap_or_default()
}

fn list(answer: &Json) -> Value {
    super::values::list(answer.as_array().into_iter().flatten().map(super::values::from_json))
}

fn map(answer: &Json) -> Value {
    super::values::from_json(&answer.as_object().cloned().unwrap_or_default().into())
}
