//! Which of a host's networks is the control plane, where the config does not say.

use std::{cmp::Reverse, net::IpAddr};

use ipnet::IpNet;
use saltern_model::{Facts, Family, Interface, NodeName};

use super::{Unplaced, addresses::require_usable, is_host};
use crate::{
    config::Config,
    subnet::{covers, family, of_family, overlap},
};

/// Bridges of local containers and machines, and tunnels: other nodes are seldom behind them.
const SIDE_LINKS: [&str; 10] =
    ["docker", "br-", "virbr", "lxc", "lxd", "podman", "tailscale", "tun", "wg", "zt"];

/// The first node's networks, at most one of each family. The default route plays no part.
///
/// They are those of its listed addresses, or else of the interface that [`rank`] puts first.
pub fn first_networks(config: &Config, name: &NodeName, facts: &Facts) -> Result<Vec<IpNet>, Unplaced> {
    let listed = config.nodes.get(name).map_or(&[][..], |node| &node.addresses);
    let mut networks = Vec::new();
    for &address in listed {
        require_usable(name, facts, address)?;
        networks.extend(facts.interface_with(address).map(|interface| network_of(interface, address)));
    }
    let interface = match listed.first() {
        Some(&address) => facts.interface_with(address),
        None => best_interface(config, facts),
    };
    for network in interface.map(|interface| networks_of(config, interface)).unwrap_or_default() {
        let is_wanted = listed.is_empty()
            || of_family(&config.networks.pods, family(network)).is_some()
            || config.api.vips.iter().any(|vip| network.contains(vip));
        if is_wanted && of_family(&networks, family(network)).is_none() {
            networks.push(network);
        }
    }
    if networks.is_empty() {
        return Err(Unplaced::NotYet(format!(
            "{name} has no address on an interface that is up: give it one"
        )));
    }
    let may_hold =
        |vip: IpAddr| covers(&networks, vip) || of_family(&networks, Family::of(vip)).is_some_and(is_host);
    if let Some(vip) = config.api.vips.iter().find(|vip| !may_hold(**vip)) {
        return Err(Unplaced::Refused(format!(
            "api.vip {vip} is outside {}, the network of {name}: choose one inside it, or set networks.controlPlane",
            crate::joined(&networks)
        )));
    }
    networks.sort_by_key(|network| family(*network) != config.networks.primary_family());
    Ok(networks)
}

/// The networks that a host would choose if it were the first.
pub(super) fn own_networks(config: &Config, facts: &Facts) -> Vec<IpNet> {
    best_interface(config, facts).map(|interface| networks_of(config, interface)).unwrap_or_default()
}

fn best_interface<'a>(config: &Config, facts: &'a Facts) -> Option<&'a Interface> {
    let usable = facts.interfaces.iter().filter(|link| link.up && !networks_of(config, link).is_empty());
    usable.min_by_key(|interface| rank(config, interface))
}

/// Lower is better, and each test only breaks the ties of those before it.
fn rank<'a>(config: &Config, interface: &'a Interface) -> impl Ord + use<'a> {
    let networks = networks_of(config, interface);
    let has = |range: &&IpNet| of_family(&networks, family(**range)).is_some();
    let cluster = config.networks.pods.iter().chain(&config.networks.services);
    (
        Reverse(known_addresses(config, &networks)),
        SIDE_LINKS.iter().any(|prefix| interface.name.starts_with(prefix)),
        Reverse(config.networks.services.iter().filter(has).count()),
        cluster.into_iter().any(|range| networks.iter().any(|network| overlap(*range, *network))),
        networks.iter().all(|network| is_public(network.addr())),
        networks.iter().copied().all(is_host),
        &interface.name,
    )
}

/// How many of the VIPs and of the listed nodes' addresses lie in these networks.
fn known_addresses(config: &Config, networks: &[IpNet]) -> usize {
    let known = config.nodes.values().flat_map(|node| &node.addresses).chain(&config.api.vips);
    known.filter(|address| covers(networks, **address)).count()
}

fn networks_of(config: &Config, interface: &Interface) -> Vec<IpNet> {
    let best = |wanted| {
        let addresses = interface.addresses.iter().map(|address| address.cidr.addr());
        let own =
            addresses.filter(|address| Family::of(*address) == wanted && !config.api.vips.contains(address));
        own.map(|address| network_of(interface, address))
            .min_by_key(|&network| (Reverse(known_addresses(config, &[network])), is_host(network), network))
    };
    [Family::Ipv4, Family::Ipv6].into_iter().filter_map(best).collect()
}

/// DHCPv6 hands out /128 addresses on what is a /64. A lone /32 tells nothing of its network, and stays.
fn network_of(interface: &Interface, address: IpAddr) -> IpNet {
    let around = interface.addresses.iter().map(|held| held.cidr).filter(|net| net.contains(&address));
    let widest = around.min_by_key(IpNet::prefix_len).unwrap_or(address.into());
    if address.is_ipv6() && is_host(widest) { IpNet::new_assert(address, 64).trunc() } else { widest.trunc() }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_shared = matches!(address.octets(), [100, 64..128, ..] | [198, 18 | 19, ..]);
            !(address.is_private() || address.is_documentation() || is_shared)
        }
        IpAddr::V6(address) => {
            !(address.is_unique_local() || matches!(address.segments(), [0x2001, 0xdb8, ..]))
        }
    }
}
