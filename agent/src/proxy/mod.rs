//! `saltern-proxy`: this node's load balancer over the API servers, and its part in the VIP.

pub(crate) mod backend;
pub(crate) mod client;
pub(crate) mod pool;
#[cfg(test)]
mod tests;

use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use pool::Pool;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};

use crate::vip;

pub use client::LISTEN;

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
