//! A copy of some objects, kept by a watch. Unlike kube's own, it says whether its watch is open now.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use kube::core::WatchEvent;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use crate::{
    api::{Api, Filter, Object},
    error::{Context, Error, LastProblem, Result},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Unlisted,
    /// Unlisted, since the API does not allow it.
    Forbidden,
    Current,
    /// As they were when the watch broke.
    Stale,
}

pub struct Cache<T> {
    /// By namespace and name. They have no `resource_version`, so that only a real change counts as one.
    objects: BTreeMap<(String, String), T>,
    pub freshness: Freshness,
}

impl<T> Cache<T> {
    pub fn all(&self) -> impl Iterator<Item = &T> + Clone {
        self.objects.values()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.objects.get(&(namespace.into(), name.into()))
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.freshness, Freshness::Current | Freshness::Stale)
    }
}

/// The watch ends when this is dropped.
pub struct Watched<T> {
    cache: watch::Receiver<Cache<T>>,
    task: JoinHandle<()>,
}

impl<T: Object> Watched<T> {
    /// `changed` is notified of each change, of the objects or of their freshness.
    pub fn start(api: &Api, filter: Filter, changed: &Arc<Notify>) -> Self {
        let (sender, cache) =
            watch::channel(Cache { objects: BTreeMap::new(), freshness: Freshness::Unlisted });
        let follower = Follower { api: api.clone(), filter, cache: sender, changed: changed.clone() };
        Self { cache, task: tokio::spawn(follower.run()) }
    }

    /// It must not be held over an `await`.
    pub fn read(&self) -> watch::Ref<'_, Cache<T>> {
        self.cache.borrow()
    }
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Follower<T> {
    api: Api,
    filter: Filter,
    cache: watch::Sender<Cache<T>>,
    changed: Arc<Notify>,
}

impl<T: Object> Follower<T> {
    async fn run(self) {
        let (mut version, mut problem, mut worked) = (None, LastProblem::default(), Instant::now());
        loop {
            let began = Instant::now();
            let result = self.follow(&mut version, &mut problem).await;
            if let Err(error) = &result {
                // Only a server that could not be reached can go on from the same version.
                version.take_if(|_| matches!(error, Error::Refused { .. }));
                let (was, is_forbidden) = (self.cache.borrow().freshness, error.has_status(403));
                if was == Freshness::Current {
                    worked = Instant::now();
                }
                self.set(match was {
                    Freshness::Current | Freshness::Stale => Freshness::Stale,
                    _ if is_forbidden => Freshness::Forbidden,
                    unlisted => unlisted,
                });
            }
            // An old version is no fault.
            if !result.as_ref().is_err_and(|error| error.has_status(410)) {
                problem.note(T::KIND.plural, result);
            }
            // New pods wait for this, so a short outage is followed closely.
            let pause = (worked.elapsed() / 20).clamp(Duration::from_millis(200), Duration::from_secs(2));
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64()).saturating_sub(began.elapsed())).await;
        }
    }

    async fn follow(&self, version: &mut Option<String>, problem: &mut LastProblem) -> Result<()> {
        let version = match version {
            Some(version) => version,
            None => {
                let (all, listed) = self.api.list::<T>(&self.filter).await?;
                let objects = all.into_iter().map(|object| keyed(object, &mut String::new())).collect();
                self.cache.send_replace(Cache { objects, freshness: Freshness::Current });
                self.changed.notify_one();
                version.insert(listed)
            }
        };
        let seconds = fastrand::u32(150..290);
        let mut events = pin!(self.api.watch::<T>(&self.filter, version, seconds).await?);
        let deadline = tokio::time::Instant::now() + Duration::from_secs(u64::from(seconds) + 10);
        // A refusal comes as the first event.
        if let Ok(first) = tokio::time::timeout(Duration::from_millis(50), events.try_next()).await {
            first?.map_or(Ok(()), |event| self.take(event, version))?;
        }
        self.set(Freshness::Current);
        problem.note(T::KIND.plural, Ok(()));
        while let Some(event) =
            tokio::time::timeout_at(deadline, events.try_next()).await.context("watch")??
        {
            self.take(event, version)?;
        }
        Ok(())
    }

    fn take(&self, event: WatchEvent<T>, version: &mut String) -> Result<()> {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                let (key, object) = keyed(object, version);
                self.change(|cache| cache.objects.insert(key, object.clone()) != Some(object));
            }
            WatchEvent::Deleted(object) => {
                let (key, _) = keyed(object, version);
                self.change(|cache| cache.objects.remove(&key).is_some());
            }
            WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        }
        Ok(())
    }

    fn set(&self, freshness: Freshness) {
        self.change(|cache| std::mem::replace(&mut cache.freshness, freshness) != freshness);
    }

    fn change(&self, change: impl FnOnce(&mut Cache<T>) -> bool) {
        if self.cache.send_if_modified(change) {
            self.changed.notify_one();
        }
    }
}

/// Moves the object's version to `version`.
fn keyed<T: Object>(mut object: T, version: &mut String) -> ((String, String), T) {
    let metadata = object.metadata_mut();
    *version = std::mem::take(&mut metadata.resource_version);
    ((metadata.namespace.clone(), metadata.name.clone()), object)
}

/// Waits for a change, or until it is time to try again or to look anyway.
pub async fn next_round(changed: &Notify, has_succeeded: bool) {
    // Events last an hour, and are then written again.
    let patience = Duration::from_secs(if has_succeeded { 600 } else { 1 });
    let _ = tokio::time::timeout(patience, changed.notified()).await;
}
