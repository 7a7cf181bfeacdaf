//! Emptying a node, within the pods' disruption budgets.

use saltern_model::NodeName;
use serde_json::{Value, json};

use super::{Kube, items, nodes};
use crate::{
    Error, Master,
    error::{Result, fail},
};

/// The API records who set a field, and a write that changes nothing takes none over. So a cordon has
/// this owner only if the node was not cordoned already, and has not been uncordoned since.
const OWNER: &str = "saltern-drain";

/// Cordons the node and asks for each pod's eviction. It fails, naming what holds it up,
/// until the node is empty: call it again until then.
pub async fn attempt(master: &Master, name: &NodeName) -> Result<()> {
    let kube = Kube::connect(master).await?;
    // A kubelet that is down never confirms that a pod has stopped.
    if kube.get(&nodes::path(name)).await?.is_none_or(|node| nodes::unready(&node).is_some()) {
        return Ok(());
    }
    let path = format!("{}?fieldManager={OWNER}", nodes::path(name));
    match kube.merge(&path, &json!({"spec": {"unschedulable": true}})).await {
        Err(Error::Api { status: 404, .. }) => return Ok(()),
        other => other?,
    };
    let pods = kube.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")).await?;
    let (mut refused, mut leaving) = (None, None);
    for pod in pods.iter().filter(|pod| must_leave(pod)) {
        let [namespace, pod_name] =
            ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
        leaving = Some(format!("the pod {namespace}/{pod_name} is still stopping"));
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            continue;
        }
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod_name}});
        match kube
            .create(&format!("/api/v1/namespaces/{namespace}/pods/{pod_name}/eviction"), &eviction)
            .await
        {
            Ok(_) | Err(Error::Api { status: 404, .. }) => {}
            Err(Error::Api { message, .. }) => {
                refused = Some(format!("the pod {namespace}/{pod_name} stays: {message}"))
            }
            Err(other) => return Err(other),
        }
    }
    match refused.or(leaving) {
        Some(reason) => fail!("{reason}"),
        None => Ok(()),
    }
}

/// Lifts the cordon of `node`, unless it is someone else's.
pub async fn uncordon(kube: &Kube, name: &NodeName, node: &Value) -> Result<()> {
    let is_ours = |fields: &Value| {
        fields["manager"] == OWNER && !fields["fieldsV1"]["f:spec"]["f:unschedulable"].is_null()
    };
    if items(&node["metadata"]["managedFields"]).iter().any(is_ours) {
        kube.merge(&nodes::path(name), &json!({"spec": {"unschedulable": null}})).await?;
    }
    Ok(())
}

/// A daemon's or a static pod would only come back, and a finished one runs nothing. But an evicted pod
/// finishes before its kubelet has let go of its volumes, which it says by ending the grace period.
fn must_leave(pod: &Value) -> bool {
    let is_bound = |owner: &Value| owner["kind"] == "DaemonSet" || owner["kind"] == "Node";
    let has_finished = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    let is_in_grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_some_and(|left| left > 0);
    !items(&pod["metadata"]["ownerReferences"]).iter().any(is_bound) && (!has_finished || is_in_grace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_pod_is_waited_for_only_while_its_kubelet_clears_it_away() {
        let waits = |phase, grace: Option<u64>| {
            must_leave(
                &json!({"metadata": {"deletionGracePeriodSeconds": grace}, "status": {"phase": phase}}),
            )
        };
        assert!(waits("Running", None) && waits("Failed", Some(30)));
        assert!(!waits("Succeeded", None) && !waits("Failed", Some(0)));
    }
}
