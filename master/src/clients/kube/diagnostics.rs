//! What `saltern support` collects from the API.

use k8s_openapi::api::core::v1::{Event, Node, Pod};
use serde_json::{Value, json};

use super::Kube;
use crate::error::Result;

const LIMIT: u32 = 500;

pub async fn system_pods(kube: &Kube) -> Result<Vec<Value>> {
    Ok(kube.within::<Pod>("kube-system").list("").await?.iter().map(status).collect())
}

pub async fn nodes(kube: &Kube) -> Result<Vec<Value>> {
    Ok(kube.all::<Node>().first("", LIMIT).await?.iter().map(status).collect())
}

pub async fn warnings(kube: &Kube) -> Result<Vec<Value>> {
    kube.all::<Event>().first("type=Warning", LIMIT).await
}

/// A pod's spec may hold passwords.
fn status(object: &Value) -> Value {
    json!({"name": object["metadata"]["name"], "node": object["spec"]["nodeName"], "status": object["status"]})
}
