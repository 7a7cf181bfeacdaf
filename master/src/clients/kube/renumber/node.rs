//! Making a Node again, since its pod ranges cannot be edited. The store has a copy for as long as that takes.

use std::collections::BTreeSet;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use saltern_model::NodeName;
use serde_json::{Value, json};

use super::{items, only, parsed, text};
use crate::{
    clients::kube::{Kube, full_name, pods},
    error::{Result, fail},
    store::{Store, Write},
};

const PREFIX: &str = "renumbered-node/";

/// The nodes whose Node may be missing.
pub fn unfinished(store: &dyn Store) -> Result<Vec<NodeName>> {
    Ok(store.list(PREFIX)?.iter().filter_map(|(key, _)| key.strip_prefix(PREFIX)?.parse().ok()).collect())
}

pub fn forget(store: &dyn Store, name: &NodeName) -> Result<()> {
    store.commit(&[Write::delete(format!("{PREFIX}{name}"))])
}

/// A controller with a finalizer may take a Node's deletion as an order to destroy the machine.
pub async fn finalizers(kube: &Kube, name: &NodeName) -> Result<Vec<String>> {
    let node: Value = kube.all::<Node>().get(name.as_str()).await?.unwrap_or_default();
    Ok(items(&node["metadata"]["finalizers"]).map(|it| text(it).to_owned()).collect())
}

/// Gives the Node these ranges, and keeps all else. It can be cut short anywhere and called again.
pub async fn remake(
    kube: &Kube,
    store: &(dyn Store + 'static),
    name: &NodeName,
    ranges: &[IpNet],
) -> Result<()> {
    let (nodes, key) = (kube.all::<Node>(), format!("{PREFIX}{name}"));
    let mut live: Option<Value> = nodes.get(name.as_str()).await?;
    let held = |node: &Value| parsed::<IpNet>(&node["spec"]["podCIDRs"]);
    if let Some(former) = live.take_if(|node| !held(node).is_empty() && held(node) != ranges) {
        store.commit(&[Write::put(key.clone(), &former)])?;
        nodes.delete(name.as_str(), Some(text(&former["metadata"]["uid"]).into())).await?;
        live = nodes.get(name.as_str()).await?;
        if live.as_ref().is_some_and(|node| node["metadata"]["uid"] == former["metadata"]["uid"]) {
            fail!("the Node {name} is still being deleted: see its finalizers");
        }
    }
    let saved: Option<Value> = store.read(&key)?;
    if saved.is_none() && live.as_ref().is_some_and(|node| held(node) == ranges) {
        return Ok(());
    }
    let saved = saved.unwrap_or_default();
    let mut node = only(&saved, &["spec"]);
    node["metadata"] = only(&saved["metadata"], &["labels", "annotations", "ownerReferences"]);
    node["metadata"]["name"] = name.as_str().into();
    node["spec"]["podCIDR"] = json!(ranges.first());
    node["spec"]["podCIDRs"] = json!(ranges);
    if live.is_some() {
        // A kubelet that starts meanwhile registers a bare one.
        nodes.merge(name.as_str(), &node).await?;
    } else {
        node["status"] = saved["status"].clone();
        nodes.create(&node).await?;
    }
    // Whose cordon it is, among other things.
    if let owners @ Value::Array(_) = &saved["metadata"]["managedFields"] {
        nodes.merge(name.as_str(), &json!({"metadata": {"managedFields": owners}})).await?;
    }
    forget(store, name)
}

/// The containers that run on the node, each as its pod's `namespace/name` and its id.
pub async fn containers(kube: &Kube, name: &NodeName) -> Result<BTreeSet<(String, String)>> {
    let mut running = BTreeSet::new();
    for pod in pods::list(kube, name).await? {
        let all = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
        let live = all.filter(|it| it.state.as_ref().is_some_and(|state| state.running.is_some()));
        running.extend(live.filter_map(|it| Some((full_name(&pod.metadata), it.container_id.clone()?))));
    }
    Ok(running)
}
