//! A config in `cluster.yaml`'s own shape, for people to read.

use std::collections::BTreeMap;

use saltern_model::{MASK, Role};
use serde_json::{Map, Value, json};

use super::{Component, Config, NodeSettings, secrets, syntax::show_duration};
use crate::offline;

impl Config {
    /// With defaults filled in, ranges resolved, secrets masked, and what is empty left out.
    /// Open pod ranges are those that the listed nodes get if they join in the order of their names.
    pub fn resolved(&self) -> Value {
        let Self { networks, api, .. } = self;
        let placed = offline::inventory(self);
        let nodes = self.nodes.iter().zip(placed.nodes.values()).map(|((name, node), entry)| {
            let mut shown = tidy(json!({
                "roles": node.roles.clone().unwrap_or([Role::Worker].into()),
                "addresses": node.addresses,
                "podCIDRs": entry.pod_cidrs,
                "ssh": node.ssh,
            }));
            shown.extend(settings(&node.settings, Some(&self.node_defaults)));
            (name.to_string(), Value::from(shown))
        });
        let mut access = Map::new();
        for (key, list) in [("api", &self.access.api), ("ssh", &self.access.ssh)] {
            access.extend(list.as_ref().map(|list| (key.to_owned(), json!(list))));
        }
        let workload = if networks.workload_plane.is_empty() {
            &networks.control_plane
        } else {
            &networks.workload_plane
        };
        let registries = self.registries.iter().map(|(host, registry)| {
            let (username, password) = registry.login.as_ref().map(|(username, _)| (username, MASK)).unzip();
            let shown = json!({"mirrors": registry.mirrors, "ca": registry.ca, "username": username, "password": password});
            (host.clone(), tidy(shown).into())
        });
        let gates = self.gates.iter().map(|gate| {
            let timeout = show_duration(gate.timeout);
            let shown = json!({"run": gate.run, "timeout": timeout, "where": gate.place.as_str(), "nodes": gate.nodes});
            (gate.name.clone(), tidy(shown).into())
        });
        let proxy = |url: &Option<String>| url.as_deref().map(without_password);
        tidy(json!({
            "apiVersion": "saltern/v1",
            "kind": "Cluster",
            "name": self.name,
            "kubernetes": self.resolved_kubernetes(),
            "networks": tidy(json!({
                "prefix": networks.prefix,
                "controlPlane": networks.control_plane,
                "workloadPlane": workload,
                "pods": networks.pods,
                "services": networks.services,
                "nodeMask": {"ipv4": networks.node_mask_ipv4, "ipv6": networks.node_mask_ipv6},
                "cni": networks.cni,
                "mtu": networks.mtu,
                "policy": networks.policy,
                "loadBalancers": networks.load_balancers,
            })),
            "storage": {"local": self.volumes},
            "api": tidy(json!({
                "name": api.name,
                "vip": api.vips,
                "extraSANs": api.extra_sans,
                "endpoint": api.endpoint.as_ref().map(ToString::to_string),
                "dns": api.dns.as_ref().map(|dns| json!({
                    "server": dns.server,
                    "zone": dns.zone,
                    "ttl": dns.ttl,
                    "keyName": dns.key_name,
                    "algorithm": dns.algorithm,
                    "secret": MASK,
                })),
            })),
            "access": access,
            "proxies": tidy(json!({
                "http": proxy(&self.proxies.http),
                "https": proxy(&self.proxies.https),
                "noProxy": self.proxies.no_proxy,
            })),
            "registries": registries.collect::<Map<_, _>>(),
            "metrics": tidy(json!({"listen": self.metrics})),
            "drift": {"interval": show_duration(self.drift.interval), "repair": self.drift.repair},
            "backup": tidy(json!({
                "interval": self.backup.interval.map(show_duration),
                "directory": self.backup.interval.map(|_| &self.backup.directory),
                "keep": self.backup.interval.map(|_| self.backup.keep),
                "recipients": self.backup.recipients,
                "encrypt": (!self.backup.encrypt).then_some(false),
                "s3": self.backup.s3.as_ref().map(|s3| tidy(json!({
                    "endpoint": s3.endpoint,
                    "bucket": s3.bucket,
                    "prefix": Some(&s3.prefix).filter(|prefix| !prefix.is_empty()),
                    "region": s3.region,
                    "accessKeyId": s3.login.as_ref().map(|(id, _)| id),
                    "secretAccessKey": s3.login.as_ref().map(|_| MASK),
                    "ca": s3.ca,
                }))),
            })),
            "gates": gates.collect::<Map<_, _>>(),
            "certificates": {"lifetime": show_duration(self.certificate_lifetime)},
            "nodeDefaults": settings(&self.node_defaults, None),
            "nodes": nodes.collect::<Map<_, _>>(),
        }))
        .into()
    }

    fn resolved_kubernetes(&self) -> Map<String, Value> {
        let kubernetes = &self.kubernetes;
        let plain = |component: &Component| tidy(json!({"extraArgs": flags(&component.extra_args)}));
        let audit = kubernetes.audit.as_ref().map(|audit| {
            tidy(json!({
                "policy": audit.policy,
                "maxAgeDays": audit.max_age_days,
                "maxSizeMiB": audit.max_size_mib,
                "maxBackups": audit.max_backups,
            }))
        });
        let files = kubernetes.extra_files.iter().map(|(name, file)| {
            let content = if file.secret { MASK } else { &file.content };
            (name.clone(), json!({"content": content, "secret": file.secret}))
        });
        tidy(json!({
            "version": kubernetes.version,
            "clusterDomain": kubernetes.cluster_domain,
            "apiServer": tidy(json!({"extraArgs": flags(&kubernetes.api_server.extra_args), "audit": audit})),
            "controllerManager": plain(&kubernetes.controller_manager),
            "scheduler": plain(&kubernetes.scheduler),
            "etcd": plain(&kubernetes.etcd),
            "proxy": tidy(json!({
                "enabled": kubernetes.proxy_enabled,
                "extraArgs": flags(&kubernetes.proxy.extra_args),
                "config": masked_object(&kubernetes.proxy.config),
            })),
            "coreDNS": (!kubernetes.coredns_enabled).then(|| json!({"enabled": false})),
            "extraFiles": files.collect::<Map<_, _>>(),
        }))
    }
}

/// A node's settings in full, with the removals that it makes from `defaults`.
fn settings(settings: &NodeSettings, defaults: Option<&NodeSettings>) -> Map<String, Value> {
    let built_in = settings.stays_in_load_balancers.then_some(super::EXCLUDE_FROM_LOAD_BALANCERS);
    let inherited = defaults.iter().flat_map(|d| d.labels.keys()).map(String::as_str).chain(built_in);
    let mut labels: BTreeMap<_, _> = inherited.map(|key| (key, None)).collect();
    labels.extend(settings.labels.iter().map(|(key, value)| (key.as_str(), Some(value))));
    let removed = defaults.iter().flat_map(|d| &d.taints).filter(|taint| !settings.taints.contains(taint));
    let taints =
        removed.map(|taint| format!("{taint}-")).chain(settings.taints.iter().map(|t| t.to_string()));
    let own_dirs = defaults.is_none_or(|defaults| defaults.data_dirs != settings.data_dirs);
    tidy(json!({
        "labels": labels,
        "taints": taints.collect::<Vec<_>>(),
        "kubelet": tidy(json!({"config": masked_object(&settings.kubelet_config), "extraArgs": flags(&settings.kubelet_args)})),
        "containerd": tidy(json!({"config": masked_object(&settings.containerd_config)})),
        "dataDirs": own_dirs.then_some(&settings.data_dirs),
    }))
}

fn flags(flags: &BTreeMap<String, Vec<String>>) -> Map<String, Value> {
    let value = |values: &[String]| if let [value] = values { json!(value) } else { json!(values) };
    flags.iter().map(|(flag, values)| (flag.clone(), masked(flag, &value(values)))).collect()
}

fn masked_object(object: &Map<String, Value>) -> Map<String, Value> {
    object.iter().map(|(name, value)| (name.clone(), masked(name, value))).collect()
}

fn masked(name: &str, value: &Value) -> Value {
    match value {
        Value::String(text) if secrets::secret_part(name, text) == Some(text) => MASK.into(),
        Value::String(text) => without_password(text).into(),
        Value::Array(items) => items.iter().map(|item| masked(name, item)).collect(),
        Value::Object(object) => masked_object(object).into(),
        other => other.clone(),
    }
}

fn without_password(url: &str) -> String {
    secrets::password(url)
        .map_or(url.into(), |password| url.replace(&format!(":{password}@"), &format!(":{MASK}@")))
}

/// An object without its own empty members. Those further down may mean something, and stay.
fn tidy(object: Value) -> Map<String, Value> {
    let Value::Object(mut object) = object else { return Map::new() };
    object.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    object
}
