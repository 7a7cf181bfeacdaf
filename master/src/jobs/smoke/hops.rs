//! What a smoke test tries, given what it has found so far. Pure.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use saltern_model::{Facts, NodeName, Probes};
use saltern_pillar::{config::Config, inventory::Entry, node};
use saltern_wire::dial::{Dial, ECHO_PORT, Miss};

use crate::clients::kube::test_pods::{Exposed, NAMESPACE, Progress};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    /// Of the one node that there is. CoreDNS is still starting, and another step waits for it.
    Founding,
    /// Of the first node. The others are only there to tell its faults from the cluster's.
    Join,
}

/// A node in the test. Hops name it by its index.
#[derive(Debug, Clone)]
pub struct Tested {
    pub name: NodeName,
    /// Those at which other nodes can try them.
    pub node_port_addresses: Vec<IpAddr>,
    /// On any address.
    pub serves_node_ports: bool,
    /// `Err` says why the API did not take its pod.
    pub pod: Result<Progress, String>,
    /// Its agent is of a release that cannot dial.
    pub is_outdated: bool,
}

/// The pod on the first node is the one behind the test's Service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    Logs(usize),
    Exec(usize),
    Pod {
        from: usize,
        to: usize,
        address: IpAddr,
    },
    /// From a host to another node's pod. It only tells at which end a `Pod` hop breaks.
    Host {
        from: usize,
        to: usize,
        address: IpAddr,
    },
    Service {
        from: usize,
        address: IpAddr,
    },
    NodePort {
        from: usize,
        to: usize,
        address: IpAddr,
    },
    Dns(usize),
}

/// What is only looked up once something has failed.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// `None`: the agent did not answer.
    pub probes: BTreeMap<NodeName, Option<Probes>>,
    /// By node, the last event of a pod that has not started.
    pub warnings: BTreeMap<usize, String>,
    pub lacks_endpoints: bool,
    pub lacks_dns_pods: bool,
}

#[derive(Debug, Clone)]
pub struct Findings {
    pub scope: Scope,
    pub nodes: Vec<Tested>,
    /// `None` in a join, which uses the API's Service. `Err` says why the API did not take it.
    pub service: Option<Result<Exposed, String>>,
    /// The last result of each hop that has been tried.
    pub hops: BTreeMap<Hop, Option<Miss>>,
    pub evidence: Evidence,
}

impl Tested {
    pub fn new(config: &Config, name: &NodeName, entry: &Entry, facts: &Facts) -> Self {
        let mut serves_node_ports = true;
        let mut addresses: Vec<_> =
            entry.addresses.iter().chain(&entry.workload_addresses).copied().collect();
        if let Some(own) = config.kubernetes.proxy.config.get("nodePortAddresses") {
            let ranges: Vec<IpNet> = serde_json::from_value(own.clone()).unwrap_or_default();
            let mut held = facts.interfaces.iter().flat_map(|it| &it.addresses).map(|it| it.cidr.addr());
            serves_node_ports =
                ranges.is_empty() || held.any(|it| ranges.iter().any(|range| range.contains(&it)));
            addresses.retain(|address| match ranges.is_empty() {
                true => entry.addresses.contains(address),
                false => ranges.iter().any(|range| range.contains(address)),
            });
        }
        addresses.sort();
        addresses.dedup();
        let pod = Err("it has not been asked yet".into());
        Self {
            name: name.clone(),
            node_port_addresses: addresses,
            serves_node_ports,
            pod,
            is_outdated: false,
        }
    }

    pub fn has_started(&self) -> bool {
        matches!(self.pod, Ok(Progress::Running { .. }))
    }

    /// Of its pod, if its agent can listen and dial there.
    fn addresses(&self) -> &[IpAddr] {
        match &self.pod {
            Ok(Progress::Running { addresses, .. }) if !self.is_outdated => addresses,
            _ => &[],
        }
    }
}

impl Hop {
    /// The node whose agent dials, and whether from its pod.
    pub fn source(self) -> Option<(usize, bool)> {
        match self {
            Self::Logs(_) | Self::Exec(_) => None,
            Self::Pod { from, .. } | Self::Service { from, .. } | Self::Dns(from) => Some((from, true)),
            Self::Host { from, .. } | Self::NodePort { from, .. } => Some((from, false)),
        }
    }
}

impl Findings {
    pub fn has_passed(&self, hop: Hop) -> bool {
        self.hops.get(&hop) == Some(&None)
    }

    pub fn has_failed(&self, hop: Hop) -> bool {
        matches!(self.hops.get(&hop), Some(Some(_)))
    }

    fn exposed(&self) -> Option<&Exposed> {
        self.service.as_ref()?.as_ref().ok().filter(|_| !self.nodes[0].addresses().is_empty())
    }

    /// The hops that can be tried now, and have yet to pass.
    pub fn pending(&self, config: &Config) -> Vec<Hop> {
        let mut hops = Vec::new();
        for (from, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.has_started()) {
            hops.extend([Hop::Logs(from), Hop::Exec(from)]);
            if !node.addresses().is_empty() {
                hops.extend(self.pod_hops(from));
                hops.extend(self.service_hops(config, from));
            }
        }
        hops.retain(|hop| !self.has_passed(*hop));
        hops
    }

    fn pod_hops(&self, from: usize) -> Vec<Hop> {
        let mut hops = Vec::new();
        for (to, other) in self.nodes.iter().enumerate().filter(|(to, _)| *to != from) {
            for &address in other.addresses() {
                hops.push(Hop::Pod { from, to, address });
                if self.has_failed(Hop::Pod { from, to, address }) {
                    hops.push(Hop::Host { from, to, address });
                }
            }
        }
        hops
    }

    fn service_hops(&self, config: &Config, node: usize) -> Vec<Hop> {
        let mut hops = Vec::new();
        if self.scope == Scope::Join && config.kubernetes.proxy_enabled {
            hops.extend([Hop::Service { from: node, address: api_service(config) }, Hop::Dns(node)]);
        }
        let Some(service) = self.exposed() else { return hops };
        hops.extend(service.addresses.iter().map(|&address| Hop::Service { from: node, address }));
        // A name that is asked for too soon is remembered as unknown.
        let has_worked = hops.iter().any(|hop| self.has_passed(*hop));
        hops.extend((self.scope == Scope::Cluster && has_worked).then_some(Hop::Dns(node)));
        for &address in &self.nodes[node].node_port_addresses {
            let is_like = |other: &IpAddr| other.is_ipv4() == address.is_ipv4();
            if !service.addresses.iter().any(is_like) {
                continue;
            }
            // From the next node, as a client would come. From its own, only to tell why that fails.
            let mut others = (1..self.nodes.len()).map(|step| (node + step) % self.nodes.len());
            let can_dial =
                |it: &Tested| !it.addresses().is_empty() && it.node_port_addresses.iter().any(is_like);
            let from = others.find(|other| can_dial(&self.nodes[*other])).unwrap_or(node);
            hops.push(Hop::NodePort { from, to: node, address });
            if from != node && self.has_failed(Hop::NodePort { from, to: node, address }) {
                hops.push(Hop::NodePort { from: node, to: node, address });
            }
        }
        hops
    }

    pub fn dial(&self, config: &Config, hop: Hop) -> Option<Dial> {
        Some(match (hop, self.exposed()) {
            (Hop::Logs(_) | Hop::Exec(_), _) => return None,
            (Hop::Pod { address, .. }, _) => Dial::FullSize((address, ECHO_PORT).into()),
            (Hop::Host { address, .. }, _) | (Hop::Service { address, .. }, Some(_)) => {
                Dial::Echo((address, ECHO_PORT).into())
            }
            (Hop::Service { address, .. }, None) => Dial::Connect((address, 443).into()),
            (Hop::NodePort { address, .. }, service) => Dial::Echo((address, service?.node_port).into()),
            (Hop::Dns(_), service) => {
                let (name, expected) = match service {
                    Some(service) => (format!("{}.{NAMESPACE}", service.name), *service.addresses.first()?),
                    None => ("kubernetes.default".into(), api_service(config)),
                };
                let name = format!("{name}.svc.{}", config.kubernetes.cluster_domain);
                Dial::Resolve { server: SocketAddr::new(node::dns_address(config), 53), name, expected }
            }
        })
    }

    /// Whether nothing more is to be learnt. A joining node has to work with only one of the others.
    pub fn is_complete(&self, config: &Config) -> bool {
        let pending = self.pending(config);
        if self.scope != Scope::Join {
            return self.nodes.iter().all(Tested::has_started)
                && !matches!(self.service, Some(Err(_)))
                && pending.is_empty();
        }
        let is_own = |hop: &Hop| {
            matches!(hop, Hop::Logs(0) | Hop::Exec(0) | Hop::Dns(0) | Hop::Service { from: 0, .. })
        };
        let peers = 1..self.nodes.len();
        let has_none = self.nodes[0].is_outdated || self.nodes[peers.clone()].iter().all(|it| it.is_outdated);
        self.nodes[0].has_started()
            && !pending.iter().any(is_own)
            && (has_none || peers.into_iter().any(|peer| self.are_linked(0, peer)))
    }

    /// Whether the pods of two nodes have reached each other in every family.
    pub fn are_linked(&self, one: usize, other: usize) -> bool {
        [(one, other), (other, one)].into_iter().all(|(from, to)| {
            let addresses = self.nodes[to].addresses();
            !addresses.is_empty()
                && addresses.iter().all(|&address| self.has_passed(Hop::Pod { from, to, address }))
        })
    }
}

fn api_service(config: &Config) -> IpAddr {
    node::nth_address(&config.networks.services[0], 1)
}
