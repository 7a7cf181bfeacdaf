//! The QUIC server: who is asking, and what each may ask for.

use std::{
    io::{Seek, SeekFrom},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use quinn::{Connection, Endpoint, Incoming, SendStream, VarInt};
use saltern_model::{
    Digest, Facts, Generation, NodeName, State,
    action::cluster::{Issuer, Profile},
};
use saltern_wire::{
    frame,
    job::Event,
    now,
    protocol::{Order, Refusal, Reply, Request},
    quic::{self, Credentials, MASTER_NAME},
};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, BufReader},
    sync::{Semaphore, broadcast::error::RecvError},
    time::timeout,
};

use crate::{
    Error, Master,
    agents::Agent,
    enroll,
    error::{Context, Result, fail},
    ledger::Stage,
    pki::{self, Keys, leaves},
    standby::errands,
    work,
};

/// Handshakes and strangers at one time. Whoever finds no room is turned away, and tries again.
const MAX_UNKNOWN: usize = 512;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);

pub fn listen(address: SocketAddr, keys: &Keys) -> Result<Endpoint> {
    let profile =
        Profile::server(MASTER_NAME, Issuer::Enrollment, MASTER_NAME, vec![MASTER_NAME.into()], vec![]);
    let leaf = keys.issue(&profile, pki::CA_LIFETIME)?;
    let ca = &keys.enrollment.certificate;
    let credentials = Credentials { chain: &format!("{}{ca}", leaf.certificate), key: leaf.key.expose() };
    let reset_key = Digest::of(format!("stateless reset {}", keys.enrollment.key.expose()));
    Ok(quic::listen(address, ca, credentials, &reset_key.0)?)
}

pub async fn serve(master: Arc<Master>, endpoint: &Endpoint) {
    let unknown = Arc::new(Semaphore::new(MAX_UNKNOWN));
    while let Some(incoming) = endpoint.accept().await {
        if !incoming.remote_address_validated() {
            // Nothing is kept for a peer until it has shown that it can receive.
            let _ = incoming.retry();
        } else if let Ok(room) = unknown.clone().try_acquire_owned() {
            let master = master.clone();
            tokio::spawn(async move {
                let greeted = timeout(STRANGER_TIMEOUT, greet(&master, incoming)).await;
                drop(room);
                if let Ok(Some(caller)) = greeted {
                    caller.serve().await;
                }
            });
        } else {
            incoming.refuse();
        }
    }
}

/// Returns a node that the master knows. A stranger gets one request, and only to enroll.
async fn greet(master: &Arc<Master>, incoming: Incoming) -> Option<Caller> {
    let connection = incoming.await.ok()?;
    let caller = quic::peer_certificate(&connection).and_then(|certificate| {
        let in_date = certificate.is_valid(now());
        let (name, key) = (certificate.common_name.parse().ok()?, Digest::of(certificate.public_key));
        Some(Caller { master: master.clone(), connection: connection.clone(), name, key, in_date })
    });
    if let Some(caller) = caller.filter(|caller| caller.check().is_ok()) {
        return Some(caller);
    }
    let (mut send, mut receive) = connection.accept_bi().await.ok()?;
    let answer = match frame::read(&mut receive, frame::STRANGER_LIMIT).await {
        Ok(Request::Enroll(application)) => enroll::apply(master, &application, connection.remote_address()),
        Ok(_) => Err(Error::NotEnrolled),
        Err(error) => Err(error.into()),
    };
    if let Err(error) = &answer {
        tracing::info!(from = %connection.remote_address(), "refused: {error}");
    }
    frame::write(&mut send, &answer.map_err(Refusal::from)).await.ok()?;
    // Closing first could drop the answer.
    connection.closed().await;
    None
}

/// A connection that has proved to be an enrolled node's.
#[derive(Clone)]
struct Caller {
    master: Arc<Master>,
    connection: Connection,
    name: NodeName,
    key: Digest,
    /// Whether its certificate was valid when it connected.
    in_date: bool,
}

impl Caller {
    /// Asked on every request, so that a removal shuts out connections that are already open.
    fn check(&self) -> Result<()> {
        let state = self.master.ledger.read();
        let known = state
            .records
            .get(&self.name)
            .filter(|record| record.key == self.key && record.stage != Stage::Revoked);
        known.map(drop).ok_or(Error::NotEnrolled)
    }

    async fn serve(self) {
        self.connection.set_max_concurrent_bi_streams(VarInt::from_u32(32));
        self.connection.set_receive_window(VarInt::from_u32(8 << 20));
        while let Ok((mut send, mut receive)) = self.connection.accept_bi().await {
            let caller = self.clone();
            tokio::spawn(async move {
                let answered =
                    async { caller.answer(frame::read(&mut receive, frame::LIMIT).await?, &mut send).await };
                if let Err(error) = answered.await {
                    tracing::debug!(node = %caller.name, "a request ended: {error}");
                    let _ = frame::write(&mut send, &Reply::<()>::Err(error.into())).await;
                }
            });
        }
    }

    async fn answer(&self, request: Request, send: &mut SendStream) -> Result<()> {
        self.check()?;
        if !self.in_date && !matches!(request, Request::Identity { .. } | Request::Standing) {
            fail!("this node's identity is out of date: its agent renews it when it connects");
        }
        match request {
            Request::Enroll(_) => fail!("this machine is enrolled already, as {}", self.name),
            Request::Hello { facts, version, kept } => self.hello(facts, version, kept, send).await,
            Request::Standing => reply(send, &work::restore::standing(&self.master, &self.name)?).await,
            Request::Join => self.follow_join(send).await,
            Request::Sign { profile, public_key } => {
                reply(send, &leaves::sign(&self.master, &self.name, &profile, &public_key)?).await
            }
            Request::Identity { certificate } => {
                reply(send, &leaves::identity(&self.master, &self.name, &certificate)?).await
            }
            Request::Blob { packed, offset } => self.send_blob(packed, offset, send).await,
            Request::Master(errand) => errands::answer(&self.master, &self.name, errand, send).await,
            Request::Tell(run) => reply(send, &work::upkeep::hear(&self.master, &self.name, run)?).await,
        }
    }

    async fn hello(
        &self,
        facts: Facts,
        version: String,
        kept: Option<Generation>,
        send: &mut SendStream,
    ) -> Result<()> {
        let master = &self.master;
        facts.check().map_err(|error| Error::Failed(error.0))?;
        if master.agents.get(&self.name).is_some()
            && enroll::is_copy(master.ledger.read().node(&self.name)?.0, &facts)
        {
            return Err(enroll::copied(&self.name));
        }
        master.ledger.write().update_node(&self.name, |_, record| record.facts = facts)?;
        let (whole, mut updates) = master.ledger.watch_peers();
        reply(send, &whole).await?;
        drop(whole);
        let version = version.chars().filter(|c| Facts::allows(*c)).take(32).collect();
        let agent = Agent { name: self.name.clone(), version, connection: self.connection.clone() };
        let (stage, released) =
            master.ledger.read().node(&self.name).map(|(_, record)| (record.stage, record.released))?;
        if let Some((generation, _)) = released.filter(|(generation, _)| kept < Some(*generation))
            && let Some(release) = master.ledger.release(&self.name)?
        {
            agent.ask::<()>(&Order::Keep { plan: release.plan, generation }).await?;
        }
        master.agents.arrive(agent);
        tracing::info!(node = %self.name, "connected");
        if stage == Stage::Joining {
            work::join::start(master, &self.name)?;
        }
        loop {
            let update = tokio::select! {
                update = updates.recv() => update,
                _ = self.connection.closed() => Err(RecvError::Closed),
            };
            self.check()?;
            match update {
                Ok(update) => reply(send, &update).await?,
                Err(RecvError::Lagged(_)) => {
                    let whole;
                    (whole, updates) = master.ledger.watch_peers();
                    reply(send, &whole).await?;
                }
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }

    async fn follow_join(&self, send: &mut SendStream) -> Result<()> {
        let mut events = work::join::start(&self.master, &self.name)?.follow();
        while let Some(event) = events.next().await {
            let is_anothers = match &event {
                Event::State { node, .. } | Event::Output { node, .. } => *node != self.name,
                Event::Report { of, .. } => of != self.name.as_str(),
                _ => false,
            };
            if !is_anothers {
                reply(send, &event).await?;
            }
        }
        Ok(())
    }

    async fn send_blob(&self, packed: Digest, offset: u64, send: &mut SendStream) -> Result<()> {
        let wanted = packed.to_string();
        let names_it = |state: &State| state.args.get("blob").is_some_and(|blob| blob["packed"] == wanted);
        if !self.master.bundles.is_offered(&packed)
            && !self
                .master
                .ledger
                .release(&self.name)?
                .is_some_and(|release| release.plan.states.iter().any(names_it))
        {
            fail!("the plan released to {} has no such file: run highstate", self.name);
        }
        let (mut file, length) = self.master.bundles.blob(&packed)?;
        let offset = offset.min(length);
        file.seek(SeekFrom::Current(offset.cast_signed())).context("read the bundle")?;
        reply(send, &(length - offset)).await?;
        let mut rest =
            BufReader::with_capacity(256 << 10, tokio::fs::File::from_std(file).take(length - offset));
        tokio::io::copy_buf(&mut rest, send).await.map(drop).context("send a file of the bundle")
    }
}

async fn reply(send: &mut SendStream, answer: &impl Serialize) -> Result<()> {
    Ok(frame::write(send, &Reply::Ok(answer)).await?)
}
