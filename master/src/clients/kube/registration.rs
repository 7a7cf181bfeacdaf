//! The labels, taints and pod ranges that the master sets on Node objects.
//!
//! Which labels and taints are saltern's is kept in the store. A kubelet can write its Node's annotations,
//! so a list there would let it have the master lift an operator's taint.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use saltern_model::{Changes, NodeName};
use saltern_pillar::{
    config::{Config, Taint},
    inventory::Entry,
    node,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Kube;
use crate::{
    error::{Error, Result, fail},
    ledger::Ledger,
    store::{Store, Write},
};

const OWNED_PREFIX: &str = "labels-and-taints/";
/// Where 0.1.0 kept its list. It is never read, and goes with the Node's next change.
const OLD_ANNOTATION: &str = "saltern.io/managed";
/// Several masters must get each commit through etcd.
const MAX_COMMIT: usize = 128;

/// The fields of a Node that are compared.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Registered {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: Option<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    /// Whole, since a patch must repeat those of others.
    taints: Vec<Value>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Value,
}

pub struct Wanted {
    pub name: NodeName,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    pod_cidrs: Vec<IpNet>,
}

/// What saltern has set on a Node, and so may take away.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Owned {
    labels: BTreeSet<String>,
    /// Key and effect.
    taints: BTreeSet<(String, String)>,
}

/// The Nodes by name: of these names, and perhaps others.
pub async fn look_up(kube: &Kube, names: &[NodeName]) -> Result<BTreeMap<String, Registered>> {
    let nodes: Vec<Registered> = match names {
        [only] => kube.all::<Node>().get(only.as_str()).await?.into_iter().collect(),
        _ => kube.all::<Node>().list("").await?,
    };
    Ok(nodes.into_iter().map(|node| (node.metadata.name.clone(), node)).collect())
}

/// Gives each node that has no record one from the adopted config, and drops those of removed nodes.
/// For a cluster from 0.1.0 it must run before the config changes, or a label that the change drops would stay.
pub fn record_ownership(ledger: &Ledger) -> Result<()> {
    let mut stale: BTreeSet<_> = ledger.store.list(OWNED_PREFIX)?.into_iter().map(|(key, _)| key).collect();
    let mut writes = Vec::new();
    {
        let state = ledger.read();
        for (name, entry) in &state.inventory.nodes {
            if !stale.remove(&key(name)) {
                writes.push(Write::put(key(name), &Wanted::new(&state.config, name, entry).owned()));
            }
        }
    }
    writes.extend(stale.into_iter().map(Write::delete));
    writes.chunks(MAX_COMMIT).try_for_each(|writes| ledger.store.commit(writes))
}

fn key(name: &NodeName) -> String {
    format!("{OWNED_PREFIX}{name}")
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
    pub async fn sync(
        &self,
        kube: &Kube,
        store: &(dyn Store + 'static),
        node: Option<Registered>,
        preview: bool,
    ) -> Result<Changes> {
        let recorded: Owned = store.read(&key(&self.name))?.unwrap_or_default();
        let (wanted, mut owned) = (self.owned(), recorded.clone());
        owned.labels.extend(wanted.labels.clone());
        owned.taints.extend(wanted.taints.clone());
        // Recorded before it is set and until it is removed, so that no crash leaves one unaccounted for.
        if !preview && owned != recorded {
            store.commit(&[Write::put(key(&self.name), &owned)])?;
        }
        let changes = self.write(kube, &owned, node, preview).await?;
        if !preview && owned != wanted {
            store.commit(&[Write::put(key(&self.name), &wanted)])?;
        }
        Ok(changes)
    }

    fn owned(&self) -> Owned {
        Owned { labels: self.labels.keys().cloned().collect(), taints: self.taints.iter().map(id).collect() }
    }

    async fn write(
        &self,
        kube: &Kube,
        owned: &Owned,
        mut node: Option<Registered>,
        preview: bool,
    ) -> Result<Changes> {
        let (nodes, name) = (kube.all::<Node>(), self.name.as_str());
        // The kubelet and the controllers write Nodes too, so a conflict means look again.
        for _ in 0..10 {
            let (mut patch, mut changes) =
                self.patch(owned, node.as_ref().unwrap_or(&Registered::default()))?;
            if node.is_none() {
                changes = [("node".to_owned(), "created".into())].into_iter().collect();
            }
            let written = match &node {
                _ if preview || changes.is_empty() => return Ok(changes),
                Some(_) => nodes.merge(name, &patch).await,
                None => {
                    patch["metadata"]["name"] = name.into();
                    patch["metadata"]["annotations"] =
                        json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
                    nodes.create(&patch).await
                }
            };
            match written {
                Err(Error::Api { status: 404 | 409, .. }) => node = nodes.get(name).await?,
                other => return other.map(|()| changes),
            }
        }
        fail!("the Node {name} keeps changing under saltern: run highstate again")
    }

    /// The merge patch that makes the Node right, and the same in words. `owned` includes all that is wanted.
    fn patch(&self, owned: &Owned, Registered { metadata, spec }: &Registered) -> Result<(Value, Changes)> {
        let (mut changes, mut labels) = (Changes::new(), Map::new());
        for key in &owned.labels {
            let (old, new) = (metadata.labels.get(key), self.labels.get(key));
            if old != new {
                changes.insert(format!("label {key}"), json!({"old": old, "new": new}));
                labels.insert(key.clone(), json!(new));
            }
        }

        let read = |taint: &Value| {
            let [key, value, effect] =
                ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default().to_owned());
            Taint { key, value, effect }
        };
        let (ours, theirs): (Vec<_>, Vec<_>) =
            spec.taints.iter().partition(|taint| owned.taints.contains(&id(&read(taint))));
        let ours: Vec<_> = ours.into_iter().map(read).collect();
        if ours.len() != self.taints.len() || !self.taints.iter().all(|taint| ours.contains(taint)) {
            changes.insert("taints".into(), json!({"old": ours, "new": self.taints}));
        }
        let taints: Vec<_> =
            theirs.into_iter().cloned().chain(self.taints.iter().map(|taint| json!(taint))).collect();

        let ranges = json!(self.pod_cidrs);
        if spec.pod_cidrs.is_null() {
            changes.insert("podCIDRs".into(), ranges.clone());
        } else if spec.pod_cidrs != ranges {
            fail!(
                "the Node {0} has the pod ranges {1}, not {ranges}, and Kubernetes cannot change them: \
                 run `kubectl delete node {0}`, then highstate",
                self.name,
                spec.pod_cidrs
            );
        }
        let patch = json!({
            "metadata": {"resourceVersion": metadata.resource_version, "labels": labels, "annotations": {OLD_ANNOTATION: null}},
            "spec": {"taints": taints, "podCIDR": self.pod_cidrs.first(), "podCIDRs": ranges},
        });
        Ok((patch, changes))
    }
}

fn id(taint: &Taint) -> (String, String) {
    (taint.key.clone(), taint.effect.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::{super::mock, *};

    #[tokio::test]
    async fn only_what_the_store_says_saltern_set_is_taken_away() {
        let patches = Arc::new(Mutex::new(Vec::new()));
        let seen = patches.clone();
        let kube = mock::serve(move |request| {
            seen.lock().unwrap().push(request.body);
            Some((200, json!({})))
        });
        let (kube, store) = (kube.await, mock::Memory::default());
        let taint = |key: &str| Taint { key: key.into(), value: String::new(), effect: "NoSchedule".into() };
        let forged = r#"{"labels":["theirs"],"taints":[["quarantine","NoSchedule"]]}"#;
        let node = json!({
            "metadata": {"labels": {"rack": "a1", "theirs": "kept"}, "annotations": {OLD_ANNOTATION: forged}},
            "spec": {"taints": [taint("gpu"), taint("quarantine")], "podCIDRs": ["10.233.1.0/24"]},
        });
        let node = || serde_json::from_value(node.clone()).ok();
        let mut wanted = Wanted {
            name: "w1".parse().unwrap(),
            labels: [("rack".into(), "a1".into())].into(),
            taints: vec![taint("gpu")],
            pod_cidrs: vec!["10.233.1.0/24".parse().unwrap()],
        };
        for _ in 0..2 {
            assert!(wanted.sync(&kube, &store, node(), false).await.unwrap().is_empty());
            assert_eq!(store.commits(), 1);
        }

        (wanted.labels, wanted.taints) = Default::default();
        assert_eq!(wanted.sync(&kube, &store, node(), true).await.unwrap().len(), 2);
        assert_eq!((store.commits(), patches.lock().unwrap().len()), (1, 0));
        wanted.sync(&kube, &store, node(), false).await.unwrap();
        let patch = patches.lock().unwrap().remove(0);
        assert_eq!(patch["metadata"]["labels"], json!({"rack": null}));
        assert_eq!(patch["spec"]["taints"], json!([taint("quarantine")]));

        // Set again by hand, they are the operator's.
        assert!(wanted.sync(&kube, &store, node(), false).await.unwrap().is_empty());
    }
}
