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
    highest_first: bool,
}

impl<'a> Allocator<'a> {
    pub fn new(config: &'a Config, inventory: &Inventory) -> Self {
        let assigned = inventory.nodes.values().flat_map(|entry| entry.pod_cidrs.iter().copied());
        let assigned = assigned.chain(inventory.pod_ranges.reserved.values().flatten().copied());
        let mut taken: Vec<_> =
            assigned.chain(config.nodes.values().flat_map(Node::fixed_pod_cidrs)).collect();
        // In order, neighbours join as they come, and a pool stays a few runs long.
        taken.sort_unstable();
        let pools =
            config.networks.pods.iter().map(|&range| (range, Pool::new(range, taken.iter().copied())));
        Self { config, pools: pools.collect(), highest_first: inventory.pod_ranges.highest_first }
    }

    /// Ranges for a node that has none.
    pub fn assign(&mut self, name: &NodeName) -> Result<Vec<IpNet>, Fault> {
        let config = self.config;
        let take = if self.highest_first { Pool::take_highest } else { Pool::take_lowest };
        let assign = |(range, pool): &mut (IpNet, Pool)| {
            let len = match wish(config, name, family(*range)) {
                Some(PodCidr::Fixed(net)) => return Ok(net),
                Some(PodCidr::Open(len)) => len,
                None => config.networks.node_mask(family(*range)),
            };
            take(pool, len).ok_or_else(|| {
                Fault::new(
                    format!("the pod range {range} has no free /{len} left for {name}"),
                    "ask for less in its podCIDRs or networks.nodeMask, remove a node, or widen \
                     networks.pods, which after bootstrap takes `saltern apply --renumber`",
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::{Entry, PodRanges};

    #[test]
    fn after_a_restore_ranges_come_from_the_other_end_and_none_that_is_reserved() {
        let config = crate::config::parse("c.yaml", "networks: {pods: 10.0.0.0/21}").unwrap().config;
        let (name, range) =
            (|text: &str| text.parse::<NodeName>().unwrap(), |text: &str| text.parse().unwrap());
        let reserved = [(name("late"), vec![range("10.0.6.128/25"), range("10.0.2.0/23")])].into();
        let inventory = Inventory {
            nodes: [(name("cp1"), Entry { pod_cidrs: vec![range("10.0.0.0/24")], ..Entry::default() })]
                .into(),
            pod_ranges: PodRanges { highest_first: true, reserved },
            ..Inventory::default()
        };
        let mut allocator = Allocator::new(&config, &inventory);
        let given: Vec<_> = std::iter::from_fn(|| allocator.assign(&name("new")).ok()).flatten().collect();
        assert_eq!(given, ["10.0.7.0/24", "10.0.5.0/24", "10.0.4.0/24", "10.0.1.0/24"].map(range));
    }
}
