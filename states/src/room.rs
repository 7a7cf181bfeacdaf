//! Bounds what one compilation keeps: a few lines can ask for one large thing any number of times.

use std::sync::atomic::{AtomicUsize, Ordering};

use saltern_model::plan::Content;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

const MAX_BYTES: usize = 256 << 20;
/// What a value takes in memory besides its text.
pub const VALUE_BYTES: usize = 64;

pub struct Room {
    /// As the subject of a sentence.
    what: &'static str,
    taken: AtomicUsize,
}

impl Room {
    pub fn new(what: &'static str) -> Self {
        Self { what, taken: AtomicUsize::new(0) }
    }

    pub fn take(&self, bytes: usize) -> Result<()> {
        if self.taken.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES {
            return Err(Error::new(format!(
                "{} is over {} MiB: look for a runaway loop, include or requisite, and give large files a URL \
                 as their `source`",
                self.what,
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }
}

pub fn size_of_map(map: &Map<String, Value>) -> usize {
    map.iter().map(|(key, value)| key.len() + size_of(value)).sum()
}

fn size_of(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size_of).sum(),
            Value::Object(map) => size_of_map(map),
            _ => 0,
        }
}

pub fn size_of_content(content: &Content) -> usize {
    match content {
        Content::File(body) => body.0.len(),
        Content::Tree(files) => {
            files.iter().map(|(path, body)| VALUE_BYTES + path.len() + body.0.len()).sum()
        }
        Content::None | Content::Missing(_) => 0,
    }
}
