//! The agents that are connected, and giving them orders.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use quinn::{Connection, RecvStream};
use saltern_api::{Condition, Rollback, Stage};
use saltern_model::{Generation, NodeName, Report, report::Progress};
use saltern_wire::{
    frame::Allowance,
    protocol::{Mode, Order, Running},
    quic,
};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};

use super::connections::Connections;
use crate::{
    Allocator, Error,
    error::{Result, fail},
    ledger::{Record, State},
    lock,
};

/// How long a live agent may take over a question that needs no work.
const PROMPTLY: Duration = Duration::from_secs(8);
/// Such questions under way. Thousands of answers at once would overflow the socket, and come late.
static ASKING: Semaphore = Semaphore::const_new(64);
/// After this an agent is still waited for, but gives up its place.
const SLOW: Duration = Duration::from_secs(1);
/// Plans on their way. Each stays in memory until its agent has acknowledged all of it.
static SENDING: Semaphore = Semaphore::const_new(256);
/// After this a plan is still sent, but gives up its place.
const SLOW_TO_RECEIVE: Duration = Duration::from_secs(3);
/// How long agents are given to come back after the master has started.
const RECONNECTING: Duration = Duration::from_secs(10);
/// And for each node, since they all come at once.
const HANDSHAKE: Duration = Duration::from_millis(5);

pub struct Agents {
    /// One channel for each node, so that an arrival wakes only those that wait for it.
    connected: Mutex<BTreeMap<NodeName, watch::Sender<Option<Agent>>>>,
    all_back_by: Instant,
    pub connections: Connections,
}

#[derive(Clone)]
pub struct Agent {
    pub name: NodeName,
    pub version: String,
    pub connection: Connection,
    /// The epoch in which the node has a plan that the store has no record of.
    pub ahead_in: Option<u64>,
}

/// Waits while plans are made faster than their agents take them.
pub async fn room_to_send() {
    drop(SENDING.acquire().await);
}

impl Agents {
    /// For a master that has just started, and knows this many nodes.
    pub fn expecting(nodes: usize) -> Self {
        let patience = RECONNECTING + HANDSHAKE * u32::try_from(nodes).unwrap_or(u32::MAX);
        Self {
            connected: Mutex::default(),
            all_back_by: Instant::now() + patience,
            connections: Connections::default(),
        }
    }

    pub fn arrive(&self, agent: Agent) {
        let mut connected = lock(&self.connected);
        let earlier = connected.entry(agent.name.clone()).or_default().send_replace(Some(agent));
        Allocator::expect_nodes(connected.len());
        drop(connected);
        if let Some(earlier) = earlier {
            earlier.connection.close(0u32.into(), b"the same node has connected again");
        }
    }

    pub fn shut_out(&self, name: &NodeName, reason: &str) {
        self.connections.close_all(name, reason);
        let mut connected = lock(&self.connected);
        let Some(slot) = connected.get(name) else { return };
        slot.send_replace(None);
        if slot.is_closed() {
            connected.remove(name);
        }
    }

    pub fn get(&self, name: &NodeName) -> Option<Agent> {
        let agent = lock(&self.connected).get(name)?.borrow().clone();
        agent.filter(Agent::is_connected)
    }

    /// Whether the node is connected, and was last seen as it should be.
    pub fn is_serving(&self, state: &State, name: &NodeName) -> bool {
        let is_well =
            |record: &Record| record.stage == Stage::Joined && record.condition == Condition::Converged;
        state.records.get(name).is_some_and(is_well) && self.get(name).is_some()
    }

    pub async fn wait_for(&self, name: &NodeName, patience: Duration) -> Result<Agent> {
        let patience = patience.max(self.all_back_by.saturating_duration_since(Instant::now()));
        let mut slot = lock(&self.connected).entry(name.clone()).or_default().subscribe();
        let arrival = async {
            slot.wait_for(|agent| agent.as_ref().is_some_and(Agent::is_connected)).await.ok()?.clone()
        };
        tokio::time::timeout(patience, arrival)
            .await
            .ok()
            .flatten()
            .ok_or_else(|| Error::Unanswered(name.clone()))
    }
}

impl Agent {
    fn is_connected(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    pub async fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let place = ASKING.acquire().await;
        let mut answer = std::pin::pin!(self.ask_within(order, PROMPTLY));
        if let Ok(answer) = tokio::time::timeout(SLOW, &mut answer).await {
            return answer;
        }
        drop(place);
        answer.await
    }

    pub async fn ask_within<T: DeserializeOwned>(&self, order: &Order, patience: Duration) -> Result<T> {
        if let Order::Keep { generation, .. } = order {
            self.require_not_ahead(*generation)?;
        }
        let asking =
            async { Allowance::for_an_answer().next(&mut quic::open(&self.connection, order).await?).await };
        match tokio::time::timeout(patience, asking).await {
            Ok(answer) => answer.map_err(|error| self.explain(error)),
            Err(_) => Err(Error::Unanswered(self.name.clone())),
        }
    }

    /// Sends the frame of an order to run a plan, and waits for as long as that takes and the connection lives.
    /// `None`: the agent lacks the plan.
    pub async fn run(
        &self,
        frame: Vec<u8>,
        mode: Mode,
        mut progress: impl FnMut(Progress),
    ) -> Result<Option<Report>> {
        if let Mode::Apply(_, generation) = mode {
            self.require_not_ahead(generation)?;
        }
        let mut answers = self.send(frame).await.ok_or_else(|| Error::Unanswered(self.name.clone()))?;
        let mut allowance = Allowance::for_a_run();
        loop {
            match allowance.next(&mut answers).await.map_err(|error| self.explain(error))? {
                Running::Progress(step) => progress(*step),
                Running::Done(report) => return Ok(Some(report)),
                Running::NotKept => return Ok(None),
            }
        }
    }

    /// `None` if the connection is lost.
    async fn send(&self, frame: Vec<u8>) -> Option<RecvStream> {
        // The stream comes before the wait, so that a later `Cancel` is known to be for this run too.
        let (mut send, answers) = self.connection.open_bi().await.ok()?;
        let (place, arrived) = (SENDING.acquire().await, send.stopped());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(SLOW_TO_RECEIVE, arrived).await;
            drop(place);
        });
        send.write_chunk(frame.into()).await.ok().map(|()| answers)
    }

    fn require_not_ahead(&self, generation: Generation) -> Result<()> {
        if Some(generation.epoch) <= self.ahead_in {
            fail!("{}", Rollback { lost_commits: 0, nodes_ahead: vec![self.name.clone()] });
        }
        Ok(())
    }

    fn explain(&self, error: saltern_wire::Error) -> Error {
        match error {
            saltern_wire::Error::Lost(_) => Error::Unanswered(self.name.clone()),
            other => other.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
    use saltern_model::Digest;
    use saltern_wire::quic::{Credentials, MASTER_NAME};

    use super::*;

    #[tokio::test]
    async fn rendering_pauses_for_plans_that_are_not_taken_but_not_for_long() {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new([MASTER_NAME.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let credentials = Credentials { chain: &(leaf.pem() + &ca.pem()), key: &key.serialize_pem() };
        let master = quic::listen(([127, 0, 0, 1], 0).into(), &ca.pem(), credentials, b"reset", 1).unwrap();
        let (masters, accept) = ([master.local_addr().unwrap()], async { master.accept().await?.await.ok() });
        let (connection, deaf) = tokio::join!(accept, quic::connect(&masters, Digest::of(ca.der()), None));
        let (connection, _deaf) = (connection.unwrap(), deaf.unwrap());
        let agent = Agent { name: "w1".parse().unwrap(), version: String::new(), connection, ahead_in: None };

        let _others = SENDING.acquire_many(255).await.unwrap();
        assert!(agent.send(vec![0; 100]).await.is_some());
        tokio::time::timeout(SLOW_TO_RECEIVE / 2, room_to_send()).await.unwrap();

        // This is more than a stream's window, so it never arrives.
        tokio::spawn(async move { agent.send(vec![0; 16 << 20]).await });
        tokio::task::yield_now().await;
        assert!(tokio::time::timeout(SLOW_TO_RECEIVE / 2, room_to_send()).await.is_err());
        tokio::time::timeout(10 * SLOW_TO_RECEIVE, room_to_send()).await.unwrap();
    }
}
