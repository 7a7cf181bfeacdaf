//! Both ends of an echo, over TCP and UDP.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use saltern_wire::dial::Miss;
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    sync::Semaphore,
    time::timeout,
};

const WORD: [u8; 8] = *b"saltern\n";
const LARGEST_PACKET: u32 = 65_535;
const SMALL_PACKET: u32 = 100;
/// What common tunnels take off a packet, and common MTUs.
const OVERHEADS: [u32; 7] = [8, 20, 40, 50, 70, 80, 100];
const USUAL_MTUS: [u32; 7] = [1500, 1450, 1400, 1350, 1280, 1000, 576];
/// A NodePort leads here, so strangers may connect.
static CONNECTIONS: Semaphore = Semaphore::const_new(256);
const SILENT_CLIENT: Duration = Duration::from_secs(5);

pub struct Server {
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Server {
    /// In both families. `None` if the port is taken.
    pub fn bind(port: u16) -> io::Result<Option<Self>> {
        let bind = |kind| {
            let (socket, any) = match Socket::new(Domain::IPV6, kind, None) {
                Ok(socket) => {
                    socket.set_only_v6(false).map(|()| (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED)))?
                }
                Err(_) => (Socket::new(Domain::IPV4, kind, None)?, Ipv4Addr::UNSPECIFIED.into()),
            };
            socket.set_nonblocking(true)?;
            socket.bind(&SocketAddr::new(any, port).into()).map(|()| socket)
        };
        let tcp = match bind(Type::STREAM) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(None),
            bound => bound?,
        };
        tcp.listen(256)?;
        let udp = UdpSocket::from_std(bind(Type::DGRAM)?.into())?;
        Ok(Some(Self { tcp: TcpListener::from_std(tcp.into())?, udp }))
    }

    pub async fn serve(self) {
        let mut packet = vec![0; LARGEST_PACKET as usize];
        loop {
            tokio::select! {
                accepted = self.tcp.accept() => if let (Ok((stream, _)), Ok(place)) = (accepted, CONNECTIONS.try_acquire()) {
                    tokio::spawn(async move { (timeout(SILENT_CLIENT, send_back(stream)).await, drop(place)) });
                },
                received = self.udp.recv_from(&mut packet) => if let Ok((length, from)) = received {
                    let _ = self.udp.send_to(&packet[..length], from).await;
                },
            }
        }
    }
}

async fn send_back(mut stream: TcpStream) -> io::Result<()> {
    let word = stream.read_u64().await?;
    stream.write_u64(word).await
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> Result<T, Miss> {
    timeout(patience, work)
        .await
        .map_err(|_| Miss::Silence)?
        .map_err(|error| Miss::Error(error.kind().to_string()))
}

pub async fn connect(to: SocketAddr, patience: Duration) -> Result<TcpStream, Miss> {
    within(patience, TcpStream::connect(to)).await
}

pub async fn over_tcp(to: SocketAddr, patience: Duration) -> Result<(), Miss> {
    let (mut stream, mut answer) = (connect(to, patience).await?, [0; WORD.len()]);
    within(patience, stream.write_all(&WORD)).await?;
    within(patience, stream.read_exact(&mut answer)).await?;
    if answer == WORD { Ok(()) } else { Err(Miss::Error("another program answers".into())) }
}

/// TCP would not do: its segments are merged on the way, and may pass where a packet of their size would not.
pub async fn over_udp(to: SocketAddr, mtu: u32, patience: Duration) -> Result<(), Miss> {
    let mtu = mtu.min(LARGEST_PACKET);
    if packet(to, mtu, patience).await.is_ok() {
        return Ok(());
    }
    let smaller = OVERHEADS.map(|overhead| mtu.saturating_sub(overhead)).into_iter().chain(USUAL_MTUS);
    let sizes = smaller.chain([mtu, SMALL_PACKET]).filter(|size| (SMALL_PACKET..=mtu).contains(size));
    let tries = sizes.map(|size| async move { packet(to, size, patience).await.ok().map(|()| size) });
    match futures::future::join_all(tries).await.into_iter().flatten().max() {
        None => Err(Miss::NoUdp),
        Some(largest) if largest < mtu => Err(Miss::TooLarge { mtu, largest }),
        Some(_) => Ok(()),
    }
}

async fn packet(to: SocketAddr, size: u32, patience: Duration) -> Result<(), Miss> {
    let (any, headers): (IpAddr, _) =
        if to.is_ipv4() { (Ipv4Addr::UNSPECIFIED.into(), 28) } else { (Ipv6Addr::UNSPECIFIED.into(), 48) };
    let exchange = async {
        let (socket, mut payload) =
            (UdpSocket::bind((any, 0)).await?, vec![0; size.saturating_sub(headers) as usize]);
        socket.connect(to).await?;
        socket.send(&payload).await?;
        socket.recv(&mut payload).await.map(drop)
    };
    within(patience, exchange).await
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_millis(500);

    #[tokio::test]
    async fn a_path_that_loses_large_packets_is_told_from_one_that_loses_all() {
        let narrow = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let to = narrow.local_addr().unwrap();
        assert_eq!(over_udp(to, 1500, PATIENCE / 10).await, Err(Miss::NoUdp));
        tokio::spawn(async move {
            let mut packet = [0; 2000];
            while let Ok((length, from)) = narrow.recv_from(&mut packet).await {
                if length + 28 <= 1455 {
                    narrow.send_to(&packet[..length], from).await.unwrap();
                }
            }
        });
        assert_eq!(over_udp(to, 1500, PATIENCE).await, Err(Miss::TooLarge { mtu: 1500, largest: 1450 }));
        assert_eq!(over_udp(to, 1455, PATIENCE).await, Ok(()));
    }

    #[tokio::test]
    async fn a_port_that_accepts_and_sends_nothing_back_is_no_echo() {
        let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_eq!(over_tcp(mute.local_addr().unwrap(), PATIENCE).await, Err(Miss::Silence));
    }
}
