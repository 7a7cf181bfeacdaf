//! The `network.*` states. The agent applies them again whenever the table of peers changes.

mod address;
mod api_name;
mod backends;
mod firewall;
mod routes;
mod ruleset;
mod topology;

use std::time::Duration;

use saltern_model::{Family, Peer, Role};

use super::file::whole::{delete, read_or_empty, record, record_lines, rewrite, write};
use crate::{
    error::{Failure, Result},
    host::Host,
};

fn not_yet(reason: String) -> Failure {
    Failure::NotYet { reason, timeout: Duration::from_secs(120) }
}

/// This node's own entry. A table without it has not arrived yet, and must not be taken to mean
/// that every peer has left.
fn own(host: &Host) -> Result<&Peer> {
    let Some(node) = &host.node else {
        return Err(Failure::Failed("this machine is not part of a cluster: run saltern join first".into()));
    };
    host.peers
        .get(node)
        .ok_or_else(|| not_yet(format!("the master has not yet listed {node} among the peers")))
}

/// Each control-plane node's entry.
fn control_planes(host: &Host) -> impl Iterator<Item = (&saltern_model::NodeName, &Peer)> {
    host.peers.iter().filter(|(_, peer)| peer.roles.contains(&Role::ControlPlane))
}

fn has_family(peer: &Peer, family: Family) -> bool {
    peer.addresses.iter().any(|&address| Family::of(address) == family)
}

#[cfg(test)]
mod sample {
    use std::sync::Arc;

    use super::*;
    use crate::host::WriteAccess;

    pub fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    /// The first node of a cluster, from each node's name, roles, addresses and pod ranges.
    pub fn host(nodes: &[[&str; 4]]) -> Host {
        let peer = |[name, roles, addresses, pods]: &[&str; 4]| {
            let roles = list(roles).into_iter().collect();
            let (addresses, pod_cidrs) = (list(addresses), list(pods));
            (
                name.parse().unwrap(),
                Peer {
                    roles,
                    workload_addresses: addresses.clone(),
                    addresses,
                    pod_cidrs,
                    ..Peer::default()
                },
            )
        };
        let peers = Arc::new(nodes.iter().map(peer).collect());
        Host { state_dir: "/nonexistent".into(), node: nodes[0][0].parse().ok(), peers }
    }

    pub fn writer() -> WriteAccess {
        WriteAccess { supplier: Arc::new(crate::host::NoMaster) }
    }
}
