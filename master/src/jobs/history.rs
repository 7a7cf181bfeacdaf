//! The configs that the master has adopted.

use saltern_api::Revision;
use saltern_pillar::config;

use crate::{
    Master,
    error::{Result, refuse},
    ledger::{State, revision_key},
};

/// Oldest first. The last is the one in force.
pub fn list(master: &Master) -> Result<Vec<Revision>> {
    master.ledger.store.read_all("config/")
}

/// An earlier config, ready to be applied again. It never takes the cluster back to an earlier Kubernetes.
pub fn recall(master: &Master, number: u64) -> Result<String> {
    let Some(revision) = master.ledger.store.read::<Revision>(&revision_key(number))? else {
        refuse!("there is no revision {number}: `saltern config list` lists them");
    };
    let running = master.ledger.read().meta.bundles.values().next().copied();
    match running {
        Some(id) => restated(&revision.text, master.bundles.get(id)?.manifest().kubernetes()),
        None => Ok(revision.text),
    }
}

/// The text of the config in force.
pub fn adopted(master: &Master, state: &State) -> Result<String> {
    Ok(master.ledger.store.require::<Revision>(&revision_key(state.meta.revision))?.text)
}

/// `text`, with a `kubernetes.version` that fits `version`.
pub fn restated(text: &str, version: &str) -> Result<String> {
    match config::with_version(text, version) {
        Some(text) => Ok(text),
        None => refuse!(
            "saltern cannot set kubernetes.version to {version} in this config: take the field out, and apply that"
        ),
    }
}
