//! What is true of the whole cluster, as fields of `cluster.yaml`: its ranges, its endpoint and its nodes.

use std::{collections::BTreeSet, net::IpAddr, path::Path};

use ipnet::IpNet;
use saltern_master::kubeadm::{Found, Node, Versions, check_versions, peer_address};
use saltern_model::{Component, Role, Roles, Version, bundle::Manifest};
use saltern_pillar::{config::EXCLUDE_FROM_LOAD_BALANCERS, node::nth_address};
use saltern_wire::certificate::Certificate;
use serde_json::Value;

use super::{
    draft::Draft,
    keys::PKI,
    kube_proxy,
    survey::{self, Survey, last},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Adds to the draft of a control-plane node.
pub fn translate(draft: &mut Draft, survey: &Survey, found: &Found, pod_ranges: &[IpNet]) {
    let Some(configuration) = found.configuration.as_deref().and_then(|text| survey::yaml(text).ok()) else {
        return draft
            .refuse("kube-system has no ConfigMap kubeadm-config, so kubeadm did not make this cluster");
    };
    if !configuration["etcd"]["external"].is_null() {
        draft.refuse("its ClusterConfiguration names an external etcd, and saltern runs its own members");
    }
    let name = flag(draft, Component::ControllerManager, "cluster-name");
    draft.set(&["name"], name.as_deref().or(configuration["clusterName"].as_str()).unwrap_or("kubernetes"));
    survey.versions.get("kubernetes").into_iter().for_each(|it| draft.set(&["kubernetes", "version"], it));
    if let Some(lifetime) =
        configuration["certificateValidityPeriod"].as_str().filter(|it| *it != "8760h0m0s")
    {
        draft.set(&["certificates", "lifetime"], lifetime);
    }
    kube_proxy::translate(draft, survey, found.kube_proxy.as_ref());
    let services = networks(draft, &configuration, pod_ranges);
    // The cluster has its own, or does without.
    draft.set(&["kubernetes", "coreDNS", "enabled"], false);
    draft.set(&["networks", "cni"], "none");
    draft.set(&["storage", "local", "enabled"], false);
    api(draft, survey, &configuration, &services, found);
    nodes(draft, survey, found);
}

/// Every node must be able to take the bundle's programs, or the cluster would stay half adopted.
pub fn take_versions(draft: &mut Draft, survey: &Survey, found: &Found, bundle: &Manifest) {
    draft.set(&["kubernetes", "version"], bundle.kubernetes());
    draft.refusals.extend(check_versions(survey.name.as_str(), &survey.versions, bundle));
    let mut seen = BTreeSet::new();
    for node in found.nodes.iter().filter(|node| node.name != survey.name.as_str()) {
        let reported = [("kubernetes", &node.kubelet_version), ("containerd", &node.runtime)];
        let versions: Versions =
            reported.iter().filter_map(|(it, text)| Some(((*it).into(), Version::find_in(text)?))).collect();
        let is_new = versions.iter().any(|(project, has)| survey.versions.get(project) != Some(has));
        if is_new && seen.insert(versions.clone()) {
            draft.refusals.extend(check_versions(&node.name, &versions, bundle));
        }
    }
}

fn flag(draft: &Draft, component: Component, name: &str) -> Option<String> {
    last(draft.flags.get(component.unit())?, name).map(str::to_owned)
}

/// Gives the Service ranges.
fn networks(draft: &mut Draft, configuration: &Value, given: &[IpNet]) -> Vec<IpNet> {
    let ranges = |text: Option<String>| -> Vec<IpNet> {
        text.iter()
            .flat_map(|it| it.split(','))
            .filter_map(|it| it.trim().parse().ok())
            .map(|it: IpNet| it.trunc())
            .collect()
    };
    let in_use = flag(draft, Component::ControllerManager, "cluster-cidr");
    let pods = ranges(in_use.or(configuration["networking"]["podSubnet"].as_str().map(str::to_owned)));
    let services = ranges(flag(draft, Component::ApiServer, "service-cluster-ip-range"));
    if pods.is_empty() && given.is_empty() {
        draft.refuse("kubeadm was given no pod range: name your CNI's with --pod-range, or the part of it that pods use, if it overlaps the Service range");
    } else if !pods.is_empty() && !given.is_empty() && pods != given {
        draft.refuse(format!("its pod range is {}, not that of --pod-range: leave the flag out", pods[0]));
    }
    let is_ipv6_only = pods.iter().all(|range| range.addr().is_ipv6());
    draft.set(&["networks", "pods"], if pods.is_empty() { given } else { &pods });
    draft.set(&["networks", "services"], &services);
    for (ending, family) in
        [("", if is_ipv6_only { "ipv6" } else { "ipv4" }), ("-ipv4", "ipv4"), ("-ipv6", "ipv6")]
    {
        let length = flag(draft, Component::ControllerManager, &format!("node-cidr-mask-size{ending}"));
        length
            .and_then(|it| it.parse::<u8>().ok())
            .into_iter()
            .for_each(|it| draft.set(&["networks", "nodeMask", family], it));
    }
    if let Some(dns) =
        services.first().map(|range| nth_address(range, 10)).filter(|it| draft.cluster_dns != [*it])
    {
        draft.refuse(format!(
            "its kubelet's clusterDNS is not {dns}, the tenth Service address: change it to that"
        ));
    }
    services
}

/// Every name that the API has now stays in its certificate.
fn api(draft: &mut Draft, survey: &Survey, configuration: &Value, services: &[IpNet], found: &Found) {
    let endpoint = configuration["controlPlaneEndpoint"].as_str().unwrap_or_default();
    let certificate = survey.files.read(&Path::new(PKI).join("apiserver.crt"));
    let held =
        certificate.and_then(|it| Certificate::from_pem(it.as_bytes())).map(|it| it.alternative_names());
    let listed =
        configuration["apiServer"]["certSANs"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut names: BTreeSet<_> = held.into_iter().flatten().chain(listed.map(str::to_owned)).collect();

    let domain = draft.get(&["kubernetes", "clusterDomain"]).as_str().unwrap_or("cluster.local");
    let own =
        found.nodes.iter().filter(|node| node.name == survey.name.as_str()).flat_map(|node| &node.addresses);
    let addresses =
        services.iter().map(|range| nth_address(range, 1)).chain(own.copied()).map(|it| it.to_string());
    let service = format!("kubernetes.default.svc.{domain}");
    let usual =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", &service, survey.name.as_str()];
    usual.map(String::from).into_iter().chain(addresses).for_each(|name| _ = names.remove(&name));
    if !endpoint.is_empty() {
        names.remove(endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']']));
        draft.set(&["api", "endpoint"], endpoint);
    }
    draft.set(&["api", "extraSANs"], names);
}

fn nodes(draft: &mut Draft, survey: &Survey, found: &Found) {
    for (member, problem) in &found.members {
        let (name, address) = (&member.name, peer_address(member));
        if !found.nodes.iter().any(|node| address.is_some() && node.addresses.first() == address.as_ref()) {
            draft.refuse(format!(
                "etcd's member {name}, at {}, is not on port 2380 of a Node's InternalIP: remove the member if it is \
                 gone, or give its kubelet that address with --node-ip",
                member.peer_urls.join(",")
            ));
        } else if let Some(problem) = problem.as_deref().or(member.is_learner.then_some("it is a learner")) {
            draft.refuse(format!(
                "etcd's member {name} is not healthy ({problem}): repair or remove it first"
            ));
        }
    }
    if let Some(other) = found.with_saltern.iter().find(|other| *other != survey.name.as_str()) {
        draft.refuse(format!(
            "saltern has {other} already, and a cluster has one first node: run `saltern token create` on its master, \
             and `saltern join TOKEN --adopt` here"
        ));
    }
    let members: Vec<_> = found.members.iter().filter_map(|(member, _)| peer_address(member)).collect();
    found.nodes.iter().for_each(|it| node(draft, it, &members, it.name == survey.name.as_str()));
    if !found.nodes.iter().any(|node| node.name == survey.name.as_str() && node.is_ready) {
        draft.refuse("its Node is not Ready: repair that first");
    }
}

fn node(draft: &mut Draft, node: &Node, members: &[IpAddr], is_first: bool) {
    let name = node.name.as_str();
    if node.os != "linux" {
        draft.refuse(format!(
            "the Node {name} runs {:?}, and saltern only Linux: delete that Node first",
            node.os
        ));
    } else if !node.runtime.starts_with("containerd:") {
        draft.refuse(format!(
            "the Node {name} has another runtime, {}: move it to containerd first",
            node.runtime
        ));
    } else if node.addresses.is_empty() {
        draft.refuse(format!("the Node {name} has no InternalIP: give its kubelet one with --node-ip"));
    }
    let is_member = node.addresses.first().is_some_and(|address| members.contains(address));
    let serves = is_member || node.labels.contains_key(CONTROL_PLANE);
    let is_reserved = serves && node.taints.contains(&format!("{CONTROL_PLANE}:NoSchedule"));
    if serves && !is_member {
        draft.refuse(format!(
            "the control-plane node {name} has no etcd member: reset it with kubeadm, and delete its Node"
        ));
    }
    let roles = [
        (Role::Master, is_first),
        (Role::ControlPlane, serves),
        (Role::Etcd, is_member),
        (Role::Worker, !is_reserved),
    ];
    let roles: Roles = roles.into_iter().filter(|(_, has)| *has).map(|(role, _)| role).collect();
    let mut addresses = node.addresses.clone();
    let mut families = BTreeSet::new();
    addresses.retain(|address| families.insert(address.is_ipv4()));
    draft.set(&["nodes", name, "roles"], roles);
    draft.set(&["nodes", name, "addresses"], addresses);
    draft.set(&["nodes", name, "podCIDRs"], &node.pod_cidrs);
    // saltern would empty them, and pods that select by the value would have to leave.
    for role in [Role::ControlPlane, Role::Etcd, Role::Worker] {
        let key = format!("node-role.kubernetes.io/{role}");
        if let Some(value) = node.labels.get(&key).filter(|value| !value.is_empty()) {
            draft.set(&["nodes", name, "labels", &key], value);
        }
    }
    if is_reserved && !node.labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS) {
        draft.set(&["nodes", name, "labels", EXCLUDE_FROM_LOAD_BALANCERS], Value::Null);
    }
}
