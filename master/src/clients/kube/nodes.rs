//! Node objects: the labels, taints and pod ranges that only the master may set.

use std::collections::BTreeMap;

use ipnet::IpNet;
use saltern_model::{Changes, NodeName};
use saltern_pillar::{
    config::{Config, Taint},
    inventory::Entry,
    node,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Kube, items};
use crate::{
    Error,
    error::{Result, fail},
};

pub const ALL: &str = "/api/v1/nodes";
/// Lists what saltern set, so that it takes away only its own.
const MANAGED: &str = "saltern.io/managed";

pub fn path(name: &NodeName) -> String {
    format!("{ALL}/{name}")
}

pub struct Wanted {
    pub name: NodeName,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    pod_cidrs: Vec<IpNet>,
}

#[derive(Default, Serialize, Deserialize)]
struct Managed {
    labels: Vec<String>,
    /// Key and effect.
    taints: Vec<(String, String)>,
}

impl Wanted {
    pub fn new(config: &Config, name: &NodeName, entry: &Entry) -> Self {
        let mut labels = node::labels(config, name, entry);
        labels.entry("kubernetes.io/hostname".into()).or_insert_with(|| name.to_string());
        Self {
            name: name.clone(),
            labels,
            taints: node::taints(config, name, entry),
            pod_cidrs: entry.pod_cidrs.clone(),
        }
    }

    /// Brings the Node into line, creating it if need be, or only says what that would change.
    pub async fn sync(&self, kube: &Kube, mut node: Option<Value>, preview: bool) -> Result<Changes> {
        // The kubelet and the controllers write Nodes too, so a conflict means look again.
        for _ in 0..10 {
            let (mut patch, mut changes) = self.patch(node.as_ref().unwrap_or(&Value::Null))?;
            if node.is_none() {
                changes = [("node".to_owned(), "created".into())].into_iter().collect();
            }
            let written = match &node {
                _ if preview || changes.is_empty() => return Ok(changes),
                Some(_) => kube.merge(&path(&self.name), &patch).await,
                None => {
                    patch["metadata"]["name"] = json!(self.name);
                    patch["metadata"]["annotations"]["volumes.kubernetes.io/controller-managed-attach-detach"] =
                        "true".into();
                    kube.create(ALL, &patch).await
                }
            };
            match written {
                Err(Error::Api { status: 404 | 409, .. }) => node = kube.get(&path(&self.name)).await?,
                other => return other.map(|_| changes),
            }
        }
        fail!("the Node {} keeps changing under saltern: run highstate again", self.name)
    }

    /// The merge patch that makes `node` right, and the same in words.
    fn patch(&self, node: &Value) -> Result<(Value, Changes)> {
        let (metadata, spec) = (&node["metadata"], &node["spec"]);
        let recorded = metadata["annotations"][MANAGED].as_str().unwrap_or_default();
        let before: Managed = serde_json::from_str(recorded).unwrap_or_default();
        let id = |taint: &Taint| (taint.key.clone(), taint.effect.clone());
        let now = Managed {
            labels: self.labels.keys().cloned().collect(),
            taints: self.taints.iter().map(id).collect(),
        };
        let managed = json!(now).to_string();
        let mut changes = Changes::new();

        let mut labels = Map::new();
        for key in before.labels.iter().chain(&now.labels) {
            let wanted = json!(self.labels.get(key));
            if metadata["labels"][key] != wanted {
                changes
                    .insert(format!("label {key}"), json!({"old": metadata["labels"][key], "new": wanted}));
                labels.insert(key.clone(), wanted);
            }
        }

        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let read = |taint: &Value| Taint {
            key: text(&taint["key"]),
            value: text(&taint["value"]),
            effect: text(&taint["effect"]),
        };
        let is_ours =
            |taint: &&Value| before.taints.iter().chain(&now.taints).any(|ours| *ours == id(&read(taint)));
        let (ours, theirs): (Vec<_>, Vec<_>) = items(&spec["taints"]).iter().partition(is_ours);
        let ours: Vec<_> = ours.into_iter().map(read).collect();
        if ours.len() != self.taints.len() || !self.taints.iter().all(|taint| ours.contains(taint)) {
            changes.insert("taints".into(), json!({"old": ours, "new": self.taints}));
        }
        let taints: Vec<_> =
            theirs.into_iter().cloned().chain(self.taints.iter().map(|taint| json!(taint))).collect();

        let ranges = json!(self.pod_cidrs);
        if spec["podCIDRs"].is_null() {
            changes.insert("podCIDRs".into(), ranges.clone());
        } else if spec["podCIDRs"] != ranges {
            fail!(
                "the Node {0} has the pod ranges {1}, not {ranges}, and Kubernetes cannot change them: \
                 run `kubectl delete node {0}`, then highstate",
                self.name,
                spec["podCIDRs"]
            );
        }
        if changes.is_empty() && recorded != managed {
            changes.insert(format!("annotation {MANAGED}"), "updated".into());
        }
        let patch = json!({
            "metadata": {"resourceVersion": metadata["resourceVersion"], "labels": labels, "annotations": {MANAGED: managed}},
            "spec": {"taints": taints, "podCIDR": self.pod_cidrs.first(), "podCIDRs": ranges},
        });
        Ok((patch, changes))
    }
}

/// Every Node, with only the fields that saltern reads: thousands of whole ones take most of a gigabyte.
pub async fn by_name(kube: &Kube) -> Result<BTreeMap<String, Value>> {
    let (mut nodes, mut next) = (BTreeMap::new(), String::new());
    loop {
        let page = kube.page(ALL, &next).await?;
        let named =
            |node: &Value| (node["metadata"]["name"].as_str().unwrap_or_default().to_owned(), gist(node));
        nodes.extend(items(&page["items"]).iter().map(named));
        match page["metadata"]["continue"].as_str() {
            Some(token) if !token.is_empty() => next = token.to_owned(),
            _ => return Ok(nodes),
        }
    }
}

fn gist(node: &Value) -> Value {
    let (metadata, spec, status) = (&node["metadata"], &node["spec"], &node["status"]);
    let ready = items(&status["conditions"]).iter().filter(|condition| condition["type"] == "Ready");
    json!({
        "metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "labels": metadata["labels"],
            "annotations": {MANAGED: metadata["annotations"][MANAGED]},
        },
        "spec": {"taints": spec["taints"], "podCIDRs": spec["podCIDRs"]},
        "status": {
            "conditions": ready.collect::<Vec<_>>(),
            "nodeInfo": {"kubeletVersion": status["nodeInfo"]["kubeletVersion"]},
        },
    })
}

/// Why the Node is not Ready, if it is not.
pub fn unready(node: &Value) -> Option<String> {
    match items(&node["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready") {
        Some(ready) if ready["status"] == "True" => None,
        Some(ready) => Some(ready["message"].as_str().unwrap_or("no reason given").to_owned()),
        None => Some("its kubelet has not reported yet".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(labels: &[(&str, &str)], taints: Vec<Taint>) -> Wanted {
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Wanted {
            name: "w1".parse().unwrap(),
            labels,
            taints,
            pod_cidrs: vec!["10.233.1.0/24".parse().unwrap()],
        }
    }

    #[test]
    fn only_what_saltern_set_is_taken_away() {
        let gpu = Taint { key: "gpu".into(), value: String::new(), effect: "NoSchedule".into() };
        let first = wanted(&[("rack", "a1")], vec![gpu]);
        let (mut node, _) = first.patch(&Value::Null).unwrap();
        node["metadata"]["labels"]["theirs"] = "kept".into();
        node["spec"]["taints"].as_array_mut().unwrap().push(json!({"key": "theirs", "effect": "NoExecute"}));
        assert!(first.patch(&node).unwrap().1.is_empty());
        assert_eq!(first.patch(&gist(&node)).unwrap(), first.patch(&node).unwrap());

        let (patch, _) = wanted(&[], vec![]).patch(&node).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({"rack": null}));
        assert_eq!(patch["spec"]["taints"], json!([{"key": "theirs", "effect": "NoExecute"}]));
    }
}
