//! Each node's share of the pod ranges.

use ipnet::IpNet;
use saltern_model::{Family, NodeName};

use crate::{
    config::{Config, Fault, Node, PodCidr},
    inventory::Inventory,
    subnet::{self, Pool, family, of_family, overlap},
};

/// Hands out pod ranges round those that are assigned, or fixed in the config.
pub struct Allocator<'a> {
    config: &'a Config,
    pools: Vec<(IpNet, Pool)>,
}

impl<'a> Allocator<'a> {
    pub fn new(config: &'a Config, inventory: &Inventory) -> Self {
        let assigned = inventory.nodes.values().flat_map(|entry| entry.pod_cidrs.iter().copied());
        let mut taken: Vec<_> =
            assigned.chain(config.nodes.values().flat_map(Node::fixed_pod_cidrs)).collect();
        // In order, neighbours join as they come, and a pool stays a few runs long.
        taken.sort_unstable();
        let pools =
            config.networks.pods.iter().map(|&range| (range, Pool::new(range, taken.iter().copied())));
        Self { config, pools: pools.collect() }
    }

    /// Ranges for a node that has none.
    pub fn assign(&mut self, name: &NodeName) -> Result<Vec<IpNet>, Fault> {
        let config = self.config;
        let assign = |(range, pool): &mut (IpNet, Pool)| {
            let len = match wish(config, name, family(*range)) {
                Some(PodCidr::Fixed(net)) => return Ok(net),
                Some(PodCidr::Open(len)) => len,
                None => config.networks.node_mask(family(*range)),
            };
            pool.take_lowest(len).ok_or_else(|| {
                Fault::new(
                    format!("the pod range {range} has no free /{len} left for {name}"),
                    "ask for less in its podCIDRs or networks.nodeMask, remove a node, or, before bootstrap, \
                     widen networks.pods",
                )
            })
        };
        self.pools.iter_mut().map(assign).collect()
    }
}

/// What the config asks for a node in one family.
pub fn wish(config: &Config, name: &NodeName, wanted: Family) -> Option<PodCidr> {
    config.nodes.get(name)?.pod_cidrs.iter().copied().find(|cidr| match *cidr {
        PodCidr::Fixed(net) => family(net) == wanted,
        PodCidr::Open(len) => subnet::family_of_length(len) == wanted,
    })
}

/// The ranges that a node holds, or else new ones.
pub fn choose(config: &Config, inventory: &Inventory, name: &NodeName) -> Result<Vec<IpNet>, String> {
    if let Some(entry) = inventory.nodes.get(name).filter(|entry| !entry.pod_cidrs.is_empty()) {
        return Ok(entry.pod_cidrs.clone());
    }
    if let Some(clash) = config.nodes.get(name).and_then(|node| clash(inventory, name, node)) {
        return Err(clash);
    }
    Allocator::new(config, inventory)
        .assign(name)
        .map_err(|fault| format!("{}: {}", fault.cause, fault.remedy))
}

/// Why a node cannot have the ranges that are fixed for it, if another holds a part of them.
pub fn clash(inventory: &Inventory, name: &NodeName, node: &Node) -> Option<String> {
    node.fixed_pod_cidrs().find_map(|net| {
        inventory.nodes.iter().filter(|(other, _)| *other != name).find_map(|(other, entry)| {
            let held = of_family(&entry.pod_cidrs, family(net)).filter(|held| overlap(*held, net))?;
            Some(format!(
                "the pod range {net} of {name} overlaps {held}, which {other} holds: choose another"
            ))
        })
    })
}
