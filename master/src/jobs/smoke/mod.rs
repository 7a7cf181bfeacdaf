//! The smoke test: tries what a workload will, with a short-lived pod on some of the nodes.

mod diagnosis;
mod hops;
mod registry;
mod run;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures::FutureExt;
use saltern_api::{Check, Stage as NodeStage};
use saltern_model::NodeName;
use saltern_pillar::config::Config;

pub use self::registry::Registry;
use self::{
    diagnosis::{Diagnosis, Stage, summarise},
    hops::{Findings, Hop, Scope},
};
use super::Services;
use crate::{
    clients::kube::test_pods::Progress,
    error::{Result, fail},
    executor::Step,
};

const CHECKS: [(&[Stage], &str); 8] = [
    (&[Stage::Create, Stage::Schedule], "A pod is scheduled"),
    (&[Stage::Start], "A pod starts"),
    (&[Stage::Logs], "`kubectl logs` works"),
    (&[Stage::Exec], "`kubectl exec` works"),
    (&[Stage::Network], "Pods reach each other across nodes, with full-size packets"),
    (&[Stage::Service], "Pods reach a Service"),
    (&[Stage::NodePort], "A NodePort answers"),
    (&[Stage::Dns], "Pods find a Service by its name"),
];

/// For `saltern validate`. Each of the Ready nodes is given with whether it is in the control plane.
pub async fn of_cluster(services: &Services, ready: Vec<(NodeName, bool)>) -> Vec<Check> {
    let untried = || CHECKS.map(|(_, what)| Check::skipped(what)).to_vec();
    if ready.is_empty() {
        return untried();
    }
    let (config, total) = (services.ledger.read().config.clone(), ready.len());
    let test = services.smoke.sample(ready);
    let nodes = test.nodes.clone();
    let mut checks = match run::run(services, &config, test, Scope::Cluster, |_| {}).await {
        Ok(found) => checks(&config, &found),
        Err(error) => {
            [vec![Check::new(CHECKS[0].1, vec![error.to_string()])], untried().split_off(1)].concat()
        }
    };
    if nodes.len() < total {
        let names: Vec<_> = nodes.iter().map(NodeName::as_str).collect();
        checks[0].notes.push(format!(
            "Tried on {} of {total} Ready nodes: {}",
            nodes.len(),
            names.join(", ")
        ));
    }
    let has_failed = checks.iter().any(|check| !check.problems.is_empty());
    services.smoke.suspect(nodes.into_iter().filter(|_| has_failed).collect());
    checks
}

/// A check holds only if it was tried and nothing missed. One that an earlier fault explains is skipped.
fn checks(config: &Config, found: &Findings) -> Vec<Check> {
    let problems = Diagnosis { config, found }.problems();
    let stage_of = |hop: &Hop| match hop {
        Hop::Logs(_) => Some(Stage::Logs),
        Hop::Exec(_) => Some(Stage::Exec),
        Hop::Pod { .. } => Some(Stage::Network),
        Hop::Host { .. } => None,
        Hop::Service { .. } => Some(Stage::Service),
        Hop::NodePort { .. } => Some(Stage::NodePort),
        Hop::Dns(_) => Some(Stage::Dns),
    };
    let holds = |stage: Stage| match stage {
        Stage::Create | Stage::Schedule => true,
        Stage::Start => found.nodes.iter().any(|node| matches!(node.pod, Ok(Progress::Running { .. }))),
        _ => {
            let mut tried = found.hops.iter().filter(|(hop, _)| stage_of(hop) == Some(stage)).peekable();
            tried.peek().is_some() && tried.all(|(_, miss)| miss.is_none())
        }
    };
    let outdated: Vec<_> =
        found.nodes.iter().filter(|it| it.is_outdated).map(|it| it.name.as_str()).collect();
    let check = |(stages, what): (&[Stage], &str)| {
        let mut check = Check::new(what, summarise(problems.iter().filter(|it| stages.contains(&it.stage))));
        check.is_skipped = check.problems.is_empty() && !holds(stages[0]);
        if stages == [Stage::Network] && !outdated.is_empty() {
            check.notes.push(format!("Not tried on {}: run `saltern upgrade --binary`", outdated.join(", ")));
        }
        check
    };
    let applies = |(stages, _): &(&[Stage], &str)| *stages != [Stage::Network] || found.nodes.len() > 1;
    let mut all: Vec<_> = CHECKS.into_iter().filter(applies).map(check).collect();
    // With no fault to explain it, a check that was not tried must not leave the whole green.
    for check in all.iter_mut().filter(|check| check.is_skipped && problems.is_empty()) {
        if !outdated.is_empty() {
            check
                .problems
                .push(format!("not tried on {}: run `saltern upgrade --binary`", outdated.join(", ")));
        } else if found.nodes.iter().all(|node| !node.serves_node_ports) {
            check.problems.push(
                "no node has an address in kubernetes.proxy.config.nodePortAddresses: correct it".into(),
            );
        } else {
            check
                .notes
                .push("NodePorts are not served on the addresses at which nodes reach each other".into());
        }
        check.is_skipped = check.problems.is_empty();
    }
    all
}

/// The last step of a join. What is not the fault of this node becomes a note.
pub async fn of_node(services: &Services, step: &Step, name: &NodeName) -> Result<()> {
    let others = || -> Vec<NodeName> {
        let state = services.ledger.read();
        let is_peer = |other: &&NodeName| *other != name && services.agents.is_serving(&state, other);
        state.records.keys().filter(is_peer).cloned().collect()
    };
    let (config, is_alone) = {
        let state = services.ledger.read();
        let is_alone = state.records.iter().all(|(other, it)| other == name || it.stage != NodeStage::Joined)
            && saltern_pillar::node::serves_api(&state.core, state.node(name)?.0);
        (state.config.clone(), is_alone)
    };
    let scope = if is_alone && config.kubernetes.proxy_enabled { Scope::Founding } else { Scope::Join };
    // Many nodes may join at once. Each that passes can then serve as a peer.
    let test = loop {
        let others = others();
        let is_first = others.is_empty();
        let test = services.smoke.around(name, others);
        if is_first || test.nodes.len() > 1 {
            break test;
        }
        test.withdraw();
        step.waiting("the other nodes are busy with other joins' tests");
        step.unless_cancelled(tokio::time::sleep(Duration::from_millis(500)).map(Ok)).await?;
    };
    let testing = run::run(services, &config, test, scope, |why| step.waiting(why));
    let found = match step.unless_cancelled(async { Ok(testing.await) }).await? {
        Ok(found) if found.is_complete(&config) => return Ok(()),
        Ok(found) => found,
        Err(error) => {
            step.job.note(format!("No pod was tried on {name}, since {error}. Run `saltern validate`."));
            return Ok(());
        }
    };
    let diagnosis = Diagnosis { config: &config, found: &found };
    let (own, others): (Vec<_>, Vec<_>) =
        diagnosis.problems().into_iter().partition(|it| diagnosis.fails_the_join(it));
    if !own.is_empty() {
        fail!("{}", summarise(&own).join("\n"));
    }
    for problem in summarise(&others) {
        step.job.note(format!("The cluster has a fault that does not seem to be {name}'s: {problem}"));
    }
    Ok(())
}
