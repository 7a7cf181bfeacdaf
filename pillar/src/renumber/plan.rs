//! Whether a live cluster can be renumbered to a config, and which pod ranges each node then gets.

use std::collections::BTreeMap;

use ipnet::IpNet;
use saltern_model::{Cni, NodeName};

use super::{Move, Progress, Ranges, Renumbering, unpin};
use crate::{
    change,
    config::{Config, Node, PodCidr},
    inventory::Inventory,
    joined,
    place::pods::wish,
    subnet::{Pool, family, of_family, overlap},
};

/// As [`change::check`], for an operator who allows a renumbering. `None`: the change needs none.
pub fn plan(old: &Config, new: &Config, inventory: &Inventory) -> Result<Option<Renumbering>, Vec<String>> {
    let to = Ranges::of(new);
    let renumbering = match &inventory.renumbering {
        Some(begun) if begun.progress > Progress::Preparing && begun.to != to => {
            return Err(vec![format!(
                "the ranges cannot change again yet: keep the new ones in cluster.yaml, since {}",
                begun.reminder(inventory)
            )]);
        }
        Some(begun) if begun.progress > Progress::Preparing => begun.clone(),
        begun => {
            let from = begun.as_ref().map_or_else(|| Ranges::of(old), |it| it.from.clone());
            afresh(from, to, new, inventory)?
        }
    };
    let Renumbering { from, to, nodes, .. } = &renumbering;
    if from == to && nodes.is_empty() && inventory.renumbering.is_none() {
        return change::check(old, new, inventory).map(|()| None);
    }

    // All else must be a change that the cluster could take if it had been renumbered already.
    let (mut renumbered, mut inventory) = (old.clone(), inventory.clone());
    (renumbered.networks.pods, renumbered.networks.services) = (to.pods.clone(), to.services.clone());
    let mut moves_pods = from.pods != to.pods;
    for (name, entry) in &mut inventory.nodes {
        if let Some(Move { pod_cidrs, .. }) = nodes.get(name) {
            moves_pods |= entry.pod_cidrs != *pod_cidrs;
            entry.pod_cidrs.clone_from(pod_cidrs);
        }
        unpin(new, name, entry);
    }
    if moves_pods && [old, new].iter().any(|config| config.networks.cni == Cni::None) {
        return Err(vec![
            "pod ranges cannot be renumbered with `cni: none`, because your CNI gives pods their addresses: \
             put them back. networks.services can change within its families"
                .into(),
        ]);
    }
    change::check(&renumbered, new, &inventory).map(|()| Some(renumbering))
}

fn afresh(from: Ranges, to: Ranges, new: &Config, inventory: &Inventory) -> Result<Renumbering, Vec<String>> {
    let reasons = obstacles(&from, &to);
    if !reasons.is_empty() {
        return Err(reasons);
    }
    let nodes = moves(new, inventory)?;
    let mut renumbering = Renumbering { from, to, progress: Progress::Preparing, nodes };
    if renumbering.from.dns_address() != renumbering.to.dns_address() {
        renumbering.restart_all(inventory);
    }
    Ok(renumbering)
}

fn obstacles(from: &Ranges, to: &Ranges) -> Vec<String> {
    let (primary, mut reasons) = (family(from.services[0]), Vec::new());
    if family(to.services[0]) != primary {
        reasons.push(format!(
            "networks.services must go on beginning with an {primary} range, because etcd and the API servers \
             are reached in that family: list one first, or build a new cluster"
        ));
    }
    let pairs =
        [("pods", &to.pods, "Services", &from.services), ("services", &to.services, "pods", &from.pods)];
    for (key, ranges, users, former) in pairs {
        for range in ranges {
            reasons.extend(former.iter().filter(|it| overlap(**it, *range)).map(|it| {
                format!(
                    "networks.{key} {range} overlaps {it}, which {users} use until the last node has moved: \
                     choose another range, or renumber twice"
                )
            }));
        }
    }
    reasons
}

/// A node keeps each range that the config allows. It gets none that another holds, since the order in which
/// nodes move is not known.
fn moves(config: &Config, inventory: &Inventory) -> Result<BTreeMap<NodeName, Move>, Vec<String>> {
    let held = inventory.nodes.values().flat_map(|entry| &entry.pod_cidrs);
    let held = held.chain(inventory.pod_ranges.reserved.values().flatten()).copied();
    let mut taken: Vec<_> = held.chain(config.nodes.values().flat_map(Node::fixed_pod_cidrs)).collect();
    taken.sort_unstable();
    let mut pools: Vec<_> =
        config.networks.pods.iter().map(|&range| (range, Pool::new(range, taken.iter().copied()))).collect();

    // In the order of their present ranges, so that most keep their place.
    let mut nodes: Vec<_> = inventory.nodes.iter().filter(|(_, it)| !it.pod_cidrs.is_empty()).collect();
    nodes.sort_by_key(|(_, entry)| entry.pod_cidrs[0]);
    let (mut moves, mut reasons) = (BTreeMap::new(), Vec::new());
    for (name, entry) in nodes {
        let choose = |(range, pool): &mut (IpNet, Pool)| {
            let own = of_family(&entry.pod_cidrs, family(*range)).filter(|own| range.contains(own));
            let len = match (wish(config, name, family(*range)), own) {
                (Some(PodCidr::Fixed(net)), _) => return require_free(inventory, name, net, own),
                (Some(PodCidr::Open(len)), Some(own)) if own.prefix_len() == len => return Ok(own),
                (Some(PodCidr::Open(len)), _) => len,
                (None, Some(own)) => return Ok(own),
                (None, None) => config.networks.node_mask(family(*range)),
            };
            pool.take_lowest(len).ok_or_else(|| {
                format!(
                    "the pod range {range} has no free /{len} left for {name}: widen networks.pods, or ask for \
                     less in networks.nodeMask"
                )
            })
        };
        match pools.iter_mut().map(choose).collect::<Result<Vec<_>, _>>() {
            Ok(pod_cidrs) if pod_cidrs == entry.pod_cidrs => {}
            Ok(pod_cidrs) => _ = moves.insert(name.clone(), Move { pod_cidrs, is_begun: false }),
            Err(reason) => reasons.push(reason),
        }
    }
    if reasons.is_empty() { Ok(moves) } else { Err(reasons) }
}

fn require_free(
    inventory: &Inventory,
    name: &NodeName,
    net: IpNet,
    own: Option<IpNet>,
) -> Result<IpNet, String> {
    let others = inventory.nodes.iter().filter(|(other, _)| own != Some(net) && *other != name);
    let holders: Vec<_> = others
        .filter(|(_, entry)| entry.pod_cidrs.iter().any(|held| overlap(*held, net)))
        .map(|(other, _)| other)
        .collect();
    if holders.is_empty() {
        return Ok(net);
    }
    Err(format!(
        "the pod range {net} of {name} is in use by {}: choose another, or move that first and renumber twice",
        joined(&holders)
    ))
}
