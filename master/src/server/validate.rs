//! `saltern validate`: is the cluster working, end to end?

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use futures::{FutureExt, StreamExt, stream};
use saltern_api::{Check, Condition, Member, Node, Stage, Status};
use saltern_model::{Component, NodeName, Probes, Role, ports};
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
    error::{Result, fail},
    jobs::{adopt, smoke},
};

const NODES_AT_ONCE: usize = 64;

pub async fn validate(master: &Master) -> Result<Vec<Check>> {
    let status = status::status(master).await?;
    let is_ready = |node: &&Node| node.connected && node.stage == Stage::Joined && node.ready == Some(true);
    // Halfway through a renumbering, pods would find faults that are none.
    let is_numbered = master.ledger.read().meta.renumbering.is_none();
    let ready = status.nodes.iter().filter(is_ready).filter(|_| is_numbered);
    let ready = ready.map(|node| (node.name.clone(), node.roles.contains(&Role::ControlPlane))).collect();
    let tried = smoke::of_cluster(&master.services, ready).boxed().await;
    let has_worked = tried.iter().all(|check| check.problems.is_empty());
    Ok([of_parts(master, &status, has_worked).await?, tried].concat())
}

/// As [`validate`], for an operator who may create nothing.
pub async fn without_pods(master: &Master) -> Result<Vec<Check>> {
    let notes = vec!["A read-only operator starts no test pods.".into()];
    Ok([look(master).await?, vec![Check { notes, ..Check::skipped("Pods run, and reach each other") }]]
        .concat())
}

/// The checks that create nothing.
pub async fn look(master: &Master) -> Result<Vec<Check>> {
    of_parts(master, &status::status(master).await?, true).await
}

/// `asks_dns` is false where pods have found a fault, which would show here again without its cause.
async fn of_parts(master: &Master, status: &Status, asks_dns: bool) -> Result<Vec<Check>> {
    let (config, addresses) = {
        let state = master.ledger.read();
        (state.config.clone(), api_addresses(&state.config, &state.inventory))
    };
    let check = Check::new;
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
            of_nodes(|node| {
                let is_missed = !node.connected && node.stage != Stage::Kubeadm;
                is_missed.then(|| "see `systemctl status saltern-agent` there".into())
            }),
        ),
        Check {
            notes: adopt::what_is_left(&master.ledger.read()),
            ..check("Every node is converged", of_nodes(unconverged))
        },
        revisions(master)?,
        check("Every etcd member is a healthy voter", of_members(&status.etcd)),
        check("Every API server is ready", of_members(&status.api)),
        check("Every Node is Ready", of_nodes(|node| node.not_ready_reason.clone())),
    ];

    let renumbering = master.ledger.read().renumbering_reminder();
    let asks_dns = asks_dns && renumbering.is_none();
    checks.extend(renumbering.map(|reminder| check("No renumbering is unfinished", vec![reminder])));
    if config.backup.s3.is_some() {
        checks
            .push(check("No upload of a backup is failing", status.upload_failure.iter().cloned().collect()));
    }

    let connected: Vec<_> =
        status.nodes.iter().filter(|node| node.connected).map(|node| node.name.clone()).collect();
    let problems = on_each(&connected, |name| async move { runs_addons(master, &name).await }).await;
    checks.push(check("Every node serves policies, LoadBalancers and volumes", problems));
    if asks_dns && expects_dns(&config) {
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

/// States that a highstate of some nodes has given only to those are the operator's choice, so only a note.
fn revisions(master: &Master) -> Result<Check> {
    let (nodes, in_force, trees) = {
        let state = master.ledger.read();
        let joined = state.records.iter().filter(|(_, record)| record.stage == Stage::Joined);
        let nodes: Vec<_> =
            joined.filter_map(|(name, it)| Some((name.clone(), it.revision?, it.is_behind))).collect();
        (nodes, state.meta.config_in_force(), state.meta.trees.clone())
    };
    // An earlier config may have been applied again, under a new number.
    let numbers: BTreeSet<_> = nodes.iter().map(|(_, has, _)| has.config).chain([in_force]).collect();
    let texts = numbers.into_iter().map(|number| Ok((number, master.ledger.config_text(number)?)));
    let texts: BTreeMap<_, _> = texts.collect::<Result<_>>()?;
    let newest = trees.into_iter().rfind(|trees| nodes.iter().any(|(_, has, _)| has.trees == *trees));
    let (mut check, mut with_older_trees) =
        (Check::new("Every node has the current revision", Vec::new()), 0);
    for (name, has, is_behind) in nodes {
        if is_behind {
            check.problems.push(format!("{name}: it has missed a rollout: run `saltern highstate`"));
        } else if texts[&has.config] != texts[&in_force] {
            let had = has.config;
            check.problems.push(format!(
                "{name}: it has config revision {had}, not {in_force}: run `saltern highstate`"
            ));
        } else if newest.is_some_and(|newest| has.trees != newest) {
            with_older_trees += 1;
        }
    }
    if with_older_trees > 0 {
        check.notes.push(format!(
            "The latest states and pillar went only to some nodes: `saltern highstate` gives them to the other {with_older_trees}"
        ));
    }
    Ok(check)
}

/// Pods that run go on working without it, so no other check may show that it is down.
async fn runs_addons(master: &Master, name: &NodeName) -> Result<()> {
    let probes = match master.agents.get(name) {
        Some(agent) => agent.ask::<Probes>(&Order::Probe).await.unwrap_or_default(),
        None => Probes::new(),
    };
    match probes.get(&Component::Addons) {
        Some(Some(why)) => {
            fail!("saltern-addons is down ({why:.200}): see its journal there, and run `saltern highstate`")
        }
        _ => Ok(()),
    }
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
        (_, Stage::Kubeadm) => None,
        (_, Stage::Leaving | Stage::Revoked) => {
            Some(format!("half removed: run `saltern node remove {}` again", node.name))
        }
        (Condition::Failed(reason) | Condition::Waiting(reason), _) => Some(reason.clone()),
        (Condition::Drifted(states), _) if *states == [status::MISSED_A_ROLLOUT] => None,
        (Condition::Drifted(states), _) => Some(format!("drifted ({}): run highstate", states.join("; "))),
        (Condition::Unknown, _) | (_, Stage::Joining) => {
            Some("its join has not finished: see `saltern jobs`".into())
        }
        (Condition::Converged, Stage::Joined) => None,
    }
}
