//! The changes that a job makes to every node. Those that arrive while the store is busy share its
//! next commit, so thousands of nodes cost few syncs, and one node waits for nobody.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use saltern_api::Condition;
use saltern_model::{Digest, Facts, Generation, NodeName, job::Trial};
use saltern_pillar::inventory::Entry;
use tokio::sync::oneshot;

use super::{Baseline, Draft, Ledger, Record, RevisionId, StoredNode, Writer, node_key};
use crate::{
    error::{Context, Result, fail},
    lock,
    store::Write,
};

/// Bounds a commit, which several masters must get through etcd before their patience ends.
const MAX_BATCH: usize = 128;

#[derive(Default)]
pub struct Queue {
    waiting: Vec<Queued>,
    is_served: bool,
}

struct Queued {
    name: NodeName,
    /// Of the machine that had the name. The change is not for one that has replaced it since.
    key: Digest,
    change: Change,
    /// Gets the number of the node's plan, once the change is durable.
    done: oneshot::Sender<Result<Generation>>,
}

enum Change {
    Release(Draft),
    Condition(Condition),
    Facts(Box<Facts>),
    Trial(Option<Trial>, Baseline),
    Revision(RevisionId),
    /// The node was to get this revision, and did not.
    Missed(RevisionId),
    Images(u64),
}

impl Change {
    fn is_made(&self, record: &Record, epoch: u64) -> bool {
        match self {
            Self::Release(draft) => draft.held(record, epoch).is_some(),
            Self::Condition(condition) => record.condition == *condition,
            Self::Facts(facts) => record.facts == **facts,
            Self::Trial(trial, baseline) => record.trial == *trial && record.baseline == *baseline,
            Self::Images(serial) => record.images == *serial,
            Self::Revision(id) => record.revision == Some(*id) && !record.is_behind,
            Self::Missed(id) => {
                record.is_behind || record.revision.is_some_and(|has| has.digest == id.digest)
            }
        }
    }

    fn make(&self, record: &mut Record, epoch: u64) {
        match self {
            Self::Release(draft) => _ = draft.enter(record, epoch),
            Self::Condition(condition) => record.condition = condition.clone(),
            Self::Facts(facts) => record.facts = (**facts).clone(),
            Self::Trial(trial, baseline) => (record.trial, record.baseline) = (*trial, baseline.clone()),
            Self::Images(serial) => record.images = *serial,
            Self::Revision(id) => (record.revision, record.is_behind) = (Some(*id), false),
            Self::Missed(_) => record.is_behind = true,
        }
    }
}

impl Ledger {
    /// As [`Writer::release`]: once this returns, the plan is durable and may be sent.
    pub async fn publish(self: &Arc<Self>, name: &NodeName, draft: Draft) -> Result<Generation> {
        self.queue(name, Change::Release(draft)).await
    }

    pub async fn note_condition(self: &Arc<Self>, name: &NodeName, condition: Condition) -> Result<()> {
        self.queue(name, Change::Condition(condition)).await.map(drop)
    }

    pub async fn note_facts(self: &Arc<Self>, name: &NodeName, facts: Facts) -> Result<()> {
        self.queue(name, Change::Facts(facts.into())).await.map(drop)
    }

    pub async fn note_trial(
        self: &Arc<Self>,
        name: &NodeName,
        trial: Option<Trial>,
        baseline: Baseline,
    ) -> Result<()> {
        self.queue(name, Change::Trial(trial, baseline)).await.map(drop)
    }

    pub async fn note_images(self: &Arc<Self>, name: &NodeName, serial: u64) -> Result<()> {
        self.queue(name, Change::Images(serial)).await.map(drop)
    }

    pub async fn note_revisions(self: &Arc<Self>, revisions: Vec<(&NodeName, RevisionId)>) -> Result<()> {
        let noting: Vec<_> =
            revisions.into_iter().map(|(name, id)| self.queue(name, Change::Revision(id))).collect();
        try_join_all(noting).await.map(drop)
    }

    pub async fn note_missed(self: &Arc<Self>, names: Vec<&NodeName>, id: RevisionId) -> Result<()> {
        let noting: Vec<_> = names.into_iter().map(|name| self.queue(name, Change::Missed(id))).collect();
        try_join_all(noting).await.map(drop)
    }

    async fn queue(self: &Arc<Self>, name: &NodeName, change: Change) -> Result<Generation> {
        let key = {
            let state = self.read();
            let record = state.node(name)?.1;
            if change.is_made(record, state.meta.epoch) {
                return Ok(generation(record));
            }
            record.key
        };
        let (done, outcome) = oneshot::channel();
        {
            let mut queue = lock(&self.queue);
            queue.waiting.push(Queued { name: name.clone(), key, change, done });
            if !std::mem::replace(&mut queue.is_served, true) {
                let ledger = self.clone();
                tokio::task::spawn_blocking(move || ledger.serve_queue());
            }
        }
        outcome.await.context("write the store")?
    }

    fn serve_queue(&self) {
        loop {
            let batch: Vec<_> = {
                let mut queue = lock(&self.queue);
                let count = queue.waiting.len().min(MAX_BATCH);
                if count == 0 {
                    queue.is_served = false;
                    return;
                }
                queue.waiting.drain(..count).collect()
            };
            let mut ledger = self.write();
            let outcomes = match (batch.len() > 1).then(|| ledger.make_together(&batch)) {
                Some(Ok(generations)) => generations.into_iter().map(Ok).collect(),
                // One by one, each has its own error, or does without a store that takes nothing.
                _ => batch.iter().map(|queued| ledger.make_alone(queued)).collect::<Vec<_>>(),
            };
            drop(ledger);
            for (queued, outcome) in batch.into_iter().zip(outcomes) {
                let _ = queued.done.send(outcome);
            }
        }
    }
}

impl Writer<'_> {
    fn machine(&self, name: &NodeName, key: Digest) -> Result<(&Entry, &Record)> {
        match self.node(name)? {
            (_, record) if record.key != key => fail!("another machine has taken over the name {name}"),
            node => Ok(node),
        }
    }

    fn make_together(&mut self, batch: &[Queued]) -> Result<Vec<Generation>> {
        let (mut nodes, mut writes, mut generations) = (BTreeMap::new(), Vec::new(), Vec::new());
        for Queued { name, key, change, .. } in batch {
            let (entry, record) = self.machine(name, *key)?;
            let stored = nodes.entry(name).or_insert_with(|| StoredNode {
                name: name.clone(),
                entry: entry.clone(),
                record: record.clone(),
            });
            if !change.is_made(&stored.record, self.meta.epoch) {
                change.make(&mut stored.record, self.meta.epoch);
                if let Change::Release(draft) = change {
                    writes.push(draft.write(name));
                }
            }
            generations.push(generation(&stored.record));
        }
        writes.extend(nodes.iter().map(|(name, stored)| Write::put(node_key(name), stored)));
        self.ledger.store.commit(&writes)?;
        self.change(|state| nodes.into_values().for_each(|it| state.put_record(it.name, it.record)));
        Ok(generations)
    }

    fn make_alone(&mut self, Queued { name, key, change, .. }: &Queued) -> Result<Generation> {
        self.machine(name, *key)?;
        if let Change::Release(draft) = change {
            return self.release(name, draft);
        }
        let epoch = self.meta.epoch;
        self.update_node(name, |_, record| change.make(record, epoch))?;
        Ok(generation(self.node(name)?.1))
    }
}

fn generation(record: &Record) -> Generation {
    record.released.map(|(generation, _)| generation).unwrap_or_default()
}
