//! What the master does unasked: hear of drift, and have due certificates and owed restarts seen to.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use saltern_model::{NodeName, Outcome};
use saltern_wire::{
    now,
    protocol::{IDENTITY_PROFILE, OwnRun, Scope},
};

use super::converge::{Converge, Source};
use crate::{
    Master,
    error::Result,
    job::Graph,
    ledger::{Condition, Record, Stage},
};

const TICK: Duration = Duration::from_secs(5);
/// How long after a renewal that did not help the next is tried.
const RETRY_SECONDS: i64 = 600;
/// How much of a node's own account is kept.
const MAX_STATES: usize = 20;
const MAX_CHARACTERS: usize = 300;

/// Takes a node's account of a drift check or a repair of its own.
pub fn hear(master: &Arc<Master>, name: &NodeName, run: OwnRun) -> Result<()> {
    let clip = |text: &str| text.chars().filter(|c| !c.is_control()).take(MAX_CHARACTERS).collect::<String>();
    let pending: Vec<_> =
        run.report.results.iter().filter(|result| result.outcome == Outcome::Pending).collect();
    let condition = match run.report.failures().next() {
        Some(failure) => Condition::Failed(clip(&format!("{}: {}", failure.id, failure.comment))),
        None if pending.is_empty() => Condition::Converged,
        None => Condition::Drifted(pending.iter().take(MAX_STATES).map(|result| clip(&result.id)).collect()),
    };
    if !run.preview {
        let repaired: Vec<_> = run.report.changed().take(MAX_STATES).map(|result| clip(&result.id)).collect();
        tracing::info!(node = %name, at = run.at, "ran its own plan, which changed {repaired:?}");
    }
    let repairs = {
        let mut ledger = master.ledger.write();
        if ledger.node(name)?.1.released.map(|(generation, _)| generation) != Some(run.generation) {
            return Ok(());
        }
        ledger.update_node(name, |_, record| record.condition = condition)?;
        ledger.config.drift.repair
    };
    // A node never restarts a control-plane unit by itself: that takes the master's gates.
    if repairs && pending.iter().any(|result| result.restart.as_ref().is_some_and(|restart| restart.gated)) {
        start(master, "repair", name, Scope::Everything)?;
    }
    Ok(())
}

pub async fn run(master: Arc<Master>) {
    super::reboot::resume(&master);
    // For each node, which due date was last acted on, and when.
    let mut tried = BTreeMap::<NodeName, (i64, i64)>::new();
    loop {
        tokio::time::sleep(TICK).await;
        let due: Vec<_> = master
            .ledger
            .read()
            .records
            .iter()
            .filter_map(|(name, record)| Some((name.clone(), due(record)?)))
            .collect();
        for (name, due) in due {
            let is_retry =
                tried.get(&name).is_some_and(|(same, at)| *same == due && at + RETRY_SECONDS > now());
            if is_retry || master.agents.get(&name).is_none() {
                continue;
            }
            if let Err(error) = start(&master, "renew the certificates of", &name, Scope::Certificates) {
                tracing::error!(node = %name, "cannot renew certificates: {error}");
            }
            tried.insert(name, (due, now()));
        }
    }
}

/// The latest of the renewal dates that have passed, among the node's present certificates.
fn due(record: &Record) -> Option<i64> {
    let present: BTreeMap<_, _> =
        record.issued.iter().map(|issued| (issued.profile.as_str(), issued.renew_at)).collect();
    let passed =
        present.into_iter().filter(|(profile, renew_at)| *profile != IDENTITY_PROFILE && *renew_at <= now());
    passed.map(|(_, renew_at)| renew_at).max().filter(|_| record.stage == Stage::Joined)
}

fn start(master: &Arc<Master>, verb: &str, name: &NodeName, scope: Scope) -> Result<()> {
    let name = name.clone();
    let job = master.ensure_job(format!("{verb} {name}"), "the master", |master, job| async move {
        let (master, name) = (&*master, &name);
        let mut graph = Graph::default();
        let converge =
            |step| async move { Converge { master, step: &step, name }.run(Source::Released(scope)).await };
        graph.step(format!("Converge {name}"), converge).on(name);
        job.run(graph).await.map(drop)
    });
    job.map(drop)
}
