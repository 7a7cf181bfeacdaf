//! Who asked for what: a line of JSON for each, in a file that outlasts the job history.

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use saltern_api::Summary;
use saltern_wire::job::Status;
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    error::{Context, Result, fail},
    lock,
};

const FORMAT: u32 = 1;
/// The present file, and the one before it.
const FILES: [&str; 2] = ["audit.log", "audit.log.1"];
/// About 200,000 entries.
const FILE_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    /// In seconds since 1970.
    pub at: i64,
    pub user: String,
    /// A job has one entry when it begins, and one when it ends.
    pub job: Option<u64>,
    pub status: Status,
    pub what: String,
}

pub(crate) struct Trail(Mutex<PathBuf>);

impl Trail {
    pub fn new(state_dir: &Path) -> Self {
        Self(Mutex::new(state_dir.into()))
    }

    /// A full disk must not stop the job that would mend it, so the journal stands in for the file.
    fn record(&self, user: &str, job: Option<u64>, status: Status, what: &str) {
        let entry = Entry {
            format: FORMAT,
            at: saltern_wire::now(),
            user: user.into(),
            job,
            status,
            what: what.into(),
        };
        if let Err(error) = append(&lock(&self.0), &entry, FILE_BYTES) {
            tracing::error!("cannot add to the audit trail ({error}): {entry:?}");
        }
    }

    /// What the master does unasked would crowd out what people did.
    pub fn job(&self, Summary { user, id, status, title, .. }: &Summary) {
        if user != "the master" {
            self.record(user, Some(*id), *status, title);
        }
    }

    /// For what is done at once, with no job.
    pub fn done(&self, user: &str, what: &str) {
        tracing::info!(user, "{what}");
        self.record(user, None, Status::Done, what);
    }
}

fn append(state_dir: &Path, entry: &Entry, file_bytes: u64) -> io::Result<()> {
    let [present, former] = FILES.map(|name| state_dir.join(name));
    if fs::metadata(&present).is_ok_and(|file| file.len() >= file_bytes) {
        fs::rename(&present, former)?;
    }
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&present)?;
    let length = file.metadata()?.len();
    // A line that a crash cut short must not take this one with it.
    let mut last = *b"\n";
    file.read_at(&mut last, length.saturating_sub(1))?;
    let mend = if last[0] == b'\n' { "" } else { "\n" };
    file.write_all(format!("{mend}{}\n", serde_json::to_string(entry)?).as_bytes())?;
    file.sync_data()?;
    if length == 0 { disk::sync_above(&present) } else { Ok(()) }
}

/// Oldest first. It needs no running master.
pub fn read(state_dir: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in FILES.iter().rev().map(|name| state_dir.join(name)) {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                fail!("only root may read the audit trail: run this with sudo")
            }
            Err(error) if error.kind() == ErrorKind::NotFound && state_dir.exists() => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fail!("there is no master on this host: run this on a node with the master role")
            }
            read => read.context(format_args!("read {}", path.display()))?,
        };
        entries.extend(
            bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok()),
        );
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(what: &str) -> Entry {
        Entry { format: 1, at: 7, user: "ada".into(), job: Some(3), status: Status::Done, what: what.into() }
    }

    #[test]
    fn format_1_is_read_and_a_torn_line_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let line = r#"{"format":1,"at":7,"user":"ada","job":3,"status":"done","what":"apply"}"#;
        fs::write(folder.path().join("audit.log"), format!("{line}\n{}", &line[..30])).unwrap();
        append(folder.path(), &entry("run * a\nb"), FILE_BYTES).unwrap();
        assert_eq!(read(folder.path()).unwrap(), [entry("apply"), entry("run * a\nb")]);
    }

    #[test]
    fn the_trail_is_bounded_and_keeps_the_latest_in_order() {
        let folder = tempfile::tempdir().unwrap();
        (0..10).for_each(|number| append(folder.path(), &entry(&number.to_string()), 100).unwrap());
        let kept: Vec<_> = read(folder.path()).unwrap().into_iter().map(|entry| entry.what).collect();
        assert_eq!(kept, ["6", "7", "8", "9"]);
    }
}
