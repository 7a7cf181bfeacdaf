//! The store that a master runs on: its own SQLite, behind etcd whenever there are other masters.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use saltern_model::{NodeName, plan::Body};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{
    ETCD_GRACE, LOST_COMMITS, LostCommits, META, ROLLBACK, TICK,
    decide::{self, Comparison, Duty, Mark, MasterStatus, Own},
    log::{Head, Leader, Log, Position, Record, View, new_tag},
};
use crate::{
    Error,
    error::{Result, fail},
    lock,
    store::{Sqlite, Store, Write, is_local},
};

const MARK: &str = "local/mark";

/// As much of [`META`] as replication needs.
#[derive(Deserialize)]
struct Epoch {
    #[serde(default)]
    epoch: u64,
}

pub struct Replicated {
    pub local: Arc<dyn Store>,
    /// Held for each commit.
    term: Mutex<Option<Term>>,
    lease: Mutex<LeaseStatus>,
    version: AtomicU64,
}

/// A spell as leader, and etcd as this master last left it.
#[derive(Clone)]
struct Term {
    log: Arc<Log>,
    view: View,
}

/// What can be known without waiting for a commit.
#[derive(Clone, Default)]
struct LeaseStatus {
    is_alone: bool,
    term: Option<Term>,
    /// When etcd last showed this master as the leader.
    confirmed: Option<Instant>,
}

/// A whole store, for a new master.
#[derive(Serialize, Deserialize)]
pub struct FirstCopy {
    format: u32,
    record: Record,
    at: Position,
}

impl FirstCopy {
    pub fn into_writes(self) -> Result<Vec<Write>> {
        super::log::require_known(self.format).map(|()| writes(self.record, self.at))
    }
}

impl Replicated {
    pub fn open(state_dir: &Path) -> Result<Arc<Self>> {
        let local = Arc::new(Sqlite::open(&super::path(state_dir))?);
        let (count, store) = (local.lost_commits()?, Self::new(local)?);
        if count > 0 {
            // The next commit evens the counts out, so the finding is stored.
            store
                .local
                .commit(&[Write::put(LOST_COMMITS, &LostCommits { epoch: store.own()?.epoch, count })])?;
        }
        Ok(Arc::new(store))
    }

    pub fn new(local: Arc<dyn Store>) -> Result<Self> {
        let shared = Self { local, term: Mutex::default(), lease: Mutex::default(), version: 0.into() };
        lock(&shared.lease).is_alone = shared.own()?.decides_alone();
        Ok(shared)
    }

    pub fn own(&self) -> Result<Own> {
        let mark = self.local.read(MARK)?.unwrap_or_default();
        Ok(Own { epoch: self.local.require::<Epoch>(META)?.epoch, mark })
    }

    /// Rises with each change to a shared document.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn duty(&self) -> Duty {
        let lease = lock(&self.lease);
        match lease.confirmed {
            _ if lease.is_alone => Duty::Alone,
            Some(at) if at.elapsed() < ETCD_GRACE => Duty::Leading,
            _ => Duty::ReadOnly,
        }
    }

    /// As [`Replicated::duty`], once it is clear whether etcd is there right now.
    pub async fn settled_duty(&self) -> Duty {
        let asked = Some(Instant::now());
        while self.duty() == Duty::Leading && lock(&self.lease).confirmed < asked {
            tokio::time::sleep(TICK / 10).await;
        }
        self.duty()
    }

    pub fn status(&self, name: &NodeName) -> Result<MasterStatus> {
        let own = self.own()?;
        Ok(MasterStatus { name: name.clone(), duty: self.duty(), epoch: own.epoch, serial: own.serial() })
    }

    /// For the only master, which has nobody to share with.
    pub fn go_alone(&self) {
        let mut term = lock(&self.term);
        (*term, *lock(&self.lease)) = (None, LeaseStatus { is_alone: true, ..LeaseStatus::default() });
    }

    /// Keeps a master from deciding alone again in this epoch.
    pub fn give_way(&self) -> Result<()> {
        let _term = lock(&self.term);
        *lock(&self.lease) = LeaseStatus::default();
        let Own { epoch, mark } = self.own()?;
        self.local.commit(&[Write::put(MARK, &Mark { outranked_in: Some(epoch), ..mark })])
    }

    pub fn renew(&self) -> Result<()> {
        let Some(Term { log, view }) = lock(&self.lease).term.clone() else { return Ok(()) };
        view.leader.map_or(Ok(()), |leader| log.etcd.renew(leader.lease))
    }

    /// Keeps the lead, or takes it if that is allowed or `insists`. False: it is another master's.
    pub fn lead(&self, log: &Arc<Log>, name: &NodeName, insists: bool) -> Result<bool> {
        // Commits are not held up for an etcd that does not answer, nor when there is nothing to do.
        let (asked, seen) = (Instant::now(), log.look()?);
        {
            let mut lease = lock(&self.lease);
            let is_as_left = |term: &Term| term.view == seen && Arc::ptr_eq(&term.log, log);
            if lease.term.as_ref().is_some_and(is_as_left) && !seen.head.as_ref().is_some_and(Head::is_long) {
                lease.confirmed = lease.confirmed.max(Some(asked));
                return Ok(true);
            }
        }

        let mut term = lock(&self.term);
        let (mut view, own) = (log.look()?, self.own()?);
        let comparison = own.against(view.head.as_ref().map(|head| &head.at), name);
        let leader = view.leader.as_ref().map(|leader| &leader.name).filter(|_| !insists);
        if !decide::may_claim(comparison, leader, name) {
            (*term, *lock(&self.lease)) = (None, LeaseStatus::default());
            return Ok(false);
        }
        if term.as_ref().is_none_or(|term| term.view.leader != view.leader) {
            let Some(won) = log.claim(&view, name)? else { fail!("another master was quicker to lead") };
            view = won;
        }
        let mut held = Term { log: log.clone(), view };
        let head = held.view.head.clone();
        if comparison == Comparison::Prevails || head.as_ref().is_some_and(Head::is_long) {
            self.append(&mut held, self.whole()?, &[], Instant::now())?;
        } else if let Some(head) = head.filter(|head| head.at.by != *name) {
            // Every copy then shows who led last.
            let record = Record { after: Some(head.at.tag), ..Record::default() };
            self.append(&mut held, record, &[], Instant::now())?;
        }
        self.confirm(&held);
        *term = Some(held);
        Ok(true)
    }

    /// Makes this copy what etcd holds. Only a standby does: no ledger is loaded from it.
    pub fn catch_up(&self, log: &Log, head: &Head) -> Result<()> {
        let own = self.own()?;
        let record = log.since(own.mark.at.as_ref().filter(|_| !own.has_diverged()), head)?;
        self.adopt(FirstCopy { format: crate::store::FORMAT, record, at: head.at.clone() })
    }

    /// Likewise, for a copy from the leader.
    pub fn adopt(&self, FirstCopy { format, mut record, at }: FirstCopy) -> Result<()> {
        super::log::require_known(format)?;
        if record.after.is_none() {
            for key in self.whole()?.documents.into_keys() {
                record.documents.entry(key).or_insert(None);
            }
        }
        // Whatever this copy had lost, it now has from the others.
        let evidence = self.local.list(ROLLBACK)?.into_iter().map(|(key, _)| Write::delete(key));
        self.keep(&evidence.chain(writes(record, at)).collect::<Vec<_>>())
    }

    pub fn first_copy(&self) -> Result<FirstCopy> {
        let term = lock(&self.term);
        match self.own()?.mark.at.filter(|_| term.is_some()) {
            Some(at) => Ok(FirstCopy { format: crate::store::FORMAT, record: self.whole()?, at }),
            None => fail!("the leader does not share its store yet, since that takes etcd"),
        }
    }

    fn whole(&self) -> Result<Record> {
        let shared = self.local.list("")?.into_iter().filter(|(key, _)| !is_local(key));
        Ok(Record { after: None, documents: shared.map(|(key, value)| (key, Some(Body(value)))).collect() })
    }

    fn commit_shared(&self, writes: &[Write]) -> Result<()> {
        let mut term = lock(&self.term);
        if self.duty() == Duty::Alone || self.raises_epoch(writes)? {
            let mark = self.local.read::<Mark>(MARK)?.filter(|mark| !mark.ahead);
            let mark = mark.map(|mark| Write::put(MARK, &Mark { ahead: true, ..mark }));
            self.keep(&writes.iter().cloned().chain(mark).collect::<Vec<_>>())?;
            (*term, *lock(&self.lease)) = (None, LeaseStatus { is_alone: true, ..LeaseStatus::default() });
            return Ok(());
        }
        let deadline =
            lock(&self.lease).confirmed.map(|at| at + ETCD_GRACE).filter(|at| *at > Instant::now());
        let Some((held, deadline)) = term.as_mut().zip(deadline) else { return Err(read_only()) };
        let shared = writes.iter().filter(|write| !is_local(&write.key));
        let record = Record {
            after: held.view.head.as_ref().map(|head| head.at.tag.clone()),
            documents: shared.map(|write| (write.key.clone(), write.value.clone().map(Body))).collect(),
        };
        let appended = self.append(held, record, writes, deadline);
        match appended {
            Ok(()) => self.confirm(held),
            // An etcd that is full still shows this master as the leader, which it no longer is in effect.
            Err(Error::ReadOnly(_)) => (*term, *lock(&self.lease)) = (None, LeaseStatus::default()),
            Err(_) => {}
        }
        appended
    }

    /// Puts `record` in etcd, trying until `deadline`, and only then `writes` in this copy.
    fn append(&self, term: &mut Term, record: Record, writes: &[Write], deadline: Instant) -> Result<()> {
        let (own, Term { log, view }) = (self.own()?, term);
        let Some(Leader { name, .. }) = view.leader.clone() else { return Err(deposed()) };
        let serial = own.serial().max(view.head.as_ref().map_or(0, |head| head.at.serial)) + 1;
        let entry =
            log.prepare(view, Position { epoch: own.epoch, serial, tag: new_tag(), by: name }, &record)?;
        let appended = loop {
            match log.append(view, &entry) {
                Ok(appended) => break appended.ok_or_else(deposed)?,
                Err(full @ Error::ReadOnly(_)) => return Err(full),
                Err(error) if Instant::now() >= deadline => return Err(Error::ReadOnly(error.to_string())),
                Err(_) => std::thread::sleep(TICK / 2),
            }
        };
        let mark = Write::put(MARK, &Mark { at: Some(entry.head.at), ..Mark::default() });
        self.keep(&[writes, &[mark]].concat())?;
        *view = appended;
        Ok(())
    }

    fn confirm(&self, term: &Term) {
        *lock(&self.lease) =
            LeaseStatus { is_alone: false, term: Some(term.clone()), confirmed: Some(Instant::now()) };
    }

    /// A takeover or a restore. What follows it is this master's alone, until etcd has it.
    fn raises_epoch(&self, writes: &[Write]) -> Result<bool> {
        let meta = writes.iter().find(|write| write.key == META).and_then(|write| write.value.as_deref());
        match meta.and_then(|meta| serde_json::from_slice::<Epoch>(meta).ok()) {
            Some(meta) => Ok(meta.epoch > self.own()?.epoch),
            None => Ok(false),
        }
    }

    fn keep(&self, writes: &[Write]) -> Result<()> {
        self.local.commit(writes)?;
        self.version.fetch_add(1, Ordering::Release);
        Ok(())
    }
}

impl Store for Replicated {
    fn checkpoint(&self) -> Result<()> {
        self.local.checkpoint()
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.local.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.local.list(prefix)
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        if writes.iter().all(|write| is_local(&write.key)) {
            return self.local.commit(writes);
        }
        let has_workers = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        if self.duty() == Duty::Leading && Handle::try_current().is_ok_and(has_workers) {
            return tokio::task::block_in_place(|| self.commit_shared(writes));
        }
        self.commit_shared(writes)
    }
}

fn writes(record: Record, at: Position) -> Vec<Write> {
    let documents = record.documents.into_iter();
    let mark = Write::put(MARK, &Mark { at: Some(at), ..Mark::default() });
    documents.map(|(key, body)| Write { key, value: body.map(|body| body.0) }).chain([mark]).collect()
}

pub fn read_only() -> Error {
    Error::ReadOnly("etcd is down or full".into())
}

fn deposed() -> Error {
    Error::Failed("this master no longer leads, so it changed nothing: run this again".into())
}
