//! A long and lossy link, as a relay of UDP between one agent and its master. Not every kernel has netem.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    net::UdpSocket,
    sync::mpsc,
    time::{Instant, sleep_until},
};

/// Each packet, in either direction, takes `delay`, or is lost with the chance `loss`.
pub async fn relay(socket: UdpSocket, master: SocketAddr, delay: Duration, loss: f64) -> Result<()> {
    let (socket, (sender, mut in_flight)) =
        (Arc::new(socket), mpsc::unbounded_channel::<(_, Vec<u8>, SocketAddr)>());
    let outlet = socket.clone();
    tokio::spawn(async move {
        while let Some((due, packet, to)) = in_flight.recv().await {
            sleep_until(due).await;
            let _ = outlet.send_to(&packet, to).await;
        }
    });
    let (mut buffer, mut agent) = (vec![0; 1 << 16], None);
    loop {
        let (length, from) = socket.recv_from(&mut buffer).await?;
        if from != master {
            agent = Some(from);
        }
        let to = if from == master { agent } else { Some(master) };
        if let Some(to) = to.filter(|_| fastrand::f64() >= loss) {
            sender.send((Instant::now() + delay, buffer[..length].to_vec(), to))?;
        }
    }
}
