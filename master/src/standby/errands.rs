//! What masters ask of the one that serves. No other node may.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::future::join_all;
use quinn::{Connection, RecvStream, SendStream};
use saltern_bundle::Bundle;
use saltern_model::{Digest, NodeName, Role};
use saltern_wire::{
    frame,
    protocol::{Reply, Request},
    quic,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use super::{
    Identity, apart,
    decide::{Duty, Standing},
    roster::Roster,
    seal,
    shared::FirstCopy,
};
use crate::{
    Master, admin, blocking,
    error::{Context, Result, fail, refuse},
    lock,
    status::Member,
};

/// How long a master that serves may take to say so.
const PROBE: Duration = Duration::from_millis(1500);
/// A standby that has not reported for this long is shown as away.
const SILENCE: Duration = Duration::from_secs(8);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Answered by a [`Standing`].
    Standing,
    /// Answered by a length, and that many bytes of a packed [`FirstCopy`].
    FirstCopy,
    /// What keeps a standby from being ready, if anything. Answered by the ids of the bundles to have.
    Report(Option<String>),
    /// Answered by a length, and that many bytes.
    Bundle(Digest),
    /// Answered as on the admin socket.
    Admin(Box<admin::Call>),
}

/// What each standby last reported, and when.
#[derive(Default)]
pub struct Standbys(Mutex<BTreeMap<NodeName, (Option<String>, Instant)>>);

impl Standbys {
    /// Why the node could not take the lead, if it could not.
    pub fn problem(&self, name: &NodeName) -> Option<String> {
        match lock(&self.0).get(name).filter(|(_, at)| at.elapsed() < SILENCE) {
            Some((problem, _)) => problem.clone(),
            None => Some("it is not in touch: look at `journalctl -u saltern-master` there".into()),
        }
    }
}

/// Each master, with what is amiss with it.
pub fn masters(master: &Master) -> Vec<Member> {
    let names: Vec<_> = master.ledger.read().with_role(Role::Master).map(|(name, _)| name.clone()).collect();
    let own = master.name();
    let own_problem = match master.store.duty() {
        Duty::Caretaking => {
            Some("etcd is down or full, so it serves the plans already released and changes nothing")
        }
        Duty::Alone if names.len() > 1 => Some("it decides alone until etcd answers"),
        Duty::Alone | Duty::Leading => None,
    };
    let member = |name: NodeName| {
        let is_own = own.as_ref() == Some(&name);
        Member {
            problem: if is_own { own_problem.map(Into::into) } else { master.standbys.problem(&name) },
            name,
        }
    };
    names.into_iter().map(member).collect()
}

pub async fn answer(
    master: &Arc<Master>,
    caller: &NodeName,
    errand: serde_json::Value,
    send: &mut SendStream,
) -> Result<()> {
    if !master.ledger.read().node(caller)?.0.roles.contains(&Role::Master) {
        fail!("{caller} does not have the master role");
    }
    let Some(name) = master.name() else { fail!("bootstrap has not begun") };
    let Ok(errand) = serde_json::from_value(errand) else {
        fail!("the leader {name} does not understand this: give all masters the same release");
    };
    match errand {
        Errand::Standing => reply(send, master.store.standing(&name)?).await,
        Errand::FirstCopy => {
            let store = master.store.clone();
            let packed = blocking(move || seal::pack(&store.first_copy()?)).await?;
            tracing::info!(node = %caller, "is given a copy of the store");
            send_bytes(send, &packed[..], packed.len() as u64).await
        }
        Errand::Report(problem) => {
            lock(&master.standbys.0).insert(caller.clone(), (problem, Instant::now()));
            reply(send, held_bundles(&master.settings.state_dir)).await
        }
        Errand::Bundle(id) => {
            let file =
                tokio::fs::File::open(master.bundles.get(id)?.path()).await.context("read a bundle")?;
            let length = file.metadata().await.context("read a bundle")?.len();
            send_bytes(send, file, length).await
        }
        Errand::Admin(call) if call.request.is_about_this_host() => {
            refuse!(
                "this uses files of the leading master: run it on {name}, or `saltern takeover` here first"
            )
        }
        Errand::Admin(call) => {
            let call = admin::Call { user: format!("{} on {caller}", call.user), ..*call };
            admin::dispatch(master, call, send).await
        }
    }
}

async fn reply(send: &mut SendStream, answer: impl Serialize) -> Result<()> {
    Ok(frame::write(send, &Reply::Ok(answer)).await?)
}

async fn send_bytes(send: &mut SendStream, bytes: impl AsyncRead + Unpin, length: u64) -> Result<()> {
    reply(send, length).await?;
    tokio::io::copy_buf(&mut BufReader::with_capacity(256 << 10, bytes), send).await.map(drop).context("send")
}

pub async fn open(connection: &Connection, errand: &Errand) -> Result<RecvStream> {
    let errand = serde_json::to_value(errand).context("write a request")?;
    Ok(quic::open(connection, &Request::Master(errand)).await?)
}

pub async fn ask<T: DeserializeOwned>(connection: &Connection, errand: &Errand) -> Result<T> {
    Ok(frame::read_reply(&mut open(connection, errand).await?).await?)
}

async fn download(
    connection: &Connection,
    errand: &Errand,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut answer = open(connection, errand).await?;
    let length: u64 = frame::read_reply(&mut answer).await?;
    let mut bytes = BufReader::with_capacity(256 << 10, answer.take(length));
    if tokio::io::copy_buf(&mut bytes, to).await.context("copy from the leader")? < length {
        fail!("the leader stopped in the middle of a copy");
    }
    Ok(())
}

pub async fn first_copy(identity: &Identity) -> Result<FirstCopy> {
    let mut packed = Vec::new();
    download(&identity.connect(&identity.masters).await?, &Errand::FirstCopy, &mut packed).await?;
    seal::unpack(&packed)
}

pub fn held_bundles(state_dir: &Path) -> Vec<Digest> {
    let files = fs::read_dir(state_dir.join("bundles")).into_iter().flatten().flatten();
    files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".tar")?.parse().ok()).collect()
}

/// The bundle appears whole and verified, or not at all.
pub async fn fetch_bundle(connection: &Connection, state_dir: &Path, id: Digest) -> Result<()> {
    let directory = state_dir.join("bundles");
    let (draft, path) = (directory.join("incoming"), directory.join(format!("{id}.tar")));
    let doing = format!("copy a bundle into {}", directory.display());
    if !directory.exists() {
        fs::create_dir(&directory).context(&doing)?;
    }
    let mut file = tokio::fs::File::create(&draft).await.context(&doing)?;
    download(connection, &Errand::Bundle(id), &mut file).await?;
    file.sync_all().await.context(&doing)?;
    blocking(move || {
        let bundle = Bundle::open(&draft)?;
        if bundle.id() != id {
            fail!("the leader's bundle {} is not what its name says", id.short());
        }
        bundle.verify()?;
        fs::rename(&draft, path).context(doing)
    })
    .await
}

/// The other masters that serve. This blocks.
pub fn rivals(identity: &Identity, roster: &Roster) -> Result<Vec<Standing>> {
    let mut others = roster.masters.clone();
    others.remove(&identity.name);
    let probes: Vec<_> = others.into_values().map(|addresses| probe(identity.clone(), addresses)).collect();
    apart(async { Ok(join_all(probes).await.into_iter().flatten().collect()) })
}

/// The master that serves, going by the table of peers rather than by this copy. This blocks.
pub fn serving(identity: &Identity) -> Result<Option<Standing>> {
    let probe = probe(identity.clone(), identity.masters.clone());
    apart(async { Ok(probe.await) })
}

async fn probe(identity: Identity, addresses: Vec<SocketAddr>) -> Option<Standing> {
    let standing = async { ask(&identity.connect(&addresses).await?, &Errand::Standing).await };
    tokio::time::timeout(PROBE, standing).await.ok()?.ok()
}

/// Whether another master answers at all, even one that no longer knows this node. This blocks.
pub fn is_anyone_serving(identity: &Identity) -> Result<bool> {
    let identity = identity.clone();
    apart(async move {
        Ok(matches!(tokio::time::timeout(PROBE, identity.connect(&identity.masters)).await, Ok(Ok(_))))
    })
}
