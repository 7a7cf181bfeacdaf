//! Plans as they are released to nodes.

use std::collections::BTreeMap;

use saltern_model::{Digest, Generation, NodeName, Plan, action::cluster::Profile, question::Answers};
use saltern_wire::protocol::IDENTITY_PROFILE;
use serde::{Deserialize, Serialize};

use super::{Ledger, Record, State, Writer};
use crate::{
    Error,
    error::Result,
    store::{self, Write},
};

/// A plan as released, with the certificates that the node may ask for under it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub plan: Plan,
    pub profiles: BTreeMap<String, Profile>,
    /// What the node told the templates that made the plan.
    #[serde(default, skip_serializing_if = "Answers::is_empty")]
    pub answers: Answers,
}

/// Is encoded as a release with no answers is.
#[derive(Serialize)]
struct Unanswered<'a> {
    plan: &'a Plan,
    profiles: &'a BTreeMap<String, Profile>,
}

/// What the store needs of a release. Making it takes no lock.
pub struct Draft {
    /// Leaves the answers out: a plan is the same whatever it was made from.
    pub digest: Digest,
    answers: Option<Digest>,
    document: Vec<u8>,
    profiles: Vec<String>,
}

impl Release {
    pub fn drafted(self) -> (Self, Draft) {
        let draft = self.draft();
        (self, draft)
    }

    /// A stored release, with a draft of the very bytes that it was read from.
    pub fn unpack(packed: &[u8]) -> Result<(Self, Draft)> {
        let document = store::unpack("plan", packed)?.into_owned();
        let release: Self = store::decode("plan", &document)?;
        let draft = release.draft_of(document);
        Ok((release, draft))
    }

    pub fn draft(&self) -> Draft {
        self.draft_of(store::encode(self))
    }

    fn draft_of(&self, document: Vec<u8>) -> Draft {
        let answers = (!self.answers.is_empty()).then(|| Digest::of(store::encode(&self.answers)));
        let digest = match answers {
            Some(_) => Digest::of(store::encode(&Unanswered { plan: &self.plan, profiles: &self.profiles })),
            None => Digest::of(&document),
        };
        Draft { digest, answers, document, profiles: self.profiles.keys().cloned().collect() }
    }
}

impl Draft {
    pub fn packed(&self) -> Vec<u8> {
        store::pack(&self.document).as_slice().into()
    }

    /// Its number, if the store has all of it already.
    pub(super) fn held(&self, record: &Record, epoch: u64) -> Option<Generation> {
        self.number(record, epoch).filter(|_| record.answers == self.answers)
    }

    /// Its number, if it is the plan that the node has been given in this epoch.
    fn number(&self, record: &Record, epoch: u64) -> Option<Generation> {
        let (generation, digest) = record.released?;
        (digest == self.digest && generation.epoch == epoch).then_some(generation)
    }

    /// Makes it the plan in `record`, under the next number unless only its answers are new.
    pub(super) fn enter(&self, record: &mut Record, epoch: u64) -> Generation {
        record.answers = self.answers;
        if let Some(generation) = self.number(record, epoch) {
            return generation;
        }
        let serial = record.released.map_or(1, |(generation, _)| generation.serial + 1);
        let generation = Generation { epoch, serial };
        record.released = Some((generation, self.digest));
        record
            .issued
            .retain(|issued| issued.profile == IDENTITY_PROFILE || self.profiles.contains(&issued.profile));
        generation
    }

    pub(super) fn write(&self, name: &NodeName) -> Write {
        Write::packed(release_key(name), &self.document)
    }
}

impl Ledger {
    /// The plan last released to a node.
    pub fn release(&self, name: &NodeName) -> Result<Option<Release>> {
        self.store.read(&release_key(name))
    }

    pub fn packed_release(&self, name: &NodeName) -> Result<Option<Vec<u8>>> {
        self.store.get(&release_key(name))
    }
}

impl State {
    pub fn is_released(&self, name: &NodeName, draft: &Draft) -> bool {
        self.records
            .get(name)
            .and_then(|record| record.released)
            .is_some_and(|(_, held)| held == draft.digest)
    }
}

impl Writer<'_> {
    /// Records `draft` as the node's plan. It keeps its number if it is the plan already released.
    pub(super) fn release(&mut self, name: &NodeName, draft: &Draft) -> Result<Generation> {
        let (entry, record) = self.node(name)?;
        if let Some(generation) = draft.held(record, self.meta.epoch) {
            return Ok(generation);
        }
        let unchanged = record.released.filter(|(_, same)| *same == draft.digest);
        let (entry, mut record) = (entry.clone(), record.clone());
        let generation = draft.enter(&mut record, self.meta.epoch);
        match (self.put_node(name, entry, record, vec![draft.write(name)]), unchanged) {
            (Err(Error::ReadOnly(_)), Some((of_earlier_epoch, _))) => Ok(of_earlier_epoch),
            (stored, _) => stored.map(|()| generation),
        }
    }
}

pub(super) fn release_key(name: &NodeName) -> String {
    format!("release/{name}")
}
