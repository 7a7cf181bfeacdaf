//! Every connection that a node has open, so that all can be closed and none can crowd the master.

use std::{
    collections::HashMap,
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

#[derive(Default)]
pub struct Seats(Mutex<HashMap<NodeName, Arc<Mutex<Row>>>>);

/// What one node's connections share.
struct Row {
    /// Oldest first.
    connections: Vec<Connection>,
    /// When all that it has asked would be over, had it kept to the rate.
    busy_until: Instant,
}

/// One connection's entry, which goes with it.
pub struct Seat {
    row: Arc<Mutex<Row>>,
    id: usize,
}

impl Seats {
    pub fn take(&self, name: &NodeName, connection: &Connection) -> Seat {
        let empty = || Mutex::new(Row { connections: Vec::new(), busy_until: Instant::now() }).into();
        let mut rows = lock(&self.0);
        let row = rows.entry(name.clone()).or_insert_with(empty).clone();
        lock(&row).connections.push(connection.clone());
        Seat { row, id: connection.stable_id() }
    }

    pub fn close_all(&self, name: &NodeName, reason: &str) {
        let Some(row) = lock(&self.0).remove(name) else { return };
        for connection in &lock(&row).connections {
            connection.close(0u32.into(), reason.as_bytes());
        }
    }
}

impl Seat {
    /// If the node now has too many connections, closes the oldest that is not its agent's.
    pub fn make_room(&self, agent: Option<usize>) {
        let connections = &mut lock(&self.row).connections;
        if connections.len() > MAX_CONNECTIONS {
            let oldest = usize::from(Some(connections[0].stable_id()) == agent);
            let reason = format!("a node may have {MAX_CONNECTIONS} connections to the master at one time");
            connections.remove(oldest).close(0u32.into(), reason.as_bytes());
        }
    }

    /// Counts one request, and waits if the node is over its rate.
    pub async fn pace(&self) {
        let (now, busy_until) = {
            let (mut row, now) = (lock(&self.row), Instant::now());
            row.busy_until = row.busy_until.max(now) + INTERVAL;
            (now, row.busy_until)
        };
        if busy_until > now + BURST {
            sleep_until(busy_until - BURST).await;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.row).connections.retain(|connection| connection.stable_id() != self.id);
    }
}
