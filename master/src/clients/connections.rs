//! Every connection that a node or an operator has open, so that all can be closed and none can crowd the master.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use quinn::Connection;
use saltern_model::NodeName;
use tokio::time::{Instant, sleep_until};

use crate::lock;

/// The agent's, and one for each `saltern call` or `saltern join` under way.
const MAX_CONNECTIONS: usize = 8;
/// A hundred connections and requests a second, after five hundred at once.
const INTERVAL: Duration = Duration::from_millis(10);
const BURST: Duration = Duration::from_secs(5);

pub struct Connections<Name = NodeName>(Mutex<BTreeMap<Name, Arc<Mutex<PerNode>>>>);

impl<Name> Default for Connections<Name> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// What one node's connections share.
struct PerNode {
    /// Oldest first.
    connections: Vec<Connection>,
    /// When all that it has asked would be over, had it kept to the rate.
    busy_until: Instant,
}

/// One connection's entry, which goes with it.
pub struct Registration {
    node: Arc<Mutex<PerNode>>,
    id: usize,
}

impl<Name: Ord + Clone> Connections<Name> {
    pub fn register(&self, name: &Name, connection: &Connection) -> Registration {
        let empty = || Mutex::new(PerNode { connections: Vec::new(), busy_until: Instant::now() }).into();
        let mut nodes = lock(&self.0);
        let node = nodes.entry(name.clone()).or_insert_with(empty).clone();
        lock(&node).connections.push(connection.clone());
        Registration { node, id: connection.stable_id() }
    }

    pub fn close_all(&self, name: &Name, reason: &str) {
        let Some(node) = lock(&self.0).remove(name) else { return };
        for connection in &lock(&node).connections {
            connection.close(saltern_wire::protocol::SHUT_OUT.into(), reason.as_bytes());
        }
    }
}

impl Registration {
    /// If the node now has too many connections, closes the oldest that is not its agent's.
    pub fn make_room(&self, agent: Option<usize>) {
        let connections = &mut lock(&self.node).connections;
        if connections.len() > MAX_CONNECTIONS {
            let oldest = usize::from(Some(connections[0].stable_id()) == agent);
            let reason = format!("a node may have {MAX_CONNECTIONS} connections to the master at one time");
            connections.remove(oldest).close(0u32.into(), reason.as_bytes());
        }
    }

    /// Counts one request, and waits if the node is over its rate.
    pub async fn pace(&self) {
        let (now, busy_until) = {
            let (mut node, now) = (lock(&self.node), Instant::now());
            node.busy_until = node.busy_until.max(now) + INTERVAL;
            (now, node.busy_until)
        };
        if busy_until > now + BURST {
            sleep_until(busy_until - BURST).await;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.node).connections.retain(|connection| connection.stable_id() != self.id);
    }
}
