//! One API server, and the probe that keeps its health current.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use reqwest::StatusCode;
use saltern_wire::https::cause;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::client::Credentials;

/// A dead machine is noticed within the sum of these three, at the usual pace.
const PROBE_EVERY: Duration = Duration::from_secs(1);
const SUSPECT_AFTER: Duration = Duration::from_millis(600);
/// Long enough for the kernel to send a lost SYN again.
const CONNECT_WITHIN: Duration = Duration::from_millis(1400);
const PROBE_EAGERLY: Duration = Duration::from_millis(100);
/// A machine that loses power and is back between two probes has forgotten its connections. A watch only
/// listens, so it would not find out.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(5)).with_interval(Duration::from_secs(5));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Ready,
    /// It takes connections, but is not ready or is slow to say so.
    Live,
    /// Nothing listens, or the server is shutting down. It may still be finishing requests.
    Closed,
    /// Its machine does not answer.
    Dead,
}

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub health: Health,
    pub since: Instant,
}

pub struct Backend {
    pub address: SocketAddr,
    pub status: watch::Sender<Status>,
}

/// What the probes and the connections that wait for them tell each other.
#[derive(Default)]
pub struct Signals {
    /// Marked whenever a backend's health, or the list of them, changes.
    pub news: watch::Sender<()>,
    /// Each connection that is being held subscribes, and so hurries the probes.
    pub held: watch::Sender<()>,
    /// Multiplies the pauses between probes.
    pub pace: AtomicU8,
}

impl Backend {
    /// It is probed for as long as the pool or a connection has it.
    pub fn watched(address: SocketAddr, credentials: Credentials, signals: Arc<Signals>) -> Arc<Self> {
        let status = watch::Sender::new(Status { health: Health::Closed, since: Instant::now() });
        let backend = Arc::new(Self { address, status });
        tokio::spawn(keep_probing(Arc::downgrade(&backend), credentials, signals));
        backend
    }

    pub fn status(&self) -> Status {
        *self.status.borrow()
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let stream = timeout(CONNECT_WITHIN, TcpStream::connect(self.address)).await??;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(stream)
    }

    async fn probe(&self, credentials: &mut Credentials) -> (Health, String) {
        let ask = async {
            let request = credentials.client()?.get(format!("https://{}/readyz", self.address));
            let response = request.send().await.map_err(|error| cause(&error))?;
            let status = response.status();
            // Read to the end, so that the connection serves the next probe too.
            response.text().await.map(|checks| (status, checks)).map_err(|error| cause(&error))
        };
        // A kernel completes a handshake however busy the server is: that tells slow from dead.
        let vanish = async {
            sleep(SUSPECT_AFTER).await;
            loop {
                match self.connect().await {
                    Ok(_) => sleep(PROBE_EVERY).await,
                    Err(error) => return error,
                }
            }
        };
        let trouble = tokio::select! {
            answer = ask => match answer {
                // With anonymous requests turned off, a refusal is all that a ready server says.
                Ok((StatusCode::OK | StatusCode::UNAUTHORIZED, _)) => return (Health::Ready, "ready".into()),
                Ok((_, checks)) if checks.contains("[-]shutdown") => return (Health::Closed, "stopping".into()),
                Ok((status, _)) => return (Health::Live, format!("not ready: /readyz says {status}")),
                Err(trouble) => trouble,
            },
            error = vanish => return gone(&error),
        };
        self.connect()
            .await
            .map_or_else(|error| gone(&error), |_| (Health::Live, format!("not ready: {trouble}")))
    }
}

fn gone(error: &io::Error) -> (Health, String) {
    match error.kind() {
        io::ErrorKind::ConnectionRefused => (Health::Closed, "not listening".into()),
        _ => (Health::Dead, format!("unreachable: {error}")),
    }
}

async fn keep_probing(backend: Weak<Backend>, mut credentials: Credentials, signals: Arc<Signals>) {
    let mut said = String::new();
    while let Some(backend) = backend.upgrade() {
        let (health, reason) = backend.probe(&mut credentials).await;
        if reason != said {
            tracing::info!("the API server at {} is {reason}", backend.address);
            said = reason;
        }
        if health != backend.status().health {
            backend.status.send_replace(Status { health, since: Instant::now() });
            signals.news.send_replace(());
        }
        drop(backend);
        let pace = u32::from(signals.pace.load(Ordering::Relaxed).max(1));
        if health == Health::Ready {
            sleep(PROBE_EVERY * pace).await;
            continue;
        }
        let due = Instant::now() + PROBE_EVERY * pace;
        sleep(PROBE_EAGERLY * pace).await;
        while signals.held.receiver_count() == 0 && Instant::now() < due {
            sleep(PROBE_EAGERLY).await;
        }
    }
}
