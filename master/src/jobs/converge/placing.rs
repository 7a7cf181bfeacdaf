//! Settling a node's roles, addresses and pod ranges, from its facts as they are now.

use std::{net::IpAddr, time::Duration};

use saltern_api::{Condition, Stage};
use saltern_model::{Facts, NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::{
    config::Config,
    inventory::Entry,
    node,
    place::{Unplaced, place},
};
use saltern_planner::Disruption;

use super::{Source, node::Node};
use crate::{Error, error::Result, ledger::State};

/// What a member stops for a new address.
pub const MOVING: Disruption = Disruption::ETCD.union(Disruption::API);

impl Node<'_> {
    /// Takes the node's facts and pins its entry, waiting for an address that is late.
    pub async fn place(self, source: Source<'_>) -> Result<()> {
        let Self { ledger, name, .. } = self;
        let is_joining = ledger.read().node(name)?.1.stage == Stage::Joining;
        let patience = Duration::from_secs(if is_joining { 300 } else { 60 });
        let attempt = || async {
            let facts = match self.facts().await {
                Ok(facts) => facts,
                Err(error) => return Ok(Err(error)),
            };
            let is_as_placed = {
                let state = ledger.read();
                placed(&state, source, name, &facts).ok().as_ref() == state.inventory.nodes.get(name)
            };
            if is_as_placed {
                return Ok(ledger.note_facts(name, facts).await);
            }
            let mut ledger = ledger.write();
            match placed(&ledger, source, name, &facts) {
                Ok(entry) => Ok(ledger.update_node(name, |old, record| {
                    let is_voter = record.stage == Stage::Joined && old.etcd.phase == EtcdPhase::Voter;
                    record.has_moved |= is_voter && old.addresses.first() != entry.addresses.first();
                    (*old, record.facts) = (entry, facts);
                })),
                Err(Unplaced::Refused(reason)) => Ok(Err(Error::Failed(reason))),
                Err(Unplaced::NotYet(reason)) => {
                    ledger.update_node(name, |_, record| {
                        record.condition = Condition::Waiting(reason.clone())
                    })?;
                    Err(Error::Failed(reason))
                }
            }
        };
        self.step.retry_for(patience, attempt).await?
    }
}

/// Whether a member is on its way to another address.
pub fn is_moving(state: &State, source: Source, name: &NodeName) -> Result<bool> {
    let (entry, record) = state.node(name)?;
    let is_leaving =
        matches!(source, Source::Rollout(it) if is_leaving_address(state, &it.config, name, entry));
    Ok(record.stage == Stage::Joined && (record.has_moved || is_leaving))
}

/// Whether the config lists another address in place of the one that a member serves on.
pub fn is_leaving_address(state: &State, config: &Config, name: &NodeName, entry: &Entry) -> bool {
    let is_member = entry.etcd.phase == EtcdPhase::Voter || node::serves_api(&state.core, entry);
    let listed = config.nodes.get(name).map_or(&[][..], |node| &node.addresses);
    let replaces = |held: &IpAddr| listed.iter().any(|new| new.is_ipv4() == held.is_ipv4() && new != held);
    is_member && entry.addresses.first().is_some_and(replaces)
}

/// The node's entry. Only a rollout changes the roles or the addresses of a node that has them.
pub fn placed(
    state: &State,
    source: Source,
    name: &NodeName,
    facts: &Facts,
) -> std::result::Result<Entry, Unplaced> {
    let (old, record) = state.node(name).map_err(|error| Unplaced::Refused(error.to_string()))?;
    let mut entry = match source {
        _ if matches!(record.stage, Stage::Leaving | Stage::Revoked) => return Ok(old.clone()),
        Source::Rollout(revision) => place(&revision.config, &state.inventory, name, &old.granted, facts)?,
        _ if record.stage == Stage::Joining => {
            place(&state.config, &state.inventory, name, &old.granted, facts)?
        }
        _ => old.clone(),
    };
    entry.has_served = record.released.is_some() && node::serves_api(&state.core, old);
    // Its etcd must run until it has left the cluster, which is a step of its own.
    if old.etcd.phase != EtcdPhase::Outside {
        entry.roles.insert(Role::Etcd);
    }
    Ok(entry)
}
