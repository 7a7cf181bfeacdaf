//! Durable JSON documents under keys. The interface is narrow, so that another database can back it.

mod commits;
pub mod decide;
pub mod kv;
pub mod log;
pub mod replicated;
pub mod seal;
mod sqlite;

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    sync::{LazyLock, mpsc},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use sqlite::{FORMAT, Sqlite};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Error,
    error::{Context, Result, fail},
};

/// How often a master looks at etcd.
pub const TICK: Duration = Duration::from_millis(500);
/// How long a leader that has gone quiet keeps the lead.
pub const LEASE: Duration = Duration::from_secs(10);
/// How long etcd may be away before it counts as down. A restart or an election takes less.
pub const ETCD_GRACE: Duration = Duration::from_secs(10);

/// Waits for `work` on a runtime of its own. A commit waits for etcd with the ledger locked, and
/// by then every thread of the master's runtime may be waiting for the ledger.
pub fn apart<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let (done, result) = mpsc::channel();
    match &*RUNTIME {
        Ok(runtime) => runtime.spawn(async move { drop(done.send(work.await)) }),
        Err(error) => fail!("cannot start a thread: {error}"),
    };
    result.recv().context("finish a task")?
}

/// The key of what is true of the whole cluster. Replication reads the epoch from it.
pub const META: &str = "meta";

/// The prefix of all evidence that this copy has gone back in time.
pub const ROLLBACK: &str = "local/rollback/";
pub const LOST_COMMITS: &str = "local/rollback/commits";

/// Commits that were made, and that the store lacked when it was opened in `epoch`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LostCommits {
    pub epoch: u64,
    pub count: u64,
}

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("store.db")
}

pub trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// The documents whose keys begin with `prefix`, in order of key.
    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Makes all the writes durable, or none.
    fn commit(&self, writes: &[Write]) -> Result<()>;

    /// Makes the commits so far independent of any log.
    fn checkpoint(&self) -> Result<()> {
        Ok(())
    }
}

/// Whether a document stays with the master that wrote it: its job history, and its own bookkeeping.
pub fn is_local(key: &str) -> bool {
    ["job/", "results/", "local/"].iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Clone)]
pub struct Write {
    pub key: String,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

impl Write {
    pub fn put(key: impl Into<String>, document: &impl Serialize) -> Self {
        Self { key: key.into(), value: Some(encode(document)) }
    }

    /// For a large document, already encoded. It is read like any other.
    pub fn packed(key: impl Into<String>, document: &[u8]) -> Self {
        Self { key: key.into(), value: Some(pack(document)) }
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

pub fn encode(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("stored documents have only text for keys")
}

pub fn pack(document: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(document, 1).unwrap_or_else(|_| document.to_vec())
}

pub fn unpack<'a>(key: &str, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    match bytes.starts_with(&zstd::zstd_safe::MAGICNUMBER.to_le_bytes()) {
        true => zstd::decode_all(bytes).map(Cow::Owned).map_err(|_| damaged(key, "cannot be unpacked")),
        false => Ok(bytes.into()),
    }
}

/// Reads a document, packed or not.
pub fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    // The parser's own message may quote the document, which may be a key.
    serde_json::from_slice(&unpack(key, bytes)?)
        .map_err(|error| damaged(key, &format!("is unreadable at byte {}", error.column())))
}

fn damaged(key: &str, how: &str) -> Error {
    Error::Failed(format!("the store's record `{key}` {how}: put back a good copy of the store"))
}
