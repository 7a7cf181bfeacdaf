//! What keeps jobs from interleaving unsafely. They are taken in the order of the fields.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use saltern_model::NodeName;
use tokio::sync::OwnedMutexGuard;

use crate::{
    job::{Job, Step},
    lock,
};

#[derive(Default)]
pub struct Locks {
    /// Held for the whole of a job that changes several nodes. Joins and previews do without.
    pub rollout: Lock,
    lanes: Mutex<BTreeMap<usize, Lock>>,
    nodes: Mutex<BTreeMap<NodeName, Lock>>,
    /// Held while a healthy control-plane unit restarts, or etcd's membership changes.
    pub control_plane: Lock,
    /// Held while the cluster-wide plan is applied, or the site's DNS is written.
    pub objects: Lock,
}

impl Locks {
    /// Held while a kubelet restarts for a new credential. Up to ten nodes share a lane.
    pub fn lane(&self, number: usize) -> Lock {
        lock(&self.lanes).entry(number).or_default().clone()
    }

    /// Held from rendering a node's plan until it is applied, so that no older plan follows a newer.
    pub fn node(&self, name: &NodeName) -> Lock {
        lock(&self.nodes).entry(name.clone()).or_default().clone()
    }
}

#[derive(Clone, Default)]
pub struct Lock {
    mutex: Arc<tokio::sync::Mutex<()>>,
    holder: Arc<Mutex<String>>,
}

pub type Held = OwnedMutexGuard<()>;

impl Lock {
    pub fn try_take(&self, job: &Job) -> Option<Held> {
        let held = self.mutex.clone().try_lock_owned().ok()?;
        *lock(&self.holder) = job.label();
        Some(held)
    }

    /// Takes the lock for a step, which shows whom it waits for meanwhile.
    pub async fn take(&self, step: &Step) -> Held {
        if let Some(held) = self.try_take(&step.job) {
            return held;
        }
        let holder = lock(&self.holder).clone();
        step.waiting(format!("its turn, after {holder}"));
        let held = self.mutex.clone().lock_owned().await;
        *lock(&self.holder) = step.job.label();
        step.resume();
        held
    }
}
