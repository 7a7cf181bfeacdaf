//! What kubeadm keeps in the API: its configuration, its Nodes and its kube-proxy.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self, ConfigMap, Pod},
};
use saltern_model::NodeName;
use serde_json::{Value, json};

use super::{Kube, found};
use crate::error::Result;

const NAMESPACE: &str = "kube-system";
const KUBE_PROXY: &str = "kube-proxy";
/// On the DaemonSet, while its node affinity is saltern's.
pub const CONFINED: &str = "saltern.io/confined";

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Each as `KEY:EFFECT`.
    pub taints: Vec<String>,
    pub pod_cidrs: Vec<IpNet>,
    /// Its internal ones.
    pub addresses: Vec<IpAddr>,
    pub is_ready: bool,
    pub os: String,
    pub arch: String,
    pub kubelet_version: String,
    /// As `containerd://1.7.27`.
    pub runtime: String,
}

impl From<v1::Node> for Node {
    fn from(v1::Node { metadata, spec, status }: v1::Node) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let internal = status.addresses.iter().flatten().filter(|it| it.type_ == "InternalIP");
        let info = status.node_info.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            taints: spec.taints.iter().flatten().map(|it| format!("{}:{}", it.key, it.effect)).collect(),
            pod_cidrs: spec.pod_cidrs.iter().flatten().filter_map(|it| it.parse().ok()).collect(),
            addresses: internal.filter_map(|it| it.address.parse().ok()).collect(),
            is_ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            os: info.operating_system,
            arch: info.architecture,
            kubelet_version: info.kubelet_version,
            runtime: info.container_runtime_version,
        }
    }
}

pub async fn nodes(kube: &Kube) -> Result<Vec<Node>> {
    Ok(kube.all::<v1::Node>().list::<v1::Node>("").await?.into_iter().map(Node::from).collect())
}

/// One file of a ConfigMap in kube-system.
pub async fn config_file(kube: &Kube, name: &str, file: &str) -> Result<Option<String>> {
    let map: Option<ConfigMap> = kube.within::<ConfigMap>(NAMESPACE).get(name).await?;
    Ok(map.and_then(|map| map.data?.remove(file)))
}

pub async fn kube_proxy(kube: &Kube) -> Result<Option<Value>> {
    kube.within::<DaemonSet>(NAMESPACE).get(KUBE_PROXY).await
}

/// Keeps the DaemonSet to these nodes, or with `None` lets it have all again. The pods that stay are not
/// replaced, though their template changes.
pub async fn confine_kube_proxy(kube: &Kube, to: Option<&[NodeName]>) -> Result<()> {
    let term = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
    let (mark, strategy, affinity) = match to {
        Some(names) => {
            // There must be a term, and an empty one matches no node.
            let terms: Vec<_> =
                if names.is_empty() { vec![json!({})] } else { names.iter().map(term).collect() };
            let required =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            (json!("true"), "OnDelete", json!({"nodeAffinity": required}))
        }
        None if kube_proxy(kube)
            .await?
            .is_none_or(|it| it["metadata"]["annotations"][CONFINED].is_null()) =>
        {
            return Ok(());
        }
        None => (Value::Null, "RollingUpdate", Value::Null),
    };
    let patch = json!({
        "metadata": {"annotations": {CONFINED: mark}},
        "spec": {"updateStrategy": {"type": strategy}, "template": {"spec": {"affinity": affinity}}},
    });
    found(kube.within::<DaemonSet>(NAMESPACE).merge(KUBE_PROXY, &patch).await).map(drop)
}

/// The nodes that [`confine_kube_proxy`] has kept the DaemonSet from.
pub fn left_out(set: &Value, nodes: &[Node]) -> Vec<String> {
    let affinity = &set["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].as_array();
    let is_in =
        |name: &String| terms.into_iter().flatten().any(|it| it["matchFields"][0]["values"][0] == **name);
    let is_confined = !set["metadata"]["annotations"][CONFINED].is_null();
    nodes.iter().map(|node| node.name.clone()).filter(|name| is_confined && !is_in(name)).collect()
}

/// The nodes that have the label which saltern gives etcd's members, and no API server in a pod.
pub async fn without_api_pod(kube: &Kube, nodes: &[Node]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for Node { name, .. } in nodes.iter().filter(|it| it.labels.contains_key("node-role.kubernetes.io/etcd"))
    {
        let pod: Option<Pod> = kube.within::<Pod>(NAMESPACE).get(&format!("kube-apiserver-{name}")).await?;
        names.extend(pod.is_none().then(|| name.clone()));
    }
    Ok(names)
}

pub async fn delete_kube_proxy(kube: &Kube) -> Result<()> {
    kube.within::<DaemonSet>(NAMESPACE).delete(KUBE_PROXY, None).await
}

pub async fn has_kube_proxy_pod(kube: &Kube, name: &NodeName) -> Result<bool> {
    let pods: Vec<Pod> = kube.within::<Pod>(NAMESPACE).list(&format!("spec.nodeName={name}")).await?;
    let mut owners = pods.iter().flat_map(|pod| pod.metadata.owner_references.iter().flatten());
    Ok(owners.any(|owner| owner.kind == "DaemonSet" && owner.name == KUBE_PROXY))
}
