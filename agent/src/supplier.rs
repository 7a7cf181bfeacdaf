//! Blobs and signatures from the master, for resources that run on threads of their own.

use std::io::Write;

use quinn::Connection;
use saltern_model::bundle::Blob;
use saltern_wire::{frame, protocol::Request, quic};
use tokio::runtime::Handle;

use crate::{
    cancel::Cancellation,
    error::{Context, Result},
    host::Supplier,
};

pub struct FromMaster {
    connection: Connection,
    runtime: Handle,
    cancellation: Cancellation,
}

impl FromMaster {
    /// Call it on the runtime that drives the connection.
    pub fn new(connection: Connection) -> Self {
        Self { connection, runtime: Handle::current(), cancellation: Cancellation::NEVER }
    }

    pub fn until(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.cancellation.unless_cancelled(work))?
    }
}

impl Supplier for FromMaster {
    fn fetch(&self, blob: &Blob, offset: u64, sink: &mut dyn Write) -> Result<()> {
        self.wait(async {
            let mut stream =
                quic::open(&self.connection, &Request::Blob { packed: blob.packed, offset }).await?;
            let mut left: u64 = frame::read_reply(&mut stream).await?;
            let mut buffer = vec![0; 256 << 10];
            while left > 0 {
                let wanted = buffer.len().min(left.try_into().unwrap_or(usize::MAX));
                stream.read_exact(&mut buffer[..wanted]).await.context("receive a file from the master")?;
                sink.write_all(&buffer[..wanted]).context("keep a file from the master")?;
                left -= wanted as u64;
            }
            Ok(())
        })
    }

    fn sign(&self, profile: &str, public_key: &[u8]) -> Result<String> {
        let request = Request::Sign { profile: profile.into(), public_key: public_key.into() };
        self.wait(async { Ok(quic::ask(&self.connection, &request).await?) })
    }
}
