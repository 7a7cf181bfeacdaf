//! Which addresses each Service is to have. Pure.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use saltern_model::Family;
use saltern_pillar::{
    renumber::{Progress, Ranges, Renumbering},
    subnet::{covers, of_family},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{full_name, items, parsed, text};

/// On a Service between the first write of its change and the last, with its [`Saved`] state.
pub(super) const SAVED: &str = "saltern.io/renumbering";
/// Labels what stands in for a Service at its former address.
pub(super) const ALIAS: &str = "saltern.io/former-address";
const API: &str = "default/kubernetes";
const DNS: &str = "kube-system/kube-dns";

#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct Service(pub(super) Value);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    pub spec: Value,
    /// An annotation that only a LoadBalancer may have.
    pub source_ranges: Option<String>,
    /// What it has from the pool without having asked for it.
    pub load_balancers: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// To these addresses.
    Move(Vec<IpAddr>),
    DropFamily,
    /// It is as it should be, but for the marks of its change.
    Unmark,
}

pub(super) fn family_name(family: Family) -> &'static str {
    if family == Family::Ipv4 { "IPv4" } else { "IPv6" }
}

impl Service {
    pub fn full_name(&self) -> String {
        full_name(&self.0)
    }

    pub(super) fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub(super) fn namespace(&self) -> &str {
        text(&self.0["metadata"]["namespace"])
    }

    pub(super) fn saved(&self) -> Option<Saved> {
        let saved: Saved = serde_json::from_str(self.0["metadata"]["annotations"][SAVED].as_str()?).ok()?;
        saved.spec.is_object().then_some(saved)
    }

    /// Whether it has given up its former addresses, and has yet to get others.
    pub fn is_parked(&self) -> bool {
        self.0["spec"]["type"] == "ExternalName" && self.saved().is_some()
    }

    pub(super) fn is_alias(&self) -> bool {
        self.0["metadata"]["labels"][ALIAS].is_string()
    }

    /// That of a parked one as it was.
    pub(super) fn spec(&self) -> Value {
        self.saved().filter(|_| self.is_parked()).map_or_else(|| self.0["spec"].clone(), |saved| saved.spec)
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        parsed(&self.spec()["clusterIPs"])
    }

    /// None for one whose families mean nothing to Kubernetes: it has no address and selects no pod.
    pub(super) fn families(&self) -> Vec<Family> {
        let spec = self.spec();
        if spec["selector"].is_null() && self.addresses().is_empty() {
            return Vec::new();
        }
        items(&spec["ipFamilies"]).map(|it| if it == "IPv6" { Family::Ipv6 } else { Family::Ipv4 }).collect()
    }

    /// Whether it would get a second address, if it were made in a dual-stack cluster.
    pub fn prefers_second_family(&self) -> bool {
        self.0["spec"]["ipFamilyPolicy"] == "PreferDualStack" && self.families().len() == 1
    }

    pub fn is_load_balancer(&self) -> bool {
        self.spec()["type"] == "LoadBalancer"
    }

    /// Whether it is a LoadBalancer that any controller may serve, and none has.
    pub fn is_pending(&self) -> bool {
        let spec = &self.0["spec"];
        spec["type"] == "LoadBalancer"
            && spec["loadBalancerClass"].is_null()
            && items(&self.0["status"]["loadBalancer"]["ingress"]).next().is_none()
    }

    /// Whether its owner wrote the address, and so has a manifest that will no longer apply.
    pub fn names_its_address(&self) -> bool {
        let has_it = |entry: &Value| {
            ["f:clusterIP", "f:clusterIPs"].iter().any(|key| !entry["fieldsV1"]["f:spec"][key].is_null())
        };
        ![API, DNS].contains(&self.full_name().as_str())
            && items(&self.0["metadata"]["managedFields"]).any(has_it)
    }
}

/// The Services that must change before a former range can go, or else why some cannot.
///
/// Those that are parked come first, and DNS last: the cluster's plan names its former address until then.
pub fn changes<'a>(
    services: &'a [Service],
    Renumbering { from, to, progress, .. }: &Renumbering,
) -> Result<Vec<(&'a Service, Change)>, Vec<String>> {
    let holder = |address| services.iter().find(|it| !it.is_alias() && it.addresses().contains(&address));
    // An operator's own cluster DNS may have another name.
    let dns = holder(from.dns_address()).or(services.iter().find(|it| it.full_name() == DNS));
    let moved = holder(to.dns_address()).filter(|_| *progress != Progress::Preparing);
    let dns = dns.or(moved).map_or(DNS.into(), Service::full_name);
    let fixed = [(API, to.api_address()), (dns.as_str(), to.dns_address())];
    let mut taken: BTreeSet<_> = services.iter().flat_map(Service::addresses).collect();
    taken.extend(fixed.map(|(_, address)| address));
    let fixed = if from.api_address() == to.api_address() { &[] } else { &fixed[..] };
    let (mut changes, mut reasons) = (Vec::new(), Vec::new());
    for service in services {
        let (name, held) = (service.full_name(), service.addresses());
        let clash = fixed.iter().find(|(owner, address)| *owner != name && held.contains(address));
        if let Some((owner, address)) = clash {
            reasons.push(format!(
                "the Service {name} has {address}, which {owner} needs: make it again, or choose another range"
            ));
        }
        if service.is_alias() {
            continue;
        }
        let own = fixed.iter().find(|(owner, _)| *owner == name).map(|(_, address)| *address);
        match change(service, own, from, to, &mut taken) {
            Ok(change) => changes.extend(change.map(|change| (service, change))),
            Err(reason) => reasons.push(format!("the Service {name} {reason}")),
        }
    }
    changes.sort_by_cached_key(|(service, _)| (!service.is_parked(), service.full_name() == dns));
    if reasons.is_empty() { Ok(changes) } else { Err(reasons) }
}

fn change(
    service: &Service,
    fixed: Option<IpAddr>,
    from: &Ranges,
    to: &Ranges,
    taken: &mut BTreeSet<IpAddr>,
) -> Result<Option<Change>, String> {
    let families = service.families();
    let lost = families.iter().position(|family| from.has(*family) && !to.has(*family));
    if let Some(position) = lost
        && (position == 0 || service.spec()["ipFamilyPolicy"] == "RequireDualStack")
    {
        return Err(format!(
            "needs {}, which the cluster is to lose: delete it, or have it begin with the other family and set its \
             ipFamilyPolicy to PreferDualStack",
            families[position]
        ));
    }
    let mut held = service.addresses();
    held.truncate(lost.unwrap_or(held.len()));
    let choose = |address: &IpAddr| match (fixed, of_family(&to.services, Family::of(*address))) {
        (Some(fixed), _) if Family::of(fixed) == Family::of(*address) => Ok(fixed),
        // One from a ServiceCIDR of the operator's own stays.
        (_, Some(range)) if covers(&from.services, *address) && !is_usable(range, *address) => {
            take_like(*address, range, taken)
                .ok_or_else(|| format!("finds no free address in {range}: choose a wider networks.services"))
        }
        _ => Ok(*address),
    };
    let wanted = held.iter().map(choose).collect::<Result<Vec<_>, _>>()?;
    Ok(match lost {
        _ if wanted != held || service.is_parked() => Some(Change::Move(wanted)),
        Some(_) => Some(Change::DropFamily),
        None => service.saved().map(|_| Change::Unmark),
    })
}

fn is_usable(range: IpNet, address: IpAddr) -> bool {
    range.contains(&address) && address != range.network() && address != range.broadcast()
}

/// The address in `range` that ends as `former` does, or else the next free one.
fn take_like(former: IpAddr, range: IpNet, taken: &mut BTreeSet<IpAddr>) -> Option<IpAddr> {
    let bits = |address| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    let (first, mask) = (bits(range.network()), bits(range.hostmask()));
    let nth = |step: u128| {
        let bits = first | (bits(former).wrapping_add(step) & mask);
        match range {
            IpNet::V4(_) => u32::try_from(bits).ok().map(|bits| IpAddr::V4(bits.into())),
            IpNet::V6(_) => Some(IpAddr::V6(bits.into())),
        }
    };
    (0..=mask).filter_map(nth).find(|address| is_usable(range, *address) && taken.insert(*address))
}
