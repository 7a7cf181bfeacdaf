//! Where the API serves a kind of object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::core::{ApiResource, GroupVersionKind};
use serde::de::DeserializeOwned;

use super::{
    super::{Kube, found},
    manifest::CORE_GROUP,
};
use crate::error::{Context, Result};

pub struct Served {
    pub resource: ApiResource,
    pub namespaced: bool,
}

/// Asks only about the groups that are used: one that is down, such as a metrics server's, harms no other.
#[derive(Default)]
pub struct Discovery(BTreeMap<String, APIResourceList>);

impl Discovery {
    /// A kind that is not known is asked for again, as it may have been defined since.
    pub async fn find(&mut self, kube: &Kube, api_version: &str, kind: &str) -> Result<Option<Served>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let find = |list: &APIResourceList| {
            let listed =
                list.resources.iter().find(|listed| listed.kind == kind && !listed.name.contains('/'))?;
            let resource =
                ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &listed.name);
            Some(Served { resource, namespaced: listed.namespaced })
        };
        if let Some(served) = self.0.get(api_version).and_then(find) {
            return Ok(Some(served));
        }
        let root = if group.is_empty() { "api" } else { "apis" };
        let list = get(kube, format!("/{root}/{api_version}")).await?.unwrap_or_default();
        let served = find(&list);
        self.0.insert(api_version.into(), list);
        Ok(served)
    }

    /// In any version that is served today, which need not be the one that the object was made in.
    pub async fn find_in_group(&mut self, kube: &Kube, group: &str, kind: &str) -> Result<Option<Served>> {
        if group == CORE_GROUP {
            return self.find(kube, "v1", kind).await;
        }
        let listed: APIGroup = get(kube, format!("/apis/{group}")).await?.unwrap_or_default();
        for version in listed.versions {
            if let Some(served) = self.find(kube, &version.group_version, kind).await? {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }
}

async fn get<T: DeserializeOwned>(kube: &Kube, path: String) -> Result<Option<T>> {
    let request = hyper::Request::get(&path).body(Vec::new()).context(format_args!("ask for {path}"))?;
    found(kube.send(request).await)
}
