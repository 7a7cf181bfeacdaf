//! The master's jobs, each readable from top to bottom, and the steps that they share.

pub mod backup;
pub mod certs;
pub mod cluster;
pub mod command;
pub mod config;
pub mod converge;
pub mod gate;
pub mod history;
pub mod join;
pub mod kubelets;
pub mod maintain;
pub mod membership;
pub mod mend;
mod placing;
pub mod reboot;
pub mod remove;
pub mod restore;
pub mod rollout;
pub mod rotate;
pub mod upgrade;

use std::sync::Arc;

use saltern_api::Stage;
use saltern_model::{NodeName, Report};
use saltern_states::{Subject, Target};
use serde_json::json;

use crate::{
    Error, Master, Renderer,
    error::{Result, fail, refuse},
    executor::{Job, locks::Held},
};

/// The nodes that a target expression matches, in order of name.
pub fn select(master: &Master, renderer: &Renderer, expression: &str) -> Result<Vec<NodeName>> {
    let target: Target = expression.parse().map_err(|error| Error::Usage(format!("{error}")))?;
    let names: Vec<_> = master.ledger.read().records.keys().cloned().collect();
    let mut matched = Vec::new();
    for name in names {
        let (roles, grains) = match master.ledger.read().node(&name) {
            Ok((entry, record)) if record.stage != Stage::Revoked => {
                let facts =
                    target.needs_facts().then(|| saltern_states::grains(name.as_str(), &record.facts));
                (json!({"saltern": {"roles": entry.roles}}), facts.unwrap_or_else(|| json!({"id": name})))
            }
            _ => continue,
        };
        // One node's broken pillar must not stop the others from being chosen.
        let full =
            target.needs_pillar().then(|| renderer.current(master, &name)?.pillar()).and_then(Result::ok);
        let pillar = full.map_or(roles, |(data, _)| data);
        if target.matches(&Subject { id: name.as_str(), grains: &grains, pillar: &pillar }) {
            matched.push(name);
        }
    }
    if matched.is_empty() {
        refuse!("no node matches {expression:?}: `saltern status` lists them");
    }
    Ok(matched)
}

/// Takes the rollout lock. The wait is a step only if there is one.
async fn take_turn(master: &Master, job: &Arc<Job>) -> Option<Held> {
    if let Some(held) = master.locks.rollout.try_take(job) {
        return Some(held);
    }
    job.alone("Wait for an earlier job", |step| async move { Ok(master.locks.rollout.take(&step).await) })
        .await
}

/// A report's failures as an error.
fn verdict(report: &Report) -> Result<()> {
    let failures: Vec<_> =
        report.failures().map(|result| format!("{}: {}", result.id, result.comment.trim_end())).collect();
    if !failures.is_empty() {
        fail!("{}", failures.join("\n"));
    }
    Ok(())
}
