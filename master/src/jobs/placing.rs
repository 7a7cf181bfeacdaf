//! Settling a node's addresses and pod ranges, from its facts as they are now.

use std::{net::IpAddr, time::Duration};

use saltern_api::{Condition, Stage};
use saltern_model::{Facts, NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::{
    config::Config,
    inventory::Entry,
    node,
    place::{Unplaced, place},
};
use saltern_wire::protocol::Order;

use super::converge::Converge;
use crate::{Error, clients::agents::Agent, error::Result, ledger};

impl Converge<'_> {
    /// Takes the node's facts and pins its addresses, waiting for one that is late.
    pub async fn place(self, agent: &Agent) -> Result<()> {
        let is_joining = self.master.ledger.read().node(self.name)?.1.stage == Stage::Joining;
        let patience = Duration::from_secs(if is_joining { 300 } else { 60 });
        let attempt = || async {
            let facts = match facts(agent).await {
                Ok(facts) => facts,
                Err(error) => return Ok(Err(error)),
            };
            let is_as_placed = {
                let state = self.master.ledger.read();
                placed(&state, &state.config, self.name, &facts).ok().as_ref()
                    == state.inventory.nodes.get(self.name)
            };
            if is_as_placed {
                return Ok(self.master.ledger.note_facts(self.name, facts).await);
            }
            let mut ledger = self.master.ledger.write();
            match placed(&ledger, &ledger.config, self.name, &facts) {
                Ok(entry) => Ok(ledger.update_node(self.name, |old, record| {
                    let is_voter = record.stage == Stage::Joined && old.etcd.phase == EtcdPhase::Voter;
                    record.has_moved |= is_voter && old.addresses.first() != entry.addresses.first();
                    (*old, record.facts) = (entry, facts);
                })),
                Err(Unplaced::Refused(reason)) => Ok(Err(Error::Failed(reason))),
                Err(Unplaced::NotYet(reason)) => {
                    ledger.update_node(self.name, |_, record| {
                        record.condition = Condition::Waiting(reason.clone())
                    })?;
                    Err(Error::Failed(reason))
                }
            }
        };
        self.step.patiently(patience, attempt).await?
    }
}

/// Whether the config lists another address in place of the one that a member serves on.
pub fn is_leaving_address(state: &ledger::State, name: &NodeName, entry: &Entry) -> bool {
    let is_member = entry.etcd.phase == EtcdPhase::Voter || node::serves_api(&state.core, entry);
    let listed = state.config.nodes.get(name).map_or(&[][..], |node| &node.addresses);
    let replaces = |held: &IpAddr| listed.iter().any(|new| new.is_ipv4() == held.is_ipv4() && new != held);
    is_member && entry.addresses.first().is_some_and(replaces)
}

pub async fn facts(agent: &Agent) -> Result<Facts> {
    let facts: Facts = agent.ask(&Order::Facts).await?;
    facts.check().map_err(|error| Error::Failed(error.0))?;
    Ok(facts)
}

/// The node's entry under `config`.
pub fn placed(
    state: &ledger::State,
    config: &Config,
    name: &NodeName,
    facts: &Facts,
) -> std::result::Result<Entry, Unplaced> {
    let (old, record) = state.node(name).map_err(|error| Unplaced::Refused(error.to_string()))?;
    if matches!(record.stage, Stage::Leaving | Stage::Revoked) {
        return Ok(old.clone());
    }
    let mut entry = place(config, &state.inventory, name, &old.granted, facts)?;
    entry.has_served = record.released.is_some() && saltern_pillar::node::serves_api(&state.core, old);
    // Its etcd must run until it has left the cluster, which is a step of its own.
    if old.etcd.phase != EtcdPhase::Outside && config == &*state.config {
        entry.roles.insert(Role::Etcd);
    }
    Ok(entry)
}
