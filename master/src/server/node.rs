//! What an enrolled node may ask for.

use std::{
    io::{Seek, SeekFrom},
    sync::Arc,
    time::Duration,
};

use quinn::{Connection, SendStream, VarInt};
use saltern_api::Stage;
use saltern_model::{Digest, Facts, Generation, NodeName, Role, State};
use saltern_wire::{
    frame,
    job::Event,
    now,
    protocol::{Order, Reply, Request},
    quic,
};
use tokio::io::{AsyncReadExt, BufReader};

use super::{enroll, standby::answer};
use crate::{
    Error, Master,
    clients::{agents::Agent, connections::Registration},
    controllers::drift,
    error::{Context, Result, fail},
    images::ImageFiles,
    jobs,
    pki::leaves,
    reply, rollback,
};

/// For each node of the cluster, how long changes to the table of peers gather after one has been
/// sent. Each batch costs the master a packet for every node, and each node a look at all its routes.
const GATHERING: Duration = Duration::from_micros(200);

/// A connection that has proved to be an enrolled node's.
#[derive(Clone)]
pub struct Caller {
    master: Arc<Master>,
    pub connection: Connection,
    pub name: NodeName,
    key: Digest,
    /// Whether its certificate was valid when it connected.
    in_date: bool,
}

impl Caller {
    /// `None` for a peer that is no node.
    pub fn identify(master: &Arc<Master>, connection: &Connection) -> Option<Self> {
        let certificate = quic::peer_certificate(connection)?;
        let in_date = certificate.is_valid(now());
        let (name, key) = (certificate.common_name.parse().ok()?, Digest::of(certificate.public_key));
        let caller = Self { master: master.clone(), connection: connection.clone(), name, key, in_date };
        caller.check().is_ok().then_some(caller)
    }

    /// Asked on every request, so that a removal shuts out connections that are already open.
    fn check(&self) -> Result<()> {
        let state = self.master.ledger.read();
        let known = state
            .records
            .get(&self.name)
            .filter(|record| record.key == self.key && record.stage != Stage::Revoked);
        known.map(drop).ok_or(Error::NotEnrolled)
    }

    pub fn is_master(&self) -> bool {
        self.master.ledger.read().node(&self.name).is_ok_and(|(entry, _)| entry.roles.contains(&Role::Master))
    }

    pub async fn serve(self, registration: Registration) {
        self.connection.set_max_concurrent_bi_streams(VarInt::from_u32(32));
        self.connection.set_receive_window(VarInt::from_u32(8 << 20));
        while let Ok((mut send, mut receive)) = self.connection.accept_bi().await {
            registration.pace().await;
            let caller = self.clone();
            let limit = if self.is_master() { frame::LIMIT } else { frame::REQUEST_LIMIT };
            tokio::spawn(async move {
                let answered =
                    async { caller.answer(frame::read(&mut receive, limit).await?, &mut send).await };
                if let Err(error) = answered.await {
                    tracing::debug!(node = %caller.name, "a request ended: {error}");
                    let _ = frame::write(&mut send, &Reply::<()>::Err(error.into())).await;
                }
            });
        }
    }

    async fn answer(&self, request: Request, send: &mut SendStream) -> Result<()> {
        self.check()?;
        if !self.in_date && !matches!(request, Request::Identity { .. } | Request::EtcdMembership) {
            fail!("this node's identity is out of date: its agent renews it when it connects");
        }
        match request {
            Request::Enroll(_) => fail!("this machine is enrolled already, as {}", self.name),
            Request::Hello { facts, version, kept, peers } => {
                let serial = Box::pin(self.hello(facts, version, kept, peers, send)).await?;
                self.tell_of_peers(serial, send).await
            }
            Request::EtcdMembership => {
                reply(send, &jobs::restore::standing(&self.master.ledger, &self.name)?).await
            }
            Request::Join => self.follow_join(send).await,
            Request::PutBack => {
                jobs::adopt::abandon(&self.master.services, &self.name).await?;
                self.follow_join(send).await
            }
            Request::Sign { profile, public_key } => {
                reply(send, &leaves::sign(&self.master.ledger, &self.name, &profile, &public_key)?).await
            }
            Request::Identity { certificate } => {
                reply(send, &leaves::identity(&self.master.ledger, &self.name, &certificate)?).await
            }
            Request::Blob { packed, offset } => self.send_blob(packed, offset, send).await,
            Request::Master(request) => answer::answer(&self.master, &self.name, request, send).await,
            Request::Tell(run) => {
                reply(send, &drift::hear(&self.master.services, &self.name, run).await?).await
            }
        }
    }

    /// Returns the serial of the table of peers that the node then has.
    async fn hello(
        &self,
        facts: Facts,
        version: String,
        kept: Option<Generation>,
        peers: Vec<u64>,
        send: &mut SendStream,
    ) -> Result<u64> {
        let master = &self.master;
        facts.check().map_err(|error| Error::Failed(error.0))?;
        if master.agents.get(&self.name).is_some()
            && enroll::is_copy(master.ledger.read().node(&self.name)?.0, &facts)
        {
            return Err(enroll::copied(&self.name));
        }
        master.ledger.note_facts(&self.name, facts).await?;
        let mut news = master.ledger.read().peers.lacking(&peers);
        send.write_all_chunks(&mut news.frames).await.map_err(saltern_wire::Error::lost)?;
        let version = version.chars().filter(|c| Facts::allows(*c)).take(32).collect();
        // The node chose how long that took, and its name may be another machine's by now.
        self.check()?;
        let ahead_in = rollback::note_kept(&master.ledger, &self.name, kept)?;
        let agent = Agent { name: self.name.clone(), version, connection: self.connection.clone(), ahead_in };
        let (stage, released) =
            master.ledger.read().node(&self.name).map(|(_, record)| (record.stage, record.released))?;
        if let Some((generation, _)) =
            released.filter(|(generation, _)| kept < Some(*generation) && ahead_in.is_none())
            && let Some(release) = master.ledger.release(&self.name)?
        {
            agent.ask::<()>(&Order::Keep { plan: release.plan, generation }).await?;
        }
        master.agents.arrive(agent);
        tracing::info!(node = %self.name, "connected");
        if stage == Stage::Joining {
            jobs::join::start(&master.services, &self.name)?;
        }
        Ok(news.serial)
    }

    async fn tell_of_peers(&self, mut serial: u64, send: &mut SendStream) -> Result<()> {
        let ledger = &self.master.ledger;
        let mut changes = ledger.watch_peers();
        loop {
            while ledger.read().peers_serial == serial {
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = self.connection.closed() => return Ok(()),
                }
            }
            self.check()?;
            let mut news = ledger.read().peers.since(serial);
            send.write_all_chunks(&mut news.frames).await.map_err(saltern_wire::Error::lost)?;
            serial = news.serial;
            let nodes = u32::try_from(ledger.read().records.len()).unwrap_or(u32::MAX);
            tokio::time::sleep(GATHERING * nodes).await;
        }
    }

    async fn follow_join(&self, send: &mut SendStream) -> Result<()> {
        let mut events = jobs::join::start(&self.master.services, &self.name)?.follow();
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
        // Every node gets every added image.
        let is_of_image = self.master.ledger.read().images.files().contains(&packed);
        if !is_of_image
            && !self.master.bundles.is_offered(&packed)
            && !self
                .master
                .ledger
                .release(&self.name)?
                .is_some_and(|release| release.plan.states.iter().any(names_it))
        {
            fail!("the plan released to {} has no such file: run highstate", self.name);
        }
        let lost = |error| Error::Failed(format!("the master has lost a part of it ({error}): add it again"));
        let (mut file, length) = match is_of_image {
            true => ImageFiles::new(&self.master.settings.state_dir).open(&packed).map_err(lost)?,
            false => self.master.bundles.blob(&packed)?,
        };
        let offset = offset.min(length);
        file.seek(SeekFrom::Current(offset.cast_signed())).context("read the bundle")?;
        reply(send, &(length - offset)).await?;
        let mut rest =
            BufReader::with_capacity(256 << 10, tokio::fs::File::from_std(file).take(length - offset));
        tokio::io::copy_buf(&mut rest, send).await.map(drop).context("send a file of the bundle")
    }
}
