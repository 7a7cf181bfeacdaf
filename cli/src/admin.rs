//! Calling the master on this host.

use std::{io, path::Path};

use anyhow::{Result, anyhow};
use futures::{Stream, stream};
use saltern_api::{Call, Client, Request};
use saltern_wire::job::Event;
use serde::de::DeserializeOwned;

use crate::{output::usage, paths};

/// Runs a command's asynchronous part.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub async fn ask<T: DeserializeOwned>(request: Request) -> Result<T> {
    call(request).await?.receive().await.map_err(explain)
}

/// The events of the job that `request` starts or names.
pub async fn job(request: Request) -> Result<impl Stream<Item = Result<Event>>> {
    answers::<Event>(request).await
}

/// The last answer says that it is the last.
pub async fn answers<T: DeserializeOwned>(request: Request) -> Result<impl Stream<Item = Result<T>>> {
    let client = call(request).await?;
    Ok(stream::unfold(client, |mut client| async { Some((client.receive().await.map_err(explain), client)) }))
}

async fn call(request: Request) -> Result<Client> {
    let mut client =
        Client::connect(Path::new(paths::ADMIN_SOCKET)).await.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!("only root may use the master: run this with sudo"),
            _ if Path::new(paths::UNITS).join("saltern-master.service").exists() => {
                anyhow!("the master is not running: see `systemctl status saltern-master`")
            }
            _ => anyhow!("there is no master on this host: run this on a node with the master role"),
        })?;
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    client.send(&Call { user: user.unwrap_or_else(|| "root".into()), request }).await?;
    Ok(client)
}

fn explain(error: saltern_wire::Error) -> anyhow::Error {
    match error {
        saltern_wire::Error::Refused(refusal) if refusal.usage => usage(refusal),
        saltern_wire::Error::Lost(_) => {
            anyhow!("the master stopped: once it is back, run this again to finish")
        }
        other => other.into(),
    }
}
