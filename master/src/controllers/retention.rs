//! Which backups the schedule made, and deleting the oldest of those.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use saltern_model::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    archive::digest_of,
    error::{Context, Result},
};

/// One cluster's scheduled backups in one directory. The list is kept there too, so it outlives the master.
pub struct Series {
    directory: PathBuf,
    list: PathBuf,
    /// In the order in which they were made, whatever the clock said.
    made: Vec<Made>,
}

#[derive(Serialize, Deserialize)]
struct Made {
    name: String,
    at: i64,
    digest: Digest,
}

impl Series {
    /// A list that is lost or damaged is an empty one, under which nothing is deleted.
    pub fn open(directory: PathBuf, cluster_tag: &str) -> Self {
        let list = directory.join(format!(".saltern-{cluster_tag}.json"));
        let text = fs::read(&list).unwrap_or_default();
        let mut made: Vec<Made> = serde_json::from_slice(&text).unwrap_or_default();
        made.retain(|made| Path::new(&made.name).file_name() == Some(made.name.as_ref()));
        Self { directory, list, made }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Oldest first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.made.iter().map(|made| made.name.as_str())
    }

    /// A last backup that lies far ahead was made under a wrong clock, and holds nothing up.
    pub fn is_due(&self, now: i64, interval: Duration) -> bool {
        self.made.last().is_none_or(|last| now.abs_diff(last.at) >= interval.as_secs())
    }

    /// Records a good new backup, and only then deletes all but the newest `keep`. Returns their names.
    pub fn add(&mut self, name: String, at: i64, digest: Digest, keep: usize) -> Result<Vec<String>> {
        self.made.retain(|old| old.name != name && self.directory.join(&old.name).exists());
        self.made.push(Made { name, at, digest });
        self.save()?;
        let mut deleted = Vec::new();
        for old in self.made.drain(..self.made.len().saturating_sub(keep.max(1))) {
            let path = self.directory.join(&old.name);
            // Other bytes under that name are somebody else's.
            if digest_of(&path).is_ok_and(|digest| digest == old.digest) {
                fs::remove_file(&path).context(format_args!("delete {}", path.display()))?;
                deleted.push(old.name);
            }
        }
        self.save().map(|()| deleted)
    }

    fn save(&self) -> Result<()> {
        let save = || crate::disk::replace(&self.list, &serde_json::to_vec_pretty(&self.made)?);
        save().context(format_args!("write {}", self.list.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(directory: &Path, cluster: &str, name: &str, at: i64) -> Vec<String> {
        fs::write(directory.join(name), name).unwrap();
        Series::open(directory.into(), cluster).add(name.into(), at, Digest::of(name), 2).unwrap()
    }

    #[test]
    fn only_the_schedules_own_oldest_backups_are_deleted() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path();
        fs::write(directory.join("by-hand"), "").unwrap();
        add(directory, "other", "theirs", 0);
        assert!(add(directory, "ours", "a", 30).is_empty() && add(directory, "ours", "b", 20).is_empty());
        assert_eq!(add(directory, "ours", "c", 10), ["a"], "the order is not the clock's");

        fs::write(directory.join("b"), "replaced by hand").unwrap();
        assert!(add(directory, "ours", "d", 40).is_empty());
        fs::remove_file(directory.join("d")).unwrap();
        assert!(add(directory, "ours", "e", 50).is_empty(), "one that is gone does not count as kept");
        fs::write(directory.join(".saltern-ours.json"), "[{").unwrap();
        assert!(add(directory, "ours", "f", 60).is_empty());
        for name in ["by-hand", "theirs", "b", "c", "e", "f"] {
            assert!(directory.join(name).exists(), "{name}");
        }
    }

    #[test]
    fn a_backup_is_due_at_first_after_the_interval_and_after_a_wrong_clock() {
        let root = tempfile::tempdir().unwrap();
        let is_due = |now| Series::open(root.path().into(), "ours").is_due(now, Duration::from_secs(60));
        assert!(is_due(1000));
        add(root.path(), "ours", "a", 1000);
        assert!(!is_due(1059) && is_due(1060) && is_due(500));
    }
}
