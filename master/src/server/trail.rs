//! The audit trail of the whole cluster. Each master has written that of the times that it led.

use std::time::Duration;

use futures::future::join_all;
use saltern_api::{AuditEntry, AuditQuery};
use saltern_model::{NodeName, Role, paths::MASTER_STATE};
use saltern_wire::{
    job::Status,
    now,
    protocol::{CommandOutput, Order},
};

use crate::{
    Master,
    audit::{self, OPERATORS},
    blocking,
    error::{Result, fail},
};

/// Less than an agent keeps of a command's output.
const PAGE_BYTES: usize = 200_000;
const PATIENCE: Duration = Duration::from_secs(10);

/// From the other masters come only the changes that people asked for. One that is missing gets an entry.
pub async fn read(master: &Master, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
    let (own, state_dir) = (master.name(), master.settings.state_dir.clone());
    let masters: Vec<_> =
        master.ledger.read().with_role(Role::Master).map(|(name, _)| name.clone()).collect();
    let others: Vec<_> = masters.iter().filter(|name| Some(*name) != own.as_ref()).collect();
    let (mut entries, mut gaps) = (blocking(move || audit::read(&state_dir)).await?, Vec::new());
    for (name, theirs) in others.iter().zip(join_all(others.iter().map(|name| fetch(master, name))).await) {
        match theirs {
            Ok(theirs) => entries.extend(theirs),
            Err(error) => gaps.push(format!("what was done while {name} led is missing: {error}")),
        }
    }
    entries.retain(|entry| query.matches(entry, now()));
    if !others.is_empty() {
        entries.sort_by_key(|entry| entry.at);
    }
    let gap = |what| AuditEntry {
        format: 1,
        at: now(),
        user: String::new(),
        job: None,
        status: Status::Failed,
        what,
    };
    Ok(entries.into_iter().chain(gaps.into_iter().map(gap)).collect())
}

/// Through its agent, which also answers while that master is stopped.
async fn fetch(master: &Master, name: &NodeName) -> Result<Vec<AuditEntry>> {
    let Some(agent) = master.agents.get(name) else { fail!("it is not connected") };
    let (mut entries, mut line) = (Vec::new(), 1);
    loop {
        let files = format!("{MASTER_STATE}/{OPERATORS}.1 {MASTER_STATE}/{OPERATORS}");
        let command = format!("cat {files} 2>/dev/null | tail -n +{line} | head -c {PAGE_BYTES}");
        let order = Order::Command { command, timeout_seconds: PATIENCE.as_secs() };
        let CommandOutput { stdout: page, .. } = agent.ask_within(&order, PATIENCE).await?;
        // A page may end within a line, with which the next one begins.
        let is_last = page.len() < PAGE_BYTES - 16;
        let whole = page.lines().count() - usize::from(!is_last);
        entries.extend(
            page.lines().take(whole).filter_map(|line| serde_json::from_str::<AuditEntry>(line).ok()),
        );
        if is_last {
            return Ok(entries);
        }
        line += whole.max(1);
    }
}
