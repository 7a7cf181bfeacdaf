//! Which Service has which address of the pool. Pure.

use std::{collections::BTreeMap, net::IpAddr};

use saltern_model::{AddressRange, Family};

use super::objects::Service;
use crate::api::Warning;

#[derive(Debug, PartialEq)]
pub struct Decision<'a> {
    pub service: &'a Service,
    pub addresses: Vec<IpAddr>,
    pub warnings: Vec<Warning>,
}

/// An address is taken from a Service only if it asks for another, or the pool no longer has it.
pub fn allocate<'a>(
    services: impl IntoIterator<Item = &'a Service>,
    pool: &[AddressRange],
) -> Vec<Decision<'a>> {
    let (theirs, mut ours): (Vec<_>, Vec<_>) = services.into_iter().partition(|it| it.is_anothers());
    ours.sort_by_key(|it| (&it.metadata.creation_timestamp, &it.metadata.namespace, &it.metadata.name));
    let holders =
        theirs.into_iter().flat_map(|it| it.addresses().into_iter().map(move |address| (address, it)));
    let mut pool = Pool { ranges: pool, holders: holders.collect() };
    let begin = |service| Decision { service, addresses: Vec::new(), warnings: Vec::new() };
    let mut decisions: Vec<_> = ours.into_iter().map(begin).collect();
    decisions.iter_mut().for_each(|it| pool.keep(it));
    // With no pool, they may be waiting for another controller.
    if !pool.ranges.is_empty() {
        // First those that were asked for, or one could go to a Service that would take any.
        decisions.iter_mut().for_each(|it| pool.grant(it));
        decisions.iter_mut().for_each(|it| pool.fill(it));
    }
    for Decision { service, addresses, .. } in &mut decisions {
        addresses.sort_by_key(|address| families(service).position(|it| it == Family::of(*address)));
    }
    decisions
}

fn families(service: &Service) -> impl Iterator<Item = Family> {
    service.spec.ip_families.iter().map(|it| if it == "IPv6" { Family::Ipv6 } else { Family::Ipv4 })
}

fn asked_for(service: &Service) -> Result<Vec<IpAddr>, String> {
    let text = service.metadata.annotations.addresses.as_deref().or(service.spec.load_balancer_ip.as_deref());
    let words = text.unwrap_or_default().split([',', ' ']).filter(|word| !word.is_empty());
    let all: Vec<IpAddr> = words
        .map(|word| word.parse().map_err(|_| format!("{word:?} is not an address")))
        .collect::<Result<_, _>>()?;
    for &address in &all {
        let family = Family::of(address);
        if families(service).all(|it| it != family) {
            return Err(format!("{address} is {family}, which is not in this Service's ipFamilies"));
        } else if all.iter().filter(|it| Family::of(**it) == family).count() > 1 {
            return Err(format!("more than one {family} address is asked for"));
        }
    }
    Ok(all)
}

struct Pool<'a, 'p> {
    ranges: &'p [AddressRange],
    holders: BTreeMap<IpAddr, &'a Service>,
}

impl<'a> Pool<'a, '_> {
    fn has(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(address))
    }

    fn give(&mut self, address: IpAddr, decision: &mut Decision<'a>) {
        for former in decision.addresses.extract_if(.., |it| Family::of(*it) == Family::of(address)) {
            self.holders.remove(&former);
        }
        self.holders.insert(address, decision.service);
        decision.addresses.push(address);
    }

    fn keep(&mut self, decision: &mut Decision<'a>) {
        for address in decision.service.addresses() {
            let is_wanted = families(decision.service).any(|it| it == Family::of(address));
            if is_wanted && self.has(address) && !self.holders.contains_key(&address) {
                self.give(address, decision);
            }
        }
    }

    /// A request that cannot be met costs a Service nothing that it has.
    fn grant(&mut self, decision: &mut Decision<'a>) {
        let mut problems = Vec::new();
        for address in
            asked_for(decision.service).map_err(|problem| problems.push(problem)).unwrap_or_default()
        {
            match self.holders.get(&address) {
                _ if decision.addresses.contains(&address) => {}
                Some(holder) => {
                    problems.push(format!("{address} belongs to the Service {}", holder.full_name()))
                }
                None if self.has(address) => self.give(address, decision),
                None => problems.push(format!("{address} is not in networks.loadBalancers of cluster.yaml")),
            }
        }
        decision.warnings.extend(problems.into_iter().map(|it| Warning::new("AddressUnavailable", it)));
    }

    fn fill(&mut self, decision: &mut Decision<'a>) {
        let Ok(asked) = asked_for(decision.service) else { return };
        let has_family = |family| self.ranges.iter().any(|range| range.family() == family);
        let may_lack = decision.service.spec.ip_family_policy == "PreferDualStack"
            && families(decision.service).any(has_family);
        for family in families(decision.service) {
            if decision.addresses.iter().chain(&asked).any(|it| Family::of(*it) == family) {
                continue;
            }
            let mut ranges = self.ranges.iter().filter(|range| range.family() == family).peekable();
            let has_range = ranges.peek().is_some();
            // Most subnets begin and end with these, which no host can have.
            let is_usual = |it: &IpAddr| !matches!(it, IpAddr::V4(it) if matches!(it.octets()[3], 0 | 255));
            let free =
                ranges.flat_map(AddressRange::iter).find(|it| is_usual(it) && !self.holders.contains_key(it));
            let problem = match free {
                Some(address) => {
                    self.give(address, decision);
                    continue;
                }
                None if has_range => format!("every {family} address of the pool is taken"),
                None if may_lack => continue,
                None => format!("the pool has no {family} addresses"),
            };
            let remedy = "add some to networks.loadBalancers in cluster.yaml";
            decision.warnings.push(Warning::new("PoolExhausted", format!("{problem}: {remedy}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::objects::ASSIGNED, *};

    fn service(spec: Value, has: &str) -> Value {
        let ingress = Vec::from_iter(has.split_terminator(',').map(|ip| json!({"ip": ip})));
        let status =
            json!({"loadBalancer": {"ingress": ingress}, "conditions": [{"type": ASSIGNED, "message": has}]});
        let mut service = json!({"spec": spec, "status": status});
        if service["spec"]["ipFamilies"].is_null() {
            service["spec"]["ipFamilies"] = json!(["IPv4"]);
        }
        service
    }

    fn any() -> Value {
        service(json!({}), "")
    }

    fn asking(address: &str, has: &str) -> Value {
        service(json!({"loadBalancerIP": address}), has)
    }

    /// The Services are s0 and so on, oldest first. Each that is ours gives its addresses and its warnings.
    fn outcome(pool: &str, services: impl IntoIterator<Item = Value>) -> Vec<String> {
        let named = |(number, mut service): (usize, Value)| {
            service["metadata"] = json!({"namespace": "n", "name": format!("s{number}")});
            serde_json::from_value::<Service>(service).unwrap()
        };
        let services: Vec<_> = services.into_iter().enumerate().map(named).collect();
        let pool: Vec<_> = pool.split_whitespace().map(|range| range.parse().unwrap()).collect();
        let words = |it: Decision| {
            let warnings = it.warnings.into_iter().map(|it| it.message.split(':').next().unwrap().to_owned());
            Vec::from_iter(it.addresses.iter().map(ToString::to_string).chain(warnings)).join("; ")
        };
        allocate(&services, &pool).into_iter().map(words).collect()
    }

    #[test]
    fn what_is_held_stays_and_what_is_asked_for_comes_before_the_rest() {
        let all = [any(), asking("192.0.2.2", ""), service(json!({}), "192.0.2.1"), any()];
        let full = "every IPv4 address of the pool is taken";
        assert_eq!(outcome("192.0.2.0/30", all), ["192.0.2.3", "192.0.2.2", "192.0.2.1", full]);
    }

    #[test]
    fn a_request_that_cannot_be_met_takes_nothing_from_anyone() {
        let all = [
            asking("192.0.2.2", "192.0.2.1"),
            service(json!({}), "192.0.2.2"),
            asking("192.0.2.99", ""),
            asking("x", "192.0.2.3"),
        ];
        let expected = [
            "192.0.2.1; 192.0.2.2 belongs to the Service n/s1",
            "192.0.2.2",
            "192.0.2.99 is not in networks.loadBalancers of cluster.yaml",
            "192.0.2.3; \"x\" is not an address",
        ];
        assert_eq!(outcome("192.0.2.1-192.0.2.9", all), expected);
    }

    #[test]
    fn another_controllers_services_are_left_alone_and_their_addresses_too() {
        let mut theirs = service(json!({}), "192.0.2.1");
        theirs["status"]["conditions"] = json!([]);
        let all = [theirs, service(json!({"loadBalancerClass": "other"}), ""), any()];
        assert_eq!(outcome("192.0.2.1-192.0.2.9", all), ["192.0.2.2"]);
        assert_eq!(outcome("", [any(), service(json!({}), "192.0.2.1")]), ["", ""]);
    }

    #[test]
    fn of_two_with_one_address_the_older_keeps_it_and_one_outside_the_pool_moves() {
        let all = ["192.0.2.2", "192.0.2.2", "198.51.100.1"].map(|has| service(json!({}), has));
        assert_eq!(outcome("192.0.2.1-192.0.2.9", all), ["192.0.2.2", "192.0.2.1", "192.0.2.3"]);
    }

    #[test]
    fn each_family_gets_an_address_in_the_services_order() {
        let dual = |policy| service(json!({"ipFamilies": ["IPv6", "IPv4"], "ipFamilyPolicy": policy}), "");
        assert_eq!(
            outcome("192.0.2.1 2001:db8::200/120", [dual("RequireDualStack")]),
            ["2001:db8::200; 192.0.2.1"]
        );
        let all = [dual("PreferDualStack"), dual("RequireDualStack")];
        assert_eq!(
            outcome("192.0.2.1-192.0.2.2", all),
            ["192.0.2.1", "192.0.2.2; the pool has no IPv6 addresses"]
        );
    }
}
