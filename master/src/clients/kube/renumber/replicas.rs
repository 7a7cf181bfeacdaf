//! Keeping one replica of each Deployment serving while nodes are drained one after another.
//!
//! A disruption budget does that only where there is one, and CoreDNS has none.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use saltern_model::NodeName;

use crate::{
    Error,
    clients::kube::{Kube, drain, full_name, nodes, pods},
    error::Result,
};

/// A ready pod on the node, whose ReplicaSet has others and would have no ready one without the node.
#[derive(Debug, PartialEq)]
pub struct AtRisk {
    pub pod: String,
    pub is_dns: bool,
}

/// For a cordoned node. Where all replicas are on it, one is evicted ahead of the rest.
pub async fn spread(kube: &Kube, name: &NodeName) -> Result<Vec<AtRisk>> {
    let own = pods::list(kube, name).await?;
    let namespaces: BTreeSet<_> =
        own.iter().filter(|pod| owner(pod).is_some()).flat_map(Pod::namespace).collect();
    let mut all = Vec::new();
    for namespace in namespaces {
        all.extend(kube.within::<Pod>(&namespace).list::<Pod>("").await?);
    }
    let summaries = nodes::summaries(kube).await?.into_iter();
    let cordoned = summaries.filter(|(_, node)| node.cordoned).map(|(name, _)| name).collect();
    let mut at_risk = Vec::new();
    for (pod, is_to_go) in last_ready(&all, name.as_str(), &cordoned) {
        if is_to_go {
            match drain::evict(kube, pod).await {
                // The drain that follows says what refuses it.
                Ok(()) | Err(Error::Api { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let is_dns = pod.namespace().as_deref() == Some("kube-system")
            && pod.labels().get("k8s-app").is_some_and(|app| app == "kube-dns");
        at_risk.push(AtRisk { pod: full_name(&pod.metadata), is_dns });
    }
    Ok(at_risk)
}

fn owner(pod: &Pod) -> Option<&str> {
    let controller = pod.owner_references().iter().find(|it| it.controller == Some(true));
    controller.filter(|it| it.kind == "ReplicaSet").map(|it| it.uid.as_str())
}

/// One pod of each ReplicaSet at risk, and whether to evict it: no other is on its way, and another stays ready.
pub(super) fn last_ready<'a>(
    all: &'a [Pod],
    node: &str,
    cordoned: &BTreeSet<String>,
) -> Vec<(&'a Pod, bool)> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for pod in all.iter().filter(|pod| !pods::has_finished(pod)) {
        if let Some(owner) = owner(pod) {
            sets.entry(owner).or_default().push(pod);
        }
    }
    let place =
        |pod: &'a Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
    let is_leaving = |pod: &Pod| pod.metadata.deletion_timestamp.is_some();
    let judge = |set: Vec<&'a Pod>| {
        let ready = || set.iter().copied().filter(|pod| pods::is_ready(pod) && !is_leaving(pod));
        let is_safe = ready().any(|pod| place(pod) != node && !cordoned.contains(place(pod)));
        let here: Vec<_> = ready().filter(|pod| place(pod) == node).collect();
        let is_awaited = set.iter().any(|pod| place(pod) != node || is_leaving(pod));
        let first = *here.first().filter(|_| !is_safe && (is_awaited || here.len() > 1))?;
        Some((first, !is_awaited))
    };
    sets.into_values().filter_map(judge).collect()
}
