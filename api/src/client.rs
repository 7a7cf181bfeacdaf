//! The answers to one call, from the admin socket or from a QUIC stream.

use std::{io, path::Path};

use saltern_wire::{Error, frame};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::UnixStream,
};

use crate::Call;

/// A call in progress.
pub struct Client(pub(crate) Box<dyn AsyncRead + Send + Unpin>);

impl Client {
    /// Makes a call on the admin socket.
    pub async fn call(socket: &Path, call: &Call) -> io::Result<Self> {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(&frame::encode(call).map_err(io::Error::other)?).await?;
        Ok(Self(Box::new(stream)))
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        frame::read_reply(&mut self.0).await
    }
}
