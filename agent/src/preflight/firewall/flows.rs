//! The traffic that a node needs, and the hosts around it that a model needs for that. No I/O.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use saltern_model::{Cni, Expectation, Family, Role, Roles, ports};

use crate::{
    netlink::{BRIDGE, VXLAN},
    preflight::{addresses::nearby, snapshot::needed_ports},
};

/// CoreDNS is asked for its health there, and it stands for any workload's port.
pub const POD_PORT: u16 = 8080;
const DNS: u16 = 53;
const NODE_PORT: u16 = 31000;
/// How many of the addresses that the rules name stand for nodes that have yet to join.
const GUESSES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Nodes,
    Pods,
    NodePorts,
    Loopback,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flow {
    pub kind: Kind,
    pub name: String,
    pub is_udp: bool,
    pub port: u16,
    /// From and to. It is enough that one pair gets through.
    pub ends: Vec<(IpAddr, IpAddr)>,
    /// The pod that the node passes it on to, at [`POD_PORT`].
    pub backend: Option<IpAddr>,
}

impl Flow {
    /// Where that which is sent to this address arrives.
    pub fn server(&self, to: IpAddr) -> SocketAddr {
        self.backend.map_or((to, self.port), |pod| (pod, POD_PORT)).into()
    }
}

/// One of the node's links.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub link: String,
    /// The node's addresses on it.
    pub own: Vec<IpAddr>,
    /// The addresses of each machine behind it.
    pub hosts: Vec<Vec<IpAddr>>,
}

#[derive(Debug, Default)]
pub struct Network {
    pub segments: Vec<Segment>,
    pub flows: Vec<Flow>,
}

impl Network {
    /// Puts addresses on a machine behind a link, where the node has `own`.
    fn place(&mut self, link: &str, own: IpAddr, host: usize, addresses: &[IpAddr]) {
        let is_placed = |address: &&IpAddr| {
            self.segments.iter().flat_map(|it| it.hosts.concat()).any(|it| it == **address)
        };
        let new: Vec<_> = addresses.iter().filter(|address| !is_placed(address)).copied().collect();
        if self.segments.iter().all(|segment| segment.link != link) {
            self.segments.push(Segment { link: link.into(), ..Segment::default() });
        }
        for segment in self.segments.iter_mut().filter(|segment| segment.link == link) {
            segment.own.extend(Some(own).filter(|own| !segment.own.contains(own)));
            segment.hosts.resize(segment.hosts.len().max(host + 1), Vec::new());
            segment.hosts[host].extend(&new);
        }
    }

    fn need(&mut self, kind: Kind, port: u16, name: &str, ends: impl IntoIterator<Item = (IpAddr, IpAddr)>) {
        let is_udp = [ports::MASTER, ports::VXLAN, DNS].contains(&port);
        let name = match port {
            POD_PORT => name.into(),
            _ => format!("{} port {port} {name}", if is_udp { "UDP" } else { "TCP" }),
        };
        let ends: Vec<_> = ends.into_iter().collect();
        self.flows.extend((!ends.is_empty()).then_some(Flow {
            kind,
            name,
            is_udp,
            port,
            ends,
            backend: None,
        }));
    }

    fn between_nodes(&mut self, own: IpAddr, others: &[IpAddr], inward: &[u16], outward: &[u16]) {
        let whom = if let [only] = others { only.to_string() } else { "other nodes".into() };
        for &port in inward {
            self.need(Kind::Nodes, port, &format!("from {whom}"), others.iter().map(|&other| (other, own)));
        }
        for &port in outward {
            self.need(Kind::Nodes, port, &format!("to {whom}"), others.iter().map(|&other| (own, other)));
        }
    }
}

/// The ports at which one node serves another.
fn served(server: &Roles, client: &Roles) -> Vec<u16> {
    let is_in_charge = client.contains(&Role::ControlPlane) || client.contains(&Role::Master);
    let all = [
        (ports::MASTER, server.contains(&Role::Master)),
        (ports::API, server.contains(&Role::ControlPlane)),
        (ports::KUBELET, is_in_charge),
        (ports::ETCD_CLIENT, server.contains(&Role::Etcd) && is_in_charge),
        (ports::ETCD_PEER, server.contains(&Role::Etcd) && client.contains(&Role::Etcd)),
    ];
    all.into_iter().filter_map(|(port, is_needed)| is_needed.then_some(port)).collect()
}

fn in_family(addresses: &[IpAddr], like: IpAddr) -> Option<IpAddr> {
    addresses.iter().copied().find(|&address| Family::of(address) == Family::of(like))
}

/// Where a first node's workers may be: beside it, or at an address that the rules name.
fn guesses(expected: &Expectation, own: IpAddr, named: &[IpAddr]) -> Vec<IpAddr> {
    let is_possible = |address: &IpAddr| {
        let is_special = match address {
            IpAddr::V4(address) => address.octets()[0] == 0 || address.octets()[0] >= 224,
            IpAddr::V6(address) => address.segments()[0] == 0 || address.segments()[0] >= 0xfe80,
        };
        let is_own = expected.addresses.contains(address) || expected.workload_addresses.contains(address);
        Family::of(*address) == Family::of(own)
            && !(is_special || is_own || address.is_loopback())
            && !expected.pods.iter().any(|range| range.contains(address))
    };
    let mut named: Vec<_> = named.iter().copied().filter(is_possible).collect();
    let distance = |address: &IpAddr| match (address, own) {
        (IpAddr::V4(address), IpAddr::V4(own)) => u128::from(address.to_bits() ^ own.to_bits()),
        (IpAddr::V6(address), IpAddr::V6(own)) => address.to_bits() ^ own.to_bits(),
        _ => u128::MAX,
    };
    named.extend([nearby(own, 1), nearby(own, 2)].into_iter().filter(is_possible));
    named.sort_by_key(distance);
    named.dedup();
    named.truncate(GUESSES);
    named
}

/// `link_with` gives the name of the link that has one of the node's addresses.
pub fn network(
    expected: &Expectation,
    link_with: impl Fn(IpAddr) -> Option<String>,
    named: &[IpAddr],
) -> Network {
    let mut network = Network::default();
    let localhost = IpAddr::from(Ipv4Addr::LOCALHOST);
    for port in needed_ports(expected).filter(|port| port.number != ports::VXLAN) {
        network.need(Kind::Loopback, port.number, "on this host", [(localhost, localhost)]);
    }
    let on_link = |own: &IpAddr| Some((*own, link_with(*own)?));
    if let Some((own, link)) = expected.addresses.first().and_then(on_link) {
        network.place(&link, own, 0, &[]);
        for port in served(&expected.roles, &expected.roles) {
            network.need(Kind::Loopback, port, "on this host", [(own, own)]);
        }
        for (roles, others) in other_nodes(expected, own, named, |node| &node.addresses) {
            network.place(&link, own, 0, &others);
            network.between_nodes(
                own,
                &others,
                &served(&expected.roles, &roles),
                &served(&roles, &expected.roles),
            );
        }
    }
    let tunnel_end = expected.workload_addresses.first().filter(|_| expected.cni == Cni::Vxlan);
    if let Some((own, link)) = tunnel_end.and_then(on_link) {
        for (_, others) in other_nodes(expected, own, named, |node| &node.workload_addresses) {
            network.place(&link, own, 0, &others);
            network.between_nodes(own, &others, &[ports::VXLAN], &[ports::VXLAN]);
        }
    }
    for range in expected.pods.iter().filter(|_| expected.cni != Cni::None) {
        let way_out = match expected.cni {
            Cni::Vxlan => Some((nearby(range.network(), 1), VXLAN.to_owned())),
            _ => in_family(&expected.workload_addresses, range.addr()).as_ref().and_then(on_link),
        };
        add_pods(&mut network, expected, range, way_out);
        add_node_port(&mut network, expected, range, named);
    }
    network
}

/// Any one of the other nodes stands for the clients.
fn add_node_port(network: &mut Network, expected: &Expectation, range: &IpNet, named: &[IpAddr]) {
    let is_served = |own: &&IpAddr| expected.kube_proxy && Family::of(**own) == Family::of(range.addr());
    let Some(&own) = expected.addresses.first().filter(is_served) else { return };
    let clients = other_nodes(expected, own, named, |node| &node.addresses).into_iter().flat_map(|it| it.1);
    network.flows.push(Flow {
        kind: Kind::NodePorts,
        name: format!("TCP port {NODE_PORT}, a NodePort, from other nodes"),
        is_udp: false,
        port: NODE_PORT,
        ends: clients.map(|client| (client, own)).collect(),
        backend: Some(nearby(range.network(), 2)),
    });
}

/// Each with its roles, and the addresses that it may have.
fn other_nodes(
    expected: &Expectation,
    own: IpAddr,
    named: &[IpAddr],
    plane: impl Fn(&saltern_model::Peer) -> &Vec<IpAddr>,
) -> Vec<(Roles, Vec<IpAddr>)> {
    if expected.nodes.is_empty() {
        return vec![([Role::Worker].into(), guesses(expected, own, named))];
    }
    expected
        .nodes
        .iter()
        .filter_map(|node| Some((node.roles.clone(), vec![in_family(plane(node), own)?])))
        .collect()
}

/// `way_out` is the node's address on the link that leads to other nodes' pods, and that link.
fn add_pods(network: &mut Network, expected: &Expectation, range: &IpNet, way_out: Option<(IpAddr, String)>) {
    let [gateway, pod, neighbour] = [1, 2, 3].map(|number| nearby(range.network(), number));
    network.place(BRIDGE, gateway, 0, &[pod]);
    network.place(BRIDGE, gateway, 1, &[neighbour]);
    let mut paths = vec![("between pods on this host", pod, neighbour)];
    if let Some((own, link)) = way_out {
        let remote = nearby(range.broadcast(), 2);
        network.place(&link, own, 0, &[remote]);
        paths.extend([("to pods on other nodes", pod, remote), ("from pods on other nodes", remote, pod)]);
    }
    for (name, from, to) in paths {
        network.need(Kind::Pods, POD_PORT, &format!("traffic {name}"), [(from, to)]);
        network.need(Kind::Pods, DNS, "between pods", [(from, to)]);
    }
    network.need(Kind::Pods, POD_PORT, "traffic from this host to its pods", [(gateway, pod)]);

    let others = expected.nodes.iter().map(|node| (&node.roles, &node.addresses));
    let servers = others
        .chain([(&expected.roles, &expected.addresses)])
        .filter(|(roles, _)| roles.contains(&Role::ControlPlane));
    let servers: Vec<_> = servers.filter_map(|(_, addresses)| in_family(addresses.get(..1)?, pod)).collect();
    for server in servers {
        network.need(Kind::Pods, ports::API, &format!("from pods to {server}"), [(pod, server)]);
    }
}

#[cfg(test)]
mod tests {
    use saltern_model::Peer;

    use super::*;

    fn expectation(roles: &[Role], cni: Cni, nodes: Vec<Peer>) -> Expectation {
        let addresses = vec!["192.0.2.21".parse().unwrap()];
        Expectation {
            roles: roles.iter().copied().collect(),
            pods: vec!["10.233.0.0/16".parse().unwrap()],
            workload_addresses: addresses.clone(),
            addresses,
            cni,
            nodes,
            ..Expectation::default()
        }
    }

    fn first_node() -> Peer {
        let addresses = vec!["192.0.2.11".parse().unwrap()];
        Peer { roles: Role::ALL.into(), workload_addresses: addresses.clone(), addresses, ..Peer::default() }
    }

    fn names(network: &Network, kind: Kind) -> Vec<&str> {
        network.flows.iter().filter(|flow| flow.kind == kind).map(|flow| flow.name.as_str()).collect()
    }

    #[test]
    fn a_worker_needs_the_master_the_api_and_the_tunnel_and_serves_its_kubelet() {
        let network = network(
            &expectation(&[Role::Worker], Cni::Vxlan, vec![first_node()]),
            |_| Some("eth0".into()),
            &[],
        );
        let wanted = [
            "TCP port 10250 from",
            "UDP port 4506 to",
            "TCP port 6443 to",
            "UDP port 4789 from",
            "UDP port 4789 to",
        ];
        assert_eq!(names(&network, Kind::Nodes), wanted.map(|name| format!("{name} 192.0.2.11")));
        assert!(names(&network, Kind::Pods).contains(&"TCP port 6443 from pods to 192.0.2.11"));
        assert_eq!(
            Vec::from_iter(network.segments.iter().map(|it| it.link.as_str())),
            ["eth0", BRIDGE, VXLAN]
        );
        // Each end of a flow is somewhere in the model.
        let all: Vec<_> =
            network.segments.iter().flat_map(|it| [it.own.clone(), it.hosts.concat()].concat()).collect();
        let mut ends = network.flows.iter().flat_map(|flow| &flow.ends).flat_map(|&(from, to)| [from, to]);
        assert!(ends.all(|end| end.is_loopback() || all.contains(&end)));
    }

    #[test]
    fn a_first_node_needs_only_what_a_worker_at_some_address_would() {
        let rules = "ip saddr { 192.0.2.40, 127.0.0.0/8, 10.233.0.0/16, 0.0.0.0/0, 2001:db8::1 } accept";
        let named = Vec::from_iter(super::super::rules::addresses(rules));
        let network =
            network(&expectation(&Role::ALL, Cni::None, Vec::new()), |_| Some("eth0".into()), &named);
        let wanted = ["UDP port 4506 from", "TCP port 6443 from", "TCP port 10250 to"];
        assert_eq!(names(&network, Kind::Nodes), wanted.map(|name| format!("{name} other nodes")));
        assert_eq!(names(&network, Kind::Pods), [""; 0]);
        let others = Vec::from_iter(network.segments[0].hosts[0].iter().map(ToString::to_string));
        assert_eq!(others, ["192.0.2.20", "192.0.2.23", "192.0.2.40"]);
    }
}
