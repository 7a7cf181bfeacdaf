//! What each release stored opens whole. The files in `releases/` are from labs with `cp1` and `w1`:
//! stores packed with zstd, a backup, an audit trail and a token. Add some for each release, and never
//! change one.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use saltern_api::{Revision, Summary};
use saltern_wire::{Token, job::Event};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Rebuild,
    archive::{self, Identities},
    audit,
    keys::Keys,
    ledger::{Ledger, Meta, Release, StoredNode},
    pki::tokens,
    store::{self, Sqlite, Store},
};

/// Whether `now` has all that `then` had. It may have gained fields.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

fn assert_whole<T: Serialize + DeserializeOwned>(store: &dyn Store, prefix: &str) {
    let documents = store.list(prefix).unwrap();
    assert!(!documents.is_empty(), "nothing is under {prefix}");
    for (key, bytes) in documents {
        let now = serde_json::to_value(store::decode::<T>(&key, &bytes).unwrap()).unwrap();
        assert!(covers(&now, &store::decode(&key, &bytes).unwrap()), "{key} has lost something");
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/releases").join(name)
}

pub fn open(packed: &Path) -> (TempDir, Arc<Sqlite>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    fs::write(&path, zstd::decode_all(&fs::read(packed).unwrap()[..]).unwrap()).unwrap();
    (folder, Arc::new(Sqlite::open(&path).unwrap()))
}

#[test]
fn the_store_of_each_release_opens_whole() {
    let files = fs::read_dir(fixture("")).unwrap().map(|file| file.unwrap().path());
    for packed in files.filter(|path| path.to_string_lossy().ends_with(".db.zst")) {
        let (_folder, store) = open(&packed);
        assert_whole::<Meta>(&*store, "meta");
        assert_whole::<Keys>(&*store, "keys");
        assert_whole::<Revision>(&*store, "config/");
        assert_whole::<StoredNode>(&*store, "node/");
        assert_whole::<Release>(&*store, "release/");
        assert_whole::<tokens::Stored>(&*store, "token/");
        assert_whole::<Summary>(&*store, "job/");
        assert_whole::<Vec<Event>>(&*store, "results/");

        let ledger = Ledger::load(store).unwrap();
        let state = ledger.read();
        assert_eq!(state.records.keys().map(ToString::to_string).collect::<Vec<_>>(), ["cp1", "w1"]);
        state.pillar_keys().unwrap();
    }
}

#[test]
fn an_upgrade_and_a_reboot_that_0_1_began_are_found_where_they_stopped() {
    let (_folder, store) = open(&fixture("0.1-upgrade.db.zst"));
    let meta = Ledger::load(store).unwrap().read().meta.clone();
    let upgrade = meta.upgrade.unwrap();
    assert_eq!(upgrade.former, meta.bundles);
    // etcd is new, and so is cp1's API server. The API servers' default and the other two parts are not.
    let is_new: Vec<_> = upgrade.bundles().map(|id| id != meta.bundles["amd64"]).collect();
    assert_eq!(is_new, [true, false, true, false, false]);

    let (_folder, store) = open(&fixture("0.1-reboot.db.zst"));
    let reboot = Ledger::load(store).unwrap().read().meta.reboot.clone().unwrap();
    let left: Vec<_> = reboot.left.iter().map(|(name, boot)| (name.as_str(), boot.is_some())).collect();
    assert_eq!(left, [("w1", true)]);
}

#[test]
fn a_backup_by_0_1_is_ready_to_restore_and_is_known_as_its_clusters_own() {
    let (path, mut snapshot) = (fixture("0.1.backup"), Vec::new());
    let archive = archive::read(&path, &Identities::default(), &mut snapshot).unwrap();
    let contents = &archive.contents;
    assert_eq!(contents.about.bundles(), "the bundle of Kubernetes 1.33.4 with etcd 3.5.16");
    assert_eq!((contents.trees.files(), snapshot.len()), (1, 589_856));

    let first: StoredNode = store::decode("", &contents.store["node/cp1"]).unwrap();
    let config = saltern_pillar::config::parse("cluster.yaml", &contents.config).unwrap().config;
    let rebuild = Rebuild::new(&archive, &contents.config, config, None, &first.record.facts).unwrap();
    assert_eq!((&rebuild.name, &rebuild.entry.pod_cidrs), (&first.name, &first.entry.pod_cidrs));
    let outline = rebuild.outline().join("\n");
    assert!(outline.contains("admits these nodes: w1. Any that was removed after the backup"), "{outline}");

    let keys: Keys = store::decode("", &contents.store["keys"]).unwrap();
    archive::check_destination(&path, keys.fingerprint().unwrap()).unwrap();
}

#[test]
fn the_audit_trail_of_0_1_is_read_whole() {
    let (folder, text) =
        (tempfile::tempdir().unwrap(), fs::read_to_string(fixture("0.1-audit.log")).unwrap());
    fs::write(folder.path().join("audit.log"), &text).unwrap();
    let entries = audit::read(folder.path()).unwrap();
    assert_eq!(entries.len(), text.lines().count());
    for (entry, line) in entries.iter().zip(text.lines()) {
        assert!(
            covers(&serde_json::to_value(entry).unwrap(), &serde_json::from_str(line).unwrap()),
            "{line}"
        );
    }
}

#[test]
fn a_token_by_0_1_fits_the_store_that_issued_it() {
    let text = fs::read_to_string(fixture("0.1-token.txt")).unwrap();
    let token: Token = text.parse().unwrap();
    assert_eq!(
        (token.to_string().as_str(), token.masters[0].to_string().as_str()),
        (text.trim(), "192.0.2.11:4506")
    );

    let (_folder, store) = open(&fixture("0.1-upgrade.db.zst"));
    let ledger = Ledger::load(store).unwrap();
    assert_eq!(token.ca, ledger.read().keys.fingerprint().unwrap());
    let stored: Value = ledger.store.require(&format!("token/{}", token.proof().id)).unwrap();
    assert_eq!(stored["hash"], saltern_model::Digest::of(token.proof().secret).to_string());
}
