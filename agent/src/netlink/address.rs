use std::{io, net::IpAddr};

use ipnet::IpNet;
use rtnetlink::{
    packet_core::{NLM_F_CREATE, NLM_F_REPLACE},
    packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo},
};

use super::socket::{Message, Netlink, family};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Address {
    pub link: u32,
    pub cidr: IpNet,
    /// Duplicate address detection has not passed.
    pub tentative: bool,
    /// Duplicate address detection found another machine with it.
    pub duplicate: bool,
    /// An IPv6 privacy address.
    pub temporary: bool,
    /// As [`Netlink::lease_address`] leaves it: alone in its subnet, deprecated and about to expire.
    pub floating: bool,
}

impl Address {
    /// The seconds that a floating address lasts unless it is renewed.
    pub const FLOATING_LIFETIME: u32 = 5;

    /// Whether other machines could know the node by it.
    pub fn is_stable(&self) -> bool {
        let link_local = match self.cidr.addr() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        !(link_local || self.cidr.addr().is_loopback() || self.temporary || self.floating)
    }

    pub(super) fn read(message: Message) -> Option<Self> {
        let Message::NewAddress(AddressMessage { header, attributes, .. }) = message else { return None };
        let (mut local, mut remote, mut fleeting) = (None, None, false);
        for attribute in attributes {
            match attribute {
                AddressAttribute::Local(address) => local = Some(address),
                AddressAttribute::Address(address) => remote = Some(address),
                AddressAttribute::CacheInfo(life) => {
                    fleeting = life.ifa_preferred == 0 && life.ifa_valid <= Self::FLOATING_LIFETIME;
                }
                _ => {}
            }
        }
        // The two differ only on point-to-point links, and IPv6 otherwise gives just the second.
        let cidr = IpNet::new(local.or(remote)?, header.prefix_len).ok()?;
        Some(Self {
            link: header.index,
            cidr,
            tentative: header.flags.contains(AddressHeaderFlags::Tentative),
            duplicate: header.flags.contains(AddressHeaderFlags::Dadfailed),
            // IPv6 reuses the bit that means "secondary" in IPv4.
            temporary: cidr.addr().is_ipv6() && header.flags.contains(AddressHeaderFlags::Secondary),
            floating: fleeting && cidr.prefix_len() == cidr.max_prefix_len(),
        })
    }
}

impl Netlink {
    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        let messages = self.dump(Message::GetAddress(AddressMessage::default()))?;
        Ok(messages.into_iter().filter_map(Address::read).collect())
    }

    /// Adds an address that can be used at once.
    pub fn add_address(&self, link: u32, cidr: IpNet) -> io::Result<()> {
        self.change(Message::NewAddress(request(link, cidr)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Adds or renews a floating address. It is never chosen as a source: IPv6 avoids a deprecated
    /// address, and IPv4 one whose subnet does not hold the next hop.
    pub fn lease_address(&self, link: u32, address: IpAddr) -> io::Result<()> {
        let mut life = CacheInfo::default();
        life.ifa_valid = Address::FLOATING_LIFETIME;
        let mut request = request(link, address.into());
        request.attributes.push(AddressAttribute::CacheInfo(life));
        self.change(Message::NewAddress(request), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_address(&self, link: u32, cidr: IpNet) -> io::Result<()> {
        self.delete(Message::DelAddress(request(link, cidr)))
    }
}

fn request(link: u32, cidr: IpNet) -> AddressMessage {
    let mut request = AddressMessage::default();
    request.header.family = family(cidr.addr());
    request.header.index = link;
    request.header.prefix_len = cidr.prefix_len();
    if cidr.addr().is_ipv6() {
        request.header.flags = AddressHeaderFlags::Nodad;
    }
    request.attributes = vec![AddressAttribute::Local(cidr.addr()), AddressAttribute::Address(cidr.addr())];
    request
}
