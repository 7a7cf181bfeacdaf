//! Hearing of a node's drift, and seeing to what the node may not do by itself.

use std::sync::Arc;

use saltern_api::Condition;
use saltern_model::{NodeName, Outcome};
use saltern_planner::Work;
use saltern_wire::protocol::OwnRun;

use crate::{
    error::Result,
    jobs::{Services, certs, repair},
};

/// How much of a node's own account is kept.
const MAX_STATES: usize = 20;
const MAX_CHARACTERS: usize = 300;

/// Takes a node's account of a drift check or a repair of its own.
pub async fn hear(services: &Arc<Services>, name: &NodeName, run: OwnRun) -> Result<()> {
    let clip = |text: &str| text.chars().filter(|c| !c.is_control()).take(MAX_CHARACTERS).collect::<String>();
    let pending: Vec<_> =
        run.report.results.iter().filter(|result| result.outcome == Outcome::Pending).collect();
    let condition = match run.report.failures().next() {
        Some(failure) => Condition::Failed(clip(&failure.summary())),
        None if pending.is_empty() => Condition::Converged,
        None => Condition::Drifted(pending.iter().take(MAX_STATES).map(|result| clip(&result.id)).collect()),
    };
    if !run.preview {
        let repaired: Vec<_> = run.report.changed().take(MAX_STATES).map(|result| clip(&result.id)).collect();
        tracing::info!(node = %name, at = run.at, "ran its own plan, which changed {repaired:?}");
    }
    let released = services.ledger.read().node(name)?.1.released.map(|(generation, _)| generation);
    if run.overtaken || released != Some(run.generation) {
        return Ok(());
    }
    services.ledger.note_condition(name, condition).await?;
    let repairs = services.ledger.read().config.drift.repair;
    // A node never restarts a control-plane unit by itself: that takes the master's gates.
    let has_pending_restart =
        pending.iter().any(|result| result.restart.as_ref().is_some_and(|restart| restart.gated));
    if repairs && has_pending_restart {
        repair::unattended(services, name, Work::Repair)?;
    } else if has_pending_restart
        || pending
            .iter()
            .any(|result| result.key.starts_with("pki_|-") && result.changes.contains_key("certificate"))
    {
        // The node knows best what it holds: the master's record may be from a backup, or of a
        // renewal that was cut short before its restarts.
        certs::unattended(services, name)?;
    }
    Ok(())
}
