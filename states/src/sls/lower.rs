//! One state for each name of a declaration, with the arguments common to all states taken out.

use std::rc::Rc;

use saltern_model::{
    State,
    plan::{Origin, Retry},
};
use serde_json::{Map, Value};

use super::{
    MAX_STATES, Renderers,
    declare::{Arguments, Declaration, File},
    load::Loaded,
    requisites::Link,
};
use crate::{
    data::python_text,
    error::{Error, Place, Result},
    room::{Room, size_of_map},
};

/// Salt numbers the states that have no `order` from here.
const FIRST_DEFINED: i64 = 10_000;
const LAST: i64 = i64::MAX / 2;

/// On any state, these tune Salt's log, cache and loader. The outcome is the same without them.
const WITHOUT_EFFECT: &[&str] = &["aggregate", "output_loglevel", "reload_modules", "use_vt"];

/// A plan is whole before it runs, so these cannot do what they do in Salt.
const TOO_LATE: [&str; 2] = ["reload_grains", "reload_pillar"];

/// A state on its way into a plan.
pub struct Step {
    pub state: State,
    pub links: Vec<Link>,
    pub file: Rc<File>,
    /// It waits for the ordered step before it.
    pub ordered: bool,
    /// The ordered step after it does not wait for it.
    pub is_parallel: bool,
    extended_at: Option<Place>,
}

impl Step {
    pub fn place(&self) -> Place {
        Place { file: self.state.origin.file.clone(), line: self.state.origin.line }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        let extended =
            self.extended_at.as_ref().map(|place| format!(" (extended at {place})")).unwrap_or_default();
        self.blame(Error::new(format!("state `{}`{extended}: {}", self.state.id, message.into())))
    }

    pub fn blame(&self, error: Error) -> Error {
        self.file.blame(error.via(&self.place()))
    }
}

/// The steps, sorted by their `order` and then by their definition.
pub fn lower(renderers: &Renderers, loaded: &Loaded, room: &Room) -> Result<Vec<Step>> {
    let mut ranked = Vec::new();
    let mut defined = FIRST_DEFINED;
    for declaration in &loaded.declarations {
        let common = Arguments { names: None, ..declaration.arguments.clone() };
        let unnamed = [(declaration.id.clone(), Arguments::default())];
        let has_names = declaration.arguments.names.is_some();
        for (position, (name, own)) in
            declaration.arguments.names.as_deref().unwrap_or(&unnamed).iter().enumerate()
        {
            let mut arguments = common.clone();
            if has_names {
                arguments.values.shift_remove("name");
            }
            arguments.extend(own.clone());
            let written = if renderers.node.keeps_written { arguments.values.clone() } else { Map::new() };
            let Some(mut step) = renderers.tolerate(step(declaration, name, arguments))? else { continue };
            step.state.written = written;
            renderers.tolerate(take_general(&mut step))?;
            let size =
                step.state.id.len() + size_of_map(&step.state.args) + step.links.len() * size_of::<Link>();
            room.take(size).map_err(|error| step.blame(error))?;
            let order = renderers.tolerate(take_order(&mut step))?.flatten();
            step.ordered |= order.is_some();
            let State { module, name, function, .. } = &step.state;
            // Steps that are not ordered come first, so that a plan lists the built-in ones first.
            let order = order.unwrap_or(if step.ordered { defined } else { i64::MIN + ranked.len() as i64 });
            ranked.push((
                (order, position + usize::from(has_names), format!("{module}{name}{function}")),
                step,
            ));
            if ranked.len() > MAX_STATES {
                return Err(declaration
                    .place
                    .error(format!("there are more than {MAX_STATES} states for one node")));
            }
        }
        defined += i64::from(declaration.file.ordered);
    }
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, step)| step).collect())
}

/// The built-in states that `exclude` dropped, with no more than tells what they made.
pub fn excluded(loaded: &Loaded) -> Result<Vec<State>> {
    let name = |declaration: &Declaration| {
        let step = step(declaration, &declaration.id, declaration.arguments.clone())?;
        if (step.state.module.as_str(), step.state.function.as_str()) == ("etcd", "data") {
            return Err(step.error(
                "it cannot be excluded, since it keeps etcd from starting on lost or foreign data: \
                 narrow the `exclude`, or take the etcd role from the node",
            ));
        }
        Ok(State { args: Map::new(), ..step.state })
    };
    loaded.excluded.iter().filter(|declaration| declaration.file.builtin).map(name).collect()
}

fn step(declaration: &Declaration, name: &str, arguments: Arguments) -> Result<Step> {
    let Declaration { id, module, function, place, file, extended_at, .. } = declaration;
    let (id, module, function, file) = (id.clone(), module.clone(), function.clone(), file.clone());
    let (place, extended_at) = (place.clone(), extended_at.clone());
    let origin = Origin {
        sls: file.sls.clone(),
        file: place.file,
        line: place.line,
        builtin: file.builtin,
        is_private: false,
    };
    let function = function.unwrap_or_default();
    let state = State {
        id,
        module,
        function,
        name: name.to_owned(),
        args: arguments.values,
        origin,
        ..State::default()
    };
    let mut step =
        Step { state, links: arguments.links, ordered: file.ordered, is_parallel: false, file, extended_at };
    if step.state.function.is_empty() {
        return Err(
            step.error(format!("`{}` names no function: write it as module.function", step.state.module))
        );
    }
    match step.state.args.shift_remove("name") {
        None | Some(Value::Null) => {}
        Some(Value::Array(_) | Value::Object(_)) => {
            return Err(
                step.error("`name` is one string: quote it if it holds `: `, or use `names` for a list")
            );
        }
        Some(Value::Bool(flag)) => step.state.name = flag.to_string(),
        Some(name) => step.state.name = python_text(&name),
    }
    Ok(step)
}

/// Takes out those of Salt's arguments for any state that are no guard and no requisite.
fn take_general(step: &mut Step) -> Result<()> {
    let State { args, module, .. } = &mut step.state;
    let is_idle = |key: &str, value: &Value| match key {
        "saltenv" => value == "base",
        "runas" => value == "root" && module != "cmd",
        "fire_event" | "reload_grains" | "reload_pillar" => value == false,
        _ => WITHOUT_EFFECT.contains(&key),
    };
    args.retain(|key, value| !is_idle(key, value));
    step.is_parallel = take(args, "parallel").is_some_and(|flag| flag == true);
    if take(args, "saltenv").is_some() {
        return Err(step.error("`saltenv` can only be base: there is one environment"));
    }
    match TOO_LATE.iter().find(|key| take(args, key).is_some()) {
        Some(key) => {
            Err(step
                .error(format!("`{key}` cannot work, since a plan is rendered before it runs: remove it")))
        }
        None => Ok(()),
    }
}

/// Removes an argument. One that is null counts as not given.
pub fn take(args: &mut Map<String, Value>, key: &str) -> Option<Value> {
    args.shift_remove(key).filter(|value| !value.is_null())
}

fn take_order(step: &mut Step) -> Result<Option<i64>> {
    let Some(order) = take(&mut step.state.args, "order") else { return Ok(None) };
    match (order.as_str(), order.as_i64()) {
        (Some("first"), _) => Ok(Some(0)),
        (Some("last"), _) => Ok(Some(LAST)),
        (_, Some(number)) => Ok(Some(if number < 0 { LAST + number } else { number })),
        _ => Err(step.error("`order` is `first`, `last` or a whole number")),
    }
}

pub fn take_guards(step: &mut Step) -> Result<()> {
    guards(&mut step.state).map_err(|reason| step.error(reason))
}

fn guards(state: &mut State) -> Result<(), String> {
    let State { args, guards, module, function, .. } = state;
    guards.unless = strings(args, "unless")?;
    guards.onlyif = strings(args, "onlyif")?;
    guards.creates = strings(args, "creates")?;
    if !(module == "file" && matches!(function.as_str(), "managed" | "serialize")) {
        guards.check_cmd = strings(args, "check_cmd")?;
    }
    state.failhard = take(args, "failhard")
        .map_or(Some(false), |flag| flag.as_bool())
        .ok_or("`failhard` is true or false")?;
    state.retry = take(args, "retry").filter(|retry| *retry != false).map(retry).transpose()?;
    Ok(())
}

fn strings(args: &mut Map<String, Value>, key: &str) -> Result<Vec<String>, String> {
    let string = |value| match value {
        Value::String(text) => Ok(text),
        // An unquoted `true` or `false` is also the command of that name.
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` takes a string or a list of strings; it cannot call a Salt function")),
    };
    match take(args, key) {
        Some(Value::Array(items)) => items.into_iter().map(string).collect(),
        one => one.into_iter().map(string).collect(),
    }
}

fn retry(settings: Value) -> Result<Retry, String> {
    const RULE: &str =
        "`retry` is true, or a map of `attempts`, `interval` and `splay` (seconds, up to a day) and `until`";
    let mut retry = Retry { attempts: 2, interval: 30.0, splay: 0.0, until: true };
    let settings = match settings {
        Value::Bool(_) => Map::new(),
        Value::Object(settings) => settings,
        _ => return Err(RULE.into()),
    };
    for (key, value) in settings {
        let seconds = value.as_f64().filter(|seconds| (0.0..=86_400.0).contains(seconds)).ok_or(RULE);
        match key.as_str() {
            "attempts" => {
                retry.attempts = value.as_u64().and_then(|count| count.max(1).try_into().ok()).ok_or(RULE)?
            }
            "interval" => retry.interval = seconds?,
            "splay" => retry.splay = seconds?,
            "until" => retry.until = value.as_bool().ok_or(RULE)?,
            _ => return Err(RULE.into()),
        }
    }
    Ok(retry)
}
