//! Who asked for what: a line of JSON for each, in files that outlast the job history.

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use saltern_api::{AuditEntry as Entry, JobKind, Requester, Summary};
use saltern_model::NodeName;
use saltern_wire::job::Status;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{
    disk,
    error::{Context, Result, fail},
    lock,
};

const FORMAT: u32 = 1;
// Each kind of entry has its own file and its own limit, so that no kind can push out another.
pub(crate) const OPERATORS: &str = "audit.log";
const PREVIEWS: &str = "audit-previews.log";
const ENROLLMENTS: &str = "audit-enrollments.log";
const NODES: &str = "audit-nodes.log";
/// About 200,000 entries.
const FILE_BYTES: u64 = 32 << 20;

/// An entry as it is stored.
#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    entry: Entry,
    /// Orders the entries of one second across the files.
    #[serde(default)]
    nanos: u32,
}

pub(crate) struct Trail {
    state_dir: Mutex<PathBuf>,
    file_bytes: u64,
}

impl Trail {
    pub fn new(state_dir: &Path) -> Self {
        Self { state_dir: Mutex::new(state_dir.into()), file_bytes: FILE_BYTES }
    }

    /// What the master does unasked is left to the job history and the journal.
    pub fn job(&self, Summary { requester, kind, user, id, status, title, .. }: &Summary) {
        let file = match requester {
            Requester::Operator if *kind == Some(JobKind::Preview) => PREVIEWS,
            Requester::Operator => OPERATORS,
            Requester::Node => NODES,
            Requester::Master => return,
        };
        self.record(file, user, Some(*id), *status, title);
    }

    /// For what an operator had done at once, with no job.
    pub fn done(&self, user: &str, what: &str) {
        tracing::info!(user, "{what}");
        self.record(OPERATORS, user, None, Status::Done, what);
    }

    pub fn enrolled(&self, name: &NodeName, token_id: &str) {
        tracing::info!(node = %name, "used the token {token_id}");
        self.record(
            ENROLLMENTS,
            name.as_str(),
            None,
            Status::Done,
            &format!("enroll with the token {token_id}"),
        );
    }

    /// A full disk must not stop the job that would repair it, so the journal stands in for the file.
    fn record(&self, file: &str, user: &str, job: Option<u64>, status: Status, what: &str) {
        let state_dir = lock(&self.state_dir);
        let now = OffsetDateTime::now_utc();
        let entry = Entry {
            format: FORMAT,
            at: now.unix_timestamp(),
            user: user.into(),
            job,
            status,
            what: what.into(),
        };
        let line = Line { entry, nanos: now.nanosecond() };
        if let Err(error) = append(&state_dir.join(file), &line, self.file_bytes) {
            tracing::error!("cannot add to the audit trail ({error}): {:?}", line.entry);
        }
    }
}

/// What a file becomes once it is full.
fn former(file: &Path) -> PathBuf {
    file.with_added_extension("1")
}

fn append(present: &Path, line: &Line, file_bytes: u64) -> io::Result<()> {
    if fs::metadata(present).is_ok_and(|file| file.len() >= file_bytes) {
        fs::rename(present, former(present))?;
    }
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(present)?;
    let length = file.metadata()?.len();
    // A line that a crash cut short must not take this one with it.
    let mut last = *b"\n";
    file.read_at(&mut last, length.saturating_sub(1))?;
    let mend = if last[0] == b'\n' { "" } else { "\n" };
    file.write_all(format!("{mend}{}\n", serde_json::to_string(line)?).as_bytes())?;
    file.sync_data()?;
    if length == 0 { disk::sync_above(present) } else { Ok(()) }
}

/// Oldest first. It needs no running master.
pub fn read(state_dir: &Path) -> Result<Vec<Entry>> {
    let mut files = Vec::new();
    for name in [OPERATORS, PREVIEWS, ENROLLMENTS, NODES] {
        files.push(read_lines(state_dir, name)?.into_iter().peekable());
    }
    // A merge, not a sort: each file keeps its own order even if the clock was set back.
    let next = || {
        let heads =
            files.iter_mut().filter_map(|file| Some((file.peek().map(|it| (it.entry.at, it.nanos))?, file)));
        Some(heads.min_by_key(|(time, _)| *time)?.1.next()?.entry)
    };
    Ok(std::iter::from_fn(next).collect())
}

fn read_lines(state_dir: &Path, name: &str) -> Result<Vec<Line>> {
    let (present, mut entries) = (state_dir.join(name), Vec::new());
    for path in [former(&present), present] {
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
            bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok()),
        );
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_trail() -> (tempfile::TempDir, Trail) {
        let folder = tempfile::tempdir().unwrap();
        let trail = Trail { file_bytes: 150, ..Trail::new(folder.path()) };
        (folder, trail)
    }

    fn job(requester: Requester, user: &str, title: &str) -> Summary {
        let summary = serde_json::json!({
            "id": 3, "requester": requester, "title": title, "user": user, "began_at": 7, "took_ms": 0, "status": "done",
            "steps": [], "critical_path": [],
        });
        serde_json::from_value(summary).unwrap()
    }

    fn kept(folder: &Path) -> Vec<String> {
        read(folder).unwrap().into_iter().map(|entry| entry.what).collect()
    }

    #[test]
    fn format_1_is_read_and_a_torn_line_costs_only_itself() {
        let (folder, trail) = small_trail();
        let line = r#"{"format":1,"at":7,"user":"ada","job":3,"status":"done","what":"apply"}"#;
        fs::write(folder.path().join("audit.log"), format!("{line}\n{}", &line[..30])).unwrap();
        trail.done("ada", "run * a\nb");
        assert_eq!(kept(folder.path()), ["apply", "run * a\nb"]);
        let first = Entry {
            format: 1,
            at: 7,
            user: "ada".into(),
            job: Some(3),
            status: Status::Done,
            what: "apply".into(),
        };
        assert_eq!(read(folder.path()).unwrap()[0], first);
    }

    #[test]
    fn the_trail_is_bounded_and_keeps_the_latest_in_order() {
        let (folder, trail) = small_trail();
        (0..10).for_each(|number| trail.done("ada", &number.to_string()));
        assert_eq!(kept(folder.path()), ["6", "7", "8", "9"]);
    }

    #[test]
    fn nodes_push_out_only_their_own_entries() {
        let (folder, trail) = small_trail();
        trail.enrolled(&"w1".parse().unwrap(), "t1");
        trail.job(&job(Requester::Operator, "ada", "apply"));
        for _ in 0..20 {
            trail.job(&job(Requester::Node, "ada", "join"));
            trail.job(&job(Requester::Master, "the master", "renew"));
        }
        trail.done("ada", "takeover");
        assert_eq!(
            kept(folder.path()),
            ["enroll with the token t1", "apply", "join", "join", "join", "join", "takeover"]
        );

        (0..20).for_each(|_| trail.enrolled(&"w2".parse().unwrap(), "t2"));
        let people = kept(folder.path()).into_iter().filter(|what| what == "apply" || what == "takeover");
        assert_eq!(people.count(), 2);
    }
}
