//! A host that `saltern up` has reached, and the orders that it is given.

mod connect;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
pub use connect::{NeedsTerminal, Programs, Ssh};
use saltern_api::hosts::{self, Order, Update};
use saltern_wire::frame;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdin, ChildStdout},
    sync::{Mutex, OwnedMutexGuard, mpsc},
    time::timeout,
};

use crate::{admin, output::usage};

/// For ssh to end, once it has nothing more to do.
const ENDING: Duration = Duration::from_secs(3);

pub struct Host {
    /// As it was when it was reached.
    pub about: hosts::Host,
    /// How far its clock is ahead of this machine's, in seconds.
    pub ahead: i64,
    channel: Arc<Mutex<Channel>>,
}

struct Channel {
    ssh: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// The lines of standard error.
    errors: mpsc::UnboundedReceiver<String>,
    /// The last order's updates have not all been read.
    is_busy: bool,
}

/// What a host says about one order. It takes no other meanwhile.
pub struct Updates(OwnedMutexGuard<Channel>);

impl Host {
    fn new(about: hosts::Host, channel: Channel) -> Self {
        Self { ahead: about.clock - saltern_wire::now(), about, channel: Arc::new(channel.into()) }
    }

    pub async fn send(&self, order: &Order) -> Result<Updates> {
        let mut updates = Updates(self.channel.clone().lock_owned().await);
        while updates.0.is_busy {
            updates.next().await?;
        }
        updates.0.is_busy = true;
        match frame::write(updates.0.input()?, order).await {
            Err(saltern_wire::Error::Lost(_)) => Err(updates.0.lost().await),
            sent => Ok(sent.map(|()| updates)?),
        }
    }

    pub async fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        self.send(order).await?.answer().await
    }

    /// Gives the file's path on the host, where it stays until this is closed.
    pub async fn upload(&self, path: &Path) -> Result<std::path::PathBuf> {
        let unreadable = |error| usage(format_args!("cannot read {}: {error}", path.display()));
        let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
        let found = file.metadata().await.map_err(unreadable)?;
        ensure!(found.is_file(), "{} is not a file", path.display());
        let mut updates = self.send(&Order::Receive { size: found.len() }).await?;
        let mut bytes = BufReader::with_capacity(1 << 20, file.take(found.len()));
        match tokio::io::copy_buf(&mut bytes, updates.0.input()?).await {
            Ok(sent) if sent == found.len() => updates.answer().await,
            _ => Err(updates.0.lost().await.context(format!("cannot send {}", path.display()))),
        }
    }

    /// Returns once the host has removed what it was sent.
    pub async fn close(&self) {
        self.channel.lock().await.last_words().await;
    }
}

impl Updates {
    pub async fn next(&mut self) -> Result<Update> {
        match frame::read(&mut self.0.output, frame::LIMIT).await {
            Ok(update) => {
                self.0.is_busy = !matches!(update, Update::Done(_));
                Ok(update)
            }
            Err(saltern_wire::Error::Lost(_)) => Err(self.0.lost().await),
            Err(other) => Err(other.into()),
        }
    }

    /// The order's answer, or the next event of its job.
    pub async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            let value = match self.next().await? {
                Update::Done(reply) => reply.map_err(|refusal| admin::typed(refusal.into()))?,
                Update::Event(event) => serde_json::to_value(event)?,
                _ => continue,
            };
            return serde_json::from_value(value).context("the host's answer is not understood");
        }
    }
}

impl Channel {
    fn new(mut ssh: Child) -> Result<Self> {
        let (output, error) = ssh.stdout.take().zip(ssh.stderr.take()).context("ssh has no pipes")?;
        let (sender, errors) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut lines = BufReader::new(error).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                let _ = sender.send(String::from_utf8_lossy(&line).replace(char::is_control, ""));
            }
        });
        Ok(Self { input: ssh.stdin.take(), ssh, output: BufReader::new(output), errors, is_busy: false })
    }

    fn input(&mut self) -> Result<&mut ChildStdin> {
        self.input.as_mut().context("the SSH connection has ended")
    }

    /// Ends ssh, and gives what it and the host have complained of.
    async fn last_words(&mut self) -> String {
        self.input = None;
        let _ = timeout(ENDING, self.ssh.wait()).await;
        let mut lines = Vec::new();
        // A shared connection's master may outlive ssh, with the pipe.
        while let Ok(Some(line)) = timeout(ENDING / 30, self.errors.recv()).await {
            lines.extend(
                Some(line).filter(|line| !line.is_empty() && !line.starts_with("Warning: Permanently")),
            );
        }
        if lines.is_empty() { "ssh ended without a word".into() } else { lines.join("\n") }
    }

    async fn lost(&mut self) -> anyhow::Error {
        anyhow!("the SSH connection was lost: {}", self.last_words().await)
    }
}
