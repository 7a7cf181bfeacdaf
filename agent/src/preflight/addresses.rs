//! Asks the segment whether another machine has the node's address, the VIP, or one of the pool for Services.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    thread,
};

use saltern_model::{AddressRange, Expectation};

pub use crate::vip::probe::Taken;
use crate::{
    netlink::{Link, Netlink},
    vip::{self, probe},
};

/// What cannot be asked counts as free.
pub fn taken(expected: &Expectation) -> Vec<Taken> {
    let Ok((links, held)) = Netlink::open().and_then(|netlink| Ok((netlink.links()?, netlink.addresses()?)))
    else {
        return Vec::new();
    };
    let is_own =
        |address| expected.addresses.contains(&address) || expected.workload_addresses.contains(&address);
    let own = held.iter().filter(|held| is_own(held.cidr.addr()));
    let own = own.filter_map(|held| {
        Some((held.cidr.addr(), links.iter().find(|link| link.index == held.link)?.clone()))
    });
    let vips = expected.vips.iter().flat_map(|&vip| vip::places(&[vip]).unwrap_or_default());
    let fixed = held.iter().filter(|held| !held.floating && expected.vips.contains(&held.cidr.addr()));

    let ask = |link: &Link, address| probe::holders(link, &[address], &links).ok()?.into_values().next();
    let holder = |address, link: &Link| {
        let mac = ask(link, address)?;
        // In some clouds the network answers for every address.
        let answers_for = |bits| ask(link, nearby(address, bits)) == Some(mac);
        (!(is_own(address) && answers_for(3) && answers_for(5))).then_some(Taken { address, by: Some(mac) })
    };
    thread::scope(|scope| {
        let asking: Vec<_> =
            own.chain(vips).map(|(address, link)| scope.spawn(move || holder(address, &link))).collect();
        let pool = probe::taken(&AddressRange::sample(&expected.load_balancers)).unwrap_or_default();
        let others = asking.into_iter().filter_map(|asking| asking.join().ok()?);
        fixed.map(|held| Taken { address: held.cidr.addr(), by: None }).chain(others).chain(pool).collect()
    })
}

/// The address with these of its last bits flipped.
pub fn nearby(address: IpAddr, bits: u8) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() ^ u32::from(bits)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() ^ u128::from(bits)).into(),
    }
}
