//! What becomes of the objects that the plan no longer has.

use std::collections::BTreeSet;

use saltern_model::{Changes, Plan};
use serde_json::{Value, json};

use super::{
    Run,
    manifest::HOLD_DATA,
    record::{self, Applied, Origin},
};
use crate::error::{Error, Result};

/// Its objects can refuse the writes of every other object.
const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";

const LEFT: &str = "no longer managed, and left as it is";
const GONE: &str = "no longer managed, and already gone";

/// An object on record that no state declares.
pub struct Unwanted {
    id: String,
    applied: Applied,
    /// The operator has excluded its state, and so taken it over.
    is_excluded: bool,
}

#[derive(Default)]
pub struct Pruned {
    pub changes: Changes,
    pub errors: Vec<String>,
}

impl Unwanted {
    fn group(&self) -> &str {
        self.id.split(' ').next().unwrap_or_default()
    }

    pub fn may_block_others(&self) -> bool {
        self.group() == ADMISSION_GROUP && !self.is_excluded
    }
}

impl Run<'_> {
    pub(super) fn unwanted(&self, plan: &Plan, declared: &BTreeSet<String>) -> Vec<Unwanted> {
        let undeclared = self.record.objects.iter().filter(|(id, _)| !declared.contains(*id));
        let unwanted = |(id, applied): (&String, &Applied)| Unwanted {
            id: id.clone(),
            applied: applied.clone(),
            is_excluded: plan.excluded.iter().any(|state| state.id == applied.state),
        };
        undeclared.map(unwanted).collect()
    }

    /// One that fails stays on record, and does not keep the others from going.
    pub(super) async fn prune(&mut self, all: &[Unwanted], pruned: &mut Pruned) {
        for unwanted in all {
            let label = &unwanted.applied.label;
            match self.remove(unwanted).await {
                Ok(fate) => {
                    self.record.objects.remove(&unwanted.id);
                    pruned.changes.extend(fate.map(|fate| (label.clone(), fate.into())));
                }
                Err(error) => pruned.errors.push(format!("{label} cannot be removed: {error}")),
            }
        }
    }

    /// Says what became of it, unless it lives on in the plan.
    async fn remove(&mut self, unwanted: &Unwanted) -> Result<Option<&'static str>> {
        let Applied { kind, origin, .. } = &unwanted.applied;
        if unwanted.is_excluded || HOLD_DATA.contains(&kind.as_str()) {
            return Ok(Some(LEFT));
        }
        let Some(served) = self.discovery.find_in_group(self.kube, unwanted.group(), kind).await? else {
            return Ok(Some(GONE));
        };
        let (namespace, name) = unwanted.applied.place();
        let objects = self.kube.discovered(&served.resource, namespace);
        let Some(live) = objects.get::<Value>(name).await? else { return Ok(Some(GONE)) };
        let uid = record::uid(&live);
        // Two groups may serve one object.
        if self.applied_uids.contains(&uid) {
            return Ok(None);
        }
        Ok(Some(match origin.clone().of(&live) {
            Origin::Created(_) if self.preview => "deleted",
            Origin::Created(uid) => objects.delete(name, Some(uid)).await.map(|()| "deleted")?,
            Origin::Foreign if record::has_our_fields(&live) => {
                // An apply removes the fields that it no longer names, unless someone else set them too.
                // With the uid, it cannot create the object.
                let metadata = json!({"name": name, "uid": uid});
                let empty =
                    json!({"apiVersion": served.resource.api_version, "kind": kind, "metadata": metadata});
                match objects.apply(name, &empty, self.preview).await {
                    Ok(_) => "kept, since saltern did not create it, without the fields that saltern set",
                    // It would not be valid without them.
                    Err(Error::Api { status: 422, .. }) => LEFT,
                    Err(error) => return Err(error),
                }
            }
            Origin::Foreign => LEFT,
            Origin::Unknown => "no longer managed, and left as it is, since saltern may not have created it",
        }))
    }
}
