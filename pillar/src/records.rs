//! What the API's name should resolve to.

use std::net::IpAddr;

use saltern_model::Role;

use crate::{config::Config, inventory::Inventory};

/// For each family, the VIP, or else the control-plane nodes' addresses. Sorted, IPv4 first.
pub fn api_addresses(config: &Config, inventory: &Inventory) -> Vec<IpAddr> {
    let vips = &config.api.vips;
    let servers = inventory.nodes.values().filter(|entry| entry.roles.contains(&Role::ControlPlane));
    let has_no_vip = |address: &&IpAddr| vips.iter().all(|vip| vip.is_ipv4() != address.is_ipv4());
    let mut addresses: Vec<_> =
        servers.flat_map(|entry| &entry.addresses).filter(has_no_vip).chain(vips).copied().collect();
    addresses.sort_unstable();
    addresses
}
