use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use rtnetlink::{
    packet_core::{NLM_F_CREATE, NLM_F_EXCL},
    packet_route::{
        AddressFamily,
        route::{RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteScope, RouteType},
    },
};

use super::socket::{Message, Netlink, family};

/// A route of the main table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub to: IpNet,
    pub via: Option<IpAddr>,
    /// Zero for a route that leads nowhere, or to several links.
    pub link: u32,
    pub source: Option<IpAddr>,
    /// `via` is taken to be on the link, although no subnet there holds it.
    pub onlink: bool,
    pub protocol: u8,
    pub metric: u32,
}

impl Route {
    /// Marks saltern's routes: `ip route show proto 83` lists them.
    pub const PROTOCOL: u8 = 83;

    /// A route of saltern's. It has a metric of its own, so it never displaces another's.
    pub fn ours(to: IpNet, link: u32) -> Self {
        let (protocol, metric) = (Self::PROTOCOL, Self::PROTOCOL.into());
        Self { to: to.trunc(), link, protocol, metric, ..Self::default() }
    }

    pub fn is_ours(&self) -> bool {
        self.protocol == Self::PROTOCOL
    }

    pub(super) fn read(message: Message) -> Option<Self> {
        let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else { return None };
        if header.table != RouteHeader::RT_TABLE_MAIN || header.flags.contains(RouteFlags::Cloned) {
            return None;
        }
        let mut to = match header.address_family {
            AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            _ => return None,
        };
        let mut route = Self {
            onlink: header.flags.contains(RouteFlags::Onlink),
            protocol: header.protocol.into(),
            ..Self::default()
        };
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(address) => to = ip(address)?,
                RouteAttribute::Gateway(address) => route.via = ip(address),
                RouteAttribute::PrefSource(address) => route.source = ip(address),
                RouteAttribute::Oif(link) if header.kind == RouteType::Unicast => route.link = link,
                RouteAttribute::Priority(metric) => route.metric = metric,
                _ => {}
            }
        }
        route.to = IpNet::new(to, header.destination_prefix_length).ok()?;
        Some(route)
    }

    pub(super) fn request(&self) -> RouteMessage {
        let mut request = RouteMessage::default();
        request.header.address_family = family(self.to.addr());
        request.header.destination_prefix_length = self.to.prefix_len();
        request.header.table = RouteHeader::RT_TABLE_MAIN;
        request.header.protocol = self.protocol.into();
        let attributes = [
            Some(RouteAttribute::Destination(self.to.addr().into())),
            Some(RouteAttribute::Priority(self.metric)),
            (self.link != 0).then_some(RouteAttribute::Oif(self.link)),
            self.via.map(|via| RouteAttribute::Gateway(via.into())),
            self.source.map(|source| RouteAttribute::PrefSource(source.into())),
        ];
        request.attributes.extend(attributes.into_iter().flatten());
        request
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.via {
            Some(via) => write!(f, "{} via {via}", self.to),
            None => write!(f, "{}", self.to),
        }
    }
}

fn ip(address: RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

impl Netlink {
    pub fn routes(&self) -> io::Result<Vec<Route>> {
        let messages = self.dump(Message::GetRoute(RouteMessage::default()))?;
        Ok(messages.into_iter().filter_map(Route::read).collect())
    }

    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let mut request = route.request();
        request.header.kind = RouteType::Unicast;
        request.header.scope = if route.via.is_some() { RouteScope::Universe } else { RouteScope::Link };
        request.header.flags.set(RouteFlags::Onlink, route.onlink);
        self.change(Message::NewRoute(request), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        let mut request = route.request();
        // In a deletion this scope matches any.
        request.header.scope = RouteScope::NoWhere;
        self.delete(Message::DelRoute(request))
    }
}
