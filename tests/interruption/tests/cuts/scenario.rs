//! A recorded run, the cuts that could have ended it, and what must hold once it has been run again.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

use tempfile::TempDir;

use crate::{
    disk::{Loss, Synced, draw},
    trace::{self, Moment},
    tree::{self, Entry, Reader, Tree, is_draft},
};

const SYSTEM_FOLDERS: [&str; 6] =
    ["etc/systemd/system/multi-user.target.wants", "opt", "run", "srv", "usr/local/bin", "var/lib"];
/// An operator's files in a row are written as a batch.
const STATES: [(&str, &str); 2] = [
    ("top.sls", "base: {'*': [sites]}"),
    (
        "sites.sls",
        "{% for name in 'abc' %}\n/srv/{{ name }}.conf: {file.managed: [contents: text]}\n{% endfor %}",
    ),
];
/// The files that hold the cluster's keys, which must stay the same from the first mark on.
const CLUSTER_KEYS: [&str; 5] = [
    "etc/kubernetes/pki/ca.crt",
    "etc/kubernetes/pki/etcd/ca.crt",
    "etc/kubernetes/pki/sa.key",
    "etc/kubernetes/pki/controller-manager/signing-ca.key",
    "etc/kubernetes/encryption.yaml",
];
const NODE_KEY: &str = "var/lib/saltern/agent/key.json";

pub static BOOTSTRAP: LazyLock<Scenario> = LazyLock::new(|| {
    let folder = scratch();
    for host in ["first", "worker"] {
        let make = |path| fs::create_dir_all(folder.path().join("disks").join(host).join(path)).unwrap();
        SYSTEM_FOLDERS.into_iter().for_each(make);
    }
    let states = folder.path().join("disks/first/etc/saltern/states");
    fs::create_dir_all(&states).unwrap();
    STATES.into_iter().for_each(|(name, text)| fs::write(states.join(name), text).unwrap());
    Scenario::record("bootstrap", "first", &folder)
});

pub static RECONFIGURE: LazyLock<Scenario> =
    LazyLock::new(|| Scenario::record("reconfigure", "first", &holding(BOOTSTRAP.end())));

pub static JOIN: LazyLock<Scenario> = LazyLock::new(|| {
    let folder = holding(BOOTSTRAP.end());
    assert!(rehearsal("token", "first", folder.path()).status().unwrap().success());
    Scenario::record("join", "worker", &folder)
});

#[derive(Clone)]
pub struct Scenario {
    pub verb: &'static str,
    /// The host whose agent takes part. The master is on `first`.
    pub host: &'static str,
    token: Vec<u8>,
    start: Tree,
    pub moments: Vec<Moment>,
}

#[derive(Debug, Clone, Copy, Hash, PartialEq)]
pub enum Victim {
    Master,
    Agent,
    Both,
}

#[derive(Clone)]
pub struct Cut<'a> {
    pub moment: &'a Moment,
    synced: Arc<Synced>,
    pub victim: Victim,
    /// Without one the victim is killed, and its host stays on.
    pub loss: Option<Loss>,
}

impl Scenario {
    fn record(verb: &'static str, host: &'static str, folder: &TempDir) -> Self {
        let folder = &folder.path().canonicalize().unwrap();
        let start = Reader::default().tree(&folder.join("disks"));
        let moments = trace::record(rehearsal(verb, host, folder), folder);
        Self { verb, host, token: fs::read(folder.join("token")).unwrap_or_default(), start, moments }
    }

    pub fn end(&self) -> &Tree {
        &self.moments.last().unwrap().live
    }

    /// Each moment, with what had been synced by then.
    pub fn history(&self) -> impl Iterator<Item = (&Moment, Arc<Synced>)> {
        let mut synced = Synced::wholly(&self.start);
        self.moments.iter().map(move |moment| {
            let before = Arc::new(synced.clone());
            synced.pass(moment);
            (moment, before)
        })
    }

    /// Every fault at every moment.
    pub fn cuts(&self, seed: u64) -> Vec<Cut<'_>> {
        let mut cuts = Vec::new();
        for (number, (moment, synced)) in self.history().enumerate() {
            let losses = [Loss::Everything, Loss::Contents, Loss::Some(draw((seed, number)))];
            for victim in [Victim::Master, Victim::Agent, Victim::Both] {
                // On one host, the two lose power together.
                let losses = losses.into_iter().filter(|_| victim == Victim::Both || self.host != "first");
                let cut = |loss| Cut { moment, synced: synced.clone(), victim, loss };
                cuts.extend(losses.map(Some).chain([None]).map(cut));
            }
        }
        cuts
    }

    pub fn disks_after(&self, cut: &Cut) -> Tree {
        let hosts: &[&str] = match cut.victim {
            Victim::Master => &["first"],
            Victim::Agent => &[self.host],
            Victim::Both => &["first", self.host],
        };
        let live = &*cut.moment.live;
        cut.loss.map_or_else(|| live.clone(), |loss| cut.synced.after_power_cut(live, hosts, loss))
    }

    /// Runs the same command on the disks that the cut leaves.
    pub fn run_again(&self, cut: &Cut) -> Result<(), String> {
        let folder = holding(&self.disks_after(cut));
        fs::write(folder.path().join("token"), &self.token).unwrap();
        let mut command = rehearsal(self.verb, self.host, folder.path());
        command.arg("checked").args(match cut.victim {
            Victim::Master => Some("agent-survived"),
            Victim::Agent => Some("master-survived"),
            Victim::Both => None,
        });
        let output = command.output().unwrap();
        let verdict = match output.status.success() {
            true => self.compare(cut.moment, &Reader::default().tree(&folder.path().join("disks"))),
            false => Err(String::from_utf8_lossy(&output.stderr).trim_end().to_owned()),
        };
        verdict.map_err(|why| format!("{:?} cut {}, losing {:?}: {why}", cut.victim, cut.moment, cut.loss))
    }

    /// The host has the keys and the files that it has if nothing cuts the run.
    fn compare(&self, cut_at: &Moment, found: &Tree) -> Result<(), String> {
        let cluster_keys = CLUSTER_KEYS.into_iter().filter(|_| !cut_at.marks.is_empty());
        let node_key = cut_at.marks.contains("the node is enrolled").then_some(NODE_KEY);
        for key in cluster_keys.chain(node_key).map(|key| Path::new(self.host).join(key)) {
            if tree::bytes(found, &key) != tree::bytes(self.end(), &key) {
                return Err(format!("{} is another key", key.display()));
            }
        }
        let (expected, found) = (lasting_files(self.end()), lasting_files(found));
        let (lacking, extra): (Vec<&PathBuf>, Vec<&PathBuf>) =
            expected.symmetric_difference(&found).partition(|path| expected.contains(**path));
        match lacking.is_empty() && extra.is_empty() {
            true => Ok(()),
            false => Err(format!("the disks lack {lacking:?}, and have {extra:?} too")),
        }
    }
}

/// What is made anew if it is lost, or is there only some of the time.
pub fn is_expendable(path: &Path) -> bool {
    let names = [
        "run",
        "blobs",
        "stamps",
        "rendered.cache",
        "outbox.json",
        "store.db-wal",
        "store.db-journal",
        "store.commits",
    ];
    !is_draft(path) && path.iter().any(|part| names.iter().any(|name| part == *name))
}

pub fn lasting_files(tree: &Tree) -> BTreeSet<&PathBuf> {
    let files = tree.iter().filter(|(_, entry)| !matches!(entry, Entry::Folder { .. }));
    files.map(|(path, _)| path).filter(|path| !is_expendable(path)).collect()
}

/// In memory where that can be, since what a sync really does plays no part here.
fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

fn holding(disks: &Tree) -> TempDir {
    let folder = scratch();
    tree::write(disks, &folder.path().join("disks"));
    folder
}

fn rehearsal(verb: &str, host: &str, folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rehearsal"));
    command.arg(verb).current_dir(folder).stdin(Stdio::null()).env_clear();
    command.env("PATH", concat!(env!("CARGO_MANIFEST_DIR"), "/stand-ins:/usr/bin:/bin"));
    command.env("DISK", folder.join("disks").join(host));
    command
}
