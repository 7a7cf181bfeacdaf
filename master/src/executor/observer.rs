//! What one job has seen of the cluster. Probes are slow, so it looks again only when that could matter.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use saltern_model::{NodeName, job::TrialOutcome};
use saltern_planner::{Claim, Health, Needs, Snapshot, Unavailable};
use saltern_wire::protocol::Order;

use super::{
    Executor,
    health::{self, Members},
};
use crate::error::Result;

#[derive(Default)]
pub struct Observation {
    members: Members,
    /// The members with a pending trial whose agents said that no run is under way.
    idle: BTreeSet<NodeName>,
    unavailable: Option<std::result::Result<BTreeMap<NodeName, Unavailable>, String>>,
    at: Option<Instant>,
}

impl Observation {
    pub async fn take(executor: &Executor, needs: Needs) -> Result<Self> {
        let Executor { ledger, agents, .. } = executor;
        let members = async {
            if needs.order || needs.health {
                // In this order, so that a run which ends in between is not taken for a harmless one.
                let idle = idle_on_trial(executor).await;
                health::members(ledger, agents).await.map(|members| (members, idle))
            } else {
                Ok(Default::default())
            }
        };
        let unavailable = async {
            match needs.availability {
                true => Some(health::unavailable(ledger, agents).await.map_err(|error| error.to_string())),
                false => None,
            }
        };
        let (members, unavailable) = tokio::join!(members, unavailable);
        let (members, idle) = members?;
        Ok(Self { members, idle, unavailable, at: Some(Instant::now()) })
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
                && !self.idle.contains(name)
                && state.trials.get(name).is_some_and(|trial| trial.outcome == TrialOutcome::Pending);
            for (health, seen) in [(&mut member.etcd, seen.etcd), (&mut member.api, seen.api)] {
                match (health, seen) {
                    (Some(health), Some(Health::Healthy)) if is_unsettled => {
                        *health = Health::Unknown(
                            "it may still be running the plan of a job that was cut short".into(),
                        );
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

async fn idle_on_trial(Executor { ledger, agents, .. }: &Executor) -> BTreeSet<NodeName> {
    let on_trial: Vec<_> = {
        let state = ledger.read();
        let pending = state.trials.iter().filter(|(_, trial)| trial.outcome == TrialOutcome::Pending);
        pending.map(|(name, _)| name).filter(|name| state.core.nodes.contains_key(*name)).cloned().collect()
    };
    let mut idle = BTreeSet::new();
    for name in on_trial {
        let Some(agent) = agents.get(&name) else { continue };
        if let Ok(false) = agent.ask::<bool>(&Order::IsBusy).await {
            idle.insert(name);
        }
    }
    idle
}
