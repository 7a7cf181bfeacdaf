//! The policies and local volumes that an operator is told of before a change.

use k8s_openapi::api::{core::v1::PersistentVolume, networking::v1::NetworkPolicy};
use kube::core::ObjectMeta;
use saltern_model::{
    NodeName,
    volumes::{NODE_LABEL, node_label},
};

use super::{Kube, full_name};
use crate::error::Result;

/// Each as `namespace/name`.
pub async fn policies(kube: &Kube) -> Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Named {
        metadata: ObjectMeta,
    }
    let all = kube.all::<NetworkPolicy>().list::<Named>("").await?;
    Ok(all
        .iter()
        .filter(|it| !super::test_pods::is_ours(&it.metadata))
        .map(|it| full_name(&it.metadata))
        .collect())
}

/// Each as its claim and its path.
pub async fn volumes_on(kube: &Kube, node: &NodeName) -> Result<Vec<String>> {
    let label = format!("{NODE_LABEL}={}", node_label(node.as_str()));
    let describe = |volume: PersistentVolume| {
        let spec = volume.spec?;
        let claim = spec.claim_ref.and_then(|it| Some(format!("{}/{}", it.namespace?, it.name?)));
        Some(format!("{}, in {}", claim.or(volume.metadata.name)?, spec.local?.path))
    };
    Ok(kube.all::<PersistentVolume>().labelled(&label).await?.into_iter().filter_map(describe).collect())
}
