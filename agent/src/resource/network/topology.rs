//! What the pod network is on this node, as a function of the table of peers.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::{IpAdd, IpNet};
use saltern_model::{Digest, Family, NodeName, Peer, Peers, ports};

use crate::netlink::{Mac, Neighbour, Route, Table, Tunnel};

/// Any number would do; this one keeps clear of other CNIs' defaults.
const VXLAN_ID: u32 = 4506;

pub struct Topology<'a> {
    pub name: &'a NodeName,
    pub own: &'a Peer,
    pub peers: &'a Peers,
    pub services: &'a [IpNet],
}

#[derive(Debug, Default)]
pub struct Paths {
    pub routes: BTreeSet<Route>,
    pub neighbours: BTreeSet<Neighbour>,
    /// Why some peers' pods cannot be reached. The others' routes are kept all the same.
    pub gaps: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Device {
    pub mac: Mac,
    pub tunnel: Tunnel,
    /// The pods' gateways, which the bridge has too. They are the source of this host's own packets.
    pub addresses: BTreeSet<IpNet>,
}

impl Topology<'_> {
    fn others(&self) -> impl Iterator<Item = (&NodeName, &Peer)> {
        self.peers.iter().filter(|(name, peer)| *name != self.name && !peer.pod_cidrs.is_empty())
    }

    fn has_pods_in(&self, range: &IpNet) -> bool {
        self.own.pod_cidrs.iter().any(|own| Family::of(own.addr()) == Family::of(range.addr()))
    }

    /// For `cni: routed`. `links` pairs this node's workload addresses with their links, and `subnets`
    /// all its subnets.
    pub fn routed(&self, links: &[(IpAddr, u32)], subnets: &[(IpNet, u32)]) -> Paths {
        let exit = |range: &IpNet| links.iter().find(|(own, _)| own.is_ipv4() == range.addr().is_ipv4());
        let mut paths = Paths::default();
        for (name, peer) in self.others() {
            for range in &peer.pod_cidrs {
                let family = Family::of(range.addr());
                let lacking = match (exit(range), workload_address(peer, family)) {
                    (Some(&(_, link)), Some(address)) => {
                        let (via, link) = detour(peer, address, link, subnets).unwrap_or((address, link));
                        paths.routes.insert(Route { via: Some(via), ..Route::ours(*range, link) });
                        continue;
                    }
                    (None, _) if !self.has_pods_in(range) => continue,
                    (None, _) => self.name,
                    (_, None) => name,
                };
                paths.gaps.push(format!(
                    "{lacking} has no {family} workload address for the route to {range}: give it one, or use cni: vxlan"
                ));
            }
        }
        // kube-proxy rewrites a packet only after the kernel has found it a route and a source.
        paths.routes.extend(self.services.iter().filter_map(|range| {
            exit(range).map(|&(source, link)| Route { source: Some(source), ..Route::ours(*range, link) })
        }));
        paths
    }

    /// This end of the tunnels: in the first family that every node has, so that all choose alike.
    fn underlay(&self) -> Option<IpAddr> {
        let own = &self.own.workload_addresses;
        let is_shared = |own: &&IpAddr| {
            self.others().all(|(_, peer)| workload_address(peer, Family::of(**own)).is_some())
        };
        own.iter().find(is_shared).or(own.first()).copied()
    }

    /// The VXLAN device; none on a node that has no pods.
    pub fn device(&self) -> Option<Device> {
        let tunnel = Tunnel { id: VXLAN_ID, port: ports::VXLAN, local: Some(self.underlay()?) };
        let addresses: BTreeSet<_> = self.own.pod_cidrs.iter().map(|&range| gateway(range).into()).collect();
        (!addresses.is_empty()).then(|| Device { mac: mac(self.name), tunnel, addresses })
    }

    /// For `cni: vxlan`: a peer's pods are behind its gateway, whose MAC is behind its address.
    pub fn tunnelled(&self, link: u32) -> Paths {
        let mut paths = Paths::default();
        let Some(family) = self.underlay().map(Family::of) else { return paths };
        for (name, peer) in self.others() {
            let Some(address) = workload_address(peer, family) else {
                paths.gaps.push(format!("{name} has no {family} workload address to tunnel to: give it one"));
                continue;
            };
            let mac = mac(name);
            paths.neighbours.insert(Neighbour { table: Table::Forwarding, address, mac });
            for &range in peer.pod_cidrs.iter().filter(|range| self.has_pods_in(range)) {
                let address = gateway(range);
                paths.neighbours.insert(Neighbour { table: Table::Resolution, address, mac });
                paths.routes.insert(Route { via: Some(address), onlink: true, ..Route::ours(range, link) });
            }
        }
        let services = self.services.iter().filter(|range| self.has_pods_in(range));
        paths.routes.extend(services.map(|&range| Route::ours(range, link)));
        paths
    }
}

fn workload_address(peer: &Peer, family: Family) -> Option<IpAddr> {
    peer.workload_addresses.iter().copied().find(|&address| Family::of(address) == family)
}

/// While nodes move to another workload plane one by one, a peer's address is on another link than `exit`.
/// Both ends then use their pinned addresses if they can: reverse-path filtering wants one link both ways.
fn detour(peer: &Peer, address: IpAddr, exit: u32, subnets: &[(IpNet, u32)]) -> Option<(IpAddr, u32)> {
    let links = |at: IpAddr| subnets.iter().filter(move |(subnet, _)| subnet.contains(&at)).map(|it| it.1);
    if links(address).any(|link| link == exit) {
        return None;
    }
    let other = links(address).next()?;
    let pinned = peer.addresses.iter().find(|pinned| pinned.is_ipv4() == address.is_ipv4());
    Some(pinned.and_then(|&pinned| Some((pinned, links(pinned).next()?))).unwrap_or((address, other)))
}

pub fn gateway(range: IpNet) -> IpAddr {
    match range.network() {
        IpAddr::V4(network) => network.saturating_add(1).into(),
        IpAddr::V6(network) => network.saturating_add(1).into(),
    }
}

/// Derived from the name, so that nodes need not tell each other. Unicast, locally administered.
fn mac(node: &NodeName) -> Mac {
    let [a, b, c, d, e, f, ..] = Digest::of(node.as_str()).0;
    Mac([a & 0xfc | 0x02, b, c, d, e, f])
}

#[cfg(test)]
mod tests {
    use super::{super::sample, *};
    use crate::host::Host;

    fn topology<'a>(host: &'a Host, services: &'a [IpNet]) -> Topology<'a> {
        let name = host.node.as_ref().unwrap();
        Topology { name, own: &host.peers[name], peers: &host.peers, services }
    }

    fn shown<T: ToString>(items: &BTreeSet<T>) -> Vec<String> {
        items.iter().map(T::to_string).collect()
    }

    #[test]
    fn a_peer_that_lacks_a_family_does_not_cost_the_other_routes() {
        let host = sample::host(&[
            ["a", "", "192.0.2.1 2001:db8::1", "10.233.0.0/24 fd00::/64"],
            ["b", "", "192.0.2.2", "10.233.1.0/24 fd00:0:0:1::/64"],
        ]);
        let links: Vec<_> = sample::list("192.0.2.1 2001:db8::1").into_iter().zip([2, 2]).collect();
        let paths = topology(&host, &sample::list("10.96.0.0/12")).routed(&links, &[]);
        assert_eq!(shown(&paths.routes), ["10.96.0.0/12", "10.233.1.0/24 via 192.0.2.2"]);
        assert!(matches!(&paths.gaps[..], [gap] if gap.starts_with("b has no IPv6")));
    }

    #[test]
    fn nodes_on_different_workload_planes_use_one_link_both_ways() {
        let subnets: Vec<_> = sample::list("192.0.2.0/24 198.51.100.0/24").into_iter().zip([2, 3]).collect();
        let route = |exit, peers_address: &str| {
            let mut host = sample::host(&[
                ["a", "", "192.0.2.1", "10.233.0.0/24"],
                ["b", "", "192.0.2.2", "10.233.1.0/24"],
            ]);
            let peer = std::sync::Arc::make_mut(&mut host.peers).values_mut().last().unwrap();
            peer.workload_addresses = sample::list(peers_address);
            let paths = topology(&host, &[]).routed(&[("192.0.2.1".parse().unwrap(), exit)], &subnets);
            paths.routes.first().map(|route| (route.via.unwrap().to_string(), route.link)).unwrap()
        };
        assert_eq!(route(3, "192.0.2.2"), ("192.0.2.2".into(), 2));
        assert_eq!(route(2, "198.51.100.2"), ("192.0.2.2".into(), 2));
        assert_eq!(route(3, "198.51.100.2"), ("198.51.100.2".into(), 3));
        assert_eq!(route(3, "203.0.113.2"), ("203.0.113.2".into(), 3), "which the kernel refuses");
    }

    #[test]
    fn both_ends_of_a_tunnel_agree_without_talking() {
        let mut nodes =
            [["a", "", "2001:db8::1 192.0.2.1", "fd00::/64"], ["b", "", "192.0.2.2", "fd00:0:0:1::/64"]];
        let device = topology(&sample::host(&nodes), &[]).device().unwrap();
        nodes.reverse();
        let paths = topology(&sample::host(&nodes), &[]).tunnelled(7);
        assert_eq!(device.tunnel.local, "192.0.2.1".parse().ok());
        assert_eq!(shown(&device.addresses), ["fd00::1/128"]);
        assert_eq!(shown(&paths.routes), ["fd00::/64 via fd00::1"]);
        let mac = device.mac;
        assert_eq!(
            shown(&paths.neighbours),
            [format!("fd00::1 is {mac}"), format!("{mac} behind 192.0.2.1")]
        );
    }
}
