//! The agents' tables of peers. Thousands of copies would not fit in one machine, so agents that
//! have heard the same frames share one table, and only the first of them decodes each frame.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use saltern_model::Digest;
use saltern_wire::{
    peers::Table,
    protocol::{PeerUpdate, Reply},
};

#[derive(Default)]
pub struct Tables(Mutex<HashMap<(usize, Digest), Change>>);

struct Change {
    /// Kept, so that its address stands for no other table.
    _from: Arc<Table>,
    to: Arc<Table>,
}

impl Tables {
    /// Takes in one frame. Returns the serial, if that says the table is complete.
    pub fn hear(&self, table: &mut Arc<Table>, frame: &[u8]) -> Result<Option<u64>> {
        let key = (Arc::as_ptr(table).addr(), Digest::of(frame));
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(change) = known.get(&key) {
            *table = change.to.clone();
            return Ok(None);
        }
        match serde_json::from_slice::<Reply<PeerUpdate>>(frame)?? {
            PeerUpdate::Complete { serial } => Ok(Some(serial)),
            update => {
                let _from = table.clone();
                Arc::make_mut(table).apply(update);
                known.insert(key, Change { _from, to: table.clone() });
                Ok(None)
            }
        }
    }
}
