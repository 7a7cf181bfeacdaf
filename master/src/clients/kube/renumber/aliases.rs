//! The Services that answer at former addresses, for the pods that have not restarted yet.
//!
//! An `externalIPs` entry would be simpler, but kube-proxy hides its clients' addresses from NetworkPolicy.

use std::net::IpAddr;

use k8s_openapi::api::{core::v1, discovery::v1::EndpointSlice};
use saltern_model::Digest;
use serde_json::{Value, json};

use super::{
    addresses::{ALIAS, Service},
    items, only, text,
};
use crate::{clients::kube::Kube, error::Result};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub(super) fn name(original: &str) -> String {
    format!("{original:.45}-former-{:.8}", Digest::of(original).to_string())
}

/// It goes with its original, if that is deleted meanwhile.
fn owner(name: &str, uid: &Value) -> Value {
    json!([{"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid}])
}

pub(super) fn without_node_ports(spec: &Value) -> Value {
    items(&spec["ports"])
        .map(|port| only(port, &["name", "port", "protocol", "appProtocol", "targetPort"]))
        .collect()
}

/// With no addresses, it is only fit for a dry run.
pub(super) fn of(service: &Service, addresses: &[IpAddr]) -> Value {
    const ROUTING: [&str; 6] = [
        "selector",
        "sessionAffinity",
        "sessionAffinityConfig",
        "internalTrafficPolicy",
        "trafficDistribution",
        "publishNotReadyAddresses",
    ];
    let (original, metadata) = (service.spec(), &service.0["metadata"]);
    let mut spec = only(&original, &ROUTING);
    spec["ports"] = without_node_ports(&original);
    if let Some(first) = addresses.first() {
        (spec["clusterIP"], spec["clusterIPs"]) = (json!(first), json!(addresses));
        spec["ipFamilyPolicy"] = if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" }.into();
    }
    let mut labels = only(&metadata["labels"], &["service.kubernetes.io/service-proxy-name"]);
    labels[ALIAS] = service.name().into();
    let owner = owner(service.name(), &metadata["uid"]);
    let metadata = json!({"name": name(service.name()), "labels": labels, "ownerReferences": owner});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

/// Kubernetes finds the endpoints of an alias that has a selector. Any other gets a copy of its original's.
pub(super) async fn copy_endpoints(kube: &Kube, namespace: &str, alias: &Value) -> Result<()> {
    if !alias["spec"]["selector"].is_null() {
        return Ok(());
    }
    let (slices, metadata) = (kube.within::<EndpointSlice>(namespace), &alias["metadata"]);
    let (original, alias) = (text(&metadata["labels"][ALIAS]), text(&metadata["name"]));
    let mut stale: Vec<Value> = slices.labelled(&format!("{ALIAS}={original}")).await?;
    for (number, slice) in
        slices.labelled::<Value>(&format!("{SERVICE_NAME}={original}")).await?.iter().enumerate()
    {
        let name = format!("{alias}-{}-{number}", text(&slice["addressType"]).to_lowercase());
        let mut copy = only(slice, &["addressType", "endpoints", "ports"]);
        let labels = json!({ALIAS: original, SERVICE_NAME: alias, "endpointslice.kubernetes.io/managed-by": "saltern.io"});
        copy["metadata"] =
            json!({"name": name, "labels": labels, "ownerReferences": metadata["ownerReferences"]});
        (copy["apiVersion"], copy["kind"]) = ("discovery.k8s.io/v1".into(), "EndpointSlice".into());
        slices.apply(&name, &copy, false).await?;
        stale.retain(|it| it["metadata"]["name"] != name);
    }
    for slice in &stale {
        slices.delete(text(&slice["metadata"]["name"]), None).await?;
    }
    Ok(())
}

/// Brings all copies up to date, after pods have moved.
pub async fn refresh(kube: &Kube) -> Result<()> {
    for alias in kube.all::<v1::Service>().labelled::<Value>(ALIAS).await? {
        copy_endpoints(kube, text(&alias["metadata"]["namespace"]), &alias).await?;
    }
    Ok(())
}

pub async fn delete_all(kube: &Kube) -> Result<()> {
    for alias in kube.all::<v1::Service>().labelled::<Service>(ALIAS).await? {
        kube.within::<v1::Service>(alias.namespace()).delete(alias.name(), None).await?;
    }
    for slice in kube.all::<EndpointSlice>().labelled::<Value>(ALIAS).await? {
        let metadata = &slice["metadata"];
        kube.within::<EndpointSlice>(text(&metadata["namespace"]))
            .delete(text(&metadata["name"]), None)
            .await?;
    }
    Ok(())
}
