//! The calls on one kind of object. Unlike `kube::Api`, each reads its answer as the type that the caller
//! asks for, and goes through [`Kube`]'s timeout and errors.

use kube::{
    Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ApiResource, DynamicObject, request},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{FIELD_MANAGER, Kube, Request, found};
use crate::error::{Context, Result};

/// Thousands of whole Nodes in one answer take most of a gigabyte.
const PAGE_SIZE: u32 = 250;

pub(super) struct Collection<'a> {
    kube: &'a Kube,
    requests: request::Request,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: kube::core::ListMeta,
}

impl Kube {
    /// Of a kind that has no namespace, or in all namespaces.
    pub(super) fn all<K: Resource<DynamicType = ()>>(&self) -> Collection<'_> {
        Collection { kube: self, requests: request::Request::new(K::url_path(&(), None)) }
    }

    pub(super) fn within<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Collection<'_> {
        Collection { kube: self, requests: request::Request::new(K::url_path(&(), Some(namespace))) }
    }

    pub(super) fn discovered(&self, kind: &ApiResource, namespace: Option<&str>) -> Collection<'_> {
        Collection { kube: self, requests: request::Request::new(DynamicObject::url_path(kind, namespace)) }
    }
}

impl Collection<'_> {
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.requests.url_path)
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        found(self.send(self.requests.get(name, &GetParams::default())).await)
    }

    /// All that match the field selector, which may be empty.
    pub async fn list<T: DeserializeOwned>(&self, fields: &str) -> Result<Vec<T>> {
        let (mut all, mut params) = (Vec::new(), ListParams::default().fields(fields).limit(PAGE_SIZE));
        loop {
            let page: Page<T> = self.send(self.requests.list(&params)).await?;
            all.extend(page.items.into_iter().flatten());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// The few that match the label selector.
    pub async fn labelled<T: DeserializeOwned>(&self, labels: &str) -> Result<Vec<T>> {
        let request = self.requests.list(&ListParams::default().labels(labels));
        Ok(self.send::<Page<T>>(request).await?.items.unwrap_or_default())
    }

    /// As [`Self::list`], but at most `limit` of them.
    pub async fn first<T: DeserializeOwned>(&self, fields: &str, limit: u32) -> Result<Vec<T>> {
        let request = self.requests.list(&ListParams::default().fields(fields).limit(limit));
        Ok(self.send::<Page<T>>(request).await?.items.unwrap_or_default())
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        self.write(self.requests.create(&PostParams::default(), object.to_string().into())).await
    }

    pub async fn create_under(&self, name: &str, subresource: &str, object: &impl Serialize) -> Result<()> {
        let body = serde_json::to_vec(object).context("write a request to the API")?;
        self.write(self.requests.create_subresource(subresource, name, &PostParams::default(), body)).await
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<()> {
        self.merge_as(FIELD_MANAGER, name, patch).await
    }

    pub async fn merge_as(&self, manager: &str, name: &str, patch: &Value) -> Result<()> {
        self.write(self.requests.patch(name, &PatchParams::apply(manager), &Patch::Merge(patch))).await
    }

    /// Fails as [`Self::merge`] would, and changes nothing.
    pub async fn try_merge(&self, name: &str, patch: &Value) -> Result<()> {
        let params = PatchParams::apply(FIELD_MANAGER).dry_run();
        self.write(self.requests.patch(name, &params, &Patch::Merge(patch))).await
    }

    /// Server-side apply, taking over any field that someone else has changed.
    pub async fn apply(&self, name: &str, object: &Value, dry_run: bool) -> Result<Value> {
        let params = PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER).force() };
        self.send(self.requests.patch(name, &params, &Patch::Apply(object))).await
    }

    /// It is no error if there is none. With a `uid`, it fails on another object that has taken the name.
    pub async fn delete(&self, name: &str, uid: Option<String>) -> Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        found(self.write(self.requests.delete(name, &params)).await).map(drop)
    }

    async fn write(&self, request: std::result::Result<Request, request::Error>) -> Result<()> {
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: std::result::Result<Request, request::Error>,
    ) -> Result<T> {
        self.kube.send(request.context("write a request to the API")?).await
    }
}
