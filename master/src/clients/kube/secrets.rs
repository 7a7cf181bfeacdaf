//! What a rotation of keys does to objects in the cluster.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};

use super::{Kube, found, full_name};
use crate::error::Result;

/// A Secret for a service account's token.
pub struct TokenSecret {
    /// `namespace/name`
    pub name: String,
    pub has_token: bool,
    /// The id of the key that signed its token.
    pub signer: Option<String>,
}

pub async fn tokens(kube: &Kube) -> Result<Vec<TokenSecret>> {
    let secrets: Vec<Secret> = kube.all::<Secret>().list("type=kubernetes.io/service-account-token").await?;
    let summarise = |secret: &Secret| {
        let token = secret.data.as_ref().and_then(|data| data.get("token"));
        let signer = token.and_then(|token| signer(&token.0));
        TokenSecret { name: full_name(&secret.metadata), has_token: token.is_some(), signer }
    };
    Ok(secrets.iter().map(summarise).collect())
}

/// The controller manager then gives it a new one. `name` is `namespace/name`.
pub async fn clear_token(kube: &Kube, name: &str) -> Result<()> {
    merge(kube, name, json!({"data": {"token": null}})).await
}

/// The API server stores an object again, though nothing changed, if it read it with any but its first key.
/// `name` is `namespace/name`.
pub async fn store_again(kube: &Kube, name: &str) -> Result<()> {
    merge(kube, name, json!({})).await
}

/// API servers add their client CAs to this, and drop only expired ones. Deleted, it is written afresh.
pub async fn reset_aggregated_trust(kube: &Kube) -> Result<()> {
    kube.within::<ConfigMap>("kube-system").delete("extension-apiserver-authentication", None).await
}

/// A Secret that has been deleted since needs nothing.
async fn merge(kube: &Kube, name: &str, patch: Value) -> Result<()> {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    found(kube.within::<Secret>(namespace).merge(name, &patch).await).map(drop)
}

fn signer(token: &[u8]) -> Option<String> {
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
    Some(serde_json::from_slice::<Value>(&header).ok()?["kid"].as_str()?.into())
}
