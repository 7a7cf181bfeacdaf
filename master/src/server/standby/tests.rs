//! Masters' stores against an etcd in memory.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
};

use saltern_api::Revision;
use saltern_model::{NodeName, Secret};
use saltern_states::Tree;

use super::takeover;
use crate::{
    Error,
    error::{Result, fail},
    ledger::{Meta, revision_key},
    lock, mirror,
    store::{
        META, Sqlite, Store, Write,
        decide::{Comparison, Duty, MasterStatus},
        kv::{Change, Expected, KeyValue},
        log::Log,
        replicated::Replicated,
        seal::Seal,
    },
};

#[derive(Default)]
struct Memory {
    keys: Mutex<BTreeMap<String, Vec<u8>>>,
    /// How many transactions from now on go through without being answered.
    unanswered: Mutex<u32>,
    is_full: Mutex<bool>,
}

impl KeyValue for Memory {
    fn range(&self, from: &str, until: &str, _: bool) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(lock(&self.keys).clone().into_iter().filter(|(key, _)| (from..until).contains(&&**key)).collect())
    }

    fn swap(&self, expected: &[Expected], changes: &[Change]) -> Result<bool> {
        if *lock(&self.is_full) {
            return Err(Error::ReadOnly("etcd is out of space".into()));
        }
        let mut keys = lock(&self.keys);
        if expected.iter().any(|(key, value)| keys.get(*key).map(Vec::as_slice) != *value) {
            return Ok(false);
        }
        for change in changes {
            match *change {
                Change::Put { key, value, .. } => {
                    assert!(value.len() < 1 << 20, "etcd would refuse {key}");
                    keys.insert(key.into(), value.into());
                }
                Change::Delete { from, until } => keys.retain(|key, _| !(from..until).contains(&&**key)),
            }
        }
        let mut unanswered = lock(&self.unanswered);
        if *unanswered > 0 {
            *unanswered -= 1;
            fail!("timed out");
        }
        Ok(true)
    }

    fn grant(&self) -> Result<i64> {
        Ok(i64::from_be_bytes(saltern_wire::random()))
    }

    fn renew(&self, _: i64) -> Result<()> {
        Ok(())
    }
}

struct Peer {
    name: NodeName,
    store: Replicated,
    log: Arc<Log>,
    directory: tempfile::TempDir,
}

impl Peer {
    fn new(name: &str, etcd: &Arc<Memory>, first: &[Write]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store.db");
        Sqlite::create(&path, first).unwrap();
        let store = Replicated::new(Arc::new(Sqlite::open(&path).unwrap())).unwrap();
        let log = Arc::new(Log { etcd: etcd.clone(), seal: Seal::new(&Secret::new("root")) });
        Self { name: name.parse().unwrap(), store, log, directory }
    }

    fn leads(&self) -> bool {
        self.store.lead(&self.log, &self.name, false).unwrap()
    }

    fn comparison(&self) -> Comparison {
        self.store
            .own()
            .unwrap()
            .against(self.log.look().unwrap().head.map(|head| head.at).as_ref(), &self.name)
    }

    fn catch_up(&self) {
        assert_eq!(self.comparison(), Comparison::Behind);
        self.store.catch_up(&self.log, &self.log.look().unwrap().head.unwrap()).unwrap();
        assert_eq!(self.comparison(), Comparison::Current);
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        self.store.commit(&[Write::put(key, &value)])
    }

    fn get(&self, key: &str) -> Option<String> {
        self.store.local.read(key).unwrap()
    }

    fn raise_epoch(&self, epoch: u64) {
        self.store.commit(&[Write::put(META, &Meta { epoch, ..Meta::default() })]).unwrap();
    }
}

/// `a` leads, and `b` has its first copy.
fn pair() -> (Arc<Memory>, Peer, Peer) {
    let etcd = Arc::<Memory>::default();
    let a = Peer::new("a", &etcd, &[Write::put(META, &Meta::default()), Write::put("keys", &"PRIVATE KEY")]);
    assert_eq!(a.store.duty(), Duty::Alone);
    assert!(a.store.first_copy().is_err() && a.leads());
    let b = Peer::new("b", &etcd, &a.store.first_copy().unwrap().into_writes().unwrap());
    (etcd, a, b)
}

fn expire_lease(etcd: &Memory) {
    lock(&etcd.keys).remove("/saltern/leader").unwrap();
}

#[test]
fn what_is_sealed_opens_only_whole_under_its_name_and_key() {
    let (seal, text) = (Seal::new(&Secret::new("root")), "correct horse");
    let open = |seal: &Seal, name, sealed: &[u8]| seal.open::<String>(name, sealed).unwrap();
    let sealed = seal.close("here", &text).unwrap();
    assert_eq!(open(&seal, "here", &sealed).as_deref(), Some(text));
    assert!(!String::from_utf8_lossy(&sealed).contains("horse"));
    assert_ne!(sealed, seal.close("here", &text).unwrap());
    assert_eq!(open(&seal, "there", &sealed), None);
    assert_eq!(open(&Seal::new(&Secret::new("other")), "here", &sealed), None);
    for at in 0..sealed.len() {
        let mut damaged = sealed.clone();
        damaged[at] ^= 1;
        assert_eq!((open(&seal, "here", &damaged), open(&seal, "here", &sealed[..at])), (None, None));
    }
}

#[test]
fn a_standby_follows_all_but_the_job_history() {
    let (_etcd, a, b) = pair();
    for (key, value) in [("node/x", "1"), ("node/y", "2"), ("node/x", "3"), ("job/1", "4")] {
        a.put(key, value).unwrap();
    }
    a.store.commit(&[Write::delete("node/y")]).unwrap();
    b.catch_up();
    assert_eq!(["node/x", "node/y", "job/1"].map(|key| b.get(key)), [Some("3".into()), None, None]);
    assert!(matches!(b.put("node/x", "5"), Err(Error::ReadOnly(_))));
}

#[test]
fn only_a_current_copy_wins_and_a_deposed_leader_cannot_write() {
    let (etcd, a, b) = pair();
    assert!(!b.leads(), "the lease still runs");
    a.put("node/x", "1").unwrap();
    expire_lease(&etcd);
    assert!(!b.leads(), "it is behind");
    b.catch_up();
    assert!(b.leads());
    assert_eq!(a.store.duty(), Duty::Leading, "it has not noticed");
    assert!(a.put("node/x", "2").unwrap_err().to_string().contains("no longer leads"));
    assert_eq!((a.get("node/x"), a.leads()), (Some("1".into()), false));
    a.catch_up();
    assert!(!a.leads() && b.leads());
}

#[test]
fn a_commit_whose_answer_was_lost_counts_once() {
    let (etcd, a, b) = pair();
    *lock(&etcd.unanswered) = 1;
    a.put("node/x", "1").unwrap();
    b.catch_up();
    assert_eq!((b.get("node/x"), b.store.own().unwrap().serial()), (Some("1".into()), 2));
    assert!(a.leads());
}

#[test]
fn large_documents_go_in_parts_and_a_long_log_is_folded() {
    let (etcd, a, b) = pair();
    a.put("gone", "soon").unwrap();
    b.catch_up();
    let noise: String = (0..1200).map(|_| hex::encode(saltern_wire::random::<1024>())).collect();
    a.put("release/x", &noise).unwrap();
    a.store.commit(&[Write::delete("gone")]).unwrap();
    assert!(a.leads());
    assert!(
        lock(&etcd.keys).keys().filter_map(|key| key.split('/').nth(3)).all(|serial| serial.ends_with("05"))
    );
    b.catch_up();
    assert!(b.get("release/x") == Some(noise) && b.get("gone").is_none());
}

#[test]
fn a_higher_epoch_wins_over_a_longer_history() {
    let (_etcd, a, b) = pair();
    for value in ["1", "2", "3"] {
        a.put("token/lost", value).unwrap();
    }
    b.raise_epoch(7);
    b.put("token/kept", "4").unwrap();
    assert_eq!(b.store.duty(), Duty::Alone);
    assert!(b.leads() && !a.leads());
    assert_eq!(b.store.duty(), Duty::Leading);
    a.catch_up();
    assert_eq!((a.get("token/lost"), a.get("token/kept")), (None, Some("4".into())));
}

#[test]
fn of_two_in_one_epoch_the_second_to_reach_etcd_gives_way() {
    let (_etcd, a, b) = pair();
    for peer in [&a, &b] {
        peer.raise_epoch(7);
        peer.put("by", peer.name.as_str()).unwrap();
    }
    assert!(b.leads() && !a.leads());
    a.store.give_way().unwrap();
    assert!(!a.store.own().unwrap().decides_alone());
    a.catch_up();
    assert_eq!(a.get("by"), Some("b".into()));
}

#[test]
fn an_etcd_that_went_back_in_time_or_lost_all_is_filled_again() {
    let (etcd, a, b) = pair();
    let snapshot = lock(&etcd.keys).clone();
    for (restored, value) in [(snapshot, "1"), (BTreeMap::new(), "2")] {
        a.put("node/x", value).unwrap();
        *lock(&etcd.keys) = restored;
        assert!(a.leads());
        b.catch_up();
        assert_eq!(b.get("node/x"), Some(value.into()));
    }
}

#[test]
fn what_an_only_master_decided_survives_sharing_again() {
    let (_etcd, a, b) = pair();
    a.store.go_alone();
    a.put("node/x", "1").unwrap();
    assert!(a.store.own().unwrap().decides_alone() && a.leads());
    b.catch_up();
    assert_eq!(b.get("node/x"), Some("1".into()));
}

#[test]
fn without_etcd_the_newest_copy_serves_and_only_it_may_take_over() {
    let standing =
        |name: &str, duty, epoch, serial| MasterStatus { name: name.parse().unwrap(), duty, epoch, serial };
    let ranked = [
        standing("d", Duty::Alone, 2, 1),
        standing("c", Duty::Leading, 1, 5),
        standing("b", Duty::ReadOnly, 1, 6),
        standing("a", Duty::ReadOnly, 1, 5),
        standing("b", Duty::ReadOnly, 1, 5),
    ];
    assert!(ranked.windows(2).all(|pair| pair[0].outranks(&pair[1]) && !pair[1].outranks(&pair[0])));
    assert!(takeover::check(&ranked[4], &ranked[3..4]).is_ok());
    assert!(takeover::check(&ranked[3], &ranked[2..3]).unwrap_err().to_string().contains("newer copy"));
    assert!(takeover::check(&ranked[2], &ranked[1..2]).unwrap_err().to_string().contains("c leads"));
}

#[test]
fn a_standby_mirrors_the_operators_files_and_moves_edits_aside() {
    let (_etcd, a, b) = pair();
    let (store, etc) = (&*b.store.local, b.directory.path());
    let read = |path: &str| fs::read_to_string(etc.join(path)).ok();
    let share = |number, states: &[(&str, &str)]| {
        let revision = Revision { number, text: format!("name: v{number}"), ..Revision::default() };
        let meta = Write::put(META, &Meta { revision: number, ..Meta::default() });
        a.store.commit(&[meta, Write::put(revision_key(number), &revision)]).unwrap();
        mirror::record_trees(&a.store, &[states.iter().copied().collect(), Tree::default()]).unwrap();
        b.catch_up();
        mirror::mirror_config(store, etc, true).and(mirror::mirror_trees(store, etc, false)).unwrap();
    };
    share(1, &[("top.sls", "1"), ("web/init.sls", "1")]);
    share(2, &[("top.sls", "2"), ("web", "now a file")]);
    assert_eq!([read("cluster.yaml"), read("states/top.sls")], [Some("name: v2".into()), Some("2".into())]);
    assert_eq!(mirror::edited(store, etc).unwrap(), None);

    for path in ["cluster.yaml", "states/top.sls"] {
        fs::write(etc.join(path), "mine").unwrap();
    }
    share(3, &[("top.sls", "2"), ("web", "now a file")]);
    assert_eq!(
        [read("cluster.yaml.edited-1"), read("states/top.sls")],
        [Some("mine".into()), Some("mine".into())]
    );
    assert_eq!(mirror::edited(store, etc).unwrap(), Some("states"));
    mirror::mirror_trees(store, etc, true).unwrap();
    assert_eq!(
        [read("states.edited-1/top.sls"), read("states/top.sls")],
        [Some("mine".into()), Some("2".into())]
    );
}

#[test]
fn a_full_etcd_makes_the_leader_read_only_until_there_is_room() {
    let (etcd, a, _b) = pair();
    *lock(&etcd.is_full) = true;
    assert!(matches!(a.put("token", "x"), Err(Error::ReadOnly(_))));
    assert!(a.store.lead(&a.log, &a.name, false).is_err());
    assert_eq!((a.store.duty(), a.get("token")), (Duty::ReadOnly, None));
    *lock(&etcd.is_full) = false;
    assert!(a.leads() && a.put("token", "x").is_ok());
}

#[test]
fn a_standby_that_cannot_find_etcd_takes_the_leaders_copy_whole() {
    let (_etcd, a, b) = pair();
    a.put("token", "x").unwrap();
    a.store.commit(&[Write::delete("keys")]).unwrap();
    b.store.adopt(a.store.first_copy().unwrap()).unwrap();
    assert_eq!(
        (b.get("token").as_deref(), b.get("keys"), b.comparison()),
        (Some("x"), None, Comparison::Current)
    );
}

#[test]
fn a_read_only_master_has_only_a_head_start_and_only_if_it_lacks_nothing() {
    let standing = |duty, epoch, serial| MasterStatus { name: "a".parse().unwrap(), duty, epoch, serial };
    let standby = standing(Duty::ReadOnly, 1, 7);
    assert!(standing(Duty::ReadOnly, 1, 7).precedes(&standby, true));
    assert!(!standing(Duty::ReadOnly, 1, 7).precedes(&standby, false));
    assert!(!standing(Duty::ReadOnly, 1, 6).precedes(&standby, true));
    assert!(standing(Duty::Alone, 2, 0).precedes(&standby, false));
}
