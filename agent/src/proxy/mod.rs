//! `saltern-proxy`: this node's load balancer over the API servers, and its part in the VIP.

mod backend;
mod pool;
#[cfg(test)]
mod tests;

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use backend::Health;
pub(crate) use pool::{PACE, Pool};
use saltern_model::ports;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};

use crate::vip;

pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), ports::API_PROXY);
/// This node's own API server.
pub const LOCAL_API: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), ports::API);

#[derive(Debug, Clone, Deserialize)]
pub struct Config {
    /// The file that `network.backends` writes.
    pub backends: PathBuf,
    /// The authorities of the API servers' certificates.
    pub ca: PathBuf,
    #[serde(default)]
    pub vip: Option<vip::Config>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {problem}; run saltern highstate to write it again")]
    Config { path: PathBuf, problem: String },
    #[error("cannot listen on {address}: {error}; `ss -ltnp` shows what holds the port")]
    Listen { address: SocketAddr, error: io::Error },
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unusable = |problem: String| Error::Config { path: path.into(), problem };
        let text = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
        serde_json::from_str(&text).map_err(|error| unusable(error.to_string()))
    }
}

pub struct Proxy {
    config: Config,
    listener: TcpListener,
}

impl Proxy {
    /// From here on connections are taken, even though no API server may be up yet.
    pub async fn bind(config: Config, address: SocketAddr) -> Result<Self, Error> {
        let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen { address, error })?;
        Ok(Self { config, listener })
    }

    /// Serves until `stop`, then hands the VIP on.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let pool = Arc::new(Pool::new(self.config.ca.clone()));
        let until_stopped = async {
            match &self.config.vip {
                Some(vip) => vip::keep(vip, &self.config.ca, &pool, stop).await,
                None => stop.await,
            }
        };
        tokio::select! {
            () = pool.follow(&self.config.backends) => {}
            () = accept(&self.listener, &pool) => {}
            () = until_stopped => {}
        }
    }
}

async fn accept(listener: &TcpListener, pool: &Arc<Pool>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(splice(client, pool.clone()))),
            Err(error) => {
                // Out of descriptors, most likely: some must close before another try can work.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn splice(mut client: TcpStream, pool: Arc<Pool>) {
    let Some((backend, mut server)) = pool.connect().await else { return };
    for stream in [&client, &server] {
        let _ = stream.set_nodelay(true);
    }
    tokio::select! {
        // Either side hanging up is the ordinary end of a connection.
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
        () = pool.abandoned(&backend) => {}
    }
}

/// An HTTPS client that follows its files, so that renewed certificates need no restart.
pub(crate) struct Credentials {
    /// The authorities, then the key and certificate if there are any.
    files: Vec<PathBuf>,
    built: Option<(Vec<String>, reqwest::Client)>,
}

impl Credentials {
    const TIMEOUT: Duration = Duration::from_secs(5);

    pub fn new(ca: &Path, identity: &[&Path]) -> Self {
        Self { files: [ca].iter().chain(identity).map(PathBuf::from).collect(), built: None }
    }

    pub fn client(&mut self) -> Result<reqwest::Client, String> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let texts = self.files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        if let Some((_, client)) = self.built.as_ref().filter(|(built_from, _)| *built_from == texts) {
            return Ok(client.clone());
        }
        let identity = (texts.len() > 1).then(|| texts[1..].join("\n"));
        let client =
            saltern_wire::https::client(&texts[0], identity.as_deref(), Self::TIMEOUT).map_err(|error| {
                format!("cannot use {:?}: {}", self.files, saltern_wire::https::cause(&error))
            })?;
        self.built = Some((texts, client.clone()));
        Ok(client)
    }
}
