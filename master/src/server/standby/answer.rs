//! How the master that serves answers the others' requests.

use std::sync::Arc;

use quinn::SendStream;
use saltern_api::Call;
use saltern_model::{NodeName, Role};
use tokio::io::{AsyncRead, BufReader};

use super::request::PeerRequest;
use crate::{
    Master, blocking,
    error::{Context, Result, fail, refuse},
    images::ImageFiles,
    reply,
    server::calls,
    store::seal,
};

pub async fn answer(
    master: &Arc<Master>,
    caller: &NodeName,
    request: serde_json::Value,
    send: &mut SendStream,
) -> Result<()> {
    if !master.ledger.read().node(caller)?.0.roles.contains(&Role::Master) {
        fail!("{caller} does not have the master role");
    }
    let Some(name) = master.name() else { fail!("bootstrap has not begun") };
    let Ok(request) = serde_json::from_value(request) else {
        fail!("the leader {name} does not understand this: give all masters the same release");
    };
    match request {
        PeerRequest::Status => reply(send, master.store.status(&name)?).await,
        PeerRequest::FirstCopy => {
            let store = master.store.clone();
            let packed = blocking(move || seal::pack(&store.first_copy()?)).await?;
            tracing::info!(node = %caller, "is given a copy of the store");
            send_bytes(send, &packed[..], packed.len() as u64).await
        }
        PeerRequest::Report(problem) => {
            master.standbys.note(caller, problem);
            reply(send, master.bundles.held()).await
        }
        PeerRequest::Bundle(id) => {
            let file =
                tokio::fs::File::open(master.bundles.get(id)?.path()).await.context("read a bundle")?;
            let length = file.metadata().await.context("read a bundle")?.len();
            send_bytes(send, file, length).await
        }
        PeerRequest::ImageFile(packed) => {
            let (file, length) =
                ImageFiles::new(&master.settings.state_dir).open(&packed).context("read an image")?;
            send_bytes(send, tokio::fs::File::from_std(file), length).await
        }
        PeerRequest::Admin(mut call) => {
            if call.request.is_about_this_host() {
                refuse!(
                    "this uses files of the leading master: run it on {name}, or `saltern takeover` here first"
                );
            }
            let call = Call { user: format!("{} on {caller}", call.user), ..*call };
            calls::dispatch(master, call, send).await
        }
    }
}

async fn send_bytes(send: &mut SendStream, bytes: impl AsyncRead + Unpin, length: u64) -> Result<()> {
    reply(send, length).await?;
    tokio::io::copy_buf(&mut BufReader::with_capacity(256 << 10, bytes), send).await.map(drop).context("send")
}
