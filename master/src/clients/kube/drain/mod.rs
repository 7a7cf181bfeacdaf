//! Emptying a node within the pods' disruption budgets, as `kubectl drain --ignore-daemonsets` does.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Node, Pod},
        policy::v1::Eviction,
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions},
};
use kube::{ResourceExt, core::ObjectMeta};
use saltern_model::NodeName;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Kube, found, full_name, nodes, pods};
use crate::error::{Error, Result, fail};

/// The API records who set a field, and a write that changes nothing takes none over. So a cordon has
/// this owner only if the node was not cordoned already, and has not been uncordoned since. A kubelet
/// could forge the record, but it can also lift its own cordon.
const CORDON_OWNER: &str = "saltern-drain";
/// Marks the API's copy of a static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    /// Evict pods that no controller would make again.
    pub force: bool,
    /// Evict pods that have an `emptyDir` volume.
    pub delete_emptydir_data: bool,
}

/// A cordoned node, and the pods that must leave it.
#[derive(Debug, Clone)]
pub struct Drain {
    node: NodeName,
    /// By uid. A pod that tolerates the cordon may come back under any name, and is not waited for.
    pods: BTreeSet<String>,
}

/// Fails with [`Error::Usage`] if a drain would destroy what `flags` do not allow. It changes nothing.
pub async fn check(kube: &Kube, name: &NodeName, flags: Flags) -> Result<()> {
    choose(kube, name, flags).await.map(drop)
}

impl Drain {
    /// Checks, cordons, and fixes the set of pods.
    pub async fn begin(kube: &Kube, name: &NodeName, flags: Flags) -> Result<Self> {
        check(kube, name, flags).await?;
        let was_cordoned = nodes::summary(kube, name).await?.is_some_and(|node| node.cordoned);
        let cordon = json!({"spec": {"unschedulable": true}});
        found(kube.all::<Node>().merge_as(CORDON_OWNER, name.as_str(), &cordon).await)?;
        // A pod may have arrived between the check and the cordon.
        let chosen = choose(kube, name, flags).await;
        if matches!(chosen, Err(Error::Usage(_))) && !was_cordoned {
            uncordon(kube, name).await?;
        }
        Ok(Self { node: name.clone(), pods: chosen? })
    }

    /// Asks for each pod's eviction. It fails, naming what holds it up, until they are gone: call it
    /// again until then.
    pub async fn attempt(&self, kube: &Kube) -> Result<()> {
        let is_ready = nodes::summary(kube, &self.node).await?.is_some_and(|node| node.unready.is_none());
        let (mut refused, mut leaving) = (None, None);
        for pod in pods::list(kube, &self.node).await? {
            let is_chosen = pod.metadata.uid.as_ref().is_some_and(|uid| self.pods.contains(uid));
            if !is_chosen || is_gone(&pod, is_ready, saltern_wire::now()) {
                continue;
            }
            let name = full_name(&pod.metadata);
            if pod.metadata.deletion_timestamp.is_none() {
                match evict(kube, &pod).await {
                    Ok(()) | Err(Error::Api { status: 404, .. }) => {}
                    Err(Error::Api { message, .. }) => {
                        refused = Some(format!("the pod {name} stays: {message}"))
                    }
                    Err(other) => return Err(other),
                }
            }
            leaving = Some(format!("the pod {name} is still stopping"));
        }
        match refused.or(leaving) {
            Some(reason) => fail!("{reason}"),
            None => Ok(()),
        }
    }
}

/// Lifts the node's cordon, unless it is someone else's.
pub async fn uncordon(kube: &Kube, name: &NodeName) -> Result<()> {
    let nodes = kube.all::<Node>();
    let node: Value = nodes.get(name.as_str()).await?.unwrap_or_default();
    let is_ours = |fields: &Value| {
        fields["manager"] == CORDON_OWNER && !fields["fieldsV1"]["f:spec"]["f:unschedulable"].is_null()
    };
    if node["metadata"]["managedFields"].as_array().is_some_and(|all| all.iter().any(is_ours)) {
        nodes.merge(name.as_str(), &json!({"spec": {"unschedulable": null}})).await?;
    }
    Ok(())
}

/// The uids of the pods that must leave.
async fn choose(kube: &Kube, name: &NodeName, flags: Flags) -> Result<BTreeSet<String>> {
    let (mut chosen, mut unmanaged, mut with_data) = (BTreeSet::new(), Vec::new(), Vec::new());
    for pod in pods::list(kube, name).await? {
        let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let mut is_managed = controller.is_some();
        if let Some(owner) = controller.filter(|owner| owner.kind == "DaemonSet") {
            let sets = kube.within::<DaemonSet>(&pod.namespace().unwrap_or_default());
            if sets.get::<IgnoredAny>(&owner.name).await?.is_some() {
                continue;
            }
            is_managed = false;
        }
        if pod.annotations().contains_key(MIRROR) {
            continue;
        }
        chosen.extend(pod.uid());
        // A pod that has finished, or is being deleted already, loses nothing by the drain.
        if pods::has_finished(&pod) || pod.metadata.deletion_timestamp.is_some() {
            continue;
        }
        if !is_managed && !flags.force {
            unmanaged.push(full_name(&pod.metadata));
        }
        let mut volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        if volumes.any(|volume| volume.empty_dir.is_some()) && !flags.delete_emptydir_data {
            with_data.push(full_name(&pod.metadata));
        }
    }
    let risks = [
        (unmanaged, "No controller would make these pods again", "--force"),
        (with_data, "These pods would lose the data in their emptyDir volumes", "--delete-emptydir-data"),
    ];
    let reasons = risks.iter().filter(|(pods, ..)| !pods.is_empty());
    let reasons: String = reasons
        .map(|(pods, risk, flag)| format!("\n{risk}: {}. Move them, or add {flag}", pods.join(", ")))
        .collect();
    if reasons.is_empty() {
        Ok(chosen)
    } else {
        Err(Error::Usage(format!("{name} cannot be drained.{reasons}")))
    }
}

/// Whether a pod that is still listed holds nothing up.
fn is_gone(pod: &Pod, node_is_ready: bool, now: i64) -> bool {
    match &pod.metadata.deletion_timestamp {
        None => pods::has_finished(pod),
        // A kubelet that is down never confirms. The timestamp is the end of the grace period.
        Some(end) if !node_is_ready && end.0.as_second() <= now => true,
        // A pod finishes before its kubelet has let go of its volumes, which it says by ending the grace period.
        Some(_) => pods::has_finished(pod) && pod.metadata.deletion_grace_period_seconds.unwrap_or(0) == 0,
    }
}

pub(super) async fn evict(kube: &Kube, pod: &Pod) -> Result<()> {
    let preconditions = Some(Preconditions { uid: pod.uid(), ..Preconditions::default() });
    let eviction = Eviction {
        metadata: ObjectMeta { name: Some(pod.name_any()), ..ObjectMeta::default() },
        delete_options: Some(DeleteOptions { preconditions, ..DeleteOptions::default() }),
    };
    let pods = kube.within::<Pod>(&pod.namespace().unwrap_or_default());
    pods.create_under(&pod.name_any(), "eviction", &eviction).await
}
