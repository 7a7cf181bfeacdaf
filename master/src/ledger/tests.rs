use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use saltern_model::Plan;
use tempfile::TempDir;

use super::*;
use crate::store::Sqlite;

/// A store that counts its commits, and can refuse them.
struct Watched {
    store: Sqlite,
    commits: AtomicUsize,
    is_full: AtomicBool,
}

impl Store for Watched {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.store.list(prefix)
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        if self.is_full.load(SeqCst) {
            return Err(Error::Failed("the disk is full".into()));
        }
        self.commits.fetch_add(1, SeqCst);
        self.store.commit(writes)
    }
}

fn fleet(size: usize) -> (Arc<Ledger>, Arc<Watched>, Vec<NodeName>, TempDir) {
    let directory = TempDir::new().unwrap();
    crate::initialize(directory.path()).unwrap();
    let store = Sqlite::open(&crate::store_path(directory.path())).unwrap();
    let names: Vec<NodeName> = (0..size).map(|number| format!("w{number}").parse().unwrap()).collect();
    let node = |name: &NodeName| {
        let stored = StoredNode { name: name.clone(), entry: Entry::default(), record: Record::default() };
        Write::put(node_key(name), &stored)
    };
    store.commit(&names.iter().map(node).collect::<Vec<_>>()).unwrap();
    let store = Arc::new(Watched { store, commits: 0.into(), is_full: false.into() });
    (Arc::new(Ledger::load(store.clone()).unwrap()), store, names, directory)
}

fn draft(id: &str) -> Draft {
    let plan = Plan { states: vec![saltern_model::State::implied("test", "nop", id)], ..Plan::default() };
    Release { plan, profiles: BTreeMap::new(), answers: Default::default() }.draft()
}

/// Releases a plan to each node, all queued while another writer is busy.
async fn publish_all(ledger: &Arc<Ledger>, names: &[NodeName], id: &str) -> Vec<Result<u64>> {
    let publish =
        async |name: &NodeName| ledger.publish(name, draft(id)).await.map(|generation| generation.serial);
    let mut all: Vec<_> = names.iter().map(|name| Box::pin(publish(name))).collect();
    let mut early = Vec::new();
    {
        let _busy = ledger.write();
        all.retain_mut(|one| futures::FutureExt::now_or_never(one).map(|done| early.push(done)).is_none());
    }
    early.into_iter().chain(join_all(all).await).collect()
}

#[tokio::test]
async fn many_releases_share_few_commits_and_each_is_durable_when_it_returns() {
    let (ledger, store, names, _directory) = fleet(100);
    for (id, serial, most_commits) in [("a", 1, 2), ("a", 1, 0), ("b", 2, 2)] {
        assert!(publish_all(&ledger, &names, id).await.into_iter().all(|got| got.unwrap() == serial));
        assert!(store.commits.swap(0, SeqCst) <= most_commits);
        let restarted = Ledger::load(store.clone()).unwrap();
        assert!(restarted.read().records == ledger.read().records);
        assert!(names.iter().all(|name| restarted.release(name).unwrap().unwrap().plan.states[0].id == id));
    }
}

#[tokio::test]
async fn a_commit_that_fails_releases_nothing() {
    let (ledger, store, names, _directory) = fleet(5);
    store.is_full.store(true, SeqCst);
    assert!(publish_all(&ledger, &names, "a").await.iter().all(Result::is_err));
    assert!(ledger.read().records.values().all(|record| record.released.is_none()));
}

#[test]
fn the_indexes_follow_a_node_that_changes_or_goes() {
    let (ledger, _store, names, _directory) = fleet(2);
    let (mut writer, name) = (ledger.write(), &names[0]);
    for (key, role) in [("old", Role::Etcd), ("new", Role::Worker)] {
        let key = Digest::of(key);
        writer.update_node(name, |entry, record| (entry.roles, record.key) = ([role].into(), key)).unwrap();
        assert_eq!(writer.holder_of(key), Some(name));
        assert_eq!(writer.with_role(role).count(), 1);
    }
    assert_eq!((writer.holder_of(Digest::of("old")), writer.with_role(Role::Etcd).count()), (None, 0));
    writer.forget_node(name).unwrap();
    assert_eq!((writer.holder_of(Digest::of("new")), writer.with_role(Role::Worker).count()), (None, 0));
}

#[test]
fn a_writer_that_comes_between_two_reads_of_one_thread_stops_neither() {
    let (ledger, _, names, _directory) = fleet(1);
    let (done, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let refreshes = |state: &State| state.records[&names[0]].refreshes;
        let seen = std::thread::scope(|scope| {
            let first = ledger.read();
            scope.spawn(|| ledger.write().update_node(&names[0], |_, record| record.refreshes = 7).unwrap());
            while ledger.state.try_read().is_some() {
                std::thread::yield_now();
            }
            [refreshes(&first), refreshes(&ledger.read())]
        });
        done.send((seen, refreshes(&ledger.read()))).unwrap();
    });
    assert_eq!(outcome.recv_timeout(std::time::Duration::from_secs(30)), Ok(([0, 0], 7)));
}
