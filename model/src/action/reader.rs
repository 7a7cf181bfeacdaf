//! Reads a state's arguments into their type, with errors that name arguments and never values.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::State;

pub fn read<T: DeserializeOwned>(state: &State, required: &[&'static str]) -> Result<T, Fault> {
    let name = Value::from(state.name.as_str());
    // A plan of 0.1 may have these, which the compiler now takes out.
    let is_stale = |key: &str| {
        key == "use_vt" || state.function == "recurse" && matches!(key, "makedirs" | "include_empty")
    };
    let is_given = |(key, value): &(&str, &Value)| !value.is_null() && *key != "name" && !is_stale(key);
    let mut rest: Vec<_> =
        state.args.iter().map(|(key, value)| (key.as_str(), value)).filter(is_given).collect();
    let missing = required.iter().find(|needed| !rest.iter().any(|(key, _)| key == *needed));
    rest.push(("name", &name));
    // A misspelt argument is reported first: it is often the missing one.
    let read = T::deserialize(Reader { rest, current: None });
    read.and_then(|arguments| missing.map_or(Ok(arguments), |name| Err(Fault::Missing(name))))
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("has no argument `{name}`")]
    Unknown { name: String, known: &'static [&'static str] },
    #[error("needs the argument `{0}`")]
    Missing(&'static str),
    #[error("was given `{0}` twice, under two names")]
    Twice(&'static str),
    #[error("cannot use the value of `{name}`: {reason}")]
    Value { name: String, reason: String },
    #[error("{0}")]
    Other(String),
}

impl de::Error for Fault {
    /// Only our own types raise one here, with words that quote no value.
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { name: name.into(), known }
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Missing(name)
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::Twice(name)
    }
}

/// The part of serde's message that says what was wanted. The rest quotes the value.
fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let is_standard =
        ["invalid type", "invalid value", "unknown variant"].iter().any(|start| message.starts_with(start));
    match message.rsplit_once(", expected ") {
        Some((_, wanted)) if is_standard => format!("it must be {}", in_plain_words(wanted)),
        _ if message.starts_with("missing field") => message,
        _ => "it has the wrong form".into(),
    }
}

/// serde names Rust's types.
fn in_plain_words(wanted: &str) -> &str {
    match wanted {
        "f32" | "f64" => "a number",
        "i8" | "i16" | "i32" | "i64" => "a whole number",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "a boolean" => "True or False",
        "path string" => "a path",
        other => other,
    }
}

struct Reader<'a> {
    rest: Vec<(&'a str, &'a Value)>,
    current: Option<(&'a str, &'a Value)>,
}

impl<'de> de::Deserializer<'de> for Reader<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> de::MapAccess<'de> for Reader<'de> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        self.current = self.rest.pop();
        self.current.map(|(name, _)| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let (name, value) = self.current.ok_or_else(|| Fault::Other("cannot use its arguments".into()))?;
        seed.deserialize(value).map_err(|error| Fault::Value { name: name.into(), reason: reason(&error) })
    }
}
