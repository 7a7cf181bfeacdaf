//! Data as text: YAML read the way Salt reads it, and YAML and JSON written the way Python does.

mod keys;
mod read;
mod reindent;
mod scalar;
mod serialize;
mod write;

pub use keys::TypedKeys;
pub use read::{BYTES_PER_ITEM, Fault, MAX_DEPTH, MAX_ITEMS, Stream, measure, read};
pub use scalar::Dialect;
use serde_json::Value;
pub use serialize::{merge_serialized, serialize};
pub use write::{Json, YamlStyle, double_quoted, to_yaml};

/// A value that knows its line, and whose maps may have any scalar as a key.
#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    /// In the text that it was read from; 0 if it was not read.
    pub line: usize,
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    Scalar(Value),
    /// A date, or a number that no `Value` holds, in a file that is to be written back. It stays as it is spelt.
    Verbatim(String),
    List(Vec<Item>),
    Map(Vec<(Item, Item)>),
}

impl Item {
    pub fn is_null(&self) -> bool {
        self.shape == Shape::Scalar(Value::Null)
    }

    /// A scalar other than null, as a name.
    pub fn name(&self) -> Option<String> {
        match &self.shape {
            Shape::Scalar(value) if !value.is_null() => Some(python_text(value)),
            _ => None,
        }
    }

    /// The items of a list. Null is an empty one: it is what a loop over nothing leaves.
    pub fn list(&self) -> Option<&[Item]> {
        match &self.shape {
            Shape::List(items) => Some(items),
            _ => self.is_null().then_some(&[]),
        }
    }

    /// The entries of a map. Null is an empty one.
    pub fn map(&self) -> Option<&[(Item, Item)]> {
        match &self.shape {
            Shape::Map(entries) => Some(entries),
            _ => self.is_null().then_some(&[]),
        }
    }

    /// The text that stands for it as a key in JSON.
    pub fn key(&self) -> String {
        match self.to_json() {
            Value::String(text) => text,
            other => other.to_string(),
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::Verbatim(text) => text.as_str().into(),
            Shape::List(items) => items.iter().map(Self::to_json).collect(),
            Shape::Map(entries) => entries.iter().map(|(key, value)| (key.key(), value.to_json())).collect(),
        }
    }

    /// Puts the keys of every map in order.
    pub fn sort(&mut self) {
        match &mut self.shape {
            Shape::Scalar(_) | Shape::Verbatim(_) => {}
            Shape::List(items) => items.iter_mut().for_each(Self::sort),
            Shape::Map(entries) => {
                sort_keys(entries);
                entries.iter_mut().for_each(|(_, value)| value.sort());
            }
        }
    }
}

pub fn sort_keys(entries: &mut [(Item, Item)]) {
    entries.sort_by_cached_key(|(key, _)| (key.to_json().as_i64(), key.key()));
}

impl From<Shape> for Item {
    fn from(shape: Shape) -> Self {
        Self { line: 0, shape }
    }
}

impl From<&Value> for Item {
    fn from(value: &Value) -> Self {
        Self::from(match value {
            Value::Array(items) => Shape::List(items.iter().map(Self::from).collect()),
            Value::Object(map) => {
                let key = |key: &str| Self::from(Shape::Scalar(key.into()));
                Shape::Map(map.iter().map(|(name, value)| (key(name), value.into())).collect())
            }
            scalar => Shape::Scalar(scalar.clone()),
        })
    }
}

/// What Python's `str` makes of a scalar.
pub fn python_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        other => other.to_string(),
    }
}

/// Maps merge, key by key; anything else is replaced.
pub fn merge(base: &mut Value, update: Value) {
    match (base, update) {
        (Value::Object(base), Value::Object(update)) => {
            for (key, value) in update {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, update) => *base = update,
    }
}

/// Reads a value from a command line as `salt-call` does: as YAML.
pub fn parse_argument(text: &str) -> Result<Value, crate::Error> {
    let item = read(text, Dialect::Salt).and_then(|stream| stream.single());
    item.map(|item| item.to_json()).map_err(|fault| crate::Error::new(fault.describe(true)))
}

/// The documents of a Kubernetes manifest. The error quotes nothing of it.
pub fn parse_manifest(text: &str) -> Result<Vec<Value>, crate::Error> {
    let stream = read(text, Dialect::Manifest).map_err(|fault| crate::Error::new(fault.describe(true)))?;
    Ok(stream.documents.iter().map(Item::to_json).collect())
}

/// A value as a YAML block, with its keys in their own order and no final newline.
pub fn block_yaml(value: &Value) -> String {
    to_yaml(&value.into(), YamlStyle::File)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let tricky = r#"[-:#?,\[\]{}&*!|>'"%@`<=~.0-9_exyno \t\n\\]{0,5}|(?s:.){0,6}|[\x00-\u{a0}\u{2028}\u{feff}]{0,3}"#;
        let scalar = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            tricky.prop_map(Value::from),
            prop::sample::select(vec!["<<", "null", "Yes", "---", "1:30", "0755"]).prop_map(Value::from),
        ];
        let key = prop_oneof![10 => tricky, 1 => "<<", 1 => "k{1100}"];
        scalar.prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_written_reads_back_the_same(value in values()) {
            let item = Item::from(&value);
            let inline = [Json::default().write(&item), Json { for_html: true, ..Json::default() }.write(&item), to_yaml(&item, YamlStyle::Flow)];
            for text in inline {
                prop_assert_eq!(&parse_argument(&format!("- key: {text}\n")).unwrap()[0]["key"], &value, "{}", text);
            }
            let block = to_yaml(&item, YamlStyle::File);
            prop_assert_eq!(&parse_argument(&block).unwrap(), &value, "{}", block);
        }
    }
}
