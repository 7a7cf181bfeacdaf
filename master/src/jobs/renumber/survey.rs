//! What a renumbering would do to the cluster as it is, and all that would stop it, before anything changes.

use futures::{StreamExt, stream};
use ipnet::IpNet;
use saltern_api::{Renumber, Rollout, Stage};
use saltern_model::{Facts, NodeName, Version};
use saltern_pillar::{
    config::Config,
    inventory::Inventory,
    place::place,
    renumber::{self, Progress, Renumbering},
    subnet::{family, of_family},
};
use saltern_planner::requests;
use saltern_wire::protocol::Order;

use crate::{
    Error,
    clients::kube::{
        Kube,
        renumber::{
            addresses::{self, Change, Service},
            node, obstacles, services,
        },
    },
    error::{Result, refuse},
    executor::Job,
    jobs::{config, pods::Draining, services::Services, target},
    ledger::{Ledger, State},
    revisions::Revision,
};

/// Before it, API servers also keep their addresses in a bitmap in etcd, which fits only the first range.
const REPLACES_RANGES: Version = Version(1, 34, 0);
const AT_ONCE: usize = 32;

pub struct Survey {
    pub renumbering: Renumbering,
    pub(super) draining: Draining,
    pub(super) services: Vec<Service>,
}

/// `None` unless the rollout renumbers.
pub async fn survey(services: &Services, asked: &Rollout) -> Result<Option<Survey>> {
    let Some((proposal, options)) = asked.proposal.as_ref().and_then(|it| Some((it, it.renumber.as_ref()?)))
    else {
        return Ok(None);
    };
    let (ledger, config) = (&services.ledger, config::check(services, proposal)?);
    let planned = {
        let state = ledger.read();
        renumber::plan(&state.config, &config, &state.inventory).map_err(refusal)?
    };
    let Some(mut renumbering) = planned else { return Ok(None) };
    check_cluster(services, &ledger.read(), &renumbering)?;
    let kube = Kube::connect(ledger).await.map_err(|error| {
        Error::Failed(format!("a renumbering needs the API, and {error}: repair it with `saltern highstate`"))
    })?;

    let all = services::list(&kube).await?;
    let changes = addresses::changes(&all, &renumbering).map_err(refusal)?;
    let moving = changes.iter().filter(|(_, change)| matches!(change, Change::Move(_)));
    let moving: Vec<_> = moving.map(|(service, _)| *service).collect();
    let mut reasons = obstacles::webhooks(&kube, &moving).await?;
    if renumbering.progress == Progress::Preparing {
        if !moving.is_empty() {
            renumbering.restart_all(&ledger.read().inventory);
        }
        reasons.extend(check_hosts(services, &config, &renumbering, options).await?);
        reasons.extend(check_services(&kube, &all, &moving).await);
    }
    let (names, mut remade): (Vec<_>, Vec<_>) = (renumbering.nodes.keys().collect(), Vec::new());
    if !options.eviction.force && (options.drain_seconds.is_none() || ledger.read().records.len() < 2) {
        reasons.extend(obstacles::unrestartable(&kube, &names).await?);
    }
    let draining = Draining { seconds: options.drain_seconds, eviction: options.eviction, comes_back: true };
    for (name, wanted) in &renumbering.nodes {
        let keeps_node = ledger.read().node(name).map(|(entry, _)| entry.pod_cidrs == wanted.pod_cidrs);
        if matches!(keeps_node, Ok(false)) {
            remade.push(name);
            reasons.extend(node::finalizers(&kube, name).await?.iter().map(|finalizer| {
                format!(
                    "the Node {name} must be made again, and its finalizer {finalizer} may take that for the end \
                     of the machine: stop the controller that set it, and remove it"
                )
            }));
        }
        match draining.check_all(ledger, vec![name]).await {
            Err(Error::Usage(reason)) => reasons.push(reason),
            checked => checked?,
        }
    }
    reasons.extend(obstacles::owned_volumes(&kube, &remade).await?);
    if !reasons.is_empty() {
        return Err(refusal(reasons));
    }
    Ok(Some(Survey { renumbering, draining, services: all }))
}

/// Once the first Service has moved there is no way back, so each is tried beforehand.
async fn check_services(kube: &Kube, all: &[Service], moving: &[&Service]) -> Vec<String> {
    let mut reasons = Vec::new();
    for service in moving.iter().filter(|it| !it.is_parked()) {
        if let Err(error) = services::dry_run(kube, service).await {
            reasons.push(format!(
                "the Service {} cannot be moved: {error}. Lift that rule or quota until the renumbering is done",
                service.full_name()
            ));
        }
    }
    if moving.iter().any(|it| services::has_pool_address(it)) {
        reasons.extend(all.iter().filter(|it| it.is_pending()).map(|it| {
            format!(
                "the Service {} waits for an address of the pool, and could take that of one that moves: widen \
                 networks.loadBalancers first, or delete it",
                it.full_name()
            )
        }));
    }
    reasons
}

pub(super) fn refusal(reasons: Vec<String>) -> Error {
    Error::Usage(reasons.join("\n"))
}

fn check_cluster(services: &Services, state: &State, renumbering: &Renumbering) -> Result<()> {
    if state.meta.upgrade.is_some() {
        refuse!("an upgrade is unfinished: run `saltern upgrade --bundle` again before renumbering");
    }
    check_members(state)?;
    let Renumbering { from, to, .. } = renumbering;
    let is_replaced =
        |range: &IpNet| of_family(&from.services, family(*range)).is_some_and(|it| it != *range);
    let bundles = services.bundles.in_use(&state.meta);
    let running = bundles.iter().filter_map(|bundle| bundle.manifest().version("kubernetes")).min();
    if let Some(running) = running.filter(|it| *it < REPLACES_RANGES && to.services.iter().any(is_replaced)) {
        refuse!(
            "Kubernetes {running} cannot replace a Service range: go to {REPLACES_RANGES} or later with \
             `saltern upgrade --bundle` first"
        );
    }
    Ok(())
}

fn check_members(state: &State) -> Result<()> {
    match state.records.iter().find(|(_, record)| record.stage == Stage::Joining) {
        Some((name, _)) => refuse!("{name} has not finished joining: run its join again, or remove it"),
        None => Ok(()),
    }
}

/// Every node must take part, and be able to carry the new ranges.
async fn check_hosts(
    services: &Services,
    config: &Config,
    renumbering: &Renumbering,
    options: &Renumber,
) -> Result<Vec<String>> {
    let names: Vec<_> = target::staying(&services.ledger.read()).cloned().collect();
    let check =
        |name: NodeName| async move { check_host(services, config, renumbering, options, &name).await };
    let found: Vec<_> = stream::iter(names).map(check).buffered(AT_ONCE).collect().await;
    let mut reasons = Vec::new();
    for found in found {
        match found {
            Ok(found) => reasons.extend(found),
            Err(error @ Error::Unanswered(_)) => reasons
                .push(format!("{error}. Every node must take part, so remove one that is gone for good")),
            Err(error) => return Err(error),
        }
    }
    Ok(reasons)
}

async fn check_host(
    Services { ledger, agents, .. }: &Services,
    config: &Config,
    Renumbering { from, to, .. }: &Renumbering,
    options: &Renumber,
    name: &NodeName,
) -> Result<Vec<String>> {
    let agent = agents.wait_for(name, std::time::Duration::from_secs(3)).await?;
    let new = |ranges: &[IpNet], former: &[IpNet]| {
        ranges.iter().filter(|it| !former.contains(it)).copied().collect()
    };
    let order =
        Order::CheckRanges { pods: new(&to.pods, &from.pods), services: new(&to.services, &from.services) };
    let findings = match agent.ask::<Vec<(String, String, String)>>(&order).await {
        Err(Error::Wire(saltern_wire::Error::Refused(_))) => {
            return Ok(vec![format!(
                "the saltern on {name} cannot renumber: run `saltern upgrade --binary`"
            )]);
        }
        findings => findings?,
    };
    let findings = findings.into_iter().filter(|(check, ..)| !options.skipped_checks.contains(check));
    let mut reasons: Vec<_> = findings
        .map(|(check, problem, remedy)| {
            format!("on {name}, {problem}: {remedy}. Or add --skip-check {check}")
        })
        .collect();

    let facts: Facts = agent.ask(&Order::Facts).await?;
    facts.check().map_err(|error| Error::Failed(error.0))?;
    let state = ledger.read();
    if !facts.ipv6 && to.pods.iter().any(|range| range.addr().is_ipv6()) {
        reasons.push(format!("pods are to have IPv6 addresses, and {name} has IPv6 turned off: turn it on"));
    } else if let Err(unplaced) = place(config, &state.inventory, name, &state.node(name)?.0.granted, &facts)
    {
        reasons.push(unplaced.to_string());
    }
    Ok(reasons)
}

impl Survey {
    /// Before the config is adopted: without this record, a highstate would change all ranges at once.
    pub fn record(&self, ledger: &Ledger) -> Result<()> {
        let mut ledger = ledger.write();
        check_members(&ledger)?;
        ledger.update_meta(|meta| meta.renumbering = Some(self.renumbering.clone()))
    }

    /// Fits the rollout that comes first.
    pub fn prepare(
        &self,
        job: &Job,
        ledger: &Ledger,
        revision: &mut Revision,
        rollout: &mut requests::Rollout,
    ) {
        if job.is_preview() {
            let renumbering = Some(self.renumbering.clone());
            revision.core = Some(Inventory { renumbering, ..ledger.read().core.clone() });
        }
        rollout.batch = saltern_planner::renumber::pace(rollout.batch);
        // A Service among them may need the new ranges, and the DNS Service may be half moved.
        rollout.has_objects &= self.renumbering.from.services == self.renumbering.to.services;
    }
}
