//! Plans as they are released to nodes.

use std::collections::BTreeMap;

use saltern_model::{Digest, Generation, NodeName, Plan, action::cluster::Profile, question::Answers};
use saltern_wire::protocol::IDENTITY_PROFILE;
use serde::{Deserialize, Serialize, de::IgnoredAny};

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

/// How a release's JSON begins.
const BEFORE_PLAN: &[u8] = br#"{"plan":"#;

/// What follows the plan in a release's JSON.
#[derive(Serialize, Deserialize)]
struct Rest<Profiles, Answers> {
    profiles: Profiles,
    #[serde(skip_serializing_if = "Option::is_none")]
    answers: Option<Answers>,
}

/// A release, encoded for the store and for its node. Making it takes no lock.
pub struct Draft {
    /// Leaves the answers out: a plan is the same whatever it was made from.
    pub digest: Digest,
    /// The plan's JSON.
    pub plan: Vec<u8>,
    pub packed: Vec<u8>,
    answers: Option<Digest>,
    profiles: Vec<String>,
}

impl Release {
    pub fn draft(&self) -> Draft {
        let plan = store::encode(&self.plan);
        let document = |answers: Option<&Answers>| {
            [BEFORE_PLAN, &plan, b",", &store::encode(&Rest { profiles: &self.profiles, answers })[1..]]
                .concat()
        };
        let (answers, unanswered) = (Some(&self.answers).filter(|it| !it.is_empty()), document(None));
        Draft {
            digest: Digest::of(&unanswered),
            packed: store::pack(&answers.map_or(unanswered, |_| document(answers))).as_slice().into(),
            answers: answers.map(|answers| Digest::of(store::encode(answers))),
            profiles: self.profiles.keys().cloned().collect(),
            plan,
        }
    }
}

impl Draft {
    /// Of a stored release with this digest and no answers, whose plan is not decoded.
    pub fn unpack(packed: Vec<u8>, digest: Digest) -> Option<Self> {
        let document = store::unpack("plan", &packed).ok().filter(|it| Digest::of(it) == digest)?;
        let text = document.strip_prefix(BEFORE_PLAN)?;
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (plan, rest) = text.split_at(values.byte_offset());
        let rest: Rest<BTreeMap<String, IgnoredAny>, Answers> =
            serde_json::from_slice(&[b"{", rest.strip_prefix(b",")?].concat()).ok()?;
        let (plan, profiles) = (plan.into(), rest.profiles.into_keys().collect());
        rest.answers.is_none().then_some(Self { digest, plan, packed, answers: None, profiles })
    }

    pub fn release(&self) -> Result<Release> {
        store::decode("plan", &self.packed)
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
        Write { key: release_key(name), value: Some(self.packed.clone()) }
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
    /// The number under which the node has been given this plan, with no answers, in this epoch.
    pub fn generation_of(&self, name: &NodeName, digest: Digest) -> Option<Generation> {
        let (generation, held) = self.records.get(name).filter(|it| it.answers.is_none())?.released?;
        (held == digest && generation.epoch == self.meta.epoch).then_some(generation)
    }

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

#[cfg(test)]
mod tests {
    use saltern_model::{action::cluster::Issuer, question::Question};

    use super::*;

    #[test]
    fn a_draft_is_the_json_of_its_release_and_is_found_again_in_the_stored_bytes() {
        let plan = Plan { states: vec![saltern_model::State::implied("a", "b", "},\"")], ..Plan::default() };
        let profiles = [("kubelet".into(), Profile::client("kubelet", Issuer::Kubernetes, "w1", ""))].into();
        let mut release = Release { plan, profiles, answers: Answers::default() };
        let (draft, document) = (release.draft(), store::encode(&release));
        assert_eq!(draft.digest, Digest::of(&document));
        for packed in [draft.packed.clone(), document] {
            assert!(Draft::unpack(packed.clone(), Digest::default()).is_none());
            let found = Draft::unpack(packed, draft.digest).unwrap();
            assert_eq!((found.plan, found.profiles), (store::encode(&release.plan), vec!["kubelet".into()]));
        }

        release.answers.0.insert(Question::Users, Ok("file".into()));
        let answered = release.draft();
        assert_eq!(store::unpack("", &answered.packed).unwrap(), store::encode(&release));
        assert!(answered.digest == draft.digest && Draft::unpack(answered.packed, draft.digest).is_none());
    }
}
