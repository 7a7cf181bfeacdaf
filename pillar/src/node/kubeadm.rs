//! Which of a node's components are kubeadm's, at each point of its adoption.

use std::net::{Ipv4Addr, SocketAddr};

use saltern_model::{Component, Handover, ports};

use super::Kubeadm;
use crate::inventory::{Entry, Inventory};

impl Kubeadm {
    pub(super) fn new(inventory: &Inventory, entry: &Entry) -> Self {
        let mut kubeadm = Self {
            made_the_cluster: inventory.is_adopted,
            has_kubelets: !inventory.kubeadm_nodes.is_empty(),
            had_this_node: entry.handover.is_some(),
            is_retired: entry.handover == Some(Handover::Done),
            ..Self::default()
        };
        let Some(reached) = entry.handover.filter(|_| entry.is_kubeadms()) else { return kubeadm };
        for (part, component) in Handover::PODS.into_iter().filter(|(part, _)| part.runs_with(&entry.roles)) {
            if reached < part {
                kubeadm.runs.push(component.unit());
            } else if let Some(address) = last_address(component, entry) {
                kubeadm.stops.insert(component.unit(), address.to_string());
            }
        }
        kubeadm
    }
}

/// The one that a static pod closes last. etcd has let go of its data by then.
fn last_address(component: Component, entry: &Entry) -> Option<SocketAddr> {
    let local = |port| Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    match component {
        Component::Etcd => entry.addresses.first().map(|address| SocketAddr::new(*address, ports::ETCD_PEER)),
        Component::ApiServer => local(ports::API),
        Component::ControllerManager => local(10257),
        Component::Scheduler => local(10259),
        _ => None,
    }
}
