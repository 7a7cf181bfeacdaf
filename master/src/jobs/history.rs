//! The configs that the master has adopted.

use saltern_api::Revision;
use saltern_pillar::config;

use crate::{
    bundles::Bundles,
    error::{Result, refuse},
    ledger::Ledger,
};

/// Oldest first.
pub fn list(ledger: &Ledger) -> Result<Vec<Revision>> {
    let (all, state) = (ledger.history()?, ledger.read());
    let shown = |it: Revision| Revision {
        is_in_force: it.number == state.meta.config_in_force(),
        has_trees: it.trees.is_some(),
        trees: None,
        contents: None,
        ..it
    };
    Ok(all.into_iter().map(shown).collect())
}

/// An earlier config, ready to be applied again. It never takes the cluster back to an earlier Kubernetes.
pub fn recall(ledger: &Ledger, bundles: &Bundles, number: u64) -> Result<String> {
    let Some(revision) = ledger.revision(number)? else {
        refuse!("there is no revision {number}: `saltern config list` lists them");
    };
    let running = ledger.read().meta.bundles.values().next().copied();
    match running {
        Some(id) => restated(&revision.text, bundles.get(id)?.manifest().kubernetes()),
        None => Ok(revision.text),
    }
}

/// The text of the config in force.
pub fn adopted(ledger: &Ledger) -> Result<String> {
    let number = ledger.read().meta.config_in_force();
    ledger.config_text(number)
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
