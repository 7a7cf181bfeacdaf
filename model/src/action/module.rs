//! `module.run` and `module.wait`, in both of Salt's forms, with the functions that they can call.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{Options, Text};
use crate::State;

/// Each function, with its parameters. The first is required.
const FUNCTIONS: &[(&str, Function, &[&str])] = &[
    ("service.start", Function::Systemctl("start"), &["name"]),
    ("service.stop", Function::Systemctl("stop"), &["name"]),
    ("service.restart", Function::Systemctl("restart"), &["name"]),
    ("service.reload", Function::Systemctl("reload"), &["name"]),
    ("service.force_reload", Function::Systemctl("force-reload"), &["name"]),
    ("service.enable", Function::Systemctl("enable"), &["name"]),
    ("service.disable", Function::Systemctl("disable"), &["name"]),
    ("service.mask", Function::Systemctl("mask"), &["name"]),
    ("service.unmask", Function::Systemctl("unmask"), &["name"]),
    ("service.systemctl_reload", Function::DaemonReload, &[]),
    ("pkg.refresh_db", Function::RefreshPackages, &[]),
    ("file.mkdir", Function::MakeDirectory, &["dir_path", "user", "group", "mode"]),
    ("file.remove", Function::Remove, &["path"]),
    ("file.check_hash", Function::CheckHash, &["path", "file_hash"]),
    ("cmd.run", Function::Command, &["cmd", "cwd", "runas"]),
    ("test.true", Function::Nothing, &[]),
    ("test.ping", Function::Nothing, &[]),
    // The mine and the grains are made from facts, which are taken anew for each highstate.
    ("mine.update", Function::Nothing, &[]),
    ("saltutil.refresh_grains", Function::Nothing, &[]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Systemctl(&'static str),
    DaemonReload,
    RefreshPackages,
    MakeDirectory,
    Remove,
    CheckHash,
    Command,
    Nothing,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub name: &'static str,
    pub function: Function,
    /// One for each parameter.
    pub arguments: Vec<Option<Text>>,
}

#[derive(Debug, Clone)]
pub struct Calls(pub Vec<Call>);

impl<'de> Deserialize<'de> for Calls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut options = Options::deserialize(deserializer)?;
        let name: String = options.read("name")?.unwrap_or_default();
        let calls = if options.0.is_empty() || options.0.iter().any(|(key, _)| !key.contains('.')) {
            let named =
                options.0.into_iter().map(|(key, value)| (key.trim_start_matches("m_").into(), value));
            call(&name, Vec::new(), named.collect()).map(|call| vec![call])
        } else {
            options.0.into_iter().map(|(name, given)| listed_call(&name, given)).collect()
        };
        calls.map(Self).map_err(D::Error::custom)
    }
}

/// Whether the state calls a function that is neither one of ours nor a slip for one.
pub(super) fn calls_another(state: &State) -> bool {
    let is_listed = !state.args.is_empty() && state.args.keys().all(|key| key.contains('.'));
    let names = if is_listed { state.args.keys().collect() } else { vec![&state.name] };
    names.into_iter().filter_map(|name| name.split(':').next()).any(|name| {
        name.contains('.') && FUNCTIONS.iter().all(|(known, ..)| strsim::damerau_levenshtein(name, known) > 1)
    })
}

/// `name` may end in `:` and a label, so that one function can be called twice.
fn listed_call(name: &str, given: Value) -> Result<Call, String> {
    let (mut positional, mut named) = (Vec::new(), Vec::new());
    for item in if let Value::Array(items) = given { items } else { vec![given] } {
        match item {
            Value::Object(map) => named.extend(map),
            value => positional.push(value),
        }
    }
    call(name.split(':').next().unwrap_or(name), positional, named)
}

fn call(name: &str, positional: Vec<Value>, named: Vec<(String, Value)>) -> Result<Call, String> {
    let Some(&(name, function, parameters)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
        let all = Vec::from_iter(FUNCTIONS.iter().map(|(name, ..)| *name)).join(", ");
        return Err(format!("cannot call `{name:.60}`: use cmd.run, or one of {all}"));
    };
    let takes = || format!("gives {name} the wrong arguments: it takes ({})", parameters.join(", "));
    let mut arguments = vec![None; parameters.len()];
    let places = named.iter().map(|(key, value)| (parameters.iter().position(|it| it == key), value));
    for (place, value) in positional.iter().enumerate().map(|(at, value)| (Some(at), value)).chain(places) {
        *place.and_then(|place| arguments.get_mut(place)).ok_or_else(takes)? = Text::of(value.clone());
    }
    match arguments.first() {
        Some(None) => Err(takes()),
        _ => Ok(Call { name, function, arguments }),
    }
}
