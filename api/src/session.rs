//! An operator's connection to the master that serves, from any machine.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use quinn::Connection;
use saltern_model::{Digest, Secret};
use saltern_wire::{
    Error, frame,
    quic::{self, Credentials},
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use crate::{Client, Login, Message, Request, Welcome};

const BUFFER: usize = 256 << 10;

/// All that it takes to connect.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The fingerprint of the masters' CA.
    pub ca: Digest,
    pub key: Secret,
    pub certificate: String,
}

pub struct Session {
    connection: Connection,
    pub welcome: Welcome,
}

impl Session {
    /// Uses a token up. The answer has the certificate for the key.
    pub async fn log_in(masters: &[SocketAddr], ca: Digest, login: Login) -> Result<Welcome, Error> {
        let connection = quic::connect(masters, ca, None).await?;
        let welcome = quic::ask(&connection, &Message::Login(login)).await;
        connection.close(0u32.into(), b"");
        welcome
    }

    /// Only the master that serves answers. Its welcome may bring a certificate for the caller to keep.
    pub async fn open(masters: &[SocketAddr], identity: &Identity) -> Result<Self, Error> {
        let greet = async |masters: &[SocketAddr], chain: &str| {
            let credentials = Credentials { chain, key: identity.key.expose() };
            let connection = quic::connect(masters, identity.ca, Some(credentials)).await?;
            Ok::<_, Error>(Self { welcome: quic::ask(&connection, &Message::Greet).await?, connection })
        };
        let first = greet(masters, &identity.certificate).await?;
        let Some(renewed) = &first.welcome.certificate else { return Ok(first) };
        first.close();
        let second = greet(&[first.connection.remote_address()], renewed).await?;
        Ok(Self { welcome: first.welcome, ..second })
    }

    pub async fn call(&self, request: Request) -> Result<Client, Error> {
        Ok(Client(Box::new(quic::open(&self.connection, &Message::Call(request.into())).await?)))
    }

    /// Gives the file's path on the master, for a call on this connection.
    pub async fn upload(
        &self,
        name: &str,
        size: u64,
        bytes: impl AsyncRead + Unpin,
    ) -> Result<PathBuf, Error> {
        let (mut send, mut receive) = self.connection.open_bi().await.map_err(Error::lost)?;
        frame::write(&mut send, &Message::Upload { name: name.into(), size }).await?;
        frame::read_reply::<()>(&mut receive).await?;
        // If the master has stopped reading, its answer says why.
        let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, bytes.take(size)), &mut send).await;
        drop(send);
        frame::read_reply(&mut receive).await
    }

    /// Gives a path on the master for a call to write at.
    pub async fn reserve(&self, name: &str) -> Result<PathBuf, Error> {
        quic::ask(&self.connection, &Message::Reserve { name: name.into() }).await
    }

    pub async fn download(&self, path: &Path, to: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
        let mut answer = quic::open(&self.connection, &Message::Download(path.into())).await?;
        let length: u64 = frame::read_reply(&mut answer).await?;
        let mut bytes = BufReader::with_capacity(BUFFER, answer.take(length));
        if tokio::io::copy_buf(&mut bytes, to).await.map_err(Error::lost)? < length {
            return Err(Error::Lost("it ended in the middle of a file".into()));
        }
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    /// What the master said, if it has closed the connection because the operator was removed.
    pub fn removal(&self) -> Option<String> {
        match self.connection.close_reason()? {
            quinn::ConnectionError::ApplicationClosed(close)
                if close.error_code == saltern_wire::protocol::SHUT_OUT.into() =>
            {
                Some(String::from_utf8_lossy(&close.reason).into_owned())
            }
            _ => None,
        }
    }

    pub fn close(&self) {
        self.connection.close(0u32.into(), b"");
    }
}
