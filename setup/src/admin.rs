//! Calling the master that has just been started on this host.

use std::env;

use futures::{Stream, stream};
use saltern_api::{Call, Client, Request};
use saltern_wire::job::Event;
use serde::de::DeserializeOwned;

use crate::{Error, Host, Result, error::fail, paths};

pub async fn ask<T: DeserializeOwned>(host: &impl Host, request: Request) -> Result<T> {
    call(host, request).await?.receive().await.map_err(explain)
}

/// The events of the job that `request` starts.
pub async fn job(host: &impl Host, request: Request) -> Result<impl Stream<Item = Result<Event>>> {
    let client = call(host, request).await?;
    Ok(stream::unfold(client, |mut client| async { Some((client.receive().await.map_err(explain), client)) }))
}

async fn call(host: &impl Host, request: Request) -> Result<Client> {
    let user = env::var("SUDO_USER").or_else(|_| env::var("USER")).unwrap_or_else(|_| "root".into());
    pass_on(host, &Call { user, request }).await
}

pub async fn pass_on(host: &impl Host, call: &Call) -> Result<Client> {
    match Client::call(&host.path(paths::ADMIN_SOCKET), call).await {
        Ok(client) => Ok(client),
        Err(_) => fail!("the master is not running: see `systemctl status saltern-master`"),
    }
}

pub fn explain(error: saltern_wire::Error) -> Error {
    match error {
        saltern_wire::Error::Refused(refusal) if refusal.usage => Error::Usage(refusal.message),
        saltern_wire::Error::Lost(_) => {
            Error::Failed("the master stopped: once it is back, run this again to finish".into())
        }
        other => other.into(),
    }
}
