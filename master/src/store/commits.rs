//! Counts commits both in the store and beside it. SQLite cannot tell that its write-ahead log was lost,
//! or that its file was replaced by an older copy: the count beside it is then the higher.

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// The count in the store, which is part of each commit that it counts.
pub const KEY: &str = "local/commits";

/// The count beside the store.
pub struct HighWaterMark(PathBuf);

impl HighWaterMark {
    pub fn beside(store: &Path) -> Self {
        Self(store.with_extension("commits"))
    }

    /// 0 if it is missing or torn, which proves nothing.
    pub fn read(&self) -> u64 {
        fs::read_to_string(&self.0).ok().and_then(|text| text.trim_end().parse().ok()).unwrap_or(0)
    }

    /// Only for a commit that is durable, so the mark is never ahead. It may lag, so it needs no sync.
    pub fn write(&self, commits: u64) -> io::Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&self.0)?;
        file.write_all_at(format!("{commits:020}\n").as_bytes(), 0)
    }

    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
