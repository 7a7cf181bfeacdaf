//! Pods, namespaces and policies, as far as they decide who may reach whom.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec};
use serde::Deserialize;

use crate::api::{Condition, Kind, Metadata, object};

/// A pod's node lists its addresses in this condition as soon as it has them. The kubelet does so only after
/// it has pulled and started every container.
pub const ATTACHED: &str = "saltern.io/NetworkAttached";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "WholePod")]
pub struct Pod {
    pub metadata: Metadata,
    /// None if it uses the host's network, or has ended.
    pub addresses: Vec<IpAddr>,
    /// Since when it has had them, by its node's clock.
    pub since: String,
    pub ports: Vec<NamedPort>,
}
object!(Pod, Kind::core("Pod", "pods"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NamedPort {
    pub name: String,
    pub protocol: Protocol,
    #[serde(rename = "containerPort")]
    pub number: u16,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WholePod {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<NamedPort>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    start_time: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<PodAddress>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct PodAddress {
    ip: String,
}

impl From<WholePod> for Pod {
    fn from(WholePod { metadata, spec, status }: WholePod) -> Self {
        let (mut addresses, since): (Vec<_>, _) =
            match status.conditions.iter().find(|it| it.kind == ATTACHED) {
                Some(it) => (
                    it.message.split(',').flat_map(str::parse).collect(),
                    it.since.clone().unwrap_or_default(),
                ),
                None => (status.addresses.iter().flat_map(|it| it.ip.parse()).collect(), status.start_time),
            };
        addresses.retain(|_| !spec.host_network && !matches!(status.phase.as_str(), "Succeeded" | "Failed"));
        addresses.sort();
        let sidecars = spec.init_containers.into_iter().filter(|it| it.restart_policy == "Always");
        let ports = spec.containers.into_iter().chain(sidecars).flat_map(|it| it.ports);
        Self { metadata, addresses, since, ports: ports.filter(|port| !port.name.is_empty()).collect() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Namespace {
    pub metadata: Metadata,
}
object!(Namespace, Kind::core("Namespace", "namespaces"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub metadata: Metadata,
    pub spec: NetworkPolicySpec,
}
object!(
    Policy,
    Kind { api_version: "networking.k8s.io/v1", name: "NetworkPolicy", plural: "networkpolicies" }
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];
}

/// An empty list allows any.
pub struct Rule<'a> {
    pub peers: &'a [NetworkPolicyPeer],
    pub ports: &'a [NetworkPolicyPort],
}

impl Policy {
    /// `None` if it does not isolate pods in that direction. The API server fills `policyTypes` in.
    pub fn rules(&self, direction: Direction) -> Option<Vec<Rule<'_>>> {
        fn rule<'a>(
            peers: &'a Option<Vec<NetworkPolicyPeer>>,
            ports: &'a Option<Vec<NetworkPolicyPort>>,
        ) -> Rule<'a> {
            Rule { peers: peers.as_deref().unwrap_or_default(), ports: ports.as_deref().unwrap_or_default() }
        }
        let has = |kind: &str| self.spec.policy_types.iter().flatten().any(|it| it == kind);
        let (ingress, egress) = (self.spec.ingress.iter().flatten(), self.spec.egress.iter().flatten());
        match direction {
            Direction::Ingress => {
                has("Ingress").then(|| ingress.map(|it| rule(&it.from, &it.ports)).collect())
            }
            Direction::Egress => has("Egress").then(|| egress.map(|it| rule(&it.to, &it.ports)).collect()),
        }
    }

    /// Whether it can keep anything out.
    pub fn restricts(&self) -> bool {
        let allows_all = |rule: &Rule| rule.peers.is_empty() && rule.ports.is_empty();
        Direction::BOTH.into_iter().filter_map(|it| self.rules(it)).any(|rules| !rules.iter().any(allows_all))
    }

    /// Whether its rules depend on the pods of other nodes.
    pub fn names_pods(&self) -> bool {
        use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
        let rules = |direction| self.rules(direction).unwrap_or_default();
        let mut peers = Direction::BOTH.into_iter().flat_map(rules).flat_map(|rule| rule.peers);
        let mut ports = rules(Direction::Egress).into_iter().flat_map(|rule| rule.ports);
        peers.any(|peer| peer.ip_block.is_none())
            || ports.any(|it| matches!(it.port, Some(IntOrString::String(_))))
    }
}
