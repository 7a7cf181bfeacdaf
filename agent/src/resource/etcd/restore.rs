//! Making the data of a new one-member cluster out of a snapshot, or out of a former member's database.
//!
//! `--force-new-cluster` is not used: it cannot raise the revision, and several releases of etcd
//! leave former members in the cluster with it.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use saltern_model::{Changes, action::cluster::EtcdRestore};

use super::directory::{Directory, MARKER, membership_in};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, WriteAccess},
    process,
    resource::change,
    tool,
};

/// Where the new data is made, inside the data directory. It gets the marker once it is whole.
pub const DRAFT: &str = "restoring";

/// A restored cluster's revision is the time in microseconds. No etcd writes that fast, so it is beyond
/// any that a client has seen, also from an earlier restore of the same snapshot. With the revisions
/// before it marked compacted, every watcher lists again.
const REVISIONS_PER_SECOND: u64 = 1_000_000;
/// For a revision that is ahead of the clock already.
const FALLBACK_BUMP: u64 = 1_000_000_000;

pub struct Restore<'a> {
    directory: &'a Directory<'a>,
    how: &'a EtcdRestore,
}

impl Directory<'_> {
    pub(super) fn due_restore(&self) -> Option<Restore<'_>> {
        let how = self.0.restore.as_ref().filter(|_| !self.is_marked())?;
        Some(Restore { directory: self, how })
    }
}

impl Restore<'_> {
    pub fn preview_changes(&self) -> Result<Changes> {
        let source = self.source();
        if !self.is_drafted() && !source.is_file() {
            return Err(Failure::Failed(format!(
                "etcd cannot be restored, since {} is gone: restore from another member, or from a backup",
                source.display()
            )));
        }
        Ok(change("restored", format!("from {}", source.display())))
    }

    /// The former data is only read, then moved aside. Cut short anywhere, it can be run again.
    pub fn run(&self, writer: &WriteAccess) -> Result<Changes> {
        let (member, drafted) = (self.directory.path("member"), self.directory.path(DRAFT).join("member"));
        if !self.is_drafted() {
            if self.how.snapshot.is_none() {
                // Stopping makes etcd write out all that it has applied.
                tool::run("systemctl", ["stop", "etcd"]).context("stop etcd")?;
            }
            self.draft(writer)?;
        }
        let mut changes = Changes::new();
        if drafted.exists() {
            if member.exists() {
                changes = self.directory.move_aside()?;
            }
            fs::rename(drafted, member)
                .and_then(|()| File::open(&self.directory.0.name)?.sync_all())
                .context("put the restored data in place")?;
        }
        Ok(changes)
    }

    fn draft(&self, writer: &WriteAccess) -> Result<()> {
        let EtcdRestore { program, snapshot, member, peer_url } = self.how;
        let (draft, membership) = (self.directory.path(DRAFT), &self.directory.0.membership);
        if draft.exists() {
            fs::remove_dir_all(&draft).context(format_args!("remove {}", draft.display()))?;
        }
        let mut command = Command::new(program);
        // It takes flags from the environment too.
        command.env_clear().args(["snapshot", "restore"]).arg(self.source()).arg("--data-dir").arg(&draft);
        command.args([
            format!("--name={member}"),
            format!("--initial-cluster={member}={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            // A new token makes a new cluster id, so that former members cannot disturb this one.
            format!("--initial-cluster-token={membership}"),
            format!("--bump-revision={}", self.bump()?),
            "--mark-compacted".into(),
            // Only a snapshot ends in a hash.
            format!("--skip-hash-check={}", snapshot.is_none()),
        ]);
        process::succeed(&mut command, None)?;
        writer.write(&draft.join(MARKER), membership.as_bytes(), Access::mode(0o644))
    }

    fn bump(&self) -> Result<u64> {
        let mut command = Command::new(&self.how.program);
        command.env_clear().args(["snapshot", "status", "--write-out=json"]).arg(self.source());
        let status: serde_json::Value = serde_json::from_str(&process::succeed(&mut command, None)?)
            .context("read the revision of etcd's data")?;
        let revision = status["revision"].as_u64().unwrap_or_default();
        let wanted = saltern_wire::now().unsigned_abs().saturating_mul(REVISIONS_PER_SECOND);
        Ok(if wanted > revision { wanted - revision } else { FALLBACK_BUMP })
    }

    fn source(&self) -> PathBuf {
        self.how.snapshot.as_ref().map_or_else(|| self.directory.path("member/snap/db"), PathBuf::from)
    }

    fn is_drafted(&self) -> bool {
        membership_in(&self.directory.path(DRAFT)).is_some_and(|held| held == self.directory.0.membership)
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::Arc};

    use nix::unistd::{User, geteuid};
    use saltern_model::action::cluster::{EtcdData, EtcdPhase};

    use super::*;
    use crate::{
        host::{Host, NoMaster},
        resource::Resource,
    };

    fn put(path: &Path, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn a_restore_that_was_cut_short_is_finished_and_keeps_the_former_data() {
        for renames_done in 0..=2 {
            let root = tempfile::tempdir().unwrap();
            let at = |path: &str| root.path().join(path);
            put(&at(MARKER), "old");
            put(&at("restoring/saltern-member"), "new");
            put(&at(if renames_done < 1 { "member/wal/0.wal" } else { "member.former-1/wal/0.wal" }), "old");
            put(&at(if renames_done < 2 { "restoring/member/wal/0.wal" } else { "member/wal/0.wal" }), "new");
            let data = EtcdData {
                name: root.path().display().to_string(),
                phase: EtcdPhase::Survivor,
                membership: "new".into(),
                user: User::from_uid(geteuid()).unwrap().unwrap().name,
                restore: Some(EtcdRestore {
                    program: "/nonexistent".into(),
                    snapshot: None,
                    member: "cp1".into(),
                    peer_url: "https://192.0.2.11:2380".into(),
                }),
            };
            let host = Host { state_dir: at("agent"), node: None, peers: Arc::default() };
            data.apply(&host, &WriteAccess { supplier: Arc::new(NoMaster) }, data.observe(&host).unwrap())
                .unwrap();

            assert_eq!(data.observe(&host).unwrap(), Changes::new());
            let mut folders: Vec<_> =
                fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).collect();
            folders.sort();
            let logs = folders.iter().filter_map(|folder| fs::read_to_string(folder.join("wal/0.wal")).ok());
            assert_eq!(logs.collect::<Vec<_>>(), ["new", "old"]);
            assert!(!at(DRAFT).exists());

            fs::remove_dir_all(at("member")).unwrap();
            assert!(data.observe(&host).unwrap_err().to_string().contains("data is gone"));
        }
    }
}
