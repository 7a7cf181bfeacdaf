//! Requests to the Kubernetes API. Objects are read into types with only the fields that are used, since
//! each node holds many of them.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, SystemTime},
};

use futures::{Stream, StreamExt};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams},
    config::Kubeconfig,
    core::{Request, WatchEvent},
};
use saltern_model::Digest;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::error::{Context, Result};

const NAME: &str = "saltern-addons";
const TIMEOUT: Duration = Duration::from_secs(15);
/// A page is in memory whole.
const PAGE: u32 = 100;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: String,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Annotations,
}

/// Others can be large, and are not kept.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub static_pod: Option<Box<str>>,
    #[serde(rename = "saltern.io/load-balancer-ips")]
    pub addresses: Option<Box<str>>,
    #[serde(rename = "volume.kubernetes.io/storage-provisioner")]
    pub provisioner: Option<Box<str>>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<Box<str>>,
    #[serde(rename = "saltern.io/local-volumes")]
    pub volume_answers: Option<Box<str>>,
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    pub is_default_class: Option<Box<str>>,
    #[serde(rename = "storageclass.beta.kubernetes.io/is-default-class")]
    pub is_beta_default_class: Option<Box<str>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn core(name: &'static str, plural: &'static str) -> Self {
        Self { api_version: "v1", name, plural }
    }

    /// With no namespace, in all of them.
    fn within(self, namespace: &str) -> Request {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        Request::new(format!("/{root}/{}{scope}/{}", self.api_version, self.plural))
    }
}

pub trait Object: DeserializeOwned + Clone + PartialEq + Send + Sync + 'static {
    const KIND: Kind;
    fn metadata(&self) -> &Metadata;
    fn metadata_mut(&mut self) -> &mut Metadata;
}

/// Implements [`Object`] for a type with the field `metadata`.
macro_rules! object {
    ($type:ty, $kind:expr) => {
        impl $crate::api::Object for $type {
            const KIND: $crate::api::Kind = $kind;
            fn metadata(&self) -> &$crate::api::Metadata {
                &self.metadata
            }
            fn metadata_mut(&mut self) -> &mut $crate::api::Metadata {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use object;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
}
object!(Node, Kind::core("Node", "nodes"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<String>,
}

/// Which objects of a kind.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Empty for all.
    pub namespace: &'static str,
    pub fields: Option<String>,
    pub labels: Option<String>,
}

impl Filter {
    pub fn field(name: &str, value: impl std::fmt::Display) -> Self {
        Self { fields: Some(format!("{name}={value}")), ..Self::default() }
    }
}

/// What an Event says. Of one object, only the first with the same `reason` and `key` is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    pub reason: &'static str,
    pub key: String,
    pub message: String,
}

impl Warning {
    pub fn new(reason: &'static str, message: String) -> Self {
        Self { reason, key: message.clone(), message }
    }
}

#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub async fn new(kubeconfig: &Path) -> Result<Self> {
        let doing = format!("use {}", kubeconfig.display());
        let file = Kubeconfig::read_from(kubeconfig).context(&doing)?;
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &Default::default()).await.context(&doing)?;
        config.default_retry = false;
        Client::try_from(config).map(Self).context(doing)
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T> {
        let answer = self.0.request_text(request.context("make a request")?);
        let text = tokio::time::timeout(TIMEOUT, answer).await.context("wait for the API")??;
        serde_json::from_str(&text).map_err(|error| kube::Error::SerdeError(error).into())
    }

    /// With the version to watch from.
    pub async fn list<T: Object>(&self, filter: &Filter) -> Result<(Vec<T>, String)> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: kube::core::ListMeta,
            items: Option<Vec<T>>,
        }
        let (field_selector, label_selector) = (filter.fields.clone(), filter.labels.clone());
        let mut asked = ListParams { field_selector, label_selector, ..ListParams::default().limit(PAGE) };
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.send(T::KIND.within(filter.namespace).list(&asked)).await?;
            all.extend(page.items.unwrap_or_default());
            asked.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if asked.continue_token.is_none() {
                return Ok((all, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// The server ends it after this many seconds.
    pub async fn watch<T: Object>(
        &self,
        filter: &Filter,
        version: &str,
        seconds: u32,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>>> + use<T>> {
        let (field_selector, label_selector) = (filter.fields.clone(), filter.labels.clone());
        let asked = WatchParams { field_selector, label_selector, ..WatchParams::default().timeout(seconds) };
        let request = T::KIND.within(filter.namespace).watch(&asked, version).context("make a request")?;
        let events = tokio::time::timeout(TIMEOUT, self.0.request_events::<T>(request)).await;
        Ok(events.context("wait for the API")??.map(|event| Ok(event?)))
    }

    pub async fn get<T: Object>(&self, namespace: &str, name: &str) -> Result<T> {
        self.send(T::KIND.within(namespace).get(name, &GetParams::default())).await
    }

    /// `None` if there is one of that name.
    pub async fn create(&self, kind: Kind, mut object: Value) -> Result<Option<Metadata>> {
        #[derive(Deserialize)]
        struct Created {
            metadata: Metadata,
        }
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        let collection = kind.within(object["metadata"]["namespace"].as_str().unwrap_or_default());
        let asked = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
        match self.send::<Created>(collection.create(&asked, object.to_string().into())).await {
            Err(error) if error.has_status(409) => Ok(None),
            created => created.map(|it| Some(it.metadata)),
        }
    }

    /// A strategic merge, into this object and no later one of its name. What has `status` goes to that.
    pub async fn patch<T: Object>(&self, object: &T, mut patch: Value) -> Result<()> {
        let Metadata { namespace, name, uid, .. } = object.metadata();
        patch["metadata"]["uid"] = uid.as_str().into();
        let asked = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let (collection, is_status) = (T::KIND.within(namespace), patch.get("status").is_some());
        let request = match is_status {
            true => collection.patch_subresource("status", name, &asked, &Patch::Strategic(patch)),
            false => collection.patch(name, &asked, &Patch::Strategic(patch)),
        };
        unless_gone(self.send(request).await)
    }

    /// No later one of its name.
    pub async fn delete(&self, kind: Kind, Metadata { namespace, name, uid, .. }: &Metadata) -> Result<()> {
        let only = Preconditions { uid: Some(uid.clone()), resource_version: None };
        let asked = DeleteParams::default().preconditions(only);
        unless_gone(self.send(kind.within(namespace).delete(name, &asked)).await)
    }

    pub async fn warn<T: Object>(
        &self,
        object: &T,
        Warning { reason, key, message }: &Warning,
    ) -> Result<()> {
        let Metadata { namespace, name, uid, .. } = object.metadata();
        let id = format!("saltern-{:.32}", Digest::of(format!("{uid} {reason} {key}")).to_string());
        let event = json!({
            "metadata": {"name": id, "namespace": if namespace.is_empty() { "default" } else { namespace }},
            "involvedObject":
                {"apiVersion": T::KIND.api_version, "kind": T::KIND.name, "namespace": namespace, "name": name, "uid": uid},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": NAME},
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        });
        self.create(Kind::core("Event", "events"), event).await.map(drop)
    }
}

type Built = std::result::Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

fn unless_gone(result: Result<serde::de::IgnoredAny>) -> Result<()> {
    match result {
        Err(error) if error.has_status(404) => Ok(()),
        result => result.map(drop),
    }
}

pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
