//! What keeps jobs from interleaving unsafely. They are taken in the order of the fields.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use saltern_model::NodeName;
use tokio::sync::OwnedMutexGuard;

use super::{Job, Step};
use crate::lock;

#[derive(Default)]
pub struct Locks {
    /// Held by a highstate until only slow workers are left of it.
    highstate: Lock,
    /// The hold that highstates have on `rollout`, which the next one shares.
    of_highstates: Mutex<Weak<Held>>,
    /// Held for the whole of a job that changes several nodes. Joins and previews do without.
    pub rollout: Lock,
    lanes: Mutex<BTreeMap<usize, Lock>>,
    nodes: Mutex<BTreeMap<NodeName, Lock>>,
    /// Held while a healthy control-plane unit restarts, or etcd's membership changes.
    pub control_plane: Lock,
    /// Held while the cluster-wide plan is applied, or the site's DNS is written.
    pub objects: Lock,
}

/// A job's right to change several nodes.
pub struct Turn {
    _rollout: Arc<Held>,
    /// Dropping this lets the next highstate begin. Each node's own lock keeps their plans in order.
    pub lead: Option<Held>,
}

impl From<Held> for Turn {
    fn from(rollout: Held) -> Self {
        Self { lead: None, _rollout: Arc::new(rollout) }
    }
}

impl Locks {
    pub fn try_highstate(&self, job: &Job) -> Option<Turn> {
        let lead = self.highstate.try_take(job)?;
        let shared = lock(&self.of_highstates).upgrade();
        Some(self.share(lead, shared.or_else(|| self.rollout.try_take(job).map(Arc::new))?))
    }

    pub async fn highstate(&self, step: &Step) -> Turn {
        let lead = self.highstate.take(step).await;
        let shared = lock(&self.of_highstates).upgrade();
        match shared {
            Some(rollout) => self.share(lead, rollout),
            None => self.share(lead, Arc::new(self.rollout.take(step).await)),
        }
    }

    fn share(&self, lead: Held, rollout: Arc<Held>) -> Turn {
        *lock(&self.of_highstates) = Arc::downgrade(&rollout);
        Turn { lead: Some(lead), _rollout: rollout }
    }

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
