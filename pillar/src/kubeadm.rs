//! Whether a node that kubeadm made is set up as the cluster's config would have it.

use std::collections::BTreeMap;

use saltern_model::{NodeName, Redactor, Role, Roles};
use serde_json::{Value, json};

use crate::config::Config;

/// With another of these, the node would lose its data or restart its pods.
const FIXED: [&str; 5] = ["dataDirs.", "clusterDomain", "cgroupDriver", "SystemdCgroup", "snapshotter"];

/// A setting in which they differ.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// Its field, with the node's own value. The config's is left out, as the node may not see it yet.
    pub shown: String,
    pub is_fixed: bool,
}

/// `own` is the node's settings, as a config whose defaults they are.
pub fn mismatches(cluster: &Config, own: &Config, name: &NodeName, roles: &Roles) -> Vec<Mismatch> {
    let [wanted, found] = [cluster, own].map(|config| leaves(&settings(config, name, roles)));
    let redactor = Redactor::new(&own.secrets());
    let mut fields: Vec<_> = wanted.keys().chain(found.keys()).collect();
    fields.sort();
    fields.dedup();
    let describe = |field: &String| {
        let mut value = match found.get(field) {
            None => "not set".into(),
            Some(Value::String(text)) if text.contains('\n') => "another text".into(),
            Some(Value::Array(values)) if values.len() == 1 => values[0].to_string(),
            Some(value) => value.to_string(),
        };
        redactor.text(&mut value);
        Mismatch { shown: format!("{field}: {value}"), is_fixed: FIXED.iter().any(|it| field.contains(it)) }
    };
    fields.into_iter().filter(|field| wanted.get(*field) != found.get(*field)).map(describe).collect()
}

fn settings(config: &Config, name: &NodeName, roles: &Roles) -> Value {
    let (node, kubernetes) = (config.settings(name), &config.kubernetes);
    let mut all = json!({
        "kubelet": {"config": node.kubelet_config, "extraArgs": node.kubelet_args},
        "containerd": {"config": node.containerd_config},
        "dataDirs": {"containerd": node.data_dirs.containerd, "kubelet": node.data_dirs.kubelet},
        "proxies": {"http": config.proxies.http, "https": config.proxies.https},
        "kubernetes": {"clusterDomain": kubernetes.cluster_domain},
    });
    if roles.contains(&Role::Etcd) {
        all["dataDirs"]["etcd"] = json!(node.data_dirs.etcd);
        all["kubernetes"]["etcd"] = json!({"extraArgs": kubernetes.etcd.extra_args});
    }
    if roles.contains(&Role::ControlPlane) {
        let audit = kubernetes.audit.as_ref().map(|it| {
            json!({"policy": it.policy, "maxAgeDays": it.max_age_days, "maxSizeMiB": it.max_size_mib, "maxBackups": it.max_backups})
        });
        let files: BTreeMap<_, _> =
            kubernetes.extra_files.iter().map(|(name, it)| (name, &it.content)).collect();
        let section = &mut all["kubernetes"];
        section["apiServer"] = json!({"extraArgs": kubernetes.api_server.extra_args, "audit": audit});
        section["controllerManager"] = json!({"extraArgs": kubernetes.controller_manager.extra_args});
        section["scheduler"] = json!({"extraArgs": kubernetes.scheduler.extra_args});
        section["extraFiles"] = json!(files);
    }
    all
}

/// Every value that is neither a map nor null, by its dotted path.
pub fn leaves(value: &Value) -> BTreeMap<String, Value> {
    let Value::Object(map) = value else {
        return BTreeMap::from_iter((!value.is_null()).then(|| (String::new(), value.clone())));
    };
    let below = |(key, inner): (&String, &Value)| {
        let join = |path: String| if path.is_empty() { key.clone() } else { format!("{key}.{path}") };
        leaves(inner).into_iter().map(|(path, leaf)| (join(path), leaf)).collect::<Vec<_>>()
    };
    map.iter().flat_map(below).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(cluster: &str, own: &str, roles: &[Role]) -> Vec<(String, bool)> {
        let [cluster, own] = [cluster, own].map(|text| crate::config::parse("", text).unwrap().config);
        let found = mismatches(&cluster, &own, &"n1".parse().unwrap(), &roles.iter().copied().collect());
        found.into_iter().map(|it| (it.shown, it.is_fixed)).collect()
    }

    #[test]
    fn a_node_is_compared_with_its_own_entry_and_only_in_what_it_runs() {
        let cluster =
            "kubernetes: {scheduler: {extraArgs: {v: 4}}}\nnodes: {n1: {kubelet: {config: {maxPods: 30}}}}";
        let own = "nodeDefaults: {kubelet: {config: {maxPods: 30}}}";
        assert_eq!(compare(cluster, own, &[Role::Worker]), []);
        assert_eq!(
            compare(cluster, own, &[Role::ControlPlane]),
            [("kubernetes.scheduler.extraArgs.v: not set".into(), false)]
        );
    }

    #[test]
    fn what_would_restart_pods_or_lose_data_is_fixed() {
        let own = "nodeDefaults: {kubelet: {config: {cgroupDriver: cgroupfs}}, dataDirs: {kubelet: /srv/k}}";
        assert_eq!(
            compare("", own, &[Role::Worker]),
            [
                ("dataDirs.kubelet: \"/srv/k\"".into(), true),
                ("kubelet.config.cgroupDriver: \"cgroupfs\"".into(), true)
            ]
        );
    }
}
