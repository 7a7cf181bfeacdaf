//! A call over the master's admin socket.

use std::path::Path;

use saltern_wire::{Error, frame};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::Call;

/// A call in progress.
pub struct Client(UnixStream);

impl Client {
    pub async fn connect(socket: &Path) -> std::io::Result<Self> {
        UnixStream::connect(socket).await.map(Self)
    }

    pub async fn send(&mut self, call: &Call) -> Result<(), Error> {
        frame::write(&mut self.0, call).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        frame::read_reply(&mut self.0).await
    }
}
