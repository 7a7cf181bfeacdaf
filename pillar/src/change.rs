//! Which changes to the config a live cluster can take.

use std::collections::{BTreeMap, BTreeSet};

use saltern_model::{Family, Handover, NodeName, Role};

use crate::{
    config::{Config, PodCidr},
    inventory::{Entry, Inventory},
    joined,
    place::pods,
    subnet::{covers, family},
};

const RENUMBER: &str = "see what `saltern apply --renumber --test` would do";

/// Every reason why the cluster cannot go from `old` to `new`.
pub fn check(old: &Config, new: &Config, inventory: &Inventory) -> Result<(), Vec<String>> {
    if inventory.nodes.is_empty() {
        return Ok(());
    }
    let mut reasons = fixed_fields(old, new);
    for (name, entry) in &inventory.nodes {
        reasons.extend(pod_ranges(new, name, entry));
        // They are compared with the node's own when it is adopted.
        if entry.handover != Some(Handover::Waiting) {
            reasons.extend(data_dirs(old, new, name, entry));
        }
        reasons.extend(of_kubeadm(new, name, entry));
        reasons.extend(addresses(new, name, entry));
    }
    reasons.extend(clashes(new, inventory));
    for role in [Role::Master, Role::ControlPlane, Role::Etcd] {
        let is_held = inventory.nodes.values().any(|entry| entry.roles.contains(&role));
        if is_held
            && !inventory.nodes.iter().any(|(name, entry)| new.roles(name, &entry.granted).contains(&role))
        {
            reasons
                .push(format!("no enrolled node would have the {role} role: give it to one that has joined"));
        }
    }
    if reasons.is_empty() { Ok(()) } else { Err(reasons) }
}

fn fixed_fields(old: &Config, new: &Config) -> Vec<String> {
    let fields = |config: &Config| {
        [
            (
                "networks.pods",
                joined(&config.networks.pods),
                "nodes and pods hold addresses from it",
                RENUMBER,
            ),
            (
                "networks.services",
                joined(&config.networks.services),
                "every Service holds an address from it",
                RENUMBER,
            ),
            (
                "kubernetes.clusterDomain",
                config.kubernetes.cluster_domain.clone(),
                "running pods and tokens use it",
                "build a new cluster",
            ),
        ]
    };
    let changed = fields(old).into_iter().zip(fields(new)).filter(|(old, new)| old != new);
    changed
        .map(|((field, old, why, remedy), (_, new, ..))| {
            format!("{field} cannot change from {old} to {new}, because {why}: put it back, or {remedy}")
        })
        .collect()
}

fn pod_ranges(new: &Config, name: &NodeName, entry: &Entry) -> Vec<String> {
    let moved = entry.pod_cidrs.iter().filter_map(|&held| match pods::wish(new, name, family(held))? {
        PodCidr::Fixed(net) if net != held => Some((held, net.to_string())),
        PodCidr::Open(len) if len != held.prefix_len() => Some((held, format!("a /{len}"))),
        _ => None,
    });
    moved
        .map(|(held, wanted)| {
            format!(
                "the pod range of {name} cannot change from {held} to {wanted}, because its pods use it: \
                 put it back, or {RENUMBER}"
            )
        })
        .collect()
}

fn of_kubeadm(new: &Config, name: &NodeName, entry: &Entry) -> Option<String> {
    let listed = new.nodes.get(name).map_or(&[][..], |node| &node.addresses);
    let is_changed = *new.roles(name, &entry.granted) != entry.roles
        || listed.iter().any(|address| !entry.addresses.contains(address));
    (entry.is_kubeadms() && is_changed).then(|| {
        format!("the roles and addresses of {name} cannot change while kubeadm has it: adopt it first")
    })
}

fn data_dirs(old: &Config, new: &Config, name: &NodeName, entry: &Entry) -> Vec<String> {
    let (old, new) = (&old.settings(name).data_dirs, &new.settings(name).data_dirs);
    let dirs = [
        ("etcd", &old.etcd, &new.etcd, entry.roles.contains(&Role::Etcd)),
        ("containerd", &old.containerd, &new.containerd, true),
        ("kubelet", &old.kubelet, &new.kubelet, true),
    ];
    let moved = dirs.into_iter().filter(|(_, old, new, in_use)| *in_use && old != new);
    moved
        .map(|(key, old, new, _)| {
            format!(
                "dataDirs.{key} of {name} cannot change from {old} to {new}, because its data would stay behind: \
                 set the old one on this node, or remove the node and join it again"
            )
        })
        .collect()
}

fn addresses(new: &Config, name: &NodeName, entry: &Entry) -> Vec<String> {
    let listed = new.nodes.get(name).map_or(&[][..], |node| &node.addresses);
    let plane = &new.networks.control_plane;
    let kept =
        entry.addresses.iter().filter(|held| listed.iter().all(|new| Family::of(*new) != Family::of(**held)));
    let excluded = kept.filter(|held| !plane.is_empty() && !covers(plane, **held)).map(|held| {
        format!(
            "networks.controlPlane leaves out {held}, the address of {name}: keep its network in the list, \
             or give the node another in its addresses"
        )
    });
    let vips = new.api.vips.iter().filter(|vip| entry.holds(**vip));
    let mut reasons: Vec<_> = excluded.collect();
    reasons.extend(
        vips.map(|vip| format!("api.vip {vip} is an address of {name}: choose one that no host has")),
    );
    let own: BTreeSet<_> = entry.addresses.iter().chain(&entry.workload_addresses).collect();
    reasons.extend(own.into_iter().filter(|it| new.networks.pool_with(**it).is_some()).map(|address| {
        format!("networks.loadBalancers has {address}, an address of {name}: take it out of the pool")
    }));
    if new.api.name.as_deref() == Some(name.as_str()) {
        reasons.push(format!("api.name {name} is the name of a node: choose another"));
    }
    reasons
}

/// What the config gives to one node while another holds it, and a VIP that no node could carry.
fn clashes(new: &Config, inventory: &Inventory) -> Vec<String> {
    let mut holders = BTreeMap::new();
    for (name, entry) in &inventory.nodes {
        holders
            .extend(entry.addresses.iter().chain(&entry.workload_addresses).map(|address| (address, name)));
    }
    let mut reasons = Vec::new();
    for (name, node) in &new.nodes {
        for address in &node.addresses {
            if let Some(holder) = holders.get(address).filter(|holder| **holder != name) {
                reasons.push(format!(
                    "{address} is listed for {name}, but {holder} holds it: remove or move {holder} first"
                ));
            }
        }
        let held = inventory.nodes.get(name).map_or(&[][..], |entry| &entry.pod_cidrs);
        if node.fixed_pod_cidrs().any(|net| !held.contains(&net)) {
            reasons.extend(pods::clash(inventory, name, node));
        }
    }
    let plane = &inventory.control_plane;
    if new.networks.control_plane.is_empty()
        && plane.iter().any(|net| net.prefix_len() < net.max_prefix_len())
    {
        reasons.extend(new.api.vips.iter().filter(|vip| !covers(plane, **vip)).map(|vip| {
            format!(
                "api.vip {vip} is outside {}: choose one inside, or set networks.controlPlane",
                joined(plane)
            )
        }));
    }
    reasons
}
