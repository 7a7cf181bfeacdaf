//! `saltern validate`: is the cluster working, end to end?

use std::net::SocketAddr;

use futures::{StreamExt, stream};
use saltern_api::{Check, Condition, Member, Node, Stage};
use saltern_model::{NodeName, ports};
use saltern_pillar::records::api_addresses;
use saltern_wire::protocol::Order;

use super::status;
use crate::{
    Error, Master,
    clients::{
        dns,
        kube::Servers,
        lookup::{cluster_dns, compare, expects_dns, resolve},
    },
    error::Result,
};

const NODES_AT_ONCE: usize = 64;

pub async fn validate(master: &Master) -> Result<Vec<Check>> {
    let status = status::status(master).await?;
    let (config, addresses) = {
        let state = master.ledger.read();
        (state.config.clone(), api_addresses(&state.config, &state.inventory))
    };
    let check = |what: &str, problems: Vec<String>| Check { what: what.into(), problems };
    let of_nodes = |problem: fn(&Node) -> Option<String>| {
        status.nodes.iter().filter_map(|node| Some(format!("{}: {}", node.name, problem(node)?))).collect()
    };
    let of_members = |members: &[Member]| match members {
        [] => vec!["there is none".to_owned()],
        _ => members
            .iter()
            .filter_map(|member| Some(format!("{}: {}", member.name, member.problem.as_ref()?)))
            .collect(),
    };
    let mut checks = vec![
        check("The master's store is up to date", status.rollback.iter().map(ToString::to_string).collect()),
        check(
            "Every agent is connected",
            of_nodes(|node| (!node.connected).then(|| "see `systemctl status saltern-agent` there".into())),
        ),
        check("Every node is converged", of_nodes(unconverged)),
        check("Every etcd member is a healthy voter", of_members(&status.etcd)),
        check("Every API server is ready", of_members(&status.api)),
        check("Every Node is Ready", of_nodes(|node| node.not_ready_reason.clone())),
    ];

    let connected: Vec<_> =
        status.nodes.iter().filter(|node| node.connected).map(|node| node.name.clone()).collect();
    if expects_dns(&config) {
        let config = &config;
        let problems =
            on_each(&connected, |name| async move { cluster_dns(&master.agents, config, &name).await }).await;
        checks.push(check("Cluster DNS answers every node through its Service", problems));
    }
    if !config.api.vips.is_empty() {
        let servers = Servers::new(&master.ledger.read())?;
        let mut problems = Vec::new();
        for vip in &config.api.vips {
            let probe = servers.probe(&format!("https://{}", SocketAddr::new(*vip, ports::API))).await;
            problems.extend(probe.problem().map(|problem| format!("{vip}: {problem}")));
        }
        checks.push(check("The API answers at its VIP", problems));
    }
    if let Some(api_name) = &config.api.name {
        let addresses = &addresses;
        let resolves = |name: NodeName| async move {
            let found = resolve(
                &master.agents,
                &name,
                Order::Resolve { name: api_name.clone(), server: None, ipv6: false },
            )
            .await?;
            compare(api_name, found, addresses)
        };
        let mut problems = on_each(&connected, resolves).await;
        if let Some(update) = &config.api.dns {
            let found = dns::lookup(update, api_name).await.map_err(|error| Error::Failed(error.to_string()));
            let compared = found.and_then(|found| compare(api_name, found, addresses));
            problems.extend(compared.err().map(|error| format!("the DNS server {}: {error}", update.server)));
        }
        checks.push(check("The API's name resolves to its addresses", problems));
    }
    Ok(checks)
}

async fn on_each<F: Future<Output = Result<()>>>(
    names: &[NodeName],
    check: impl Fn(NodeName) -> F,
) -> Vec<String> {
    let checks: Vec<_> = names.iter().cloned().map(check).collect();
    let results: Vec<_> = stream::iter(checks).buffered(NODES_AT_ONCE).collect().await;
    names
        .iter()
        .zip(results)
        .filter_map(|(name, result)| Some(format!("{name}: {}", result.err()?)))
        .collect()
}

fn unconverged(node: &Node) -> Option<String> {
    match (&node.condition, node.stage) {
        (_, Stage::Leaving | Stage::Revoked) => {
            Some(format!("half removed: run `saltern node remove {}` again", node.name))
        }
        (Condition::Failed(reason) | Condition::Waiting(reason), _) => Some(reason.clone()),
        (Condition::Drifted(states), _) => Some(format!("drifted ({}): run highstate", states.join("; "))),
        (Condition::Unknown, _) | (_, Stage::Joining) => {
            Some("its join has not finished: see `saltern jobs`".into())
        }
        (Condition::Converged, Stage::Joined) => None,
    }
}
