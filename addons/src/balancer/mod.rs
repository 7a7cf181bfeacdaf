//! Gives Services of the type LoadBalancer addresses from the pool, and has one node answer for each.

mod allocate;
mod election;
mod frames;
mod objects;
mod speaker;

use std::{net::IpAddr, sync::Arc};

use saltern_model::Family;
use serde_json::json;
use tokio::sync::{Notify, mpsc, watch};

use self::{
    allocate::{Decision, allocate},
    election::Fitness,
    objects::{ASSIGNED, EndpointSlice, Service},
    speaker::{Speaker, Wishes},
};
use crate::{
    Config,
    api::{Api, Filter, Node, Warning, now},
    error::{Context, LastProblem, Result},
    files, lock,
    settings::Settings,
    watch::{Watched, next_round},
};

const WISHES: &str = "addresses.json";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

fn load_balancers() -> Filter {
    Filter::field("spec.type", "LoadBalancer")
}

/// Runs on each control-plane node. An address is kept in its Service's status, and nowhere else.
pub async fn assign(api: &Api) -> Result<()> {
    let changed = Arc::new(Notify::new());
    let (services, mut problem) =
        (Watched::<Service>::start(api, load_balancers(), &changed), LastProblem::default());
    let settings = Watched::<Settings>::start(api, Settings::filter(), &changed);
    let is_new = |it: &&Decision| it.addresses != it.service.addresses();
    loop {
        let Some(pool) = settings.read().all().find_map(Settings::pool) else {
            changed.notified().await;
            continue;
        };
        let known: Vec<_> = services.read().all().cloned().collect();
        let (decisions, round) = (allocate(&known, &pool), async {
            // From a list that no other node's write can be missing from.
            let (all, _) = api.list::<Service>(&load_balancers()).await?;
            let (settings, _) = api.list::<Settings>(&Settings::filter()).await?;
            let Some(pool) = settings.iter().find_map(Settings::pool) else { return Ok(()) };
            for Decision { service, addresses, .. } in allocate(&all, &pool).iter().filter(is_new) {
                record(api, service, addresses).await?;
                for lost in
                    service.addresses().into_iter().filter(|it| !pool.iter().any(|range| range.contains(*it)))
                {
                    let message = format!("{lost} is no longer in networks.loadBalancers of cluster.yaml");
                    api.warn(*service, &Warning::new("AddressWithdrawn", message)).await?;
                }
            }
            Ok(())
        });
        let mut done =
            if decisions.iter().any(|it| is_new(&it)) { lock::exclusively(api, round).await } else { Ok(()) };
        for Decision { service, warnings, .. } in &decisions {
            for warning in warnings {
                done = done.and(api.warn(*service, warning).await);
            }
        }
        next_round(&changed, problem.note("LoadBalancer addresses", done)).await;
    }
}

async fn record(api: &Api, service: &Service, addresses: &[IpAddr]) -> Result<()> {
    let list = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(",");
    tracing::info!("the Service {} gets [{list}]", service.full_name());
    let condition = json!({
        "type": ASSIGNED,
        "status": if addresses.is_empty() { "False" } else { "True" },
        "reason": "FromPool",
        "message": list,
        "lastTransitionTime": now(),
    });
    let ingress = Vec::from_iter(addresses.iter().map(|address| json!({"ip": address, "ipMode": "VIP"})));
    let status = json!({"loadBalancer": {"ingress": ingress}, "conditions": [condition]});
    api.patch(
        service,
        json!({"metadata": {"resourceVersion": service.metadata.resource_version}, "status": status}),
    )
    .await
}

/// Runs on every node. While the API is down, it goes on with what it last knew.
pub async fn announce(api: &Api, config: &Config) -> Result<()> {
    let changed = Arc::new(Notify::new());
    let services = Watched::<Service>::start(api, load_balancers(), &changed);
    let nodes = Watched::<Node>::start(api, Filter::field("metadata.name", &config.node), &changed);
    let mut slices = None;
    let ((wishes, wished), (strangers, mut found)) =
        (watch::channel(files::recall(WISHES).unwrap_or_default()), mpsc::channel(64));
    let speaker = Speaker {
        node: config.node.to_string(),
        pool: config.load_balancers.clone(),
        workload_addresses: config.workload_addresses.clone(),
        wishes: wished,
        strangers,
    };
    let mut speaking = tokio::task::spawn_blocking(|| speaker.run());
    loop {
        // Few clusters need these, and they change often.
        let needs_slices = services.read().all().any(is_local);
        let start = || Watched::<EndpointSlice>::start(api, Filter::default(), &changed);
        slices = needs_slices.then(|| slices.take().unwrap_or_else(start));
        let wanted = {
            let (services, nodes, slices) =
                (services.read(), nodes.read(), slices.as_ref().map(Watched::read));
            let is_known =
                services.is_listed() && nodes.is_listed() && slices.iter().all(|it| it.is_listed());
            let slices: Vec<_> = slices.iter().flat_map(|it| it.all()).collect();
            is_known.then(|| {
                nodes.all().next().map(|node| wish(node, services.all(), &slices)).unwrap_or_default()
            })
        };
        if let Some(wanted) = wanted.filter(|wanted| *wanted != *wishes.borrow()) {
            files::keep(WISHES, &wanted)?;
            wishes.send_replace(wanted);
        }
        tokio::select! {
            () = changed.notified() => {}
            ended = &mut speaking => return ended.context("announce addresses")?.context("announce addresses"),
            Some((address, mac)) = found.recv() => {
                let message = format!(
                    "another machine, with the MAC {mac}, has {address}, so no node answers for it: take it out of \
                     networks.loadBalancers in cluster.yaml"
                );
                tracing::warn!("{message}");
                let service = services.read().all().find(|it| it.addresses().contains(&address)).cloned();
                if let Some(service) = service {
                    let _ = api.warn(&service, &Warning::new("AddressInUse", message)).await;
                }
            }
        }
    }
}

fn is_local(service: &Service) -> bool {
    service.spec.external_traffic_policy == "Local"
}

fn wish<'a>(node: &Node, services: impl Iterator<Item = &'a Service>, slices: &[&EndpointSlice]) -> Wishes {
    let is_reluctant = node.spec.unschedulable || node.metadata.labels.contains_key(EXCLUDED);
    let of_node = if is_reluctant { Fitness::Reluctant } else { Fitness::Willing };
    let of_endpoints = |service: &Service, address: IpAddr| {
        let is_its = |slice: &&&EndpointSlice| {
            slice.metadata.namespace == service.metadata.namespace
                && slice.metadata.labels.get("kubernetes.io/service-name") == Some(&service.metadata.name)
                && slice.address_type == Family::of(address).to_string()
        };
        let endpoints = slices.iter().filter(is_its).flat_map(|slice| slice.endpoints.iter().flatten());
        let fitness = |it: &objects::Endpoint| match (it.conditions.ready, it.conditions.serving) {
            (None | Some(true), _) => Fitness::Willing,
            // It is terminating, and kube-proxy still uses it.
            (_, Some(true)) => Fitness::Reluctant,
            _ => Fitness::Unfit,
        };
        endpoints.filter(|it| it.node_name == node.metadata.name).map(fitness).max().unwrap_or(Fitness::Unfit)
    };
    let mut wishes = Wishes::new();
    for service in services.filter(|service| !service.is_anothers()) {
        let fitness =
            |address| if is_local(service) { of_node.min(of_endpoints(service, address)) } else { of_node };
        wishes.extend(service.addresses().into_iter().map(|address| (address, fitness(address))));
    }
    wishes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    #[test]
    fn with_the_local_policy_only_a_node_with_a_pod_that_serves_is_fit() {
        let fitness = |policy: &str, is_cordoned: bool, endpoint: Value| {
            let node =
                from_value(json!({"metadata": {"name": "w1"}, "spec": {"unschedulable": is_cordoned}}))
                    .unwrap();
            let service: Service = from_value(json!({
                "metadata": {"name": "web"},
                "spec": {"externalTrafficPolicy": policy},
                "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}, "conditions": [{"type": ASSIGNED, "message": "192.0.2.1"}]},
            }))
            .unwrap();
            let labels = json!({"kubernetes.io/service-name": "web"});
            let slice = from_value(
                json!({"metadata": {"labels": labels}, "addressType": "IPv4", "endpoints": [endpoint]}),
            )
            .unwrap();
            wish(&node, [&service].into_iter(), &[&slice]).into_values().next().unwrap()
        };
        let here = |ready: bool, serving: bool| json!({"nodeName": "w1", "conditions": {"ready": ready, "serving": serving}});
        assert_eq!(fitness("Cluster", false, json!({"nodeName": "w2"})), Fitness::Willing);
        assert_eq!(fitness("Local", false, json!({"nodeName": "w2"})), Fitness::Unfit);
        assert_eq!(fitness("Local", false, here(true, true)), Fitness::Willing);
        assert_eq!(fitness("Local", true, here(true, true)), Fitness::Reluctant);
        assert_eq!(fitness("Local", false, here(false, true)), Fitness::Reluctant);
        assert_eq!(fitness("Local", false, here(false, false)), Fitness::Unfit);
    }
}
