//! Stands in for the node's servers while the master tries to reach them.

use std::{
    net::{TcpListener, UdpSocket},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use saltern_model::{Expectation, ports};

/// The ports are free again once it is dropped.
#[derive(Default)]
pub struct Listeners {
    pub ports: Vec<u16>,
    /// The kernel completes a connection that nobody accepts.
    tcp: Vec<TcpListener>,
    echo: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Listeners {
    /// A port that cannot be had is left out: another check names its holder.
    pub fn open(expected: &Expectation) -> Self {
        let mut listeners = Self::default();
        let Some(&address) = expected.addresses.first() else { return listeners };
        for port in expected.ports_for_master() {
            let bound = match port {
                ports::VXLAN => {
                    UdpSocket::bind((address, port)).map(|socket| listeners.echo = Some(echo(socket)))
                }
                _ => TcpListener::bind((address, port)).map(|listener| listeners.tcp.push(listener)),
            };
            listeners.ports.extend(bound.ok().map(|()| port));
        }
        listeners
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.echo.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

fn echo(socket: UdpSocket) -> (mpsc::Sender<()>, JoinHandle<()>) {
    let (running, ended) = mpsc::channel();
    let serve = move || {
        let Ok(()) = socket.set_read_timeout(Some(Duration::from_millis(20))) else { return };
        while ended.try_recv() == Err(mpsc::TryRecvError::Empty) {
            if let Ok((_, from)) = socket.recv_from(&mut [0]) {
                let _ = socket.send_to(&[], from);
            }
        }
    };
    (running, thread::spawn(serve))
}
