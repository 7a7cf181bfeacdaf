//! A master's side of the [requests](super::request) that it sends to the one that serves.

use std::{net::SocketAddr, time::Duration};

use futures::future::join_all;
use quinn::{Connection, RecvStream};
use saltern_bundle::Bundle;
use saltern_model::Digest;
use saltern_wire::{frame, protocol::Request, quic};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Identity, request::PeerRequest, roster::Roster};
use crate::{
    blocking,
    bundles::Bundles,
    error::{Context, Result, fail},
    images::ImageFiles,
    store::{apart, decide::MasterStatus, replicated::FirstCopy, seal},
};

/// How long a master that serves may take to say so.
const PROBE: Duration = Duration::from_millis(1500);
pub async fn open(connection: &Connection, request: &PeerRequest) -> Result<RecvStream> {
    let request = serde_json::to_value(request).context("write a request")?;
    Ok(quic::open(connection, &Request::Master(request)).await?)
}

pub async fn ask<T: DeserializeOwned>(connection: &Connection, request: &PeerRequest) -> Result<T> {
    Ok(frame::read_reply(&mut open(connection, request).await?).await?)
}

async fn download(
    connection: &Connection,
    request: &PeerRequest,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut answer = open(connection, request).await?;
    let length: u64 = frame::read_reply(&mut answer).await?;
    let mut bytes = BufReader::with_capacity(256 << 10, answer.take(length));
    if tokio::io::copy_buf(&mut bytes, to).await.context("copy from the leader")? < length {
        fail!("the leader stopped in the middle of a copy");
    }
    Ok(())
}

pub async fn first_copy(identity: &Identity) -> Result<FirstCopy> {
    let mut packed = Vec::new();
    download(&identity.connect(&identity.masters).await?, &PeerRequest::FirstCopy, &mut packed).await?;
    seal::unpack(&packed)
}

/// The bundle appears whole and verified, or not at all.
pub async fn fetch_bundle(connection: &Connection, bundles: Bundles, id: Digest) -> Result<()> {
    const DOING: &str = "copy a bundle from the leader";
    let draft = bundles.draft().context(DOING)?;
    let mut file = tokio::fs::File::from_std(draft.reopen().context(DOING)?);
    download(connection, &PeerRequest::Bundle(id), &mut file).await?;
    file.flush().await.context(DOING)?;
    blocking(move || {
        let bundle = Bundle::open(draft.path())?;
        if bundle.id() != id {
            fail!("the leader's bundle {} is not what its name says", id.short());
        }
        bundle.verify()?;
        bundles.keep(Ok(draft), id)
    })
    .await
}

/// Likewise.
pub async fn fetch_image_file(connection: &Connection, files: ImageFiles, packed: Digest) -> Result<()> {
    const DOING: &str = "copy an image from the leader";
    let draft = files.directory().and_then(NamedTempFile::new_in).context(DOING)?;
    let mut file = tokio::fs::File::from_std(draft.reopen().context(DOING)?);
    download(connection, &PeerRequest::ImageFile(packed), &mut file).await?;
    file.flush().await.context(DOING)?;
    blocking(move || {
        if Digest::read(draft.as_file()).context(DOING)? != packed {
            fail!("the leader's copy of an image is damaged: add it again");
        }
        files.keep(&packed, draft).context(DOING)
    })
    .await
}

/// The other masters that serve. This blocks.
pub fn rivals(identity: &Identity, roster: &Roster) -> Result<Vec<MasterStatus>> {
    let mut others = roster.masters.clone();
    others.remove(&identity.name);
    let probes: Vec<_> = others.into_values().map(|addresses| probe(identity.clone(), addresses)).collect();
    apart(async { Ok(join_all(probes).await.into_iter().flatten().collect()) })
}

/// The master that serves, going by the table of peers rather than by this copy. This blocks.
pub fn serving(identity: &Identity) -> Result<Option<MasterStatus>> {
    let probe = probe(identity.clone(), identity.masters.clone());
    apart(async { Ok(probe.await) })
}

async fn probe(identity: Identity, addresses: Vec<SocketAddr>) -> Option<MasterStatus> {
    let standing = async { ask(&identity.connect(&addresses).await?, &PeerRequest::Status).await };
    tokio::time::timeout(PROBE, standing).await.ok()?.ok()
}

/// Whether another master answers at all, even one that no longer knows this node. This blocks.
pub fn is_anyone_serving(identity: &Identity) -> Result<bool> {
    let identity = identity.clone();
    apart(async move {
        Ok(matches!(tokio::time::timeout(PROBE, identity.connect(&identity.masters)).await, Ok(Ok(_))))
    })
}
