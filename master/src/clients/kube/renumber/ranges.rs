//! The ServiceCIDR objects, from which the API servers give out addresses.
//!
//! The default one cannot be edited, and its deletion waits until nothing has an address from it. So an
//! interim one stands for the new ranges until the default can be made again.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use kube::core::{ApiResource, GroupVersionKind};
use saltern_pillar::{renumber::Renumbering, subnet::covers};
use serde_json::{Value, json};

use super::{addresses::Service, items, parsed, services, text};
use crate::{
    clients::kube::{Kube, collection::Collection},
    error::{Result, fail},
};

const DEFAULT: &str = "kubernetes";
const INTERIM: &str = "saltern-renumbering";

fn collection<'a>(kube: &'a Kube, kind: &str, plural: &str) -> Collection<'a> {
    let kind = GroupVersionKind::gvk("networking.k8s.io", "v1", kind);
    kube.discovered(&ApiResource::from_gvk_with_plural(&kind, plural), None)
}

fn service_cidrs(kube: &Kube) -> Collection<'_> {
    collection(kube, "ServiceCIDR", "servicecidrs")
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn has(object: &Value, ranges: &[IpNet]) -> bool {
    parsed::<IpNet>(&object["spec"]["cidrs"]) == ranges
}

/// Takes one step toward a ready object with these ranges, and fails until there is one.
async fn converge(kube: &Kube, name: &str, ranges: &[IpNet]) -> Result<()> {
    let all = service_cidrs(kube);
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    match all.get::<Value>(name).await? {
        None => all.create(&json!({"metadata": {"name": name}, "spec": {"cidrs": ranges}})).await?,
        Some(live) if is_deleted(&live) => {
            fail!("the former ServiceCIDR {name} has yet to go: see `kubectl get servicecidrs,ipaddresses`")
        }
        Some(live) if !has(&live, ranges) => {
            all.delete(name, Some(text(&live["metadata"]["uid"]).into())).await?
        }
        Some(live) if items(&live["status"]["conditions"]).any(is_ready) => return Ok(()),
        Some(_) => {}
    }
    fail!("the controller manager has yet to mark the ServiceCIDR {name} as ready")
}

/// Fails until addresses can be had from the new ranges.
pub async fn open_new(kube: &Kube, renumbering: &Renumbering) -> Result<()> {
    converge(kube, INTERIM, &renumbering.interim_services()).await
}

/// The uid of the default ServiceCIDR, while it gives out the former addresses.
pub async fn former(kube: &Kube, renumbering: &Renumbering) -> Result<Option<String>> {
    let live = service_cidrs(kube).get::<Value>(DEFAULT).await?;
    let live = live.filter(|live| !is_deleted(live) && !has(live, &renumbering.interim_services()));
    Ok(live.map(|live| text(&live["metadata"]["uid"]).into()))
}

/// New Services get no former address from here on. Those that have one keep it.
pub async fn close_former(kube: &Kube, uid: String) -> Result<()> {
    service_cidrs(kube).delete(DEFAULT, Some(uid)).await
}

/// Fails until the default ServiceCIDR has the new ranges, and the interim one has gone.
pub async fn replace_default(kube: &Kube, renumbering: &Renumbering) -> Result<()> {
    release_unused(kube, renumbering).await?;
    converge(kube, DEFAULT, &renumbering.interim_services()).await?;
    let all = service_cidrs(kube);
    match all.get::<Value>(INTERIM).await? {
        None => return Ok(()),
        Some(live) if is_deleted(&live) => {}
        Some(_) => all.delete(INTERIM, None).await?,
    }
    fail!("the controller manager has yet to let the ServiceCIDR {INTERIM} go")
}

/// An API server does not release an address of a family that it no longer has, and finds it only minutes later.
async fn release_unused(kube: &Kube, Renumbering { from, to, .. }: &Renumbering) -> Result<()> {
    let all = collection(kube, "IPAddress", "ipaddresses");
    let given: Vec<Value> = all.labelled("ipaddress.kubernetes.io/managed-by=ipallocator.k8s.io").await?;
    let held: BTreeSet<_> = services::list(kube).await?.iter().flat_map(Service::addresses).collect();
    let is_unused =
        |it: IpAddr| covers(&from.services, it) && !covers(&to.services, it) && !held.contains(&it);
    for name in given.iter().map(|it| text(&it["metadata"]["name"])) {
        if name.parse().is_ok_and(is_unused) {
            all.delete(name, None).await?;
        }
    }
    Ok(())
}
