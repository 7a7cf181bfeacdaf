//! The agents that are connected, and giving them orders.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use quinn::Connection;
use saltern_model::{Digest, NodeName, Report, report::Progress};
use saltern_wire::{
    frame::Allowance,
    protocol::{Order, Running},
    quic,
};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::{
    Error,
    enroll::Applicant,
    error::Result,
    ledger::{Condition, Stage, State},
    lock,
    seats::Seats,
};

/// How long a live agent may take over a question that needs no work.
const PROMPTLY: Duration = Duration::from_secs(8);
/// How long agents are given to come back after the master has started.
const RECONNECTING: Duration = Duration::from_secs(10);

pub struct Agents {
    connected: Mutex<BTreeMap<NodeName, Agent>>,
    arrived: Notify,
    started: Instant,
    pub seats: Seats,
    /// By the digest of each one's key.
    pub applicants: Mutex<BTreeMap<Digest, Applicant>>,
}

#[derive(Clone)]
pub struct Agent {
    pub name: NodeName,
    pub version: String,
    pub connection: Connection,
}

impl Default for Agents {
    fn default() -> Self {
        Self {
            connected: Mutex::default(),
            arrived: Notify::new(),
            started: Instant::now(),
            seats: Seats::default(),
            applicants: Mutex::default(),
        }
    }
}

impl Agents {
    pub fn arrive(&self, agent: Agent) {
        if let Some(earlier) = lock(&self.connected).insert(agent.name.clone(), agent) {
            earlier.connection.close(0u32.into(), b"the same node has connected again");
        }
        self.arrived.notify_waiters();
    }

    pub fn shut_out(&self, name: &NodeName, reason: &str) {
        self.seats.close_all(name, reason);
        lock(&self.connected).remove(name);
    }

    pub fn get(&self, name: &NodeName) -> Option<Agent> {
        lock(&self.connected).get(name).filter(|agent| agent.connection.close_reason().is_none()).cloned()
    }

    /// Whether the node is connected, and was last seen as it should be.
    pub fn is_serving(&self, state: &State, name: &NodeName) -> bool {
        let is_well = |record: &crate::ledger::Record| {
            record.stage == Stage::Joined && record.condition == Condition::Converged
        };
        state.records.get(name).is_some_and(is_well) && self.get(name).is_some()
    }

    pub async fn wait_for(&self, name: &NodeName, patience: Duration) -> Result<Agent> {
        let patience = patience.max(RECONNECTING.saturating_sub(self.started.elapsed()));
        let arrival = async {
            loop {
                let arrived = self.arrived.notified();
                match self.get(name) {
                    Some(agent) => return agent,
                    None => arrived.await,
                }
            }
        };
        tokio::time::timeout(patience, arrival).await.map_err(|_| Error::Unanswered(name.clone()))
    }
}

impl Agent {
    pub async fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        self.ask_within(order, PROMPTLY).await
    }

    pub async fn ask_within<T: DeserializeOwned>(&self, order: &Order, patience: Duration) -> Result<T> {
        let asking =
            async { Allowance::for_an_answer().next(&mut quic::open(&self.connection, order).await?).await };
        match tokio::time::timeout(patience, asking).await {
            Ok(answer) => answer.map_err(|error| self.explain(error)),
            Err(_) => Err(Error::Unanswered(self.name.clone())),
        }
    }

    /// Has the agent run a plan, for as long as that takes and the connection lives.
    pub async fn run(&self, order: Order, mut progress: impl FnMut(Progress)) -> Result<Report> {
        let mut answers = quic::open(&self.connection, &order).await.map_err(|error| self.explain(error))?;
        drop(order);
        let mut allowance = Allowance::for_a_run();
        loop {
            match allowance.next(&mut answers).await.map_err(|error| self.explain(error))? {
                Running::Progress(step) => progress(*step),
                Running::Done(report) => return Ok(report),
            }
        }
    }

    fn explain(&self, error: saltern_wire::Error) -> Error {
        match error {
            saltern_wire::Error::Lost(_) => Error::Unanswered(self.name.clone()),
            other => other.into(),
        }
    }
}
