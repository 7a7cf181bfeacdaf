use std::net::IpAddr;

use saltern_model::{Changes, action::cluster::NetworkAddress};

use super::not_yet;
use crate::{
    error::{Context, Result},
    host::{Host, WriteAccess},
    netlink::{Address, Link, Netlink},
    resource::Resource,
};

impl Resource for NetworkAddress {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let netlink = Netlink::open().context("open netlink")?;
        let links = netlink.links().context("list interfaces")?;
        link_with(self.name, &links, &netlink.addresses().context("list addresses")?).map(|_| Changes::new())
    }

    fn apply(&self, host: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        self.observe(host)
    }
}

/// The index of the link on which `wanted` is ready for use, or the reason to wait.
pub fn link_with(wanted: IpAddr, links: &[Link], addresses: &[Address]) -> Result<u32> {
    let mut reason =
        format!("no interface has the address {wanted} yet: check this node's network configuration");
    for held in addresses.iter().filter(|held| held.cidr.addr() == wanted) {
        let Some(Link { name, up, .. }) = links.iter().find(|link| link.index == held.link) else { continue };
        reason = if !up {
            format!("{name}, which has the address {wanted}, is down")
        } else if held.duplicate {
            format!("another machine on {name} already uses {wanted}: give one of the two another address")
        } else if held.tentative {
            format!("the address {wanted} on {name} is still tentative")
        } else {
            return Ok(held.link);
        };
    }
    Err(not_yet(reason))
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::error::Failure;

    #[test]
    fn each_way_of_not_being_usable_is_a_wait_with_its_own_reason() {
        let held = Address { link: 2, cidr: "2001:db8::5/64".parse().unwrap(), ..Address::default() };
        let look = |up, addresses: &[Address]| {
            link_with(
                held.cidr.addr(),
                &[Link { index: 2, name: "eth0".into(), up, ..Link::default() }],
                addresses,
            )
        };
        assert_eq!(look(true, &[held]), Ok(2));
        for (result, expected) in [
            (look(true, &[]), "no interface has"),
            (look(false, &[held]), "is down"),
            (look(true, &[Address { tentative: true, ..held }]), "still tentative"),
            (look(true, &[Address { tentative: true, duplicate: true, ..held }]), "another machine"),
        ] {
            assert!(
                matches!(result, Err(Failure::NotYet { reason, .. }) if reason.contains(expected)),
                "{expected}"
            );
        }
    }
}
