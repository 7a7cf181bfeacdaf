use std::{
    fmt, io,
    net::IpAddr,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::errno::Errno;
use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL},
    packet_route::link::{
        InfoData, InfoKind, InfoVeth, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
    },
};

use super::socket::{Message, Netlink};

/// The bridge that pods hang off. The CNI plugin makes it.
pub const BRIDGE: &str = "saltern0";
/// The device that carries pod traffic with `cni: vxlan`.
pub const VXLAN: &str = "saltern-vx";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// `None` on links that are not Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
    pub up: bool,
    pub loopback: bool,
    /// Present on VXLAN devices.
    pub tunnel: Option<Tunnel>,
}

/// What cannot be changed on a VXLAN device without making it anew.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tunnel {
    pub id: u32,
    pub port: u16,
    pub local: Option<IpAddr>,
}

impl Link {
    pub fn is_ours(&self) -> bool {
        self.name == BRIDGE || self.name == VXLAN
    }

    /// Whether saltern or another CNI made it. Only names tell: a node's own NIC may be a veth too.
    pub fn serves_pods(&self) -> bool {
        const PREFIXES: &str = "veth cni flannel cali tunl0 vxlan.calico vxlan-v6.calico wireguard.cali \
             wg-v6.cali cilium_ lxc kube- nodelocaldns weave antrea- ovn-k8s genev_sys vxlan_sys";
        self.is_ours() || PREFIXES.split(' ').any(|prefix| self.name.starts_with(prefix))
    }

    pub(super) fn read(message: Message) -> Option<Self> {
        let Message::NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let mut link = Self {
            index: header.index,
            up: header.flags.contains(LinkFlags::Up),
            loopback: header.flags.contains(LinkFlags::Loopback),
            ..Self::default()
        };
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(bytes) => link.mac = Mac::from_bytes(&bytes),
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::LinkInfo(info) => link.tunnel = info.iter().find_map(Tunnel::read),
                _ => {}
            }
        }
        Some(link)
    }
}

impl Tunnel {
    fn read(info: &LinkInfo) -> Option<Self> {
        let LinkInfo::Data(InfoData::Vxlan(settings)) = info else { return None };
        let mut tunnel = Self::default();
        for setting in settings {
            match *setting {
                InfoVxlan::Id(id) => tunnel.id = id,
                InfoVxlan::Port(port) => tunnel.port = port,
                InfoVxlan::Local(address) => tunnel.local = Some(address.into()),
                InfoVxlan::Local6(address) => tunnel.local = Some(address.into()),
                _ => {}
            }
        }
        Some(tunnel)
    }
}

impl Netlink {
    pub fn links(&self) -> io::Result<Vec<Link>> {
        Ok(self.dump(Message::GetLink(LinkMessage::default()))?.into_iter().filter_map(Link::read).collect())
    }

    pub fn link(&self, name: &str) -> io::Result<Option<Link>> {
        let mut request = LinkMessage::default();
        request.attributes.push(LinkAttribute::IfName(name.into()));
        match self.exchange(Message::GetLink(request), NLM_F_ACK) {
            Err(error) if error.raw_os_error() == Some(Errno::ENODEV as i32) => Ok(None),
            answer => Ok(answer?.into_iter().flatten().find_map(Link::read)),
        }
    }

    /// Makes a VXLAN device that learns nothing: it sends only where its forwarding table says.
    pub fn add_vxlan(&self, name: &str, mac: Mac, tunnel: Tunnel) -> io::Result<()> {
        let mut settings =
            vec![InfoVxlan::Id(tunnel.id), InfoVxlan::Port(tunnel.port), InfoVxlan::Learning(false)];
        settings.extend(tunnel.local.map(|local| match local {
            IpAddr::V4(address) => InfoVxlan::Local(address),
            IpAddr::V6(address) => InfoVxlan::Local6(address),
        }));
        let mut request = LinkMessage::default();
        request.attributes = vec![
            LinkAttribute::IfName(name.into()),
            // Given at birth, so that udev does not replace it with one of its own.
            LinkAttribute::Address(mac.0.into()),
            LinkAttribute::LinkInfo(vec![
                LinkInfo::Kind(InfoKind::Vxlan),
                LinkInfo::Data(InfoData::Vxlan(settings)),
            ]),
        ];
        self.change(Message::NewLink(request), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn add_bridge(&self, name: &str) -> io::Result<()> {
        let mut request = LinkMessage::default();
        request.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]),
        ];
        self.change(Message::NewLink(request), NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Makes a pair of links: `name` on a bridge, and `peer` in another network namespace.
    pub fn add_veth(&self, name: &str, bridge: u32, peer: &str, namespace: BorrowedFd) -> io::Result<()> {
        let (mut request, mut other) = (LinkMessage::default(), LinkMessage::default());
        other.attributes =
            vec![LinkAttribute::IfName(peer.into()), LinkAttribute::NetNsFd(namespace.as_raw_fd())];
        let pair =
            vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(other)))];
        request.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::Controller(bridge),
            LinkAttribute::LinkInfo(pair),
        ];
        self.change(Message::NewLink(request), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn bring_up(&self, link: u32, mtu: u32) -> io::Result<()> {
        let mut request = LinkMessage::default();
        request.header.index = link;
        request.header.flags = LinkFlags::Up;
        request.header.change_mask = LinkFlags::Up;
        request.attributes.push(LinkAttribute::Mtu(mtu));
        self.change(Message::SetLink(request), 0)
    }

    pub fn delete_link(&self, link: u32) -> io::Result<()> {
        let mut request = LinkMessage::default();
        request.header.index = link;
        self.delete(Message::DelLink(request))
    }
}
