//! A node's addresses: listed, else pinned, else found on its interfaces.

use std::net::IpAddr;

use ipnet::IpNet;
use saltern_model::{Cni, Facts, Family, NodeName, Role};

use super::{Unplaced, first, is_host};
use crate::{
    config::{self, Config},
    inventory::{Entry, Inventory},
    joined,
    subnet::{covers, family, of_family},
};

pub struct Chooser<'a> {
    pub config: &'a Config,
    pub inventory: &'a Inventory,
    pub name: &'a NodeName,
    pub facts: &'a Facts,
}

impl Chooser<'_> {
    pub fn control_plane(&self, entry: &Entry) -> Result<Vec<IpAddr>, Unplaced> {
        let Self { config, name, .. } = self;
        let listed = config.nodes.get(*name).map_or(&[][..], |node| &node.addresses);
        let plane = self.control_networks();
        let mut chosen = Vec::new();
        for family in self.families() {
            let pinned = in_family(&entry.addresses, family);
            // What the operator listed or the master pinned grows only by a family that is asked for.
            let may_search = of_family(&config.networks.pods, family).is_some()
                || config.api.vips.iter().any(|vip| Family::of(*vip) == family)
                || listed.is_empty()
                    && (entry.addresses.is_empty()
                        || of_family(&config.networks.control_plane, family).is_some());
            chosen.extend(match in_family(listed, family) {
                Some(address) if pinned != Some(address) => {
                    self.require_free(address)?;
                    require_usable(name, self.facts, address)?;
                    Some(address)
                }
                None if pinned.is_none() && may_search => {
                    let found = self.find(&plane, family, entry.addresses.is_empty())?;
                    found.map(|address| self.unless_the_apis(entry, address)).transpose()?
                }
                _ => pinned,
            });
        }
        let primary = config.networks.primary_family();
        // The API server and etcd each advertise one address, which all their peers must be able to reach.
        let serving = [Role::ControlPlane, Role::Etcd].into_iter().find(|role| entry.roles.contains(role));
        if let Some(role) = serving
            && in_family(&chosen, primary).is_none()
            && !plane.is_empty()
        {
            let need =
                format!("the {role} role needs an {primary} address, the family of the first service range");
            let remedy =
                "give it one, or before bootstrap set networks.pods and networks.services to its family";
            return Err(self.lacks(&plane, primary, &need, remedy));
        }
        if chosen.is_empty() {
            return Err(self.absent(&plane, "networks.controlPlane"));
        }
        self.require_common_family(&chosen, |entry| &entry.addresses)?;
        Ok(chosen)
    }

    /// `entry` has its new control-plane addresses, and its old workload ones.
    pub fn workload_plane(&self, entry: &Entry) -> Result<Vec<IpAddr>, Unplaced> {
        let networks = &self.config.networks;
        let mut plane = networks.workload_plane.clone();
        let mut chosen = Vec::new();
        if plane.is_empty() {
            (plane, chosen) = (self.control_networks(), entry.addresses.clone());
        } else {
            for family in self.families() {
                let mut known = entry.addresses.iter().chain(&entry.workload_addresses).copied();
                chosen.extend(
                    match known.find(|address| Family::of(*address) == family && covers(&plane, *address)) {
                        None => self.find(&plane, family, entry.workload_addresses.is_empty())?,
                        known => known,
                    },
                );
            }
        }
        if chosen.is_empty() {
            return Err(self.absent(&plane, "networks.workloadPlane"));
        }
        let missing =
            networks.pods.iter().copied().map(family).find(|family| in_family(&chosen, *family).is_none());
        match (networks.cni, missing) {
            (Cni::Routed, Some(family)) => {
                let need =
                    format!("`cni: routed` needs an {family} address on every node to carry {family} pods");
                return Err(self.lacks(&plane, family, &need, "give it one, or set `cni: vxlan`"));
            }
            (Cni::Vxlan, _) => self.require_common_family(&chosen, |entry| &entry.workload_addresses)?,
            _ => {}
        }
        Ok(chosen)
    }

    fn families(&self) -> [Family; 2] {
        match self.config.networks.primary_family() {
            Family::Ipv4 => [Family::Ipv4, Family::Ipv6],
            Family::Ipv6 => [Family::Ipv6, Family::Ipv4],
        }
    }

    fn control_networks(&self) -> Vec<IpNet> {
        if !self.config.networks.control_plane.is_empty() {
            return self.config.networks.control_plane.clone();
        }
        let own = || first::own_networks(self.config, self.facts);
        if self.inventory.control_plane.is_empty() {
            return own();
        }
        // The first node's /32 says nothing of where others are, so they choose as it did.
        let is_elsewhere = |net: IpNet| is_host(net) && self.facts.interface_with(net.addr()).is_none();
        let stand_in = |net: IpNet| is_elsewhere(net).then(|| of_family(&own(), family(net))).flatten();
        self.inventory.control_plane.iter().map(|&net| stand_in(net).unwrap_or(net)).collect()
    }

    /// The lowest free address in the plane. One with a host's prefix comes last: it often floats.
    fn find(&self, plane: &[IpNet], family: Family, wait: bool) -> Result<Option<IpAddr>, Unplaced> {
        let mut candidates: Vec<_> = self
            .facts
            .addresses()
            .map(|(link, held)| (held.tentative || !link.up, is_host(held.cidr), held.cidr.addr()))
            .filter(|(.., address)| Family::of(*address) == family && covers(plane, *address))
            .filter(|(.., address)| !self.config.api.vips.contains(address))
            .filter(|(.., address)| config::reserved(IpNet::from(*address)).is_none())
            .collect();
        candidates.sort_unstable();
        let mut addresses = candidates.into_iter().map(|(.., address)| address);
        let Some(address) =
            addresses.clone().find(|address| self.require_free(*address).is_ok()).or(addresses.next())
        else {
            return Ok(None);
        };
        match self.require_free(address).and_then(|()| require_usable(self.name, self.facts, address)) {
            Ok(()) => Ok(Some(address)),
            Err(reason) if wait => Err(reason),
            // A node that is already placed does not stop for a family that it has done without.
            Err(_) => Ok(None),
        }
    }

    /// A node's word earns it no certificate for an address at which clients look for the API.
    fn unless_the_apis(&self, entry: &Entry, address: IpAddr) -> Result<IpAddr, Unplaced> {
        let is_the_apis = self.config.api.other_names().any(|extra| extra.parse() == Ok(address));
        if is_the_apis && !entry.roles.contains(&Role::ControlPlane) {
            return Err(Unplaced::Refused(format!(
                "{0} cannot use {address}, which is in api.extraSANs, since it could then pass for the API: \
                 list this address or another under nodes.{0}.addresses",
                self.name
            )));
        }
        Ok(address)
    }

    fn require_free(&self, address: IpAddr) -> Result<(), Unplaced> {
        let Self { config, inventory, name, .. } = self;
        let refuse =
            |reason: String| Err(Unplaced::Refused(format!("{name} cannot use {address}, {reason}")));
        let pinned = inventory.nodes.iter().filter(|(_, entry)| entry.holds(address)).map(|(other, _)| other);
        let listed =
            config.nodes.iter().filter(|(_, node)| node.addresses.contains(&address)).map(|(other, _)| other);
        if let Some(other) = pinned.chain(listed).find(|other| other != name) {
            return refuse(format!(
                "which belongs to {other}: join under that name, remove that node, or set networks.controlPlane \
                 to a network where the two differ"
            ));
        }
        if let Some(range) = config.networks.pool_with(address) {
            return refuse(format!(
                "which is inside networks.loadBalancers, {range}: take it out of that pool, or give the machine another"
            ));
        }
        for (key, ranges) in [("pods", &config.networks.pods), ("services", &config.networks.services)] {
            if let Some(range) = ranges.iter().find(|range| range.contains(&address)) {
                return refuse(format!(
                    "which is inside networks.{key}, {range}: use another network, or before bootstrap change that range"
                ));
            }
        }
        Ok(())
    }

    fn require_common_family(
        &self,
        chosen: &[IpAddr],
        theirs: fn(&Entry) -> &Vec<IpAddr>,
    ) -> Result<(), Unplaced> {
        let &[address] = chosen else { return Ok(()) };
        // Whoever was placed since has been checked against this node.
        if self.inventory.nodes.get(self.name).is_some_and(|own| theirs(own) == chosen) {
            return Ok(());
        }
        let family = Family::of(address);
        let mut others = self
            .inventory
            .nodes
            .iter()
            .filter(|(other, entry)| *other != self.name && !theirs(entry).is_empty());
        match others.find(|(_, entry)| in_family(theirs(entry), family).is_none()) {
            None => Ok(()),
            Some((other, _)) => Err(Unplaced::Refused(format!(
                "{} has only an {family} address and {other} has none: all nodes need a family in common",
                self.name
            ))),
        }
    }

    /// An address may still come if the plane has a range for it. Otherwise it never will.
    fn lacks(&self, plane: &[IpNet], family: Family, need: &str, remedy: &str) -> Unplaced {
        let name = self.name;
        match of_family(plane, family) {
            Some(range) => {
                Unplaced::NotYet(format!("{name} has no usable address in {range} yet, and {need}: {remedy}"))
            }
            None => Unplaced::Refused(format!(
                "{name} has no {family} address in {}, and {need}: {remedy}",
                joined(plane)
            )),
        }
    }

    fn absent(&self, plane: &[IpNet], field: &str) -> Unplaced {
        let held: Vec<_> = self.facts.addresses().map(|(_, address)| address.cidr).collect();
        let held = if held.is_empty() { "none".into() } else { joined(&held) };
        let place = if plane.is_empty() { "any usable network".into() } else { joined(plane) };
        Unplaced::NotYet(format!(
            "{} has no address in {place} yet (it has {held}): give it one, or add its network to {field}",
            self.name
        ))
    }
}

pub fn require_usable(name: &NodeName, facts: &Facts, address: IpAddr) -> Result<(), Unplaced> {
    let state = match facts.addresses().find(|(_, held)| held.cidr.addr() == address) {
        None => "is on none of its interfaces yet: add it, or correct the node's addresses".into(),
        Some((link, _)) if !link.up => format!("is on {}, which is down: bring it up", link.name),
        Some((_, held)) if held.tentative => {
            "is still tentative: if that lasts, another host has it too".into()
        }
        Some(_) => return Ok(()),
    };
    Err(Unplaced::NotYet(format!("the address {address} of {name} {state}")))
}

fn in_family(addresses: &[IpAddr], family: Family) -> Option<IpAddr> {
    addresses.iter().copied().find(|address| Family::of(*address) == family)
}
