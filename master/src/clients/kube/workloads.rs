//! The policies, addresses, pods and local volumes that an operator is told of before a change.

use std::net::IpAddr;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, Pod, Service},
    networking::v1::NetworkPolicy,
};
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

/// Each address of a Service, with the Service's `namespace/name`.
pub async fn load_balancers(kube: &Kube) -> Result<Vec<(String, IpAddr)>> {
    let addresses = |service: &Service| {
        let ingress =
            service.status.iter().flat_map(|it| &it.load_balancer).flat_map(|it| &it.ingress).flatten();
        Vec::from_iter(
            ingress.filter_map(|it| Some((full_name(&service.metadata), it.ip.as_ref()?.parse().ok()?))),
        )
    };
    Ok(kube
        .all::<Service>()
        .list::<Service>("spec.type=LoadBalancer")
        .await?
        .iter()
        .flat_map(addresses)
        .collect())
}

/// The pods that have yet to finish, and have a container of any of these images.
pub async fn pods_with(kube: &Kube, images: &[String]) -> Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Brief {
        metadata: Named,
        spec: Spec,
    }
    #[derive(serde::Deserialize)]
    struct Named {
        namespace: String,
        name: String,
    }
    #[derive(serde::Deserialize)]
    struct Spec {
        containers: Vec<Container>,
    }
    #[derive(serde::Deserialize)]
    struct Container {
        image: String,
    }
    let uses = |pod: &Brief| {
        pod.spec
            .containers
            .iter()
            .flat_map(|it| saltern_bundle::images::full_name(&it.image))
            .any(|it| images.contains(&it))
    };
    let all = kube.all::<Pod>().list::<Brief>("status.phase!=Succeeded,status.phase!=Failed").await?;
    Ok(all
        .into_iter()
        .filter(uses)
        .map(|it| format!("{}/{}", it.metadata.namespace, it.metadata.name))
        .collect())
}

/// Those of one node, or of all. Each as its claim and its path.
pub async fn volumes(kube: &Kube, node: Option<&NodeName>) -> Result<Vec<String>> {
    let label = node.map_or(NODE_LABEL.into(), |node| format!("{NODE_LABEL}={}", node_label(node.as_str())));
    let describe = |volume: PersistentVolume| {
        let spec = volume.spec?;
        let claim = spec.claim_ref.and_then(|it| Some(format!("{}/{}", it.namespace?, it.name?)));
        Some(format!("{}, in {}", claim.or(volume.metadata.name)?, spec.local?.path))
    };
    Ok(kube.all::<PersistentVolume>().labelled(&label).await?.into_iter().filter_map(describe).collect())
}
