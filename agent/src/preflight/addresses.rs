//! Asks the segment whether another machine has the node's address, or the VIP.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    thread,
    time::{Duration, Instant},
};

use saltern_model::Expectation;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{
    netlink::{Link, Mac, Netlink},
    vip::{self, announce},
};

const QUESTIONS: usize = 4;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Taken {
    pub address: IpAddr,
    /// `None`: this host itself has it, as a fixed address.
    pub by: Option<Mac>,
}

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

    let holder = |address, link: &Link| {
        let mac = ask(link, address, &links).ok()??;
        // In some clouds the network answers for every address.
        let answers_for =
            |bits| ask(link, nearby(address, bits), &links).is_ok_and(|other| other == Some(mac));
        (!(is_own(address) && answers_for(3) && answers_for(5))).then_some(Taken { address, by: Some(mac) })
    };
    thread::scope(|scope| {
        let asking: Vec<_> =
            own.chain(vips).map(|(address, link)| scope.spawn(move || holder(address, &link))).collect();
        let others = asking.into_iter().filter_map(|asking| asking.join().ok()?);
        fixed.map(|held| Taken { address: held.cidr.addr(), by: None }).chain(others).collect()
    })
}

/// The address with these of its last bits flipped.
pub fn nearby(address: IpAddr, bits: u8) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() ^ u32::from(bits)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() ^ u128::from(bits)).into(),
    }
}

/// By an ARP probe (RFC 5227) or a neighbour solicitation. A machine answers those whatever its firewall says
/// of other traffic.
fn ask(link: &Link, address: IpAddr, own_links: &[Link]) -> io::Result<Option<Mac>> {
    let Some(mac) = link.mac.filter(|_| !link.loopback) else { return Ok(None) };
    let socket = match address {
        IpAddr::V4(_) => Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(0x0806u16.to_be()).into()))?,
        IpAddr::V6(_) => Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?,
    };
    socket.set_read_timeout(Some(PAUSE))?;
    let is_another = |mac: &Mac| own_links.iter().all(|link| link.mac != Some(*mac));
    for _ in 0..QUESTIONS {
        match address {
            IpAddr::V4(address) => {
                announce::send_frame(link, &announce::arp_request(mac, Ipv4Addr::UNSPECIFIED, address))?
            }
            IpAddr::V6(address) => solicit(&socket, link.index, mac, address)?,
        }
        let (asked, mut packet) = (Instant::now(), [0; 128]);
        while asked.elapsed() < PAUSE {
            let Ok(length) = (&socket).read(&mut packet) else { break };
            if let Some(mac) = claimant(&packet[..length], address).filter(is_another) {
                return Ok(Some(mac));
            }
        }
    }
    Ok(None)
}

fn solicit(socket: &Socket, link: u32, Mac(mac): Mac, address: Ipv6Addr) -> io::Result<()> {
    const SOLICITATION: &[u8] = &[135, 0, 0, 0, 0, 0, 0, 0];
    const SOURCE_LINK_ADDRESS: &[u8] = &[1, 1];
    let group =
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0) | Ipv6Addr::from_bits(address.to_bits() & 0xff_ffff);
    socket.set_multicast_hops_v6(255)?;
    socket.set_multicast_loop_v6(false)?;
    let packet = [SOLICITATION, &address.octets(), SOURCE_LINK_ADDRESS, &mac].concat();
    socket.send_to(&packet, &SocketAddrV6::new(group, 0, 0, link).into()).map(drop)
}

/// The machine that says it has the address, in an Ethernet frame of ARP or a neighbour advertisement.
fn claimant(packet: &[u8], address: IpAddr) -> Option<Mac> {
    let mac = match address {
        IpAddr::V4(address) if packet.get(28..32)? == address.octets() => packet.get(22..28)?,
        IpAddr::V6(address) if packet.first() == Some(&136) && packet.get(8..24)? == address.octets() => {
            packet.get(24..)?.chunks(8).find(|option| option.starts_with(&[2, 1]))?.get(2..)?
        }
        _ => return None,
    };
    mac.try_into().ok().map(Mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claim_to_the_address_itself_counts() {
        let (mac, v4, v6) =
            (Mac([2, 0, 0, 0, 0, 7]), Ipv4Addr::new(192, 0, 2, 10), "2001:db8::10".parse().unwrap());
        let claims = [
            (announce::arp_request(mac, v4, v4), IpAddr::V4(v4)),
            (announce::advertisement(mac, v6), v6.into()),
        ];
        for (packet, address) in claims {
            assert_eq!(claimant(&packet, address), Some(mac));
            assert_eq!(
                [claimant(&packet, nearby(address, 1)), claimant(&packet[..25], address)],
                [None, None]
            );
        }
        assert_eq!(claimant(&announce::arp_request(mac, Ipv4Addr::UNSPECIFIED, v4), v4.into()), None);
    }
}
