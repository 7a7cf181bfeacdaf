//! The pods on a node.

use k8s_openapi::api::core::v1;
use saltern_model::NodeName;

use super::{Kube, full_name};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    /// `namespace/name`
    pub name: String,
    pub uid: String,
    pub is_running: bool,
    pub is_ready: bool,
}

/// Those that have not finished.
pub async fn on_node(kube: &Kube, name: &NodeName) -> Result<Vec<Pod>> {
    let summarise = |pod: &v1::Pod| Pod {
        name: full_name(&pod.metadata),
        uid: pod.metadata.uid.clone().unwrap_or_default(),
        is_running: phase(pod) == Some("Running"),
        is_ready: is_ready(pod),
    };
    Ok(list(kube, name).await?.iter().filter(|pod| !has_finished(pod)).map(summarise).collect())
}

/// Without the pods of a smoke test: they go by themselves, and must not hold up a drain.
pub(super) async fn list(kube: &Kube, name: &NodeName) -> Result<Vec<v1::Pod>> {
    let mut pods: Vec<v1::Pod> = kube.all::<v1::Pod>().list(&format!("spec.nodeName={name}")).await?;
    pods.retain(|pod| !super::test_pods::is_ours(&pod.metadata));
    Ok(pods)
}

pub(super) fn is_ready(pod: &v1::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(super) fn has_finished(pod: &v1::Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

fn phase(pod: &v1::Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}
