//! What a Node object says about its node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use saltern_model::NodeName;
use serde::Deserialize;

use super::Kube;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Fields")]
pub struct Summary {
    /// Why it is not Ready. `None` if it is.
    pub unready: Option<String>,
    /// Whether it is not Ready only because it has no network plugin.
    pub lacks_network: bool,
    pub cordoned: bool,
    /// These three are empty until its kubelet has reported.
    pub boot_id: String,
    pub kubelet_version: String,
    pub machine_id: String,
}

/// Only what is needed is read. A kubelet writes its own Node, and could put a date in it that the full
/// type cannot hold, which would fail the list of all Nodes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "kubeletVersion")]
    kubelet_version: String,
    #[serde(rename = "machineID")]
    machine_id: String,
}

/// A Node that no kubelet has reported to, which is not Ready.
impl Default for Summary {
    fn default() -> Self {
        Fields::default().into()
    }
}

impl From<Fields> for Summary {
    fn from(Fields { spec, status, .. }: Fields) -> Self {
        let unready = match status.conditions.into_iter().find(|condition| condition.r#type == "Ready") {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(ready.message.unwrap_or_else(|| "no reason given".into())),
            None => Some("its kubelet has not reported yet".into()),
        };
        // The kubelet puts brackets around a list of several reasons.
        let lacks_network = unready
            .as_ref()
            .is_some_and(|why| why.contains("NetworkPluginNotReady") && !why.starts_with('['));
        let Info { boot_id, kubelet_version, machine_id } = status.node_info;
        Self { unready, lacks_network, cordoned: spec.unschedulable, boot_id, kubelet_version, machine_id }
    }
}

/// `None` if there is no such Node.
pub async fn summary(kube: &Kube, name: &NodeName) -> Result<Option<Summary>> {
    kube.all::<Node>().get(name.as_str()).await
}

/// Of every Node, by name.
pub async fn summaries(kube: &Kube) -> Result<BTreeMap<String, Summary>> {
    let nodes: Vec<Fields> = kube.all::<Node>().list("").await?;
    Ok(nodes.into_iter().map(|node| (node.metadata.name.clone(), node.into())).collect())
}

/// It is no error if there is no such Node.
pub async fn delete(kube: &Kube, name: &NodeName) -> Result<()> {
    kube.all::<Node>().delete(name.as_str(), None).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::mock, *};

    #[tokio::test]
    async fn every_page_is_read_whatever_a_kubelet_has_written() {
        let node = |name: &str, status: &str, message: &str| {
            let ready = json!({"type": "Ready", "status": status, "message": message, "lastHeartbeatTime": "9999-12-31T23:59:59Z"});
            json!({"metadata": {"name": name}, "status": {"conditions": [ready], "nodeInfo": {"bootID": "b"}}})
        };
        let kube = mock::serve(move |request| {
            let page = if request.query.contains("continue=more") {
                let several = "[container runtime is down, NetworkPluginNotReady]";
                json!({"items": [node("w2", "False", "reason:NetworkPluginNotReady"), node("w3", "False", several)]})
            } else {
                json!({"metadata": {"continue": "more"}, "items": [node("w1", "True", "")]})
            };
            request.query.contains("limit=").then_some((200, page))
        });
        let all = summaries(&kube.await).await.unwrap();
        let read: Vec<_> = all.values().map(|node| (node.unready.is_some(), node.lacks_network)).collect();
        assert_eq!(read, [(false, false), (true, true), (true, false)]);
        assert_eq!(all["w1"].boot_id, "b");
    }
}
