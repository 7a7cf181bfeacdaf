//! Durable JSON documents under keys. The interface is narrow, so that another database can back it.

mod sqlite;

use serde::{Serialize, de::DeserializeOwned};
pub use sqlite::{FORMAT, Sqlite};

use crate::{Error, error::Result};

pub trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// The documents whose keys begin with `prefix`, in order of key.
    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Makes all the writes durable, or none.
    fn commit(&self, writes: &[Write]) -> Result<()>;
}

/// Whether a document stays with the master that wrote it: its job history, and its own bookkeeping.
pub fn is_local(key: &str) -> bool {
    ["job/", "results/", "local/"].iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Clone)]
pub struct Write {
    pub key: String,
    /// Nothing deletes the key.
    pub value: Option<Vec<u8>>,
}

impl Write {
    pub fn put(key: impl Into<String>, document: &impl Serialize) -> Self {
        let value = serde_json::to_vec(document).expect("stored documents have only text for keys");
        Self { key: key.into(), value: Some(value) }
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: None }
    }
}

impl dyn Store {
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| decode(key, &bytes)).transpose()
    }

    /// Reads a document that must be there. It is never replaced by an empty or a new one.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.read(key)?.ok_or_else(|| damaged(key, "is missing"))
    }

    pub fn read_all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        self.list(prefix)?.iter().map(|(key, bytes)| decode(key, bytes)).collect()
    }
}

fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    // The parser's own message may quote the document, which may be a key.
    serde_json::from_slice(bytes)
        .map_err(|error| damaged(key, &format!("is unreadable at byte {}", error.column())))
}

fn damaged(key: &str, how: &str) -> Error {
    Error::Failed(format!("the store's record `{key}` {how}: put back a good copy of the store"))
}
