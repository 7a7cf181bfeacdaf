//! Looking a name up as this node sees it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use tokio::net::UdpSocket;

use crate::error::{Context, Failure, Result};

/// Each try comes from a new port: conntrack would keep sending an old one the way that did not answer.
const TRIES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(500)];

pub async fn on_host(name: &str) -> Result<Vec<IpAddr>> {
    let found = tokio::net::lookup_host((name, 0)).await.context(format_args!("resolve {name}"))?;
    Ok(found.map(|address| address.ip()).collect())
}

pub async fn at(server: SocketAddr, name: &str, ipv6: bool) -> Result<Vec<IpAddr>> {
    let mut question = Message::query();
    let name = Name::from_ascii(format!("{name}.")).context("put a name in a query")?;
    question.add_query(Query::query(name, if ipv6 { RecordType::AAAA } else { RecordType::A }));
    let question = question.to_vec().context("write a query")?;
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    for timeout in TRIES {
        let exchange = async {
            let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, vec![0; 1500]);
            socket.connect(server).await?;
            socket.send(&question).await?;
            let length = socket.recv(&mut answer).await?;
            answer.truncate(length);
            std::io::Result::Ok(answer)
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(answer)) => {
                let answer = Message::from_vec(&answer).context("read the DNS server's answer")?;
                return Ok(answer.answers.iter().filter_map(|record| record.data.ip_addr()).collect());
            }
            Ok(Err(_)) => break,
            Err(_) => {}
        }
    }
    Err(Failure::Failed(format!("no DNS server answers at {}", server.ip())))
}
