//! The admin socket: how the command line talks to the master. It is for the master's own user alone.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use saltern_api::Call;
use saltern_wire::{frame, protocol::Reply};
use tokio::net::{UnixListener, UnixStream};

use super::calls::dispatch;
use crate::{
    Master,
    error::{Context, Result, fail},
};

pub fn listen(path: &Path) -> Result<UnixListener> {
    let bind = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if path.exists() {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().context(format_args!("listen on {}", path.display()))
}

pub async fn serve(master: Arc<Master>, listener: UnixListener) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: trying again at once would spin.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let master = master.clone();
        tokio::spawn(async move {
            if let Err(error) =
                async { dispatch(&master, receive(&mut stream).await?, &mut stream).await }.await
            {
                let _ = frame::write(&mut stream, &Reply::<()>::Err(error.into())).await;
            }
        });
    }
}

pub async fn receive(stream: &mut UnixStream) -> Result<Call> {
    if stream.peer_cred().context("identify the caller")?.uid() != nix::unistd::geteuid().as_raw() {
        fail!("only root may use the master: run this with sudo");
    }
    Ok(frame::read(stream, frame::LIMIT).await?)
}
