//! What masters ask of the one that serves. No other node may.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use quinn::SendStream;
use saltern_api::{Call, Member};
use saltern_model::{Digest, NodeName, Role};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, BufReader};

use crate::{
    Master, blocking,
    error::{Context, Result, fail, refuse},
    lock, reply,
    server::admin,
    store::{decide::Duty, seal},
};

/// A standby that has not reported for this long is shown as away.
const SILENCE: Duration = Duration::from_secs(8);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Answered by a [`Standing`](super::decide::Standing).
    Standing,
    /// Answered by a length, and that many bytes of a packed [`FirstCopy`](super::shared::FirstCopy).
    FirstCopy,
    /// What keeps a standby from being ready, if anything. Answered by the ids of the bundles to have.
    Report(Option<String>),
    /// Answered by a length, and that many bytes.
    Bundle(Digest),
    /// Answered as on the admin socket.
    Admin(Box<Call>),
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
            reply(send, master.bundles.held()).await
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
            let call = Call { user: format!("{} on {caller}", call.user), ..*call };
            admin::dispatch(master, call, send).await
        }
    }
}

async fn send_bytes(send: &mut SendStream, bytes: impl AsyncRead + Unpin, length: u64) -> Result<()> {
    reply(send, length).await?;
    tokio::io::copy_buf(&mut BufReader::with_capacity(256 << 10, bytes), send).await.map(drop).context("send")
}
