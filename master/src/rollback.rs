//! Noticing that the store has gone back in time. Evidence counts until the epoch rises.
//!
//! Lost commits are the master's own finding, and stop changes to the whole cluster. A later plan is only
//! a node's word: it stops plans for that node alone, and the number that it claims is never adopted.

use saltern_api::Rollback;
use saltern_model::{Digest, Generation, NodeName};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, fail},
    ledger::{Ledger, Meta},
    store::{LOST_COMMITS, LostCommits, META, ROLLBACK, Write},
};

/// A machine said that it keeps a plan which the store has no record of. It is stored because new
/// releases would soon pass that plan's number, and then replace it with older content.
#[derive(Serialize, Deserialize)]
struct Claim {
    name: NodeName,
    key: Digest,
    epoch: u64,
}

/// Takes a node's word for the plan that it keeps. If it is ahead of the store, now or by an earlier
/// claim, returns the epoch in which it must be given no plan.
pub fn note_kept(ledger: &Ledger, name: &NodeName, kept: Option<Generation>) -> Result<Option<u64>> {
    let (key, released, epoch) = {
        let state = ledger.read();
        let record = state.node(name)?.1;
        (record.key, record.released.map(|(generation, _)| generation), state.meta.epoch)
    };
    let document = format!("{ROLLBACK}node/{name}");
    if ledger.store.read::<Claim>(&document)?.is_some_and(|claim| (claim.key, claim.epoch) == (key, epoch)) {
        return Ok(Some(epoch));
    }
    let Some(kept) = kept.filter(|kept| is_ahead(*kept, released, epoch)) else { return Ok(None) };
    tracing::error!(node = %name, "keeps plan {kept}, which this master has no record of: see `saltern status`");
    ledger.store.commit(&[Write::put(document, &Claim { name: name.clone(), key, epoch })])?;
    Ok(Some(epoch))
}

/// A plan of an earlier epoch was given up by the restore or takeover that ended that epoch.
fn is_ahead(kept: Generation, released: Option<Generation>, epoch: u64) -> bool {
    kept.epoch >= epoch && Some(kept) > released
}

pub fn evidence(ledger: &Ledger) -> Result<Option<Rollback>> {
    let lost_commits = lost_commits(ledger)?;
    let claims: Vec<Claim> = ledger.store.read_all(&format!("{ROLLBACK}node/"))?;
    let state = ledger.read();
    let stands =
        |claim: &Claim| claim.epoch == state.meta.epoch && state.holder_of(claim.key) == Some(&claim.name);
    let nodes_ahead: Vec<_> = claims.into_iter().filter(stands).map(|claim| claim.name).collect();
    Ok((lost_commits > 0 || !nodes_ahead.is_empty()).then_some(Rollback { lost_commits, nodes_ahead }))
}

/// For what would spread an old config or old keys, or hand out a pod range a second time.
pub fn require_no_lost_commits(ledger: &Ledger) -> Result<()> {
    match lost_commits(ledger)? {
        0 => Ok(()),
        lost_commits => fail!("{}", Rollback { lost_commits, nodes_ahead: Vec::new() }),
    }
}

/// It reads the store alone, so it may be called with the ledger held.
fn lost_commits(ledger: &Ledger) -> Result<u64> {
    let Some(lost) = ledger.store.read::<LostCommits>(LOST_COMMITS)? else { return Ok(0) };
    Ok(if ledger.store.require::<Meta>(META)?.epoch == lost.epoch { lost.count } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unreleased_plan_of_this_epoch_or_a_later_one_is_ahead() {
        let number = |epoch, serial| Generation { epoch, serial };
        assert!(is_ahead(number(5, 4), Some(number(5, 3)), 5));
        assert!(is_ahead(number(9, 1), Some(number(5, 3)), 5));
        assert!(is_ahead(number(5, 1), None, 5));
        assert!(!is_ahead(number(5, 3), Some(number(5, 3)), 5));
        assert!(!is_ahead(number(5, 2), Some(number(5, 3)), 5));
        assert!(!is_ahead(number(0, 9), Some(number(0, 3)), 5));
    }
}
