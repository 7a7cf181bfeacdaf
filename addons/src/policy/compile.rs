//! From the cluster's objects to what one node must filter. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
};

use indexmap::IndexSet;
use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{IPBlock, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};

use super::objects::{Direction, Namespace, Pod, Policy, Protocol, Rule};

/// A pod on this node.
pub struct Local<'a> {
    /// The host's end of its veth.
    pub link: &'a str,
    pub addresses: &'a [IpAddr],
    pub pod: &'a Pod,
}

#[derive(Default)]
pub struct Cluster<'a> {
    pub locals: Vec<Local<'a>>,
    /// It may have the local ones too.
    pub pods: Vec<&'a Pod>,
    pub namespaces: Vec<&'a Namespace>,
    pub policies: Vec<&'a Policy>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Filters {
    /// Whether any policy in the cluster can keep anything out. Only then must pods keep to their addresses.
    pub is_strict: bool,
    pub pods: Vec<Filtered>,
    /// What one policy allows in one direction.
    pub chains: Vec<(Direction, Vec<Allowance>)>,
    pub peer_sets: IndexSet<BTreeSet<IpAddr>>,
    pub port_sets: IndexSet<BTreeSet<(IpAddr, Protocol, u16)>>,
}

#[derive(Debug, PartialEq)]
pub struct Filtered {
    pub link: String,
    pub addresses: Vec<IpAddr>,
    /// Indexes of chains. With none, it is not isolated.
    pub ingress: Vec<usize>,
    pub egress: Vec<usize>,
}

impl Filtered {
    pub fn chains(&self, direction: Direction) -> &[usize] {
        if direction == Direction::Ingress { &self.ingress } else { &self.egress }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Allowance {
    pub peers: Peers,
    pub ports: Ports,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Peers {
    Any,
    Set(usize),
    Block { range: IpNet, except: Vec<IpNet> },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ports {
    Any,
    Protocol(Protocol),
    Range(Protocol, RangeInclusive<u16>),
    /// A name is another number on each pod, so the set has the destination too.
    Set(usize),
}

pub fn compile(cluster: &Cluster) -> Filters {
    let is_strict = cluster.policies.iter().any(|policy| policy.restricts());
    let unfiltered = |local: &Local| Filtered {
        link: local.link.into(),
        addresses: local.addresses.into(),
        ingress: Vec::new(),
        egress: Vec::new(),
    };
    let filters =
        Filters { is_strict, pods: cluster.locals.iter().map(unfiltered).collect(), ..Filters::default() };
    let mut compiler = Compiler { cluster, by_namespace: owners(cluster), filters };
    for policy in cluster.policies.iter().filter(|_| is_strict) {
        compiler.add(policy);
    }
    compiler.filters
}

/// Each address with its pod, by namespace. An address can be given again before its last pod says that it
/// has lost it, so the latest claim counts.
fn owners<'a>(cluster: &Cluster<'a>) -> BTreeMap<&'a str, Vec<(IpAddr, &'a Pod)>> {
    let local_uids: BTreeSet<_> = cluster.locals.iter().map(|local| &local.pod.metadata.uid).collect();
    let mut remote: Vec<_> =
        cluster.pods.iter().filter(|pod| !local_uids.contains(&pod.metadata.uid)).collect();
    remote.sort_by_key(|pod| (&pod.since, pod.metadata.deletion_timestamp.is_none()));
    let claims = remote.into_iter().map(|pod| (&pod.addresses[..], *pod));
    let claims = claims.chain(cluster.locals.iter().map(|local| (local.addresses, local.pod)));
    let mut owners = BTreeMap::new();
    owners.extend(claims.flat_map(|(addresses, pod)| addresses.iter().map(move |&address| (address, pod))));
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for (address, pod) in owners {
        by_namespace.entry(pod.metadata.namespace.as_str()).or_default().push((address, pod));
    }
    by_namespace
}

struct Compiler<'a> {
    cluster: &'a Cluster<'a>,
    by_namespace: BTreeMap<&'a str, Vec<(IpAddr, &'a Pod)>>,
    filters: Filters,
}

impl Compiler<'_> {
    fn add(&mut self, policy: &Policy) {
        let home = &policy.metadata.namespace;
        // One that cannot be read isolates all, and as a peer it admits none.
        let chosen = selector(policy.spec.pod_selector.as_ref()).unwrap_or_default();
        let is_chosen = |pod: &Pod| pod.metadata.namespace == *home && chosen.matches(&pod.metadata.labels);
        let locals = self.cluster.locals.iter().enumerate();
        let isolated: Vec<_> =
            locals.filter(|(_, local)| is_chosen(local.pod)).map(|(index, _)| index).collect();
        for direction in Direction::BOTH.into_iter().filter(|_| !isolated.is_empty()) {
            let Some(rules) = policy.rules(direction) else { continue };
            let allowances = rules.iter().flat_map(|rule| self.allowances(home, direction, rule)).collect();
            for &index in &isolated {
                let pod = &mut self.filters.pods[index];
                let chains = if direction == Direction::Ingress { &mut pod.ingress } else { &mut pod.egress };
                chains.push(self.filters.chains.len());
            }
            self.filters.chains.push((direction, allowances));
        }
    }

    fn allowances(&mut self, home: &str, direction: Direction, rule: &Rule) -> Vec<Allowance> {
        let pods: BTreeSet<_> = rule.peers.iter().flat_map(|peer| self.selected(home, peer)).collect();
        let mut peers: Vec<_> = rule.peers.iter().filter_map(|peer| block(peer.ip_block.as_ref()?)).collect();
        peers.extend((!pods.is_empty()).then(|| Peers::Set(self.filters.peer_sets.insert_full(pods).0)));
        peers.extend(rule.peers.is_empty().then_some(Peers::Any));
        let mut ports: Vec<_> = rule.ports.iter().filter_map(|port| self.ports(direction, port)).collect();
        ports.extend(rule.ports.is_empty().then_some(Ports::Any));
        let with = |peers: Peers| {
            ports.iter().map(move |ports| Allowance { peers: peers.clone(), ports: ports.clone() })
        };
        peers.into_iter().flat_map(with).collect()
    }

    fn selected(&self, home: &str, peer: &NetworkPolicyPeer) -> Vec<IpAddr> {
        let namespaces: Vec<_> = match (&peer.namespace_selector, &peer.pod_selector) {
            (None, None) => Vec::new(),
            (None, Some(_)) => vec![home],
            (Some(chosen), _) => {
                let Some(chosen) = selector(Some(chosen)) else { return Vec::new() };
                let all = self.cluster.namespaces.iter().map(|namespace| &namespace.metadata);
                all.filter(|it| chosen.matches(&it.labels)).map(|it| it.name.as_str()).collect()
            }
        };
        let Some(chosen) = selector(peer.pod_selector.as_ref()) else { return Vec::new() };
        let pods = namespaces.into_iter().filter_map(|namespace| self.by_namespace.get(namespace)).flatten();
        pods.filter(|(_, pod)| chosen.matches(&pod.metadata.labels)).map(|(address, _)| *address).collect()
    }

    /// `None` if it matches nothing.
    fn ports(&mut self, direction: Direction, port: &NetworkPolicyPort) -> Option<Ports> {
        let protocol = serde_json::from_value(port.protocol.as_deref().unwrap_or("TCP").into()).ok()?;
        let name = match &port.port {
            None => return Some(Ports::Protocol(protocol)),
            Some(IntOrString::Int(first)) => {
                let last = port.end_port.unwrap_or(*first);
                return Some(Ports::Range(protocol, u16::try_from(*first).ok()?..=last.try_into().ok()?));
            }
            Some(IntOrString::String(name)) => name,
        };
        let locals = self.cluster.locals.iter();
        let targets: Vec<_> = match direction {
            Direction::Ingress => {
                locals.flat_map(|it| it.addresses.iter().map(|&address| (address, it.pod))).collect()
            }
            Direction::Egress => self.by_namespace.values().flatten().copied().collect(),
        };
        let mut set = BTreeSet::new();
        for (address, pod) in targets {
            let named = pod.ports.iter().filter(|port| port.name == *name && port.protocol == protocol);
            set.extend(named.map(|port| (address, protocol, port.number)));
        }
        (!set.is_empty()).then(|| Ports::Set(self.filters.port_sets.insert_full(set).0))
    }
}

fn selector(given: Option<&LabelSelector>) -> Option<Selector> {
    given.cloned().unwrap_or_default().try_into().ok()
}

/// `None`, which admits nothing, if any part cannot be read.
fn block(IPBlock { cidr, except }: &IPBlock) -> Option<Peers> {
    let read = |text: &String| text.parse().ok().as_ref().map(IpNet::trunc);
    let (range, except) = (read(cidr)?, except.iter().flatten().map(read).collect::<Option<Vec<_>>>()?);
    let within = except.into_iter().filter(|it| it.addr().is_ipv4() == range.addr().is_ipv4());
    Some(Peers::Block { range, except: IpNet::aggregate(&within.collect()) })
}
