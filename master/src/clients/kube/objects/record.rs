//! The store's record of the objects that saltern has applied, and of which of them it created.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::super::FIELD_MANAGER;
use crate::{
    error::Result,
    store::{Store, Write},
};

const KEY: &str = "objects";
/// A kubelet can write these, their `managedFields` included.
const WRITTEN_BY_NODES: [&str; 5] = ["Node", "Pod", "Lease", "CSINode", "Event"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub kind: String,
    /// The kind, then the name or `namespace/name`.
    pub label: String,
    /// Where it was last applied.
    pub path: String,
    /// The id of the state that applied it.
    pub state: String,
    #[serde(default)]
    pub origin: Origin,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// saltern was about to create it, or it is from 0.1.0, which did not record this.
    #[default]
    Unknown,
    /// By saltern, with this uid.
    Created(String),
    /// Someone else made it.
    Foreign,
}

pub struct Record<'a> {
    store: &'a dyn Store,
    /// By id.
    pub objects: BTreeMap<String, Applied>,
    saved: BTreeMap<String, Applied>,
}

impl<'a> Record<'a> {
    pub fn load(store: &'a (dyn Store + 'static)) -> Result<Self> {
        let objects: BTreeMap<_, _> = store.read(KEY)?.unwrap_or_default();
        Ok(Self { store, saved: objects.clone(), objects })
    }

    pub fn save(&mut self) -> Result<()> {
        if self.objects != self.saved {
            self.store.commit(&[Write::put(KEY, &self.objects)])?;
            self.saved = self.objects.clone();
        }
        Ok(())
    }
}

impl Applied {
    /// Its namespace, if it has one, and its name.
    pub fn place(&self) -> (Option<&str>, &str) {
        let name = self.label.split_once(' ').map_or(self.label.as_str(), |(_, name)| name);
        name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name))
    }
}

impl Origin {
    /// Who made the object that is in the cluster now, given what is recorded for its name.
    pub fn of(self, live: &Value) -> Self {
        match self {
            Self::Created(recorded) if recorded == uid(live) => Self::Created(recorded),
            Self::Foreign => Self::Foreign,
            _ if !has_our_fields(live) => Self::Foreign,
            _ if is_wholly_ours(live) => Self::Created(uid(live)),
            _ => Self::Unknown,
        }
    }

    /// Of an object that was not there just before saltern applied it.
    pub fn of_new(live: &Value) -> Self {
        if managers(live).all(is_ours) { Self::Created(uid(live)) } else { Self::Foreign }
    }
}

pub fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap_or_default().to_owned()
}

pub fn has_our_fields(object: &Value) -> bool {
    managers(object).any(is_ours)
}

/// Whether saltern has set its content, and nobody else any field. Deleting it loses only what a state said.
fn is_wholly_ours(object: &Value) -> bool {
    let has_content = |entry: &Value| {
        entry["fieldsV1"].as_object().is_some_and(|fields| fields.keys().any(|key| key != "f:metadata"))
    };
    managers(object).all(|entry| is_ours(entry) && has_content(entry))
        && !WRITTEN_BY_NODES.iter().any(|kind| object["kind"] == *kind)
}

/// Who has set its fields, apart from its status and scale.
fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter(|entry| entry["subresource"].is_null())
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::releases::{fixture, open};

    #[test]
    fn the_objects_that_0_1_applied_are_all_read() {
        let (_folder, store) = open(&fixture("0.1-upgrade.db.zst"));
        let store: &dyn Store = &*store;
        let (record, stored) = (Record::load(store).unwrap(), store.require::<Value>(KEY).unwrap());
        assert!(record.objects.keys().eq(stored.as_object().unwrap().keys()));
        let coredns = &record.objects["apps Deployment kube-system/coredns"];
        assert_eq!((coredns.place(), &coredns.origin), ((Some("kube-system"), "coredns"), &Origin::Unknown));
    }
}
