//! Asks a segment who has some addresses, by ARP probes (RFC 5227) or neighbour solicitations. A machine
//! answers those whatever its firewall says of other traffic.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    time::{Duration, Instant},
};

use socket2::{Domain, Protocol, Socket, Type};

use super::{announce, link_to};
use crate::netlink::{Link, Mac, Netlink};

const QUESTIONS: usize = 4;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Taken {
    pub address: IpAddr,
    /// `None`: this host itself has it, as a fixed address.
    pub by: Option<Mac>,
}

/// An address that is on none of this host's subnets counts as free.
pub fn taken(addresses: &[IpAddr]) -> io::Result<Vec<Taken>> {
    let netlink = Netlink::open()?;
    let (links, held) = (netlink.links()?, netlink.addresses()?);
    let fixed = held.iter().filter(|held| !held.floating && addresses.contains(&held.cidr.addr()));
    let mut all: Vec<_> = fixed.map(|held| Taken { address: held.cidr.addr(), by: None }).collect();
    for link in &links {
        let here: Vec<_> =
            addresses.iter().copied().filter(|it| link_to(*it, &held, &links) == Some(link)).collect();
        all.extend(
            holders(link, &here, &links)?.into_iter().map(|(address, mac)| Taken { address, by: Some(mac) }),
        );
    }
    Ok(all)
}

/// The other machines on `link` that have any of the addresses.
pub fn holders(link: &Link, addresses: &[IpAddr], own_links: &[Link]) -> io::Result<BTreeMap<IpAddr, Mac>> {
    let mut found = BTreeMap::new();
    let Some(mac) = link.mac.filter(|_| !link.loopback) else { return Ok(found) };
    for is_ipv4 in [true, false] {
        let mut open: Vec<_> = addresses.iter().copied().filter(|it| it.is_ipv4() == is_ipv4).collect();
        if open.is_empty() {
            continue;
        }
        let socket = match is_ipv4 {
            true => Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(0x0806u16.to_be()).into()))?,
            false => Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?,
        };
        socket.set_read_timeout(Some(PAUSE))?;
        for _ in 0..QUESTIONS {
            let mut probes = Vec::new();
            for &address in &open {
                match address {
                    IpAddr::V4(it) => probes.push(announce::arp_request(mac, Ipv4Addr::UNSPECIFIED, it)),
                    IpAddr::V6(it) => solicit(&socket, link.index, mac, it)?,
                }
            }
            announce::send_frames(link, probes)?;
            let (asked, mut packet) = (Instant::now(), [0; 128]);
            while asked.elapsed() < PAUSE && !open.is_empty() {
                let Ok(length) = (&socket).read(&mut packet) else { break };
                if let Some((address, by)) = claim(&packet[..length], is_ipv4)
                    && open.contains(&address)
                    && own_links.iter().all(|link| link.mac != Some(by))
                {
                    found.insert(address, by);
                    open.retain(|it| *it != address);
                }
            }
        }
    }
    Ok(found)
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

/// The address that a machine says it has, in an Ethernet frame of ARP or a neighbour advertisement.
fn claim(packet: &[u8], is_arp: bool) -> Option<(IpAddr, Mac)> {
    let (address, mac) = if is_arp {
        (IpAddr::from(*packet.get(28..)?.first_chunk::<4>()?), packet.get(22..28)?)
    } else {
        let option = packet.strip_prefix(&[136])?.get(23..)?.chunks(8).find(|it| it.starts_with(&[2, 1]))?;
        (IpAddr::from(*packet.get(8..)?.first_chunk::<16>()?), option.get(2..)?)
    };
    Some((address, Mac(mac.try_into().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_to_the_senders_address_and_a_torn_packet_makes_none() {
        let (mac, v4, v6) =
            (Mac([2, 0, 0, 0, 0, 7]), Ipv4Addr::new(192, 0, 2, 10), "2001:db8::10".parse().unwrap());
        let claims = [
            (announce::arp_request(mac, v4, Ipv4Addr::LOCALHOST), IpAddr::V4(v4)),
            (announce::advertisement(mac, v6), v6.into()),
        ];
        for (packet, address) in claims {
            assert_eq!(claim(&packet, address.is_ipv4()), Some((address, mac)));
            assert_eq!(claim(&packet[..25], address.is_ipv4()), None);
        }
    }
}
