//! What each release stored opens whole. A store in `releases/` is that of a lab with `cp1` and `w1`,
//! packed with zstd. Add one for each release, and never change one.

use std::{fs, path::Path, sync::Arc};

use saltern_api::{Revision, Summary};
use saltern_wire::job::Event;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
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

#[test]
fn the_store_of_each_release_opens_whole() {
    let stores = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/releases")).unwrap();
    for packed in stores {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        fs::write(&path, zstd::decode_all(&fs::read(packed.unwrap().path()).unwrap()[..]).unwrap()).unwrap();
        let store = Arc::new(Sqlite::open(&path).unwrap());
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
