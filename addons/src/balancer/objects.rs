//! Services and their endpoints, as far as they decide which address is announced where.

use std::net::IpAddr;

use serde::Deserialize;

use crate::api::{Condition, Kind, Metadata, object};

/// Marks a Service whose addresses saltern gave it.
pub const ASSIGNED: &str = "saltern.io/AddressAssigned";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}
object!(Service, Kind::core("Service", "services"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: Option<String>,
    pub ip_families: Vec<String>,
    pub ip_family_policy: String,
    pub external_traffic_policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancer,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<Ingress>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Ingress {
    ip: String,
}

impl Service {
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.status.load_balancer.ingress.iter().flat_map(|it| it.ip.parse()).collect()
    }

    /// Whether it names another class, or another controller has given it an address or a name.
    pub fn is_anothers(&self) -> bool {
        let given = Vec::from_iter(self.addresses().iter().map(ToString::to_string)).join(",");
        let is_assigned = self.status.conditions.iter().any(|it| it.kind == ASSIGNED && it.message == given);
        self.spec.load_balancer_class.is_some()
            || !(self.status.load_balancer.ingress.is_empty() || is_assigned)
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice {
    pub metadata: Metadata,
    pub address_type: String,
    pub endpoints: Option<Vec<Endpoint>>,
}
object!(
    EndpointSlice,
    Kind { api_version: "discovery.k8s.io/v1", name: "EndpointSlice", plural: "endpointslices" }
);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub node_name: String,
    pub conditions: EndpointConditions,
}

/// `None` counts as true.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct EndpointConditions {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
}
