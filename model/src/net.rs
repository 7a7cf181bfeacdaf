use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

/// The ports that the parts of a cluster listen on.
pub mod ports {
    pub const MASTER: u16 = 4506;
    pub const API: u16 = 6443;
    /// `saltern-proxy`, on loopback.
    pub const API_PROXY: u16 = 6444;
    pub const ETCD_CLIENT: u16 = 2379;
    pub const ETCD_PEER: u16 = 2380;
    pub const KUBELET: u16 = 10250;
    pub const VXLAN: u16 = 4789;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ipv4 => "IPv4",
            Self::Ipv6 => "IPv6",
        })
    }
}

/// How pod traffic gets from node to node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cni {
    #[default]
    Routed,
    Vxlan,
    None,
}
