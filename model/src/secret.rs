use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What stands in a secret's place in anything shown or recorded.
pub const MASK: &str = "<secret>";

/// Text that must not reach a log: `Debug` masks it, and it has no `Display`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks known secrets in text: whole, line by line (diffs split them) and JSON-escaped.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that a secret is masked before a part of it is.
    needles: Vec<String>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        let mut needles = Vec::new();
        for Secret(secret) in secrets {
            let quoted = Value::from(secret.as_str()).to_string();
            needles.push(quoted[1..quoted.len() - 1].to_owned());
            needles.push(secret.trim().to_owned());
            // Brackets and PEM armour say nothing, and masking them would garble other text.
            let telling = |line: &&str| line.len() >= 4 && !line.starts_with("-----");
            needles.extend(secret.lines().map(str::trim).filter(telling).map(str::to_owned));
        }
        needles.retain(|needle| !needle.trim().is_empty());
        needles.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        needles.dedup();
        Self { needles }
    }

    pub fn finds(&self, text: &str) -> bool {
        self.needles.iter().any(|needle| text.contains(needle))
    }

    pub fn text(&self, text: &mut String) {
        for needle in &self.needles {
            if text.contains(needle) {
                *text = text.replace(needle, MASK);
            }
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) if self.needles.contains(&number.to_string()) => *value = MASK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => self.map(map),
            _ => {}
        }
    }

    pub fn map(&self, map: &mut serde_json::Map<String, Value>) {
        for (mut key, mut value) in std::mem::take(map) {
            self.text(&mut key);
            self.value(&mut value);
            map.insert(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_whole_by_line_and_escaped() {
        let redactor = Redactor::new([&Secret::new("first line\nsecond \"line\"\n")]);
        for shown in ["+first line\n+second \"line\"", r#"{"key": "first line\nsecond \"line\"\n"}"#] {
            let mut text = shown.to_owned();
            redactor.text(&mut text);
            assert!(text.contains(MASK) && !text.contains("line"), "{text}");
        }
    }
}
