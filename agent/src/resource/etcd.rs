//! etcd's data directory. Data is never deleted, and an empty directory never stands in for a lost one.

pub mod directory;
mod restore;

use std::{fs, path::Path};

use saltern_model::{
    Changes,
    action::cluster::{EtcdData, EtcdPhase},
};

use self::directory::Directory;
pub(crate) use self::directory::MARKER;
use super::{Resource, change};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
};

impl Resource for EtcdData {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let (directory, name) = (Directory(self), &self.name);
        let had_data = self.phase == EtcdPhase::Voter || (self.phase.restores() && directory.is_marked());
        if had_data && !directory.has_data() {
            let node = host.node.as_ref().map_or("NODE", |node| node.as_str());
            return Err(Failure::Failed(format!(
                "etcd's data is gone from {name}, and saltern will not start an empty member in its place. If a disk \
                 is not mounted, mount it. If the other members have a quorum, run `saltern node rejoin {node}` on the \
                 master. Otherwise run `saltern restore --from-member` with a member that still has its data, or \
                 `saltern restore` with a backup"
            )));
        }
        if self.phase == EtcdPhase::Founder && directory.has_data() && !directory.is_marked() {
            return Err(Failure::Failed(format!(
                "{name} holds the data of another etcd: move it away, or set dataDirs.etcd"
            )));
        }
        let mut changes = directory.owner(Some(0o700)).differences(fs::metadata(name).ok().as_ref());
        if let Some(restore) = directory.due_restore() {
            changes.extend(restore.preview_changes()?);
        } else if directory.is_stale() {
            changes.extend(change("data", "an earlier membership's, to be moved aside"));
        } else if !directory.misowned().is_empty() {
            changes.extend(change("files", format!("given to {}", self.user)));
        }
        if self.phase != EtcdPhase::Outside && !directory.is_marked() {
            changes.extend(change("membership", self.membership.as_str()));
        }
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, mut found: Changes) -> Result<Changes> {
        let directory = Directory(self);
        writer.make_dirs(Path::new(&self.name))?;
        directory
            .owner(Some(0o700))
            .enforce(&fs::canonicalize(&self.name).context("find etcd's directory")?)?;
        if let Some(restore) = directory.due_restore() {
            found.extend(restore.run(writer)?);
        } else if directory.is_stale() {
            found.extend(directory.move_aside()?);
        }
        directory.misowned().iter().try_for_each(|path| directory.owner(None).enforce(path))?;
        if self.phase != EtcdPhase::Outside && !directory.is_marked() {
            writer.write(
                &directory.path(MARKER),
                format!("{}\n", self.membership).as_bytes(),
                Access::mode(0o644),
            )?;
        }
        // Only now: until the marker is written, this is what says that the restore is done.
        let _ = fs::remove_dir_all(directory.path(restore::DRAFT));
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let directory = Directory(self);
        // Without a marker, whatever is there was never saltern's.
        let is_ours = directory.path(MARKER).exists() && directory.path("member").exists();
        let changes = if is_ours { directory.move_aside()? } else { Changes::new() };
        let _ = fs::remove_file(directory.path(MARKER));
        let _ = fs::remove_dir(&self.name);
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use saltern_model::State;
    use serde_json::json;

    use std::path::PathBuf;

    use super::{directory::below, *};
    use crate::{
        executor::Options,
        resource::{
            fixture::{Build, Machine, plan, state},
            tests::{fails, keeps_the_contract},
        },
    };

    const LOG: &str = "etcd/member/wal/0.wal";

    fn data(machine: &Machine, phase: &str, membership: &str) -> State {
        let user = nix::unistd::geteuid().to_string();
        state(
            "etcd.data",
            &machine.path("etcd"),
            json!({"phase": phase, "membership": membership, "user": user}),
        )
    }

    fn is_right(machine: &Machine, state: State) -> bool {
        let report = machine.apply(&plan([state]));
        report.succeeded() && report.changed().count() == 0
    }

    /// The logs of the data that has been moved aside.
    fn former_logs(machine: &Machine) -> Vec<String> {
        let is_former =
            |path: &PathBuf| path.ends_with("0.wal") && path.to_string_lossy().contains("member.former-");
        let logs = below(Path::new(&machine.path("etcd"))).into_iter().filter(is_former);
        logs.map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn a_founder_becomes_a_voter_with_its_data_untouched() {
        let machine = Machine::new();
        keeps_the_contract(&machine, data(&machine, "outside", ""));
        keeps_the_contract(&machine, data(&machine, "founder", "one"));
        machine.write(LOG, "entries");
        assert!(["founder", "voter"].iter().all(|phase| is_right(&machine, data(&machine, phase, "one"))));

        fs::set_permissions(machine.path("etcd"), PermissionsExt::from_mode(0o755)).unwrap();
        fs::remove_file(machine.path("etcd/saltern-member")).unwrap();
        keeps_the_contract(&machine, data(&machine, "voter", "one"));
        assert_eq!(fs::metadata(machine.path("etcd")).unwrap().mode() & 0o777, 0o700);
        assert_eq!(machine.read(LOG).unwrap(), "entries");
    }

    #[test]
    fn a_voter_never_gets_an_empty_directory_for_a_lost_one() {
        let machine = Machine::new();
        fails(&machine, data(&machine, "voter", "one"), "will not start an empty member");
        assert!(!Path::new(&machine.path("etcd")).exists());

        // What an etcd leaves that was started without its data, and gave up.
        machine.write("etcd/member/snap/db", "");
        machine.write("etcd/saltern-member", "one\n");
        assert!(!machine.preview(&plan([data(&machine, "voter", "one")])).succeeded());
        fails(&machine, data(&machine, "voter", "one"), "saltern node rejoin");
    }

    #[test]
    fn a_founder_refuses_the_data_of_another_etcd() {
        let machine = Machine::new();
        machine.write(LOG, "theirs");
        fails(&machine, data(&machine, "founder", "one"), "holds the data of another etcd");
        assert_eq!(
            (machine.read(LOG).unwrap(), machine.read("etcd/saltern-member")),
            ("theirs".into(), None)
        );
    }

    #[test]
    fn a_learner_moves_an_earlier_memberships_data_aside_and_keeps_its_own() {
        let machine = Machine::new();
        keeps_the_contract(&machine, data(&machine, "learner", "one"));
        machine.write(LOG, "old");
        keeps_the_contract(&machine, data(&machine, "learner", "two"));
        assert_eq!((machine.read(LOG), former_logs(&machine)), (None, vec!["old".into()]));

        machine.write(LOG, "new");
        assert!(is_right(&machine, data(&machine, "learner", "two")));
        assert_eq!(machine.read(LOG).unwrap(), "new");
    }

    #[test]
    fn pruning_moves_a_members_data_aside_and_leaves_any_other() {
        for (phase, is_moved) in [("founder", true), ("outside", false)] {
            let machine = Machine::new();
            let run =
                |plan| machine.run(&plan, false, Options { prune: true, ..Options::default() }, &|_| {});
            assert!(run(plan([data(&machine, phase, "one").builtin()])).succeeded());
            machine.write(LOG, "entries");
            assert!(run(plan([])).succeeded());
            assert_eq!(
                (machine.read(LOG).is_none(), former_logs(&machine).len()),
                (is_moved, is_moved.into())
            );
        }
    }
}
