//! How the cluster stands now. It answers whether or not etcd and the API do.

use std::{sync::Arc, time::SystemTime};

use saltern_api::{Condition, Member, Node, Status};
use saltern_bundle::Bundle;
use saltern_model::{Cni, NodeName, Role, releases};
use saltern_planner::Health;

use crate::{
    Master,
    clients::kube::{Kube, nodes},
    controllers::uploads::Uploads,
    error::Result,
    executor::health,
    jobs::adopt,
    rollback,
    store::decide::Duty,
};

pub const MISSED_A_ROLLOUT: &str = "it has missed a rollout";

pub async fn status(master: &Master) -> Result<Status> {
    let listed = async { nodes::summaries(&Kube::connect(&master.ledger).await?).await };
    let (health, listed) = tokio::join!(health::diagnose(&master.ledger, &master.agents), listed);
    let health = health?;
    let (leader, masters) = (master.name(), masters(master));
    let rollback = rollback::evidence(&master.ledger)?;
    let upload_failure = Uploads::read(&master.ledger)?.and_then(|uploads| uploads.failure);
    let state = master.ledger.read();
    let describe = |((name, entry), record): (
        (&NodeName, &saltern_pillar::inventory::Entry),
        &crate::ledger::Record,
    )| {
        let object = listed.as_ref().map(|listed| listed.get(name.as_str()));
        let not_ready_reason = match object {
            Ok(Some(object)) => object.unready.clone(),
            Ok(None) => Some("it has no Node object: run highstate".to_owned()),
            Err(_) => Some("unknown, since the API does not answer".to_owned()),
        };
        let version = object.ok().flatten().map(|object| object.kubelet_version.as_str());
        let agent = master.agents.get(name);
        Node {
            name: name.clone(),
            roles: entry.roles.clone(),
            addresses: entry.addresses.clone(),
            pod_cidrs: entry.pod_cidrs.clone(),
            kubelet_version: version.filter(|version| !version.is_empty()).map(str::to_owned),
            connected: agent.is_some(),
            agent_version: agent.map(|agent| agent.version),
            stage: record.stage,
            condition: match &record.condition {
                Condition::Converged if record.is_behind => Condition::Drifted(vec![MISSED_A_ROLLOUT.into()]),
                condition => condition.clone(),
            },
            ready: object.is_ok().then_some(not_ready_reason.is_none()),
            not_ready_reason,
        }
    };
    let members = |part: fn(&saltern_planner::Member) -> &Option<Health>| -> Vec<_> {
        let problem = |health: &Health| match health {
            Health::Healthy => None,
            Health::Down(why) | Health::Unknown(why) => Some(why.clone()),
        };
        health
            .iter()
            .filter_map(|(name, it)| {
                Some(Member { name: name.clone(), problem: problem(part(it).as_ref()?) })
            })
            .collect()
    };
    let mut etcd = members(|member| &member.etcd);
    let probed: Vec<_> = etcd.iter().map(|member| member.name.clone()).collect();
    etcd.extend(state.with_role(Role::Etcd).filter(|(name, _)| !probed.contains(name)).map(
        |(name, entry)| {
            let standing = if entry.etcd.id.is_some() { "a learner" } else { "not a member yet" };
            Member { name: name.clone(), problem: Some(standing.into()) }
        },
    ));
    let nodes = state.inventory.nodes.iter().zip(state.records.values()).map(describe).collect();
    Ok(Status {
        cluster: state.config.name.clone(),
        leader,
        masters,
        nodes,
        etcd,
        api: members(|member| &member.api),
        rollback,
        upload_failure,
        warnings: [
            adopt::what_is_left(&state),
            state.renumbering_reminder().into_iter().collect(),
            warnings(&master.bundles.in_use(&state.meta), state.config.networks.cni),
        ]
        .concat(),
    })
}

/// In mid-upgrade the oldest bundle counts, since some node still runs it.
fn warnings(bundles: &[Arc<Bundle>], cni: Cni) -> Vec<String> {
    let manifests = || bundles.iter().map(|bundle| bundle.manifest());
    let oldest = manifests().filter_map(|manifest| manifest.version("kubernetes")).min();
    let ending = oldest.and_then(|version| releases::end_of_life(version, SystemTime::now()));
    ending
        .into_iter()
        .chain(manifests().find_map(releases::old_plugins).filter(|_| cni != Cni::None))
        .collect()
}

/// Each master, with what is amiss with it.
fn masters(master: &Master) -> Vec<Member> {
    let names: Vec<_> = master.ledger.read().with_role(Role::Master).map(|(name, _)| name.clone()).collect();
    let own = master.name();
    let own_problem = match master.store.duty() {
        Duty::ReadOnly => {
            Some("etcd is down or full, so it serves the plans already released and changes nothing")
        }
        Duty::Alone if names.len() > 1 => Some("it decides alone until etcd answers"),
        Duty::Alone | Duty::Leading => None,
    };
    let member = |name: NodeName| {
        let is_own = own.as_ref() == Some(&name);
        Member {
            problem: if is_own { own_problem.map(Into::into) } else { master.standbys.problem(&name) },
            name,
        }
    };
    names.into_iter().map(member).collect()
}
