//! The claims of all running jobs: the one place where they learn of each other's risky work.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use saltern_model::NodeName;
use saltern_planner::{Claim, JobId};

use crate::lock;

#[derive(Default)]
pub struct Claims {
    table: Mutex<Table>,
    last_id: AtomicU64,
}

#[derive(Default)]
pub struct Table {
    pub held: BTreeMap<NodeName, Claim>,
    /// Rises when a claim is given up that may have changed what a probe would find.
    pub version: u64,
}

impl Claims {
    pub fn lock(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    pub fn holder(&self) -> Holder<'_> {
        Holder { claims: self, id: JobId(self.last_id.fetch_add(1, Ordering::Relaxed)) }
    }
}

/// One run of the planner. Its claims go with it, however it ends.
pub struct Holder<'a> {
    claims: &'a Claims,
    pub id: JobId,
}

impl Holder<'_> {
    pub fn release(&self, name: &NodeName, may_have_disrupted: bool) {
        let mut table = self.claims.lock();
        if table.held.get(name).is_some_and(|claim| claim.job == self.id) {
            table.held.remove(name);
            table.version += u64::from(may_have_disrupted);
        }
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        let mut table = self.claims.lock();
        let before = table.held.len();
        table.held.retain(|_, claim| claim.job != self.id);
        table.version += u64::from(table.held.len() < before);
    }
}
