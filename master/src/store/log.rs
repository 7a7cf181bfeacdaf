//! The store as etcd holds it: one record of the whole, then one for each commit since.
//!
//! | Key | Holds |
//! |---|---|
//! | `/saltern/head` | Which record is the last. A record counts only once the head has named it |
//! | `/saltern/leader` | Who may write, under that master's lease |
//! | `/saltern/log/SERIAL/TAG/PART` | A sealed record, in parts that each fit a request |

use std::{collections::BTreeMap, sync::Arc};

use saltern_model::{Digest, NodeName, plan::Body};
use serde::{Deserialize, Serialize};

use super::{
    kv::{Change, KeyValue},
    seal::Seal,
};
use crate::{
    error::{Result, fail},
    store::FORMAT,
};

const HEAD: &str = "/saltern/head";
const LEADER: &str = "/saltern/leader";
const RECORDS: &str = "/saltern/log/";
/// etcd takes requests of up to 1.5 MiB.
const PART_BYTES: usize = 512 << 10;
/// Commits are folded into a new whole record once they outweigh both the last one and this.
const TAIL_BYTES: usize = 1 << 20;

/// A point in the store's history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    pub serial: u64,
    /// Random: it tells apart histories that reached the same serial by different ways.
    pub tag: String,
    pub by: NodeName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The store's, as the leader that wrote this knew it.
    format: u32,
    pub at: Position,
    /// The serial of the whole record.
    base: u64,
    base_bytes: usize,
    tail_bytes: usize,
}

impl Head {
    pub fn is_long(&self) -> bool {
        self.tail_bytes > self.base_bytes.max(TAIL_BYTES)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The tag of the record before. `None`: this is the whole store.
    pub after: Option<String>,
    /// `None` deletes the key.
    pub documents: BTreeMap<String, Option<Body>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    pub name: NodeName,
    pub lease: i64,
}

/// The head and the leader as of one moment, with the bytes that a write on that basis expects.
#[derive(Clone, Default, PartialEq)]
pub struct View {
    pub head: Option<Head>,
    pub leader: Option<Leader>,
    head_bytes: Option<Vec<u8>>,
    leader_bytes: Option<Vec<u8>>,
}

/// A record, ready to be sent as often as it takes.
pub struct Entry {
    pub head: Head,
    head_bytes: Vec<u8>,
    sealed: Vec<u8>,
}

pub struct Log {
    pub etcd: Arc<dyn KeyValue>,
    pub seal: Seal,
}

impl Log {
    /// What no master of this cluster wrote counts as absent, and is written over.
    pub fn look(&self) -> Result<View> {
        let mut found: BTreeMap<_, _> = self.etcd.range(HEAD, RECORDS, false)?.into_iter().collect();
        let (head_bytes, leader_bytes) = (found.remove(HEAD), found.remove(LEADER));
        let head: Option<Head> = self.seal.open(HEAD, head_bytes.as_deref().unwrap_or_default())?;
        head.iter().try_for_each(|head| require_known(head.format))?;
        Ok(View {
            head,
            leader: self.seal.open(LEADER, leader_bytes.as_deref().unwrap_or_default())?,
            head_bytes,
            leader_bytes,
        })
    }

    /// Takes the lead, unless anything has changed since `view`.
    pub fn claim(&self, view: &View, name: &NodeName) -> Result<Option<View>> {
        let leader = Leader { name: name.clone(), lease: self.etcd.grant()? };
        let bytes = self.seal.close(LEADER, &leader)?;
        let won =
            self.swap(view, &[Change::Put { key: LEADER, value: &bytes, lease: Some(leader.lease) }])?;
        Ok(won.then(|| View { leader: Some(leader), leader_bytes: Some(bytes), ..view.clone() }))
    }

    pub fn prepare(&self, view: &View, at: Position, record: &Record) -> Result<Entry> {
        let sealed = self.seal.close(&name(at.serial, &at.tag), record)?;
        let head = match view.head.as_ref().filter(|_| record.after.is_some()) {
            Some(head) => Head { format: FORMAT, at, tail_bytes: head.tail_bytes + sealed.len(), ..*head },
            None => Head { format: FORMAT, base: at.serial, base_bytes: sealed.len(), tail_bytes: 0, at },
        };
        Ok(Entry { head_bytes: self.seal.close(HEAD, &head)?, head, sealed })
    }

    /// Appends for the leader of `view`. `None` if it has been deposed.
    pub fn append(&self, view: &View, entry: &Entry) -> Result<Option<View>> {
        let Entry { head, head_bytes, sealed } = entry;
        let (count, oldest) = (sealed.len().div_ceil(PART_BYTES), start(head.base));
        for (number, value) in sealed.chunks(PART_BYTES).enumerate() {
            let key = format!("{}/{number:06}", name(head.at.serial, &head.at.tag));
            let mut changes = vec![Change::Put { key: &key, value, lease: None }];
            if number + 1 == count {
                changes.push(Change::Put { key: HEAD, value: head_bytes, lease: None });
                changes.push(Change::Delete { from: RECORDS, until: &oldest });
            }
            if !self.swap(view, &changes)? {
                // An earlier try whose answer was lost may have gone through.
                if self.look()?.head.as_ref() == Some(head) {
                    break;
                }
                return Ok(None);
            }
        }
        Ok(Some(View { head: Some(head.clone()), head_bytes: Some(head_bytes.clone()), ..view.clone() }))
    }

    /// All that leads from `own` to the head, as one record: the whole store, if nothing less does.
    pub fn since(&self, own: Option<&Position>, head: &Head) -> Result<Record> {
        let near = own.filter(|own| (head.base..head.at.serial).contains(&own.serial));
        if let Some(own) = near
            && let Some(record) = self.trace(own.serial + 1, Some(&own.tag), head)?
        {
            return Ok(record);
        }
        match self.trace(head.base, None, head)? {
            Some(record) => Ok(record),
            None => {
                fail!("the masters' records in etcd are incomplete: if that lasts, run `saltern takeover`")
            }
        }
    }

    /// Goes back from the head to `first`, which must come after the record tagged `after`.
    fn trace(&self, first: u64, after: Option<&String>, head: &Head) -> Result<Option<Record>> {
        let mut sealed = BTreeMap::<String, Vec<u8>>::new();
        for (key, part) in self.etcd.range(&start(first), &start(head.at.serial + 1), true)? {
            sealed.entry(key.rsplit_once('/').unwrap_or_default().0.into()).or_default().extend(part);
        }
        let mut sum = Record { after: Some(head.at.tag.clone()), ..Record::default() };
        for serial in (first..=head.at.serial).rev() {
            let name = name(serial, sum.after.as_deref().unwrap_or_default());
            let Some(mut record) =
                self.seal.open::<Record>(&name, &sealed.remove(&name).unwrap_or_default())?
            else {
                return Ok(None);
            };
            record.documents.extend(sum.documents);
            sum = record;
        }
        Ok((sum.after.as_ref() == after).then_some(sum))
    }

    fn swap(&self, view: &View, changes: &[Change]) -> Result<bool> {
        self.etcd.swap(&[(LEADER, view.leader_bytes.as_deref()), (HEAD, view.head_bytes.as_deref())], changes)
    }
}

/// A master that led with a store that it only partly understands would drop the rest.
pub fn require_known(format: u32) -> Result<()> {
    if format > FORMAT {
        fail!(
            "the masters' store has format {format}, and this saltern knows only up to {FORMAT}: give it the \
             leader's release with `saltern upgrade --binary`"
        );
    }
    Ok(())
}

pub fn new_tag() -> String {
    Digest(saltern_wire::random()).short()
}

fn start(serial: u64) -> String {
    format!("{RECORDS}{serial:020}")
}

fn name(serial: u64, tag: &str) -> String {
    format!("{}/{tag}", start(serial))
}
