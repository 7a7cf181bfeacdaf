//! The `cluster.yaml` that means the same as what kubeadm runs, while it is being put together.

use std::{collections::BTreeMap, net::IpAddr};

use saltern_model::{NodeName, Redactor};
use saltern_pillar::config::{self, Config};
use serde_json::{Map, Value, json};

use super::survey::Flags;
use crate::{Error, Result};

const HEADER: &str = "# Written by `saltern adopt`. After a change, run `saltern apply`.\n";

#[derive(Clone, Default)]
pub struct Draft {
    pub file: Map<String, Value>,
    /// What cannot be carried over, each with its remedy.
    pub refusals: Vec<String>,
    /// The differences that comparing flags and settings does not show.
    pub notes: Vec<String>,
    /// What this node's components run with now, by unit.
    pub flags: BTreeMap<&'static str, Flags>,
    pub configs: BTreeMap<&'static str, Value>,
    /// By its name among `extraFiles`, where each file was.
    pub carried: BTreeMap<String, String>,
    /// The address of this node's API server, if it has one.
    pub advertised: Option<IpAddr>,
    pub cluster_dns: Vec<IpAddr>,
    pub encryption: Option<Value>,
}

impl Draft {
    /// An empty map or list is left out.
    pub fn set(&mut self, path: &[&str], value: impl serde::Serialize) {
        let value = json!(value);
        if value != json!({}) && value != json!([]) {
            insert(&mut self.file, path, value);
        }
    }

    pub fn get(&self, path: &[&str]) -> &Value {
        path[1..].iter().fold(self.file.get(path[0]).unwrap_or(&Value::Null), |value, key| &value[key])
    }

    /// A flag that is given once is written without a list.
    pub fn set_flags(&mut self, path: &[&str], flags: Flags) {
        let plain =
            |values: Vec<String>| if let [value] = &values[..] { json!(value) } else { json!(values) };
        self.set(path, flags.into_iter().map(|(flag, values)| (flag, plain(values))).collect::<Map<_, _>>());
    }

    pub fn refuse(&mut self, reason: impl Into<String>) {
        self.refusals.push(reason.into());
    }

    pub fn text(&self) -> String {
        write(self.file.clone().into())
    }

    pub fn masked_text(&self, config: &Config) -> String {
        let mut file = self.file.clone().into();
        Redactor::new(&config.secrets()).value(&mut file);
        write(file)
    }

    /// Fails with every refusal at once, and with every setting that `cluster.yaml` does not take.
    pub fn parse(&self, name: &NodeName) -> Result<Config> {
        match config::parse("", &self.text()) {
            Ok(parsed) if self.refusals.is_empty() => Ok(parsed.config),
            Ok(_) => Err(self.refusal(name, [])),
            Err(problems) => {
                let explain = |it: config::Problem| {
                    format!("it would need {} in cluster.yaml, but {}\n  {}", it.field, it.cause, it.remedy)
                };
                Err(self.refusal(name, problems.0.into_iter().map(explain)))
            }
        }
    }

    pub fn refusal(&self, name: &NodeName, more: impl IntoIterator<Item = String>) -> Error {
        let all: Vec<_> = self.refusals.iter().cloned().chain(more).collect();
        Error::Usage(format!(
            "{name} cannot be adopted as it is, and nothing was changed:\n- {}",
            all.join("\n- ")
        ))
    }
}

fn write(file: Value) -> String {
    format!("{HEADER}{}\n", saltern_states::to_yaml(&file))
}

pub fn insert(map: &mut Map<String, Value>, path: &[&str], value: Value) {
    match path {
        [] => {}
        [key] => _ = map.insert((*key).into(), value),
        [key, rest @ ..] => {
            if let Some(inner) = map.entry(*key).or_insert(json!({})).as_object_mut() {
                insert(inner, rest, value);
            }
        }
    }
}

/// Removes the value at `path`.
pub fn take(value: &mut Value, path: &[&str]) -> Option<Value> {
    let (key, above) = path.split_last()?;
    above.iter().try_fold(value, |value, key| value.get_mut(key))?.as_object_mut()?.shift_remove(*key)
}

/// Removes each value of which `is_idle` holds, given its key, and then each map that is empty.
pub fn prune(value: &mut Value, is_idle: &impl Fn(&str, &Value) -> bool) {
    if let Value::Object(map) = value {
        map.values_mut().for_each(|inner| prune(inner, is_idle));
        map.retain(|key, inner| !inner.is_null() && *inner != json!({}) && !is_idle(key, inner));
    }
}

/// Whether it is what Go writes for a field that was not set.
pub fn is_zero(value: &Value) -> bool {
    [json!(""), json!("0s"), json!(0), json!(false), json!([])].contains(value)
}

/// Removes from `value` all that `defaults` has the same.
pub fn subtract(value: &mut Value, defaults: &Value) {
    if let Value::Object(map) = value {
        map.iter_mut().for_each(|(key, inner)| subtract(inner, &defaults[key]));
        map.retain(|key, inner| *inner != defaults[key] && *inner != json!({}));
    }
}

/// Removes the flags that have one of the listed values. `*` stands for any.
pub fn drop_usual(flags: &mut Flags, usual: &[(&str, &str)]) {
    let is_usual =
        |flag: &str, value: &str| usual.iter().any(|it| it.0 == flag && (it.1 == "*" || it.1 == value));
    flags.retain(|flag, values| !values.iter().all(|value| is_usual(flag, value)));
}
