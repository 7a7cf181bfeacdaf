//! A change of the cluster's ranges that is under way, and what it means for each node meanwhile.
//!
//! Every plan is rendered from this record. So a highstate in the middle changes nothing.

mod plan;

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
pub use plan::plan;
use saltern_model::{Family, NodeName};
use serde::{Deserialize, Serialize};

use crate::{
    config::Config,
    inventory::{Entry, Inventory},
    joined,
    node::nth_address,
    subnet::{family, of_family},
};

/// How many nodes a reminder names.
const NAMED: usize = 10;

/// Each list has one range of each family, the primary one first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranges {
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Nodes learn to route both ranges. Nothing has moved, so the target may still change.
    #[default]
    Preparing,
    MovingServices,
    MovingNodes,
    /// Nothing uses the former ranges, and nodes drop them.
    Finishing,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Renumbering {
    pub from: Ranges,
    pub to: Ranges,
    pub progress: Progress,
    /// Those whose pods have yet to restart.
    pub nodes: BTreeMap<NodeName, Move>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Move {
    /// What the node is to have, which may be what it has.
    pub pod_cidrs: Vec<IpNet>,
    /// Its plan has the new numbers, and its Node and its pods may not.
    pub is_begun: bool,
}

impl Ranges {
    pub fn of(config: &Config) -> Self {
        Self { pods: config.networks.pods.clone(), services: config.networks.services.clone() }
    }

    pub fn has(&self, wanted: Family) -> bool {
        of_family(&self.services, wanted).is_some()
    }

    /// Of the Service `kubernetes`.
    pub fn api_address(&self) -> IpAddr {
        nth_address(&self.services[0], 1)
    }

    pub fn dns_address(&self) -> IpAddr {
        nth_address(&self.services[0], 10)
    }
}

impl Renumbering {
    /// The API servers' ranges until the nodes have moved. A family that goes is dropped first and one that
    /// comes is added last, so that no Service has an address of a family that its pods lack.
    pub fn interim_services(&self) -> Vec<IpNet> {
        self.to.services.iter().copied().filter(|range| self.from.has(family(*range))).collect()
    }

    /// Whether a Service range is replaced or dropped.
    pub fn moves_services(&self) -> bool {
        self.from.services != self.interim_services()
    }

    pub fn added_family(&self) -> Option<Family> {
        self.to.services.iter().copied().map(family).find(|it| !self.from.has(*it))
    }

    pub fn changes_families(&self) -> bool {
        self.from.services.len() != self.to.services.len()
    }

    pub fn is_moving(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|it| it.is_begun)
    }

    /// For a change of Services' addresses, which any pod may have in its environment.
    pub fn restart_all(&mut self, inventory: &Inventory) {
        for (name, entry) in &inventory.nodes {
            let stay = || Move { pod_cidrs: entry.pod_cidrs.clone(), is_begun: false };
            self.nodes.entry(name.clone()).or_insert_with(stay);
        }
    }

    /// What is left, and how to go on.
    pub fn reminder(&self, inventory: &Inventory) -> String {
        let left: Vec<_> = self.nodes.keys().filter(|name| inventory.nodes.contains_key(*name)).collect();
        let mut nodes = format!("renumber {}", joined(&left[..left.len().min(NAMED)]));
        if left.len() > NAMED {
            nodes += &format!(" and {} more", left.len() - NAMED);
        }
        let steps = [
            (self.progress == Progress::Preparing, "prepare the nodes"),
            (self.progress < Progress::MovingNodes && self.moves_services(), "move the Services"),
            (!left.is_empty(), &nodes),
            (true, "finish the change on every node"),
        ];
        let steps: Vec<_> = steps.into_iter().filter(|(is_left, _)| *is_left).map(|(_, step)| step).collect();
        format!(
            "the renumbering to pods {} and services {} is unfinished. Left to do: {}. Unless it is running, \
             go on with `saltern apply --renumber`",
            joined(&self.to.pods),
            joined(&self.to.services),
            steps.join("; ")
        )
    }
}

/// The renumbering that leads to this config.
fn toward<'a>(config: &Config, inventory: &'a Inventory) -> Option<&'a Renumbering> {
    inventory.renumbering.as_ref().filter(|it| it.to == Ranges::of(config))
}

/// Likewise, while the former ranges are in use.
fn halfway<'a>(config: &Config, inventory: &'a Inventory) -> Option<&'a Renumbering> {
    toward(config, inventory).filter(|it| it.progress < Progress::Finishing)
}

/// The config's ranges. A node may still have the config of a renumbering that was given up before anything
/// moved, and those never come into use.
fn target(config: &Config, inventory: &Inventory) -> Ranges {
    let own = Ranges::of(config);
    inventory.renumbering.as_ref().filter(|it| it.to != own).map_or(own, |it| it.from.clone())
}

/// The new ranges, then any former ones that are still in use.
pub fn in_use(config: &Config, inventory: &Inventory) -> Ranges {
    let mut ranges = target(config, inventory);
    if let Some(Renumbering { from, to, .. }) = halfway(config, inventory) {
        ranges.pods.extend(from.pods.iter().filter(|range| !to.pods.contains(range)));
        ranges.services.extend(from.services.iter().filter(|range| !to.services.contains(range)));
    }
    ranges
}

/// The ranges that the API servers are started with.
pub fn of_api_servers(config: &Config, inventory: &Inventory) -> Vec<IpNet> {
    halfway(config, inventory)
        .map_or_else(|| target(config, inventory).services, Renumbering::interim_services)
}

/// The address that the DNS Service has.
pub fn dns_address(config: &Config, inventory: &Inventory) -> IpAddr {
    let waiting = halfway(config, inventory).filter(|it| it.progress < Progress::MovingNodes);
    waiting.map_or_else(|| target(config, inventory).dns_address(), |it| it.from.dns_address())
}

/// The ranges that this node's pods are started with.
pub fn of_node(config: &Config, inventory: &Inventory, name: &NodeName) -> Ranges {
    let waits = |it: &&Renumbering| it.nodes.contains_key(name) && !it.is_moving(name);
    halfway(config, inventory).filter(waits).map_or_else(|| target(config, inventory), |it| it.from.clone())
}

/// The entry that placing begins from. A family that goes takes its pinned addresses along, at the end.
pub(crate) fn before_placing(config: &Config, inventory: &Inventory, name: &NodeName) -> Entry {
    let mut entry = inventory.nodes.get(name).cloned().unwrap_or_default();
    if toward(config, inventory).is_some_and(|it| it.progress == Progress::Finishing) {
        unpin(config, name, &mut entry);
    }
    entry
}

/// Drops the addresses of a family for which the config has neither pods nor a network.
pub fn unpin(config: &Config, name: &NodeName, entry: &mut Entry) {
    let (networks, listed) = (&config.networks, config.nodes.get(name).map(|node| &node.addresses));
    let has = |ranges: &[IpNet], address: &IpAddr| of_family(ranges, Family::of(*address)).is_some();
    entry.addresses.retain(|address| {
        networks.control_plane.is_empty()
            || has(&networks.control_plane, address)
            || has(&networks.pods, address)
            || listed.is_some_and(|listed| listed.contains(address))
    });
}

/// Those of the node's workload addresses that `chosen` lacks, and that pods of a former family still need.
pub(crate) fn still_needed(
    config: &Config,
    inventory: &Inventory,
    held: &[IpAddr],
    chosen: &[IpAddr],
) -> Vec<IpAddr> {
    let is_needed = |wanted| {
        halfway(config, inventory).is_some_and(|it| it.from.has(wanted))
            && chosen.iter().all(|address| Family::of(*address) != wanted)
    };
    held.iter().copied().filter(|address| is_needed(Family::of(*address))).collect()
}
