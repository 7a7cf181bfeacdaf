//! A StatefulSet never replaces a pod that is not ready, even once its template has been corrected or put back.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};

use super::{
    super::{Kube, pods},
    manifest::{Manifest, Objects},
};
use crate::error::Result;

/// When a pod that is unready, and of another revision than its set's, counts as stuck.
#[derive(Clone, Copy, PartialEq)]
pub enum Stuck {
    /// Unless it is of the revision that last worked.
    IfAbandoned,
    /// The set has never worked.
    Always,
}

/// Never returns. Helm reports what stays wrong.
pub async fn keep_replacing_stuck_pods<T>(kube: &Kube, objects: &Objects, stuck: Stuck) -> T {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for set in objects.values().filter(|it| it.kind == "StatefulSet") {
            let _ = replace_stuck_pods(kube, set, stuck).await;
        }
    }
}

async fn replace_stuck_pods(
    kube: &Kube,
    Manifest { namespace, name, .. }: &Manifest,
    stuck: Stuck,
) -> Result<()> {
    let Some(set) = kube.within::<StatefulSet>(namespace).get::<StatefulSet>(name).await? else {
        return Ok(());
    };
    let status = set.status.unwrap_or_default();
    let is_seen = status.observed_generation == set.metadata.generation;
    let Some(wanted) = status.update_revision.filter(|_| is_seen) else { return Ok(()) };
    let worked = status.current_revision.filter(|_| stuck == Stuck::IfAbandoned).unwrap_or(wanted.clone());
    let all = kube.within::<Pod>(namespace);
    for pod in all
        .labelled::<Pod>(&format!(
            "controller-revision-hash,controller-revision-hash notin ({wanted},{worked})"
        ))
        .await?
    {
        let is_its = pod
            .metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| Some(&it.uid) == set.metadata.uid.as_ref());
        if is_its && !pods::is_ready(&pod) {
            all.delete(pod.metadata.name.as_deref().unwrap_or_default(), pod.metadata.uid.clone()).await?;
        }
    }
    Ok(())
}
