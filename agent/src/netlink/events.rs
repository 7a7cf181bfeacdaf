//! The kernel's word of what may have taken saltern's routes, addresses or devices away.

use std::io;

use nix::libc;
use rtnetlink::{
    packet_core::{NetlinkMessage, NetlinkPayload},
    packet_route::neighbour::NeighbourState,
    sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE},
};

use super::{
    Address, Link, Route,
    socket::{Message, frames},
};

pub struct Events(Socket);

impl Events {
    pub fn open() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_NEIGH
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE;
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, groups.cast_unsigned()))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Whether anything of the kind has happened since the last call. It does not wait.
    pub fn tell_of_a_loss(&self) -> bool {
        let (mut found, mut datagram) = (false, Vec::with_capacity(16 * 1024));
        loop {
            datagram.clear();
            match self.0.recv(&mut datagram, 0) {
                Ok(_) => found = found || frames(&datagram).filter_map(decode).any(is_loss),
                // There was too much to keep.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => found = true,
                Err(_) => return found,
            }
        }
    }
}

fn decode(frame: &[u8]) -> Option<Message> {
    match NetlinkMessage::deserialize(frame).ok()?.payload {
        NetlinkPayload::InnerMessage(message) => Some(message),
        _ => None,
    }
}

/// The kernel says nothing of the IPv4 routes that go with an address or a link.
fn is_loss(message: Message) -> bool {
    let matters = |link: &Link| link.is_ours() || !link.serves_pods();
    match message {
        Message::DelRoute(route) => {
            Route::read(Message::NewRoute(route)).is_some_and(|route| route.is_ours())
        }
        Message::DelAddress(address) => {
            Address::read(Message::NewAddress(address)).is_some_and(|it| it.is_stable())
        }
        Message::DelNeighbour(neighbour) => neighbour.header.state == NeighbourState::Permanent,
        Message::DelLink(link) => Link::read(Message::NewLink(link)).is_some_and(|link| matters(&link)),
        new @ Message::NewLink(_) => {
            Link::read(new).is_some_and(|link| matters(&link) && (!link.up || link.tunnel.is_some()))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};

    use super::*;

    #[test]
    fn only_salterns_routes_and_links_that_are_no_pods_count() {
        let ours = Route::ours("10.233.1.0/24".parse().unwrap(), 2);
        assert!(is_loss(Message::DelRoute(ours.request())));
        assert!(!is_loss(Message::NewRoute(ours.request())));
        assert!(!is_loss(Message::DelRoute(Route { protocol: 186, ..ours }.request())));
        let goes_down = |name: &str| {
            let mut link = LinkMessage::default();
            link.attributes.push(LinkAttribute::IfName(name.into()));
            is_loss(Message::NewLink(link))
        };
        assert_eq!(["eth0", "saltern0", "veth12ab34cd"].map(goes_down), [true, true, false]);
    }
}
