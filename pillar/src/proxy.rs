//! What must never go through the site's proxy.

use std::collections::BTreeSet;

use crate::{config::Config, inventory::Inventory, subnet::covers};

/// The entries of `NO_PROXY`. It names networks rather than nodes, so that a join does not restart
/// every container runtime: only an address that is listed outside them has an entry of its own.
pub fn no_proxy(config: &Config, inventory: &Inventory) -> Vec<String> {
    let networks = &config.networks;
    let control =
        if networks.control_plane.is_empty() { &inventory.control_plane } else { &networks.control_plane };
    let used = crate::renumber::in_use(config, inventory);
    let ranges = [control, &networks.workload_plane, &used.pods, &used.services].map(Vec::as_slice).concat();
    let addresses = config.nodes.values().flat_map(|node| &node.addresses).chain(&config.api.vips);

    let mut entries = ["localhost", "127.0.0.1", "127.0.0.0/8", "::1"].map(String::from).to_vec();
    entries.extend(ranges.iter().map(ToString::to_string));
    entries.extend(addresses.filter(|address| !covers(&ranges, **address)).map(ToString::to_string));
    entries.extend([".svc".into(), format!(".{}", config.kubernetes.cluster_domain)]);
    entries.extend(config.api.name.iter().chain(&config.proxies.no_proxy).cloned());
    entries.extend(config.api.endpoint.iter().map(|endpoint| endpoint.host.clone()));
    let mut seen = BTreeSet::new();
    entries.retain(|entry| seen.insert(entry.clone()));
    entries
}
