//! What keeps jobs from undoing each other's work. Safety is the planner's, through the claims.
//! Locks are taken in the order of the fields.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use saltern_model::NodeName;
use tokio::sync::{OwnedMutexGuard, watch};

use super::{job::Job, step::Step};
use crate::{Error, error::Result, lock};

const WAITING: &str = "Wait for an earlier job";

#[derive(Default)]
pub struct Locks {
    /// Held by a highstate until only slow workers are left of it.
    highstate: Lock,
    /// The hold that highstates have on `cluster`, which the next one shares.
    of_highstates: Mutex<Weak<Held>>,
    /// Held for the whole of a job that changes several nodes. Joins, removals and backups do without.
    cluster: Lock,
    nodes: Mutex<BTreeMap<NodeName, NodeLock>>,
    /// Held while the cluster-wide plan is applied, or the site's DNS is written.
    pub objects: Lock,
}

#[derive(Default)]
struct NodeLock {
    lock: Lock,
    /// The job that last took the node away from all others, with its label.
    evictions: watch::Sender<(u64, String)>,
}

/// A job's right to change several nodes.
#[derive(Default)]
pub struct ClusterLock {
    _cluster: Option<Arc<Held>>,
    highstate: Mutex<Option<Held>>,
}

impl ClusterLock {
    /// Each node's own lock keeps the two highstates' plans in order.
    pub fn let_next_highstate_begin(&self) {
        *lock(&self.highstate) = None;
    }
}

impl Locks {
    /// `None` if the job was cancelled meanwhile. The wait is a step only if there is one, and a preview
    /// waits for nothing.
    pub async fn cluster(&self, job: &Arc<Job>) -> Option<ClusterLock> {
        if job.is_preview() {
            return Some(ClusterLock::default());
        }
        let held = Self::take(&self.cluster, job).await?;
        Some(ClusterLock { _cluster: Some(Arc::new(held)), ..ClusterLock::default() })
    }

    /// As [`Locks::cluster`], but it overtakes the stragglers of an earlier highstate.
    pub async fn highstate(&self, job: &Arc<Job>) -> Option<ClusterLock> {
        if job.is_preview() {
            return Some(ClusterLock::default());
        }
        let own = Self::take(&self.highstate, job).await?;
        let shared = lock(&self.of_highstates).upgrade();
        let cluster = match shared {
            Some(cluster) => cluster,
            None => Arc::new(Self::take(&self.cluster, job).await?),
        };
        *lock(&self.of_highstates) = Arc::downgrade(&cluster);
        Some(ClusterLock { _cluster: Some(cluster), highstate: Mutex::new(Some(own)) })
    }

    async fn take(lock: &Lock, job: &Arc<Job>) -> Option<Held> {
        match lock.try_take(job) {
            Some(held) => Some(held),
            None => job.alone(WAITING, |step| async move { lock.take(&step).await }).await,
        }
    }

    /// Held from rendering a node's plan until it is applied, so that no older plan follows a newer.
    pub fn node(&self, name: &NodeName) -> Lock {
        lock(&self.nodes).entry(name.clone()).or_default().lock.clone()
    }

    /// Ends what every other job is doing on the node, so that taking privilege away never waits for it.
    pub fn evict(&self, name: &NodeName, by: &Job) {
        lock(&self.nodes).entry(name.clone()).or_default().evictions.send_replace((by.id, by.label()));
    }

    /// Completes once a job other than `own` evicts the node.
    pub(super) async fn evicted(&self, name: &NodeName, own: u64) -> Error {
        let mut evictions = lock(&self.nodes).entry(name.clone()).or_default().evictions.subscribe();
        while evictions.changed().await.is_ok() {
            let (by, label) = &*evictions.borrow();
            if *by != own {
                return Error::Failed(format!("{label} has taken {name} over"));
            }
        }
        std::future::pending().await
    }
}

#[derive(Clone, Default)]
pub struct Lock {
    mutex: Arc<tokio::sync::Mutex<()>>,
    holder: Arc<Mutex<String>>,
}

pub type Held = OwnedMutexGuard<()>;

impl Lock {
    fn try_take(&self, job: &Job) -> Option<Held> {
        let held = self.mutex.clone().try_lock_owned().ok()?;
        *lock(&self.holder) = job.label();
        Some(held)
    }

    /// Takes the lock for a step, which shows whom it waits for meanwhile.
    pub async fn take(&self, step: &Step) -> Result<Held> {
        if let Some(held) = self.try_take(&step.job) {
            return Ok(held);
        }
        let holder = lock(&self.holder).clone();
        step.waiting(format!("its turn, after {holder}"));
        let held = step.unless_cancelled(async { Ok(self.mutex.clone().lock_owned().await) }).await?;
        *lock(&self.holder) = step.job.label();
        step.resume();
        Ok(held)
    }
}
