//! Changing a Service's addresses in place.
//!
//! Kubernetes lets a cluster IP change only by way of the type ExternalName. So a Service is parked as a name
//! for its alias, with its spec in an annotation, and then gets that spec back. Unlike a Service that is
//! made again, it keeps its uid, its finalizers and its endpoints, and no crash can lose it.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1;
use saltern_model::Family;
use serde_json::{Value, json};

use super::{
    addresses::{Change, SAVED, Saved, Service, family_name},
    aliases, items, text,
};
use crate::{
    Error,
    clients::kube::Kube,
    error::{Context, Result},
};

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// Asks saltern-addons for addresses of the pool.
const ASKS_FOR: &str = "saltern.io/load-balancer-ips";
const ASSIGNED: &str = "saltern.io/AddressAssigned";
/// An address that was released a moment ago may not be free yet.
const RELEASING: Duration = Duration::from_secs(2);
const ASSIGNING: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

pub async fn list(kube: &Kube) -> Result<Vec<Service>> {
    kube.all::<v1::Service>().list("").await
}

/// Tries what a quota or an admission rule could refuse of a Service's move, and changes nothing.
pub async fn dry_run(kube: &Kube, service: &Service) -> Result<()> {
    let (services, saved) = (kube.within::<v1::Service>(service.namespace()), save(service));
    // To admission, a parked Service that gets these back is asking for them anew.
    let mut alias = aliases::of(service, &[]);
    alias["spec"]["externalIPs"] = saved.spec["externalIPs"].clone();
    services.apply(&aliases::name(service.name()), &alias, true).await?;
    match services.try_merge(service.name(), &parked(service, &saved, "alias.invalid")?).await {
        Err(Error::Api { status: 404 | 409, .. }) => Ok(()),
        tried => tried,
    }
}

pub struct Mover<'a> {
    pub kube: &'a Kube,
    pub domain: &'a str,
    /// Whether the former ranges still give out addresses, as an alias needs.
    pub makes_aliases: bool,
}

impl Mover<'_> {
    /// Gives a note if the former address no longer answers.
    pub async fn change(&self, service: &Service, change: &Change) -> Result<Option<String>> {
        let saved = service.saved().unwrap_or_else(|| save(service));
        let mut note = None;
        match change {
            Change::Move(wanted) => note = self.readdress(service, &saved, wanted).await?,
            Change::DropFamily => self.merge(service, &single_stack(service, &saved)?).await?,
            // Its controller may have unparked it, with only the fields that it knows of.
            Change::Unmark => {
                let failure = self.merge(service, &restored(&saved, &service.addresses())).await.err();
                note = failure
                    .map(|error| format!("{} keeps the spec that it has now: {error}", service.full_name()));
            }
        }
        self.unmark(service, &saved).await.map(|()| note)
    }

    async fn readdress(&self, service: &Service, saved: &Saved, wanted: &[IpAddr]) -> Result<Option<String>> {
        let (services, name) =
            (self.kube.within::<v1::Service>(service.namespace()), aliases::name(service.name()));
        let held = service.addresses().into_iter().zip(wanted);
        let former: Vec<_> = held.filter(|(held, wanted)| held != *wanted).map(|(held, _)| held).collect();
        let alias = aliases::of(service, &former);
        let has_alias = self.makes_aliases && !former.is_empty();
        if !service.is_parked() {
            if has_alias {
                // A quota or an admission rule must refuse it now, while nothing has changed.
                services.apply(&name, &aliases::of(service, &[]), true).await?;
                aliases::copy_endpoints(self.kube, service.namespace(), &alias).await?;
            }
            let target = format!("{name}.{}.svc.{}", service.namespace(), self.domain);
            self.merge(service, &parked(service, saved, &target)?).await?;
        }
        let mut note = None;
        if has_alias && let Err(error) = retry_for(RELEASING, || services.apply(&name, &alias, false)).await {
            note = Some(format!("{} no longer answers at its former address: {error}", service.full_name()));
        }
        let patch = restored(saved, wanted);
        retry_for(RELEASING, || self.merge(service, &patch)).await.map(|()| note).map_err(|error| {
            Error::Failed(format!(
                "{error}\nIt is an ExternalName until that is allowed, with its own spec in the annotation {SAVED}"
            ))
        })
    }

    /// Gives the fields back to those who had set them, or their next server-side apply could conflict.
    async fn unmark(&self, service: &Service, saved: &Saved) -> Result<()> {
        let mut annotations = json!({SAVED: null});
        if !saved.load_balancers.is_empty() {
            let has_addresses = || async {
                let live = self.kube.within::<v1::Service>(service.namespace()).get(service.name()).await?;
                match live.is_some_and(|live| from_pool(&live).is_empty()) {
                    true => Err(Error::Failed("it has no address from the pool".into())),
                    false => Ok(()),
                }
            };
            // If the pool has lost them, it gets others once it no longer asks.
            let _ = retry_for(ASSIGNING, has_addresses).await;
            annotations[ASKS_FOR] = Value::Null;
        }
        let spec = json!({"ipFamilyPolicy": saved.spec["ipFamilyPolicy"]});
        self.merge(service, &json!({"metadata": {"annotations": annotations}, "spec": spec})).await?;
        match &service.0["metadata"]["managedFields"] {
            Value::Null => Ok(()),
            owners => self.merge(service, &json!({"metadata": {"managedFields": owners}})).await,
        }
    }

    async fn merge(&self, service: &Service, patch: &Value) -> Result<()> {
        self.kube.within::<v1::Service>(service.namespace()).merge(service.name(), patch).await
    }
}

/// Kubernetes gives a Service that exists a second address only when asked.
pub async fn add_family(kube: &Kube, service: &Service, family: Family) -> Result<()> {
    let families: Vec<_> = service.families().into_iter().chain([family]).map(family_name).collect();
    let (services, patch) =
        (kube.within::<v1::Service>(service.namespace()), json!({"spec": {"ipFamilies": families}}));
    services.merge(service.name(), &patch).await?;
    // As if they had been left to their default, so that the same manifest suits a single-stack cluster.
    match &service.0["metadata"]["managedFields"] {
        Value::Null => Ok(()),
        owners => services.merge(service.name(), &json!({"metadata": {"managedFields": owners}})).await,
    }
}

async fn retry_for<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < patience => tokio::time::sleep(PAUSE).await,
            result => return result,
        }
    }
}

pub fn has_pool_address(service: &Service) -> bool {
    !from_pool(&service.0).is_empty()
}

fn from_pool(service: &Value) -> Vec<IpAddr> {
    let is_ours = items(&service["status"]["conditions"]).any(|it| it["type"] == ASSIGNED);
    let ingress = items(&service["status"]["loadBalancer"]["ingress"]).filter(|_| is_ours);
    ingress.filter_map(|it| text(&it["ip"]).parse().ok()).collect()
}

pub(super) fn save(Service(live): &Service) -> Saved {
    let annotations = &live["metadata"]["annotations"];
    Saved {
        spec: live["spec"].clone(),
        source_ranges: annotations[SOURCE_RANGES].as_str().map(str::to_owned),
        load_balancers: if annotations[ASKS_FOR].is_null() { from_pool(live) } else { Vec::new() },
    }
}

/// The first patch of a change. It fails if someone else has written the Service since it was read.
fn marked(service: &Service, saved: &Saved, spec: Value) -> Result<Value> {
    let annotations = json!({SAVED: serde_json::to_string(saved).context("save a Service")?});
    let version = &service.0["metadata"]["resourceVersion"];
    Ok(json!({"metadata": {"resourceVersion": version, "annotations": annotations}, "spec": spec}))
}

pub(super) fn parked(service: &Service, saved: &Saved, target: &str) -> Result<Value> {
    let keys = saved.spec.as_object().into_iter().flatten().map(|(key, _)| key);
    let mut spec: Value =
        keys.filter(|key| *key != "selector").map(|key| (key.clone(), Value::Null)).collect();
    (spec["type"], spec["externalName"]) = ("ExternalName".into(), target.into());
    spec["ports"] = aliases::without_node_ports(&saved.spec);
    let mut patch = marked(service, saved, spec)?;
    patch["metadata"]["annotations"][SOURCE_RANGES] = Value::Null;
    Ok(patch)
}

pub(super) fn restored(saved: &Saved, addresses: &[IpAddr]) -> Value {
    let families: Vec<_> = addresses.iter().copied().map(Family::of).collect();
    let mut spec = saved.spec.clone();
    (spec["clusterIP"], spec["clusterIPs"]) = (json!(addresses.first()), json!(addresses));
    spec["ipFamilies"] = families.iter().copied().map(family_name).collect();
    spec["externalName"] = Value::Null;
    let mut annotations = json!({SOURCE_RANGES: saved.source_ranges});
    let kept = saved.load_balancers.iter().filter(|address| families.contains(&Family::of(**address)));
    let kept: Vec<_> = kept.map(IpAddr::to_string).collect();
    if !kept.is_empty() {
        annotations[ASKS_FOR] = kept.join(",").into();
    }
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}

/// Only this policy releases the second address. The last patch puts the Service's own back.
fn single_stack(service: &Service, saved: &Saved) -> Result<Value> {
    let first = |key: &str| Value::from_iter(items(&saved.spec[key]).take(1).cloned());
    let spec = json!({"ipFamilyPolicy": "SingleStack", "ipFamilies": first("ipFamilies"), "clusterIPs": first("clusterIPs")});
    marked(service, saved, spec)
}
