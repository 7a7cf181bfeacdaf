//! Which nodes a job is for.

use saltern_api::Stage;
use saltern_model::{Digest, NodeName, Role};
use saltern_pillar::node;
use saltern_planner::requests::Nodes;
use saltern_states::{Subject, Target};
use serde_json::json;

use crate::{
    Error,
    error::{Result, refuse},
    ledger::{Ledger, Record, State},
    revisions::Revisions,
};

/// The nodes that a target expression matches, in order of name.
pub fn select(ledger: &Ledger, revisions: &Revisions, expression: &str) -> Result<Vec<NodeName>> {
    let target: Target = expression.parse().map_err(|error| Error::Usage(format!("{error}")))?;
    let revision = target.needs_pillar().then(|| revisions.on_disk()).transpose()?;
    let names: Vec<_> = ledger.read().records.keys().cloned().collect();
    let mut matched = Vec::new();
    for name in names {
        let (roles, grains) = match ledger.read().node(&name) {
            Ok((entry, record)) if !matches!(record.stage, Stage::Revoked | Stage::Kubeadm) => {
                let facts =
                    target.needs_facts().then(|| saltern_states::grains(name.as_str(), &record.facts));
                (json!({"saltern": {"roles": entry.roles}}), facts.unwrap_or_else(|| json!({"id": name})))
            }
            _ => continue,
        };
        // One node's broken pillar must not stop the others from being chosen.
        let full =
            revision.as_ref().and_then(|revision| revisions.current(revision, &name).ok()?.pillar().ok());
        let pillar = full.map_or(roles, |(data, _)| data);
        if target.matches(&Subject { id: name.as_str(), grains: &grains, pillar: &pillar }) {
            matched.push(name);
        }
    }
    let is_kubeadms =
        |(name, record): (&NodeName, &Record)| name.as_str() == expression && record.stage == Stage::Kubeadm;
    if matched.is_empty() && ledger.read().records.iter().any(is_kubeadms) {
        refuse!("kubeadm still has {expression}: run `saltern join TOKEN --adopt` there first");
    }
    if matched.is_empty() {
        refuse!("no node matches {expression:?}: `saltern status` lists them");
    }
    Ok(matched)
}

/// The nodes that are neither being removed nor still to be adopted.
pub fn staying(state: &State) -> impl Iterator<Item = &NodeName> {
    state.records.keys().filter(|name| is_staying(state, name))
}

pub fn is_staying(state: &State, name: &NodeName) -> bool {
    state.node(name).is_ok_and(|(entry, record)| match record.stage {
        Stage::Joining => entry.handover.is_none(),
        stage => stage == Stage::Joined,
    })
}

/// Those of the nodes that are staying, members apart from workers.
pub fn split<'a>(state: &State, names: impl IntoIterator<Item = &'a NodeName>) -> Nodes {
    let staying = names.into_iter().filter(|name| is_staying(state, name)).cloned();
    let (members, workers) = staying.partition(|name| state.core.nodes.contains_key(name));
    Nodes { members, workers }
}

/// The nodes, other than `but`, that have been given an API server.
pub fn api_servers(state: &State, but: &NodeName) -> Vec<NodeName> {
    let has_plan = |name: &NodeName| state.records.get(name).is_some_and(|record| record.released.is_some());
    let servers =
        state.with_role(Role::ControlPlane).filter(|(_, entry)| node::serves_api(&state.core, entry));
    servers.map(|(name, _)| name).filter(|name| *name != but && has_plan(name)).cloned().collect()
}

/// The API servers that list etcd's voters, and so must hear of a change among them.
pub fn etcd_clients(state: &State) -> Vec<NodeName> {
    let remote = state.with_role(Role::ControlPlane).filter(|(name, entry)| {
        !entry.roles.contains(&Role::Etcd) && state.records.get(name).is_some_and(|it| it.released.is_some())
    });
    remote.map(|(name, _)| name.clone()).collect()
}

/// The machine that has the name now.
pub fn machine(ledger: &Ledger, name: &NodeName) -> Result<Option<(NodeName, Digest)>> {
    Ok(Some((name.clone(), ledger.read().node(name)?.1.key)))
}
