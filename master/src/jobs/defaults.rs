//! The defaults that change an upgraded cluster's traffic, for the rollout that brings them.

use saltern_model::{Digest, NodeName, Role};
use saltern_pillar::{
    config::{Config, EXCLUDE_FROM_LOAD_BALANCERS, is_metalk8s},
    node,
};

use crate::ledger::{Record, State};

fn is_outdated(record: &Record) -> bool {
    record.revision.is_some_and(|has| has.digest == Digest::default())
}

/// Whether the cluster's objects are still those of 0.1.0. They change with the plan of a master's node.
pub fn await_rollout(state: &State) -> bool {
    let mut masters = state.with_role(Role::Master).filter_map(|(name, _)| state.records.get(name));
    masters.any(is_outdated)
}

/// One note for each, if any of these nodes still has a plan from 0.1.0. `text` is that of the config.
pub fn changing(state: &State, config: &Config, text: &str, names: &[NodeName]) -> Vec<String> {
    let nodes = names.iter().filter_map(|name| Some((name, state.node(name).ok()?)));
    let outdated: Vec<_> = nodes
        .filter(|(_, (_, record))| is_outdated(record))
        .map(|(name, (entry, _))| (name, entry))
        .collect();
    if outdated.is_empty() {
        return Vec::new();
    }
    let excluded: Vec<_> = outdated
        .iter()
        .filter(|(name, entry)| {
            node::labels(config, name, entry).contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
                && !config.settings(name).labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
        })
        .map(|(name, _)| name.as_str())
        .collect();
    let has_objects = outdated.iter().any(|(_, entry)| entry.roles.contains(&Role::Master));
    let has_more_addresses = !config.api.vips.is_empty()
        || outdated.iter().any(|(_, it)| it.workload_addresses.iter().any(|at| !it.addresses.contains(at)));
    let proxy = &config.kubernetes.proxy.config;
    let has_static_pods = |name| !config.settings(name).kubelet_config.contains_key("staticPodPath");
    let is_imported = is_metalk8s(text);
    let uses_nftables =
        config.kubernetes.proxy_enabled && proxy.get("mode").is_none_or(|it| it == "nftables");
    let all = [
        (
            is_imported && config.kubernetes.api_server.extra_args.contains_key("oidc-groups-prefix"),
            "Users and groups from OIDC get the prefix `oidc:`, as in MetalK8s. Bind the prefixed names first."
                .into(),
        ),
        (
            is_imported && proxy.contains_key("nodePortAddresses"),
            "NodePorts answer on networks.nodeport.cidr, or else on the workload plane, as in MetalK8s.".into(),
        ),
        (
            has_objects,
            "CoreDNS's pods are replaced by ones that listen on port 53, not 1053, and serve pod records. A \
             NetworkPolicy that allows only 1053 must allow 53 first."
                .into(),
        ),
        (
            has_objects,
            "Anyone who reaches the API may read its address and CA, in kube-public/cluster-info.".into(),
        ),
        (
            has_objects && config.volumes.enabled,
            format!(
                "Unless the cluster has a default StorageClass, claims that name none get a volume in {} on \
                 their pod's node, also those that are Pending now. To keep that off, set storage.local.enabled \
                 to false.",
                config.volumes.directory
            ),
        ),
        (
            has_objects && config.networks.policy,
            "NetworkPolicies are enforced. To keep that off, set networks.policy to false.".into(),
        ),
        (
            has_more_addresses && uses_nftables && !proxy.contains_key("nodePortAddresses"),
            "NodePorts also answer on the workload addresses and the VIP. To keep them as they are, set \
             kubernetes.proxy.config.nodePortAddresses to [primary]."
                .into(),
        ),
        (
            !excluded.is_empty(),
            format!(
                "External load balancers stop sending to {}. To keep that, set the label \
                 {EXCLUDE_FROM_LOAD_BALANCERS} to null in nodeDefaults.",
                excluded.join(", ")
            ),
        ),
        (
            outdated.iter().any(|(name, _)| has_static_pods(name)),
            "Kubelets run new files in /etc/kubernetes/manifests as static pods. To keep that off, set \
             kubernetes.kubelet.config.staticPodPath to null."
                .into(),
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| format!("New default: {note}")).collect()
}
