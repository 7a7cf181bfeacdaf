//! What one job has seen of the cluster. Probes are slow, so it looks again only when that could matter.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use saltern_model::{NodeName, job::TrialOutcome};
use saltern_planner::{Claim, Health, Needs, Snapshot, Unavailable};

use super::{
    Executor,
    health::{self, Members},
};
use crate::error::Result;

#[derive(Default)]
pub struct Observation {
    members: Members,
    unavailable: Option<std::result::Result<BTreeMap<NodeName, Unavailable>, String>>,
    at: Option<Instant>,
}

impl Observation {
    pub async fn take(executor: &Executor, needs: Needs) -> Result<Self> {
        let Executor { ledger, agents, .. } = executor;
        let members = async {
            if needs.order || needs.health {
                health::members(ledger, agents).await
            } else {
                Ok(Members::new())
            }
        };
        let unavailable = async {
            match needs.availability {
                true => Some(health::unavailable(ledger, agents).await.map_err(|error| error.to_string())),
                false => None,
            }
        };
        let (members, unavailable) = tokio::join!(members, unavailable);
        Ok(Self { members: members?, unavailable, at: Some(Instant::now()) })
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        self.at.is_none_or(|at| at.elapsed() > age)
    }

    /// The inventory as it is now, with the health that was seen. What was not seen is unknown.
    pub fn snapshot(&self, executor: &Executor, claims: &BTreeMap<NodeName, Claim>) -> Snapshot {
        let (leader, state) = (executor.leader(), executor.ledger.read());
        let mut members = health::unprobed(&state);
        for (name, member) in &mut members {
            let seen = self.members.get(name).cloned().unwrap_or_default();
            // Its agent may still be carrying out the orders of a master that has since been killed.
            let is_unsettled = !claims.contains_key(name)
                && state.trials.get(name).is_some_and(|trial| trial.outcome == TrialOutcome::Pending);
            for (health, seen) in [(&mut member.etcd, seen.etcd), (&mut member.api, seen.api)] {
                match (health, seen) {
                    (Some(health), Some(Health::Healthy)) if is_unsettled => {
                        *health = Health::Unknown("a job was cut short on it: run that command again".into());
                    }
                    (Some(health), Some(seen)) => *health = seen,
                    _ => {}
                }
            }
        }
        Snapshot {
            workers: state.records.len() - members.len(),
            members,
            leader,
            is_founded: state.meta.etcd_cluster_id.is_some(),
            unavailable: self.unavailable.clone().unwrap_or_else(|| Err("they have not been listed".into())),
            claims: claims.clone(),
            trials: state.trials.clone(),
            has_gates: !state.config.gates.is_empty(),
        }
    }
}
