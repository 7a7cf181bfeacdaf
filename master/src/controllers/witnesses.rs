//! Asks the nodes that a restore did not reach what they remember, each once it connects.

use std::time::Duration;

use crate::{
    clients::agents::Agents,
    jobs::restore::{restoration::Restoration, witnesses},
    ledger::Ledger,
};

const TICK: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn run(ledger: &Ledger, agents: &Agents) {
    loop {
        tokio::time::sleep(TICK).await;
        // Until it has finished the restore asks, and waits for all who can answer.
        if !Restoration::read(ledger).is_ok_and(|latest| latest.is_some_and(|it| it.finished)) {
            continue;
        }
        match witnesses::ask(ledger, agents, Duration::ZERO).await {
            Ok(notes) => notes.iter().for_each(|note| tracing::warn!("{note}")),
            Err(error) => tracing::error!("cannot ask the nodes what changed after the backup: {error}"),
        }
    }
}
