//! Pillar and arguments travel as JSON, whose keys are text. This remembers which of them were not.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Item, Shape};

/// By the key of the map that has it, and its own text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TypedKeys(BTreeMap<(String, String), Value>);

impl TypedKeys {
    /// Notes those in an item that stands under the key `parent`.
    pub(crate) fn note(&mut self, parent: &str, item: &Item) {
        match &item.shape {
            Shape::Scalar(_) | Shape::Verbatim(_) => {}
            Shape::List(items) => items.iter().for_each(|item| self.note(parent, item)),
            Shape::Map(entries) => {
                for (key, value) in entries {
                    if let Shape::Scalar(Value::String(text)) = &key.shape {
                        self.note(text, value);
                    } else {
                        self.0.insert((parent.into(), key.key()), key.to_json());
                        self.note(&key.key(), value);
                    }
                }
            }
        }
    }

    pub(crate) fn get(&self, parent: &str, key: &str) -> Option<&Value> {
        if self.0.is_empty() { None } else { self.0.get(&(parent.into(), key.into())) }
    }

    /// A value that stands under the key `parent`, with its keys as they were written.
    pub(crate) fn item(&self, parent: &str, value: &Value) -> Item {
        let key =
            |key: &str| Shape::Scalar(self.get(parent, key).cloned().unwrap_or_else(|| key.into())).into();
        Item::from(match value {
            Value::Array(items) => Shape::List(items.iter().map(|item| self.item(parent, item)).collect()),
            Value::Object(map) => {
                Shape::Map(map.iter().map(|(name, it)| (key(name), self.item(name, it))).collect())
            }
            scalar => Shape::Scalar(scalar.clone()),
        })
    }
}
