//! The agents together.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use saltern_api::{self as api, About, Terms};
use saltern_model::{Digest, Peers, Role};
use saltern_wire::{
    Token, frame,
    job::{Event, Status},
    peers::Table,
    protocol::Request,
    quic,
};
use tokio::{sync::watch, time::timeout};

use crate::{
    agent::Agent,
    master::{Admin, PATIENCE},
    tables::Tables,
};

/// How many machines enroll or join at a time while the fleet is built.
const AT_ONCE: usize = 32;

/// Where the agent with this number finds the master.
pub type Dial = Box<dyn Fn(u32) -> SocketAddr + Send + Sync>;

pub struct Shared {
    pub ca: Digest,
    pub dial: Dial,
    pub tables: Tables,
    pub no_peers: Arc<Table>,
    /// Rises whenever all connections are ended.
    pub round: AtomicU64,
    /// While true, an agent that has lost its connection stays away.
    pub is_off: watch::Sender<bool>,
    /// All that agents have been sent about their peers.
    pub peer_bytes: AtomicUsize,
}

pub struct Fleet {
    pub shared: Arc<Shared>,
    pub agents: Vec<Arc<Agent>>,
    token: Token,
    /// How many nodes the cluster has besides.
    others: usize,
}

impl Fleet {
    /// Enrolls and joins `size` workers. The table of peers, whose size is the square of theirs, is
    /// fetched by the first and copied to the rest. With a token of its own, the first is the master's node.
    pub async fn build(admin: &Admin, dial: Dial, size: u32, of_first: Option<Token>) -> Result<Self> {
        let shared = Arc::new(Shared {
            ca: admin.ask::<About>(api::Request::About).await?.fingerprint,
            dial,
            tables: Tables::default(),
            no_peers: Arc::new(Table::new(Peers::new())),
            round: 1.into(),
            is_off: watch::Sender::default(),
            peer_bytes: 0.into(),
        });
        let mut agents = Vec::new();
        if let Some(token) = of_first {
            agents.push(Agent::enroll(shared.clone(), 0, &token).await?);
        }
        let (expires_at, uses_left) = (saltern_wire::now() + 3600, size + 100);
        let terms = Terms { roles: [Role::Worker].into(), name: None, expires_at, uses_left, replace: false };
        let token: Token = admin.ask::<String>(api::Request::CreateToken(terms)).await?.parse()?;
        let enrolling = stream::iter(u32::try_from(agents.len())?..size)
            .map(|number| Agent::enroll(shared.clone(), number, &token));
        agents.extend(enrolling.buffered(AT_ONCE).try_collect::<Vec<_>>().await.context("enroll")?);
        let (first, rest) = agents.split_first().context("there must be at least one agent")?;
        start(first).await?;
        let peers = first.host().peers.clone();
        rest.iter().for_each(|agent| agent.host().peers = peers.clone());
        stream::iter(rest).map(start).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(Self { shared, others: peers.size() - agents.len(), agents, token })
    }

    /// One more machine enrolls, and follows its join to the end.
    pub async fn join(&mut self) -> Result<()> {
        let agent = Agent::enroll(self.shared.clone(), self.agents.len().try_into()?, &self.token).await?;
        let connection = agent.connect().await?;
        let mut events = quic::open(&connection, &Request::Join).await?;
        self.agents.push(agent.clone());
        tokio::spawn(agent.stay_connected());
        loop {
            match timeout(PATIENCE, frame::read_reply(&mut events)).await?? {
                Event::Step { step, .. } if step.status == Status::Failed => {
                    bail!("{}: {}", step.title, step.detail)
                }
                Event::Ended { succeeded } => {
                    ensure!(succeeded, "a join failed");
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// From here on, only a new connection counts for [`Fleet::connected`].
    pub fn next_round(&self) {
        self.shared.round.fetch_add(1, Ordering::SeqCst);
    }

    pub fn hang_up(&self) {
        self.next_round();
        self.agents.iter().for_each(|agent| agent.hang_up());
    }

    /// Waits until every agent is connected, with a table that lists all nodes.
    pub async fn connected(&self) -> Result<()> {
        let (began, round) = (Instant::now(), self.shared.round.load(Ordering::SeqCst));
        for agent in &self.agents {
            let is_back = || {
                let host = agent.host();
                host.round == round && host.peers.size() == self.agents.len() + self.others
            };
            while !is_back() {
                ensure!(
                    began.elapsed() < PATIENCE,
                    "{} is not back: {}",
                    agent.facts.hostname,
                    agent.host().complaint
                );
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }

    /// The bytes about peers that each agent has been sent, on average, since this was last asked.
    pub fn take_peer_bytes(&self) -> f64 {
        self.shared.peer_bytes.swap(0, Ordering::Relaxed) as f64 / self.agents.len() as f64
    }
}

/// Runs an agent, and waits until it has applied the plan of its join.
async fn start(agent: &Arc<Agent>) -> Result<()> {
    tokio::spawn(agent.clone().stay_connected());
    let applied = timeout(PATIENCE, agent.applied.subscribe().wait_for(Option::is_some)).await.is_ok();
    ensure!(applied, "{} got no plan: {}", agent.facts.hostname, agent.host().complaint);
    Ok(())
}
