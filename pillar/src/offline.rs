//! An inventory from the config alone, for looking at a cluster that has no master yet.

use saltern_model::{Family, Role, Roles, action::cluster::EtcdPhase};

use crate::{
    config::Config,
    inventory::{Entry, Inventory},
    place::pods::Allocator,
    subnet::covers,
};

/// Every listed node, as if they had joined in the order of their names. An address that only a node's
/// facts could give is left out.
pub fn inventory(config: &Config) -> Inventory {
    let networks = &config.networks;
    let mut inventory = Inventory::default();
    let mut allocator = Allocator::new(config, &inventory);
    let mut next_phase = EtcdPhase::Founder;
    for (name, node) in &config.nodes {
        let granted = Roles::from([Role::Worker]);
        let mut entry = Entry { roles: config.roles(name, &granted).clone(), granted, ..Entry::default() };
        entry.addresses = node.addresses.clone();
        entry.addresses.sort_by_key(|address| Family::of(*address) != networks.primary_family());
        entry.workload_addresses = entry.addresses.clone();
        let plane = &networks.workload_plane;
        entry.workload_addresses.retain(|address| plane.is_empty() || covers(plane, *address));
        // Reading the config has shown that all its nodes fit.
        entry.pod_cidrs = allocator.assign(name).unwrap_or_default();
        if entry.roles.contains(&Role::Etcd) {
            entry.etcd.phase = std::mem::replace(&mut next_phase, EtcdPhase::Voter);
        }
        inventory.nodes.insert(name.clone(), entry);
    }
    inventory
}
