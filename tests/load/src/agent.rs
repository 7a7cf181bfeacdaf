//! One agent. On the wire it does all that the real one does; its host is a list of what it was told to be.

use std::{
    collections::HashSet,
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use quinn::{Connection, RecvStream, SendStream};
use rcgen::PublicKeyData;
use saltern_agent::daemon::{Backoff, stagger};
use saltern_model::{
    Changes, Digest, Facts, Generation, Outcome, Plan, Report, State, StateResult, plan::Content,
    report::Progress,
};
use saltern_wire::{
    Token,
    certificate::new_key,
    frame,
    peers::Table,
    protocol::{Admission, Application, Mode, Order, Reply, Request, Running},
    quic::{self, Credentials},
};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use crate::fleet::Shared;

pub struct Agent {
    shared: Arc<Shared>,
    pub facts: Facts,
    master: SocketAddr,
    key: String,
    identity: String,
    /// The public key of its other certificates.
    leaf_key: Vec<u8>,
    host: Mutex<Host>,
    peers_serial: watch::Sender<Option<u64>>,
    /// While true, it takes its plan and says nothing more.
    pub is_stuck: watch::Sender<bool>,
    /// The plan that it applied last.
    pub applied: watch::Sender<Option<Generation>>,
}

pub struct Host {
    pub connection: Option<Connection>,
    /// The fleet's round in which it last connected and got its peers.
    pub round: u64,
    pub peers: Arc<Table>,
    /// From its first greeting until it had the whole table of peers.
    pub first_table: Option<Duration>,
    pub complaint: String,
    /// A hash of each state that holds.
    states: HashSet<u64>,
    /// The digest of its plan, and the frame that reports a run of it.
    kept: Option<(Digest, Bytes)>,
}

/// The address of the machine with this number, in the range that is set aside for benchmarks.
pub fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 1, 0).to_bits() + number)
}

pub fn facts(number: u32) -> Result<Facts> {
    let [.., high, low] = number.to_be_bytes();
    Ok(serde_json::from_value(json!({
        "hostname": format!("load{number}"),
        "fqdn": format!("load{number}.example"),
        "machine_id": format!("{number:032x}"),
        "arch": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": {"id": "debian", "name": "Debian GNU/Linux", "version_id": "13", "codename": "trixie"},
        "kernel_release": "6.12.0",
        "virtualization": "kvm",
        "systemd_version": "257",
        "cpus": 16,
        "memory_mib": 65536,
        "interfaces": [{
            "name": "eth0",
            "mac": format!("02:00:00:01:{high:02x}:{low:02x}"),
            "mtu": 1500,
            "up": true,
            "addresses": [{"cidr": format!("{}/15", address(number))}],
        }],
        "nameservers": ["198.18.0.53"],
    }))?)
}

impl Agent {
    pub async fn enroll(shared: Arc<Shared>, number: u32, token: &Token) -> Result<Arc<Self>> {
        let (key, facts, master) = (new_key()?, facts(number)?, (shared.dial)(number));
        let application = Application {
            proof: Some(token.proof()),
            name: None,
            facts: facts.clone(),
            public_key: key.subject_public_key_info(),
            clock: saltern_wire::now(),
            trial: false,
            listening: Vec::new(),
            kubeadm: None,
        };
        let connection = quic::connect(&[master], shared.ca, None).await?;
        let admission = quic::ask(&connection, &Request::Enroll(application)).await;
        connection.close(0u32.into(), b"");
        let Admission::Granted { certificate: identity, .. } = admission? else {
            bail!("{} was not admitted", facts.hostname)
        };
        let peers = shared.no_peers.clone();
        Ok(Arc::new(Self {
            shared,
            facts,
            master,
            key: key.serialize_pem(),
            identity,
            leaf_key: new_key()?.subject_public_key_info(),
            host: Host {
                connection: None,
                round: 0,
                peers,
                first_table: None,
                complaint: String::new(),
                states: HashSet::new(),
                kept: None,
            }
            .into(),
            peers_serial: watch::Sender::default(),
            is_stuck: watch::Sender::default(),
            applied: watch::Sender::default(),
        }))
    }

    pub fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn connect(&self) -> Result<Connection> {
        let credentials = Credentials { chain: &self.identity, key: &self.key };
        let fellows = self.host().peers.size();
        Ok(quic::connect_among(fellows, &[self.master], self.shared.ca, Some(credentials)).await?)
    }

    pub fn hang_up(&self) {
        if let Some(connection) = self.host().connection.take() {
            connection.close(0u32.into(), b"the agent is stopping");
        }
    }

    /// Never returns.
    pub async fn stay_connected(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            let mut connection = None;
            let Err(failure) = self.session(&mut connection).await;
            let turn = stagger(self.host().peers.size(), connection.and_then(|it| it.close_reason()));
            self.hang_up();
            self.host().complaint = format!("{failure:#}");
            self.peers_serial.send_replace(None);
            let _ = self.shared.is_off.subscribe().wait_for(|is_off| !is_off).await;
            tokio::time::sleep(backoff.after(began.elapsed()) + turn).await;
        }
    }

    async fn session(self: &Arc<Self>, made: &mut Option<Connection>) -> Result<Infallible> {
        let connection = made.insert(self.connect().await?).clone();
        let round = self.shared.round.load(Ordering::SeqCst);
        self.host().connection = Some(connection.clone());
        quic::ask::<Option<String>>(&connection, &Request::Identity { certificate: self.identity.clone() })
            .await?;
        let mut table = self.host().peers.clone();
        let hello = Request::Hello {
            facts: self.facts.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            kept: *self.applied.borrow(),
            peers: table.sums(),
        };
        let greeted = Instant::now();
        let mut updates = quic::open(&connection, &hello).await?;
        let hear_of_peers = async {
            loop {
                let frame = frame::read_body(&mut updates, frame::LIMIT).await?;
                self.shared.peer_bytes.fetch_add(frame.len(), Ordering::Relaxed);
                if let Some(serial) = self.shared.tables.hear(&mut table, &frame)? {
                    let mut host = self.host();
                    host.first_table.get_or_insert(greeted.elapsed());
                    (host.peers, host.round) = (table.clone(), round);
                    self.peers_serial.send_replace(Some(serial));
                }
            }
        };
        let take_orders = async {
            loop {
                let (send, receive) = connection.accept_bi().await?;
                tokio::spawn(self.clone().obey(connection.clone(), send, receive));
            }
        };
        tokio::select! {
            ended = hear_of_peers => ended,
            ended = take_orders => ended,
        }
    }

    async fn obey(self: Arc<Self>, connection: Connection, mut send: SendStream, mut receive: RecvStream) {
        let done = async {
            let order = Order::decode(&frame::read_body(&mut receive, frame::LIMIT).await?)?;
            match order {
                Order::Facts => reply(&mut send, &self.facts).await,
                Order::Probe => reply(&mut send, saltern_model::Probes::new()).await,
                Order::Keep { .. } => reply(&mut send, ()).await,
                Order::Run { plan, mode: Mode::Apply(_, generation), peers, .. } => {
                    self.peers_serial.subscribe().wait_for(|serial| *serial >= Some(peers)).await?;
                    self.is_stuck.subscribe().wait_for(|is_stuck| !is_stuck).await?;
                    let report = self.apply(&plan, &connection, &mut send).await?;
                    self.host().kept = Some((Digest::of(serde_json::to_vec(&plan)?), unchanged(&report)?));
                    self.applied.send_replace(Some(generation));
                    reply(&mut send, Running::Done(report)).await
                }
                Order::RunKept { digest, generation, peers, .. } => {
                    let is_its =
                        |it: &(Digest, _)| it.0 == digest && *self.applied.borrow() == Some(generation);
                    let kept = self.host().kept.clone().filter(is_its);
                    let Some((_, report)) = kept else { return reply(&mut send, Running::NotKept).await };
                    self.peers_serial.subscribe().wait_for(|serial| *serial >= Some(peers)).await?;
                    self.is_stuck.subscribe().wait_for(|is_stuck| !is_stuck).await?;
                    Ok(send.write_chunk(report).await?)
                }
                _ => bail!("the load generator takes no such order"),
            }
        };
        if let Err(failure) = done.await {
            let refusal = saltern_wire::protocol::Refusal::new(format!("{failure:#}"));
            let _ = frame::write(&mut send, &Reply::<()>::Err(refusal)).await;
        }
    }

    /// A state changes if the last plan lacked it. A certificate's state then has one signed.
    async fn apply(&self, plan: &Plan, connection: &Connection, send: &mut SendStream) -> Result<Report> {
        let (held, mut report) = (self.host().states.clone(), Report::default());
        let hashes: Vec<_> = plan.states.iter().map(hash).collect();
        for (state, hash) in plan.states.iter().zip(&hashes) {
            let comment = format!("{} is as it should be", state.name);
            let mut result = StateResult::of(state, Outcome::Done, Changes::new(), comment, Duration::ZERO);
            if !held.contains(hash) {
                if let Some(profile) = state.args.get("profile").and_then(|profile| profile["name"].as_str())
                {
                    let request =
                        Request::Sign { profile: profile.into(), public_key: self.leaf_key.clone() };
                    quic::ask::<String>(connection, &request).await?;
                }
                result.changes.insert(state.name.clone(), "changed".into());
                reply(send, Running::Progress(Progress::Finished(result.clone()).into())).await?;
            }
            report.results.push(result);
        }
        self.host().states = hashes.into_iter().collect();
        Ok(report)
    }
}

/// The last frame of another run of the same plan.
fn unchanged(report: &Report) -> Result<Bytes> {
    let mut report = report.clone();
    report.results.iter_mut().for_each(|result| result.changes.clear());
    Ok(frame::encode(&Reply::Ok(Running::Done(report)))?.as_slice().to_vec().into())
}

fn hash(state: &State) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&state.id, &state.name, &state.args).hash(&mut hasher);
    if let Content::File(body) = &state.content {
        body.0.hash(&mut hasher);
    }
    hasher.finish()
}

async fn reply(send: &mut SendStream, answer: impl Serialize) -> Result<()> {
    Ok(frame::write(send, &Reply::Ok(answer)).await?)
}
