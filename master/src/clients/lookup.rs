//! Has a node look a name up, and judges the answer.

use std::net::{IpAddr, SocketAddr};

use saltern_model::{Cni, NodeName};
use saltern_pillar::{config::Config, node};
use saltern_wire::protocol::{Order, Resolved};

use super::agents::Agents;
use crate::{
    Error,
    error::{Result, fail},
};

/// Whether saltern provides all that cluster DNS needs.
pub fn expects_dns(config: &Config) -> bool {
    config.networks.cni != Cni::None && config.kubernetes.proxy_enabled
}

/// Has a node ask cluster DNS for the API's Service. That takes kube-proxy, the pod network and CoreDNS.
pub async fn cluster_dns(agents: &Agents, config: &Config, name: &NodeName) -> Result<()> {
    let expected = node::nth_address(&config.networks.services[0], 1);
    let question = format!("kubernetes.default.svc.{}", config.kubernetes.cluster_domain);
    let server = Some(SocketAddr::new(node::dns_address(config), 53));
    let found =
        resolve(agents, name, Order::Resolve { name: question.clone(), server, ipv6: expected.is_ipv6() })
            .await;
    let found = found.map_err(|error| {
        Error::Failed(format!("{error}: see `kubectl -n kube-system describe pods -l k8s-app=kube-dns`"))
    })?;
    compare(&question, found, &[expected])
}

pub async fn resolve(agents: &Agents, name: &NodeName, order: Order) -> Result<Resolved> {
    agents.get(name).ok_or_else(|| Error::Unanswered(name.clone()))?.ask(&order).await
}

pub fn compare(name: &str, mut found: Vec<IpAddr>, expected: &[IpAddr]) -> Result<()> {
    let mut expected = expected.to_vec();
    expected.sort();
    found.sort();
    found.dedup();
    if found != expected {
        fail!("{name} resolves to {found:?}, not {expected:?}");
    }
    Ok(())
}
