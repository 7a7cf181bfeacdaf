//! The master on this host, through its socket.

use std::{env, io, path::Path};

use anyhow::{Result, anyhow};
use saltern_api::{Call, Client, Request};

use crate::paths;

pub fn has_master() -> bool {
    Path::new(paths::UNITS).join("saltern-master.service").exists() || Path::new(paths::ADMIN_SOCKET).exists()
}

pub fn user() -> String {
    ["SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok()).unwrap_or_else(|| "root".into())
}

pub async fn call(request: Request) -> Result<Client> {
    let call = Call { user: user(), request };
    Client::call(Path::new(paths::ADMIN_SOCKET), &call).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow!("only root may use the master: run this with sudo, or use `saltern login`")
        }
        io::ErrorKind::Other => error.into(),
        _ if has_master() => anyhow!("the master is not running: see `systemctl status saltern-master`"),
        _ => anyhow!(
            "there is no master on this host, and this user has not logged in to one: run this on a node with the \
             master role, or run `saltern operator add NAME` there and `saltern login TOKEN` here"
        ),
    })
}

pub fn explain(error: saltern_wire::Error) -> anyhow::Error {
    match error {
        saltern_wire::Error::Lost(_) => {
            anyhow!("the master stopped: once it is back, run this again to finish")
        }
        other => super::typed(other),
    }
}
