//! Renewing the certificates that are due.

use std::sync::Arc;

use saltern_api::Stage;
use saltern_wire::{now, protocol::IDENTITY_PROFILE};

use super::retry::keep_starting;
use crate::{
    jobs::{Services, certs},
    ledger::{Issued, Record},
    pki::leaves,
};

/// Lets leaves that were issued together fall due together, for one restart.
const SLACK_SECONDS: i64 = 2;

/// Never returns.
pub async fn run(services: Arc<Services>) {
    keep_starting(
        &services,
        || true,
        |_, record| is_due(record, now()),
        |name| certs::unattended(&services, name),
    )
    .await;
}

/// The agent sees to its own identity.
fn is_due(record: &Record, now: i64) -> bool {
    let is_due = |leaf: &Issued| leaf.renew_at + SLACK_SECONDS <= now || now < leaf.not_before;
    // Every node is looked at each second, so the cheap test comes first.
    record.stage == Stage::Joined
        && record.issued.iter().any(is_due)
        && leaves::present(&record.issued).any(|leaf| leaf.profile != IDENTITY_PROFILE && is_due(leaf))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(leaves: &[(&str, i64)]) -> Record {
        let leaf = |&(profile, at): &(&str, i64)| Issued {
            profile: profile.into(),
            not_before: at - 300,
            renew_at: at + 40,
            not_after: at + 60,
            ..Issued::default()
        };
        Record { stage: Stage::Joined, issued: leaves.iter().map(leaf).collect(), ..Record::default() }
    }

    #[test]
    fn a_node_is_due_for_its_present_leaves_when_old_or_from_the_future() {
        let record = holding(&[("kubelet", 1000), ("identity", 1000), ("kubelet", 5000)]);
        assert!(!is_due(&record, 5030));
        assert!(is_due(&record, 5045) && is_due(&record, 9000));
        assert!(is_due(&record, 4000));
        assert!(!is_due(&holding(&[("kubelet", 9000), ("kubelet", 5000)]), 5030));
        assert!(!is_due(&Record { stage: Stage::Leaving, ..record }, 9000));
    }
}
