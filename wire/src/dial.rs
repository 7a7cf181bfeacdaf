//! The traffic that an agent sends for `saltern validate`, from a test pod or from its host.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};

/// Where a test pod sends back what it gets, over TCP and UDP.
pub const ECHO_PORT: u16 = 7007;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dial {
    /// Only opens a TCP connection.
    Connect(SocketAddr),
    /// Has a few bytes sent back over TCP.
    Echo(SocketAddr),
    /// As `Echo`, and then a UDP packet as large as the pod's interface takes.
    FullSize(SocketAddr),
    Resolve {
        server: SocketAddr,
        name: String,
        expected: IpAddr,
    },
}

/// How a [`Dial`] went wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    Silence,
    /// TCP works.
    NoUdp,
    /// Sizes are of whole packets.
    TooLarge {
        mtu: u32,
        largest: u32,
    },
    WrongAnswer(Vec<IpAddr>),
    Error(String),
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Silence => f.write_str("no answer"),
            Self::NoUdp => f.write_str("TCP works, and UDP does not"),
            Self::TooLarge { mtu, largest } => {
                write!(f, "packets of {mtu} bytes are lost, and those of {largest} arrive")
            }
            Self::WrongAnswer(found) if found.is_empty() => f.write_str("the name is not known"),
            Self::WrongAnswer(found) => write!(f, "the answer is {:?}", &found[..found.len().min(4)]),
            Self::Error(error) => write!(f, "{error:.400}"),
        }
    }
}
