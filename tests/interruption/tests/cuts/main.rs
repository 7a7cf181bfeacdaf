//! Bootstrap and join, cut at every state boundary and durable write. See `docs/interruption.md`.
//!
//! `SALTERN_SEED=N` chooses other faults, and `SALTERN_CUTS=all` tries every fault at every point.
//! States run side by side, so a new recording may have its moments in another order; `all` finds a failure
//! whatever the order.
//!
//! A fault has a victim: the master, the agent or both. It is a kill, or a power cut that loses all that
//! was not synced, only unsynced contents, or a seeded choice of both names and contents. The second run
//! must leave the keys and files of a run that was not cut, every unit must have started after the last
//! change to a file that it watches, and a highstate must then be empty.
//!
//! These are real: the steps of `setup`, the master over QUIC on loopback (in the command's process), the
//! agent's stored state and its executor, and the built-in `file`, `pki`, `bundle` and `service` states.
//! systemd is a `systemctl` script, programs are a few bytes long, and the other states do nothing.
//! Preflight, copying saltern's binary, the agent's loop, facts, the table of peers, etcd and the API are
//! left out. A process that survives the cut starts again from its disk too.

mod disk;
mod scenario;
mod trace;
mod tree;

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
    ptr,
    sync::{Arc, Mutex},
    thread,
};

use self::{
    disk::{Loss, draw},
    scenario::{BOOTSTRAP, Cut, JOIN, RECONFIGURE, Scenario, Victim, is_expendable, lasting_files},
    trace::Call,
    tree::{Entry, Tree, is_draft},
};

/// More would only repeat the news.
const MOST_FAILURES: usize = 8;

#[test]
fn bootstrap_is_finished_by_running_it_again() {
    survives_its_cuts(&BOOTSTRAP, 50);
}

#[test]
fn join_is_finished_by_running_it_again_with_the_same_one_use_token() {
    survives_its_cuts(&JOIN, 25);
}

#[test]
fn a_changed_config_gets_its_restarts_and_removals_by_running_bootstrap_again() {
    survives_its_cuts(&RECONFIGURE, 8);
}

#[test]
fn at_no_moment_could_a_power_cut_leave_a_file_half_written() {
    for scenario in [&BOOTSTRAP, &JOIN, &RECONFIGURE] {
        assert_eq!(first_file_at_risk(scenario), None, "{}", scenario.verb);
    }
}

#[test]
fn once_the_command_has_ended_its_files_outlive_a_power_cut() {
    for scenario in [&BOOTSTRAP, &JOIN, &RECONFIGURE] {
        let (last, synced) = scenario.history().last().unwrap();
        let left = synced.after_power_cut(&last.live, &["first", "worker"], Loss::Everything);
        // A link that enables a unit is systemd's to write. A pending restart may stay so.
        let is_ours = |path: &&&PathBuf| {
            !path.iter().any(|part| part == "multi-user.target.wants" || part == "owed-restarts")
        };
        let (before, after) = (lasting_files(&last.live), lasting_files(&left));
        let differing: Vec<_> = before.symmetric_difference(&after).filter(is_ours).collect();
        assert!(differing.is_empty(), "{}: {differing:?}", scenario.verb);
    }
}

#[test]
fn files_in_a_row_share_one_sync_of_their_directory() {
    let is_of_it = |call: &Call| matches!(call, Call::SyncFolder(path) if path == Path::new("worker/srv"));
    assert!(JOIN.end().contains_key(Path::new("worker/srv/c.conf")));
    assert_eq!(JOIN.moments.iter().filter(|moment| is_of_it(&moment.call)).count(), 1);
}

#[test]
fn a_missing_sync_of_a_file_is_found() {
    let careless = without_syncs_below(&JOIN, "worker/etc");
    assert!(first_file_at_risk(&careless).unwrap().contains("worker/etc/"));
}

#[test]
fn a_missing_sync_of_the_nodes_key_or_of_the_store_is_found() {
    for (scenario, folder, complaint) in [
        (&JOIN, "worker/var/lib/saltern/agent", "the token is used up"),
        (&BOOTSTRAP, "first/var/lib/saltern/master", "whose master's store is not in"),
    ] {
        let careless = without_syncs_below(scenario, folder);
        let is_telling = |cut: &Cut| {
            matches!((cut.victim, cut.loss), (Victim::Both, Some(Loss::Everything)))
                && cut.moment.marks.contains("the node is enrolled")
        };
        let failure =
            careless.run_again(&careless.cuts(0).into_iter().find(is_telling).unwrap()).unwrap_err();
        assert!(failure.contains(complaint), "{failure}");
    }
}

#[test]
fn a_restart_that_is_not_recorded_as_owed_is_found() {
    let mut careless = RECONFIGURE.clone();
    for moment in &mut careless.moments {
        let live = Arc::make_mut(&mut moment.live);
        live.retain(|path, _| !path.parent().is_some_and(|folder| folder.ends_with("owed-restarts")));
    }
    let is_telling = |cut: &Cut| {
        matches!((cut.victim, cut.loss), (Victim::Both, None))
            && cut.moment.marks.contains("kubelet is configured\n")
    };
    let failure = careless.run_again(&careless.cuts(0).into_iter().find(is_telling).unwrap()).unwrap_err();
    assert!(failure.contains("was not restarted"), "{failure}");
}

/// The recording of a product that forgets those syncs.
fn without_syncs_below(scenario: &Scenario, folder: &str) -> Scenario {
    let mut careless = scenario.clone();
    careless.moments.retain(|moment| match &moment.call {
        Call::SyncFile(path, _) | Call::SyncFolder(path) => !path.starts_with(folder),
        Call::SyncDisk(disk) => !Path::new(folder).starts_with(disk),
        Call::Rename | Call::Remove | Call::Boundary => true,
    });
    careless
}

/// SQLite writes the store in place, behind a log of its own.
fn first_file_at_risk(scenario: &Scenario) -> Option<String> {
    // These are written in place, in formats that outlive a torn write.
    let mends_itself = |path: &PathBuf| {
        path.ends_with("store.db")
            || ["audit.log", "audit-enrollments.log", "audit-nodes.log"]
                .iter()
                .any(|file| path.ends_with(file))
    };
    scenario.history().find_map(|(moment, synced)| {
        let path = synced.at_risk(&moment.live).find(|path| !is_expendable(path) && !mends_itself(path))?;
        Some(format!("{} {moment}", path.display()))
    })
}

/// `at_least` guards against a recording that has missed the run.
fn survives_its_cuts(scenario: &Scenario, at_least: usize) {
    let seed = env::var("SALTERN_SEED").map_or(1, |seed| seed.parse().expect("SALTERN_SEED is a number"));
    let cuts = match env::var("SALTERN_CUTS").as_deref() {
        Ok("all") => all_that_differ(scenario, seed),
        Ok(other) => panic!("SALTERN_CUTS is `all` or unset, not {other:?}"),
        Err(_) => one_for_each_change(scenario, seed),
    };
    let power_cuts = cuts.iter().filter(|cut| cut.loss.is_some()).count();
    let (verb, moments) = (scenario.verb, scenario.moments.len());
    println!("{verb}: {moments} moments, {} cuts, {power_cuts} of them of the power", cuts.len());
    assert!(cuts.len() >= at_least);

    let (waiting, failures) = (Mutex::new(cuts.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < MOST_FAILURES);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(2, usize::from).min(8) {
            scope.spawn(|| {
                while let Some(cut) = next() {
                    let failure = scenario.run_again(cut).err();
                    failures.lock().unwrap().extend(failure);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "with SALTERN_SEED={seed}:\n{}", failures.join("\n"));
}

/// Of all the faults at all the moments between two changes to the disks, the seed chooses one.
fn one_for_each_change(scenario: &Scenario, seed: u64) -> Vec<Cut<'_>> {
    let all = scenario.cuts(seed);
    // The ledger is written just before the file that it lists, and the two count as one change.
    let change = |cut: &Cut| outline(&cut.moment.live, &["blobs", "stamps", "rendered.cache", "ledger.json"]);
    let spans = all.chunk_by(|a, b| ptr::eq(a.moment, b.moment) || change(a) == change(b));
    spans.zip(0u64..).map(|(span, number)| span[draw((seed, number)) as usize % span.len()].clone()).collect()
}

fn all_that_differ(scenario: &Scenario, seed: u64) -> Vec<Cut<'_>> {
    let mut seen = HashSet::new();
    let is_new = |cut: &Cut| {
        let disks = scenario.disks_after(cut);
        seen.insert(draw((
            cut.victim,
            outline(&disks, &["blobs", "stamps", "rendered.cache"]),
            disks.keys().any(|path| is_draft(path)),
        )))
    };
    scenario.cuts(seed).into_iter().filter(is_new).collect()
}

/// Tells disks apart by their files, but for drafts and for what is at or below the ignored names.
fn outline(tree: &Tree, ignored: &[&str]) -> u64 {
    let is_ignored = |path: &Path| path.iter().any(|part| ignored.iter().any(|name| part == *name));
    let files = tree.iter().filter(|(path, _)| !is_draft(path) && !is_ignored(path));
    let files = files.filter_map(|(path, entry)| match entry {
        Entry::File(version) => Some((path, Some((version.modified, version.bytes.len())))),
        Entry::Link(_) => Some((path, None)),
        Entry::Folder { .. } => None,
    });
    draw(files.collect::<Vec<_>>())
}
