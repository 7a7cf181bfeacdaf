//! Tells the segment that an address has moved here, so that nobody waits for a cache to expire.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    os::fd::AsRawFd,
    time::Duration,
};

use nix::{ifaddrs::getifaddrs, sys::socket};
use socket2::{Domain, Protocol, Socket, Type};

use crate::netlink::{Link, Mac};

pub fn announce(link: &Link, address: IpAddr) -> io::Result<()> {
    // A link without MACs has no caches to correct.
    let Some(mac) = link.mac else { return Ok(()) };
    match address {
        IpAddr::V4(address) => send_frames(link, [arp_request(mac, address, address)])?,
        IpAddr::V6(address) => {
            let all_nodes = SocketAddrV6::new(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1), 0, 0, link.index);
            let socket = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6))?;
            // Receivers drop neighbour discovery with any other hop limit.
            socket.set_multicast_hops_v6(255)?;
            socket.set_multicast_loop_v6(false)?;
            socket.send_to(&advertisement(mac, address), &all_nodes.into())?;
        }
    }
    Ok(())
}

pub fn send_frames(link: &Link, frames: impl IntoIterator<Item = Vec<u8>>) -> io::Result<()> {
    let mut ends = getifaddrs()?.filter_map(|entry| entry.address?.as_link_addr().copied());
    let end = ends.find(|end| end.ifindex() == link.index as usize).ok_or(io::ErrorKind::NotFound)?;
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    socket.set_write_timeout(Some(Duration::from_millis(100)))?;
    for frame in frames {
        socket::sendto(socket.as_raw_fd(), &frame, &end, socket::MsgFlags::empty())?;
    }
    Ok(())
}

/// A broadcast Ethernet frame. From an address for itself, it is an announcement (RFC 5227).
pub fn arp_request(Mac(mac): Mac, from: Ipv4Addr, wanted: Ipv4Addr) -> Vec<u8> {
    const ARP: &[u8] = &[0x08, 0x06];
    const IPV4_OVER_ETHERNET_REQUEST: &[u8] = &[0, 1, 0x08, 0, 6, 4, 0, 1];
    [&[0xff; 6][..], &mac, ARP, IPV4_OVER_ETHERNET_REQUEST, &mac, &from.octets(), &[0; 6], &wanted.octets()]
        .concat()
}

/// An unsolicited neighbour advertisement (RFC 4861). The kernel fills in the checksum.
pub fn advertisement(Mac(mac): Mac, address: Ipv6Addr) -> Vec<u8> {
    const OVERRIDING_ADVERTISEMENT: &[u8] = &[136, 0, 0, 0, 0x20, 0, 0, 0];
    const TARGET_LINK_ADDRESS: &[u8] = &[2, 1];
    [OVERRIDING_ADVERTISEMENT, &address.octets(), TARGET_LINK_ADDRESS, &mac].concat()
}
