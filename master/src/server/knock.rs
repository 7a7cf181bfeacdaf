//! The master's part of a newcomer's preflight: it connects to the ports on which that machine listens.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use saltern_model::{Expectation, ports};
use saltern_wire::protocol::Knocked;
use tokio::{
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// A lost packet is no closed way.
const TRIES: usize = 10;
const PATIENCE: Duration = Duration::from_millis(500);

/// Only the cluster's own ports are tried. The address is the machine's own word, so it must be the one
/// that the machine speaks from, unless it has a token.
pub async fn knock(expected: &Expectation, listening: &[u16], from: IpAddr, has_token: bool) -> Knocked {
    let address = expected.addresses.first().copied();
    let Some(address) = address.filter(|_| has_token || expected.addresses.contains(&from.to_canonical()))
    else {
        return Knocked::default();
    };
    let ports = expected.ports_for_master().into_iter().filter(|port| listening.contains(port));
    let closed = join_all(ports.map(|port| async move {
        Some((port, reach((address, port).into(), TRIES).await.err()?.to_string()))
    }));
    let needed = expected.peers.iter().filter(|peer| peer.port() != ports::KUBELET);
    let open = join_all(needed.map(|&peer| async move { reach(peer, 1).await.ok().map(|()| peer) }));
    let (closed, open) = tokio::join!(closed, open);
    Knocked {
        closed: closed.into_iter().flatten().collect(),
        open_peers: open.into_iter().flatten().collect(),
    }
}

async fn reach(address: SocketAddr, tries: usize) -> io::Result<()> {
    let once = || async {
        if address.port() != ports::VXLAN {
            return TcpStream::connect(address).await.map(drop);
        }
        let any = if address.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(address).await?;
        socket.send(&[0]).await?;
        socket.recv(&mut [0]).await.map(drop)
    };
    for _ in 0..tries {
        if let Ok(answer) = timeout(PATIENCE, once()).await {
            return answer;
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_is_tried_at_an_address_that_a_stranger_only_claims() {
        let peer = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (own, peers) = (IpAddr::from(Ipv4Addr::LOCALHOST), vec![peer.local_addr().unwrap()]);
        let expected = Expectation { addresses: vec![own], peers: peers.clone(), ..Expectation::default() };
        let elsewhere = IpAddr::from([192, 0, 2, 9]);
        assert!(knock(&expected, &[], elsewhere, false).await.open_peers.is_empty());
        assert_eq!(knock(&expected, &[], elsewhere, true).await.open_peers, peers);

        // A port that is not the cluster's is not tried, and so is not found closed.
        drop(peer);
        let knocked = knock(&expected, &[peers[0].port()], own, false).await;
        assert!(knocked.closed.is_empty() && knocked.open_peers.is_empty());
    }
}
