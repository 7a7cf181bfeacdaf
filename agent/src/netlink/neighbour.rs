use std::{fmt, io, net::IpAddr};

use rtnetlink::{
    packet_core::{NLM_F_CREATE, NLM_F_REPLACE},
    packet_route::{
        AddressFamily,
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState},
    },
};

use super::{
    link::Mac,
    socket::{Message, Netlink, family},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    /// ARP and neighbour discovery: the address has this MAC.
    Resolution,
    /// A VXLAN device's forwarding table: the MAC is behind the tunnel end at this address.
    Forwarding,
}

/// A permanent entry in one of a link's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Neighbour {
    pub table: Table,
    pub address: IpAddr,
    pub mac: Mac,
}

impl Neighbour {
    fn read(message: Message, link: u32, table: Table) -> Option<Self> {
        let Message::NewNeighbour(NeighbourMessage { header, attributes, .. }) = message else { return None };
        if header.ifindex != link || header.state != NeighbourState::Permanent {
            return None;
        }
        let (mut address, mut mac) = (None, None);
        for attribute in attributes {
            match attribute {
                NeighbourAttribute::Destination(destination) => address = ip(destination),
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = Mac::from_bytes(&bytes),
                _ => {}
            }
        }
        Some(Self { table, address: address?, mac: mac? })
    }

    fn request(&self, link: u32) -> NeighbourMessage {
        let mut request = NeighbourMessage::default();
        request.header.ifindex = link;
        request.header.state = NeighbourState::Permanent;
        (request.header.family, request.header.flags) = match self.table {
            Table::Resolution => (family(self.address), NeighbourFlags::empty()),
            Table::Forwarding => (AddressFamily::Bridge, NeighbourFlags::Own),
        };
        request.attributes = vec![
            NeighbourAttribute::Destination(match self.address {
                IpAddr::V4(address) => NeighbourAddress::Inet(address),
                IpAddr::V6(address) => NeighbourAddress::Inet6(address),
            }),
            NeighbourAttribute::LinkLayerAddress(self.mac.0.into()),
        ];
        request
    }
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.table {
            Table::Resolution => write!(f, "{} is {}", self.address, self.mac),
            Table::Forwarding => write!(f, "{} behind {}", self.mac, self.address),
        }
    }
}

fn ip(address: NeighbourAddress) -> Option<IpAddr> {
    match address {
        NeighbourAddress::Inet(address) => Some(address.into()),
        NeighbourAddress::Inet6(address) => Some(address.into()),
        // A forwarding entry does not say its family: only the length tells.
        NeighbourAddress::Other(bytes) => <[u8; 4]>::try_from(&*bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
            .ok(),
        _ => None,
    }
}

impl Netlink {
    pub fn neighbours(&self, link: u32) -> io::Result<Vec<Neighbour>> {
        let mut found = Vec::new();
        for (table, family) in
            [(Table::Resolution, AddressFamily::Unspec), (Table::Forwarding, AddressFamily::Bridge)]
        {
            let mut request = NeighbourMessage::default();
            request.header.family = family;
            let messages = self.dump(Message::GetNeighbour(request))?;
            found.extend(messages.into_iter().filter_map(|message| Neighbour::read(message, link, table)));
        }
        Ok(found)
    }

    pub fn add_neighbour(&self, link: u32, neighbour: &Neighbour) -> io::Result<()> {
        self.change(Message::NewNeighbour(neighbour.request(link)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_neighbour(&self, link: u32, neighbour: &Neighbour) -> io::Result<()> {
        self.delete(Message::DelNeighbour(neighbour.request(link)))
    }
}
