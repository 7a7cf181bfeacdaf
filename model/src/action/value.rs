//! The loose forms in which Salt's users write arguments.

use std::{fmt, ops::Deref};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, Unexpected},
};
use serde_json::Value;

fn wanted<E: Error>(what: &str) -> E {
    E::invalid_value(Unexpected::Other("this"), &what)
}

/// Any scalar as text: YAML makes a number of `1000` and a boolean of `True`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Text(pub String);

impl Text {
    pub fn of(value: Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self(text)),
            Value::Number(number) => Some(Self(number.to_string())),
            Value::Bool(truth) => Some(Self(if truth { "True" } else { "False" }.into())),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(Value::deserialize(deserializer)?).ok_or_else(|| wanted("text or a number"))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A switch, also as the number or the word that a template makes of one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match &*Text::deserialize(deserializer)?.to_lowercase() {
            "true" | "yes" | "1" => Ok(Self(true)),
            "false" | "no" | "0" => Ok(Self(false)),
            _ => Err(wanted("True or False")),
        }
    }
}

/// A whole number, also in quotes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Number(pub i64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.parse().map(Self).map_err(|_| wanted("a whole number"))
    }
}

/// The arguments that a function passes on to a program, in the order in which they were written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options(pub Vec<(String, Value)>);

impl Options {
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.iter().position(|(key, _)| key == name).map(|index| self.0.remove(index).1)
    }

    /// Takes out an argument that the function itself acts on.
    pub(super) fn read<T: DeserializeOwned, E: Error>(&mut self, name: &str) -> Result<Option<T>, E> {
        let read = self.take(name).map(T::deserialize).transpose();
        read.map_err(|_| E::custom(format!("cannot use the value of `{name}`: it has the wrong form")))
    }
}

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The reader gives the last argument first.
        Ok(Self(serde_json::Map::deserialize(deserializer)?.into_iter().rev().collect()))
    }
}

/// One value, or a list of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        items.into_iter().map(T::deserialize).collect::<Result<_, _>>().map(Self).map_err(Error::custom)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// Permission bits. As in Salt, the digits are octal even in a number: `644` is `"0644"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mode(pub u32);

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = Text::deserialize(deserializer)?;
        let bits =
            u32::from_str_radix(digits.trim_start_matches("0o"), 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Self).ok_or_else(|| wanted("an octal mode such as '0644'"))
    }
}

/// Names with values, in order: a map, or a list of maps.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Env(pub Vec<(String, String)>);

impl<'de> Deserialize<'de> for Env {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let maps = List::<serde_json::Map<String, Value>>::deserialize(deserializer)?;
        let pairs = maps.0.into_iter().flatten().map(|(name, value)| Some((name, Text::of(value)?.0)));
        pairs.collect::<Option<_>>().map(Self).ok_or_else(|| wanted("names with text or numbers as values"))
    }
}

/// The suffix of the copy that an edit leaves behind, or `False` for none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backup(pub Option<String>);

impl Default for Backup {
    fn default() -> Self {
        Self(Some(".bak".into()))
    }
}

impl<'de> Deserialize<'de> for Backup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(false) => Ok(Self(None)),
            Value::Bool(true) => Ok(Self::default()),
            Value::String(suffix) if !suffix.contains('/') => {
                Ok(Self(Some(suffix).filter(|s| !s.is_empty())))
            }
            _ => Err(wanted("a suffix such as .bak, or False")),
        }
    }
}

/// An item of `pkgs`: `name`, or `name: version`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    pub version: Option<String>,
}

impl<'de> Deserialize<'de> for Package {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let package = match Value::deserialize(deserializer)? {
            Value::Object(map) if map.len() == 1 => map
                .into_iter()
                .next()
                .map(|(name, version)| Self { name, version: Text::of(version).map(|v| v.0) }),
            other => Text::of(other).map(|name| Self { name: name.0, version: None }),
        };
        package.ok_or_else(|| wanted("a list of packages, each `name` or `name: version`"))
    }
}
