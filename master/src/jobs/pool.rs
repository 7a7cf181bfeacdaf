//! The addresses of Services: that no other machine has one, and that a node has given its own up.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use futures::future::join_all;
use saltern_model::{AddressRange, Role};
use saltern_pillar::config::Config;
use saltern_wire::protocol::Order;

use super::{converge::Node, services::Services};
use crate::{
    error::{Result, fail, refuse},
    ledger::State,
};

/// An address stays for longer only where no other node is fit for it.
const MOVING: Duration = Duration::from_secs(5);

/// Has a master's node and a worker ask their segments about the addresses that `config` adds to the pool.
pub async fn require_free(services: &Services, config: &Config) -> Result<()> {
    let (added, agents) = {
        let state = services.ledger.read();
        let mut added = AddressRange::sample(&config.networks.load_balancers);
        added.retain(|address| state.config.networks.pool_with(*address).is_none());
        added.retain(|address| !state.config.api.vips.contains(address));
        let first = |role| state.with_role(role).find_map(|(name, _)| services.agents.get(name));
        (added, [Role::Master, Role::Worker].map(first))
    };
    if added.is_empty() {
        return Ok(());
    }
    let order = Order::Holders(added);
    let asking = agents.iter().flatten().map(|agent| agent.ask::<Vec<(IpAddr, Option<String>)>>(&order));
    // Where none can tell, each node still asks before it answers for an address.
    let mut taken: Vec<_> = join_all(asking).await.into_iter().flatten().flatten().collect();
    taken.sort();
    taken.dedup_by_key(|(address, _)| *address);
    let describe = |(address, mac): &(IpAddr, Option<String>)| match mac {
        Some(mac) => format!("{address} by the machine with the MAC {mac:.17}"),
        None => format!("{address} by a node"),
    };
    if !taken.is_empty() {
        refuse!(
            "networks.loadBalancers has addresses that are in use: {}. Take them out of the pool",
            Vec::from_iter(taken.iter().take(10).map(describe)).join(", ")
        );
    }
    Ok(())
}

/// A note for each new range that is on no node's network. A router may send it there, so it is no error.
pub fn off_the_segments(state: &State, config: &Config) -> Vec<String> {
    let networks: BTreeSet<_> =
        state.records.values().flat_map(|it| it.facts.addresses()).map(|(_, it)| it.cidr.trunc()).collect();
    let new =
        config.networks.load_balancers.iter().filter(|it| !state.config.networks.load_balancers.contains(it));
    let note = |range| {
        format!(
            "{range} is on no node's network, so clients reach it only if your router sends it to the nodes."
        )
    };
    new.filter(|range| !networks.iter().any(|network| range.overlaps(*network))).map(note).collect()
}

/// A cordoned node hands its addresses over. This waits a moment for that, and stops nothing.
pub async fn await_handover(Node { ledger, agents, step, name, .. }: Node<'_>) {
    let config = ledger.read().config.clone();
    let Some(agent) = agents.get(name).filter(|_| !config.networks.load_balancers.is_empty()) else { return };
    let has_none = || async {
        let held = agent.ask::<Vec<IpAddr>>(&Order::Floating).await.unwrap_or_default();
        match held.iter().find(|address| config.networks.pool_with(**address).is_some()) {
            Some(address) => fail!("{address} has yet to move to another node"),
            None => Ok(()),
        }
    };
    let _ = step.retry_for(MOVING, has_none).await;
}
