//! What the operator is shown of a renumbering, and asked to agree to.

use std::{collections::BTreeMap, fmt::Display};

use saltern_api::Rollout;
use saltern_pillar::{inventory::Inventory, renumber::Renumbering};

use super::survey::{Survey, refusal, survey};
use crate::{
    clients::kube::{
        Kube,
        renumber::{
            addresses::{self, Change, Service},
            obstacles,
            services::has_pool_address,
        },
    },
    error::Result,
    jobs::services::Services,
};

/// Of each list. The answer must fit in one frame.
const MAX_LISTED: usize = 1000;

pub async fn consequences(services: &Services, asked: &Rollout) -> Result<Vec<String>> {
    let Some(survey) = survey(services, asked).await? else { return Ok(Vec::new()) };
    let (kube, renumbering) = (Kube::connect(&services.ledger).await?, &survey.renumbering);
    let (pods, policies) =
        (obstacles::pods_by_node(&kube).await?, obstacles::policies(&kube, renumbering).await?);
    let of_nodes = of_nodes(&survey, &services.ledger.read().inventory, &pods);
    let of_policies = section(
        "These NetworkPolicies name pods by their addresses, which change",
        policies,
        "saltern does not edit them. Have each cover both ranges first, or select its pods by label.",
    );
    let all = [of_ranges(renumbering)].into_iter().chain(of_nodes).chain(of_services(&survey)?);
    Ok(all.chain([of_policies]).flatten().collect())
}

fn joined(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn section(what: &str, mut items: Vec<String>, more: &str) -> Option<String> {
    if items.len() > MAX_LISTED {
        let rest = items.split_off(MAX_LISTED).len();
        items.push(format!("and {rest} more"));
    }
    (!items.is_empty()).then(|| format!("{what}:\n  {}\n{more}", items.join("\n  ")).trim_end().to_owned())
}

fn of_ranges(Renumbering { from, to, .. }: &Renumbering) -> Option<String> {
    let fields = [("pods", &from.pods, &to.pods), ("services", &from.services, &to.services)];
    let changed = fields.into_iter().filter(|(_, from, to)| from != to);
    let lines =
        changed.map(|(key, from, to)| format!("networks.{key}: from {} to {}", joined(from), joined(to)));
    section("These ranges change", lines.collect(), "Both are routed until the last node has moved.")
}

fn of_nodes(
    survey: &Survey,
    inventory: &Inventory,
    pods: &BTreeMap<String, Vec<String>>,
) -> [Option<String>; 2] {
    let (mut ranges, mut restarted) = (Vec::new(), Vec::new());
    for (name, wanted) in &survey.renumbering.nodes {
        let Some(entry) = inventory.nodes.get(name) else { continue };
        if entry.pod_cidrs != wanted.pod_cidrs {
            ranges.push(format!(
                "{name}: from {} to {}",
                joined(&entry.pod_cidrs),
                joined(&wanted.pod_cidrs)
            ));
        }
        restarted
            .extend(pods.get(name.as_str()).into_iter().flatten().map(|pod| format!("{pod}, on {name}")));
    }
    let how = if survey.draining.seconds.is_some() && inventory.nodes.len() > 1 {
        "Each node is drained within the disruption budgets, so a pod that lands on a node that has yet to move \
         restarts again. DaemonSets' pods and static pods restart where they are, and are out of reach for about \
         10 s, their grace period and their start."
    } else {
        "No node is drained, and no disruption budget holds: all pods of a node restart at once, and are out of \
         reach for about 10 s, their grace period and their start. That includes cluster DNS, if only one node runs it."
    };
    let kept = "Each Node object is made again, with its labels, taints, annotations and volumes.";
    [section("These nodes get other pod ranges", ranges, kept), section("These pods restart", restarted, how)]
}

fn of_services(Survey { renumbering, services, .. }: &Survey) -> Result<[Option<String>; 3]> {
    let (mut moved, mut narrowed) = (Vec::new(), Vec::new());
    for (service, change) in addresses::changes(services, renumbering).map_err(refusal)? {
        let name = service.full_name();
        match change {
            Change::Move(wanted) => {
                let is_foreign = service.is_load_balancer() && !has_pool_address(service);
                let remarks = [
                    (service.names_its_address(), ". Its manifest names the address: change that too"),
                    (is_foreign, ". Its controller may make its load balancer again, with another address"),
                ];
                let remarks: String =
                    remarks.into_iter().filter(|(is_so, _)| *is_so).map(|(_, it)| it).collect();
                moved.push(format!(
                    "{name}: from {} to {}{remarks}",
                    joined(&service.addresses()),
                    joined(&wanted)
                ));
            }
            Change::DropFamily => narrowed.push(name),
            Change::Unmark => {}
        }
    }
    let adds = renumbering.added_family().is_some();
    let widened = services.iter().filter(|it| adds && it.prefers_second_family()).map(Service::full_name);
    Ok([
        section(
            "These Services get a new address",
            moved,
            "Kubernetes cannot do that without a gap: each, DNS too, takes no new connection for about a second. \
             Its former address then answers again, until the last node has moved.",
        ),
        section("These Services lose their second address", narrowed, ""),
        section("These Services get a second address, once every node has moved", widened.collect(), ""),
    ])
}
