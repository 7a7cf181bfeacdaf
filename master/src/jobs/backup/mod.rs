//! `saltern backup`: all that a restore needs but the bundle, in one file.

mod save;

use std::{
    path::Path,
    sync::{Arc, Mutex, OnceLock},
};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{Backup, JobKind};
use saltern_model::Digest;
use saltern_planner::{Work, requests};
pub use save::Destination;
use save::Snapshot;

use super::services::Services;
use crate::{
    error::Result,
    executor::{Inspection, Job, Performer, Spec, Task},
    lock,
};

pub fn start(services: &Arc<Services>, user: &str, backup: Backup) -> Result<Arc<Job>> {
    let to = Destination::chosen(&services.ledger, backup.file, &backup.recipients)?;
    let spec = Spec::command(JobKind::Backup, format!("backup {}", to.file.display()), user, backup.preview);
    services.start(spec, move |services, job| async move {
        services
            .executor
            .execute(&job, requests::backup(false), &BackingUp::new(&services, to))
            .await
            .map(drop)
    })
}

pub struct BackingUp<'a> {
    services: &'a Services,
    to: Destination,
    snapshot: Mutex<Option<Snapshot>>,
    /// Of the file, once it has been written and read back.
    pub digest: OnceLock<Digest>,
}

impl<'a> BackingUp<'a> {
    pub fn new(services: &'a Services, to: Destination) -> Self {
        Self { services, to, snapshot: Mutex::default(), digest: OnceLock::new() }
    }

    pub fn file(&self) -> &Path {
        &self.to.file
    }
}

impl Performer for BackingUp<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            if task.work == Work::TakeSnapshot {
                self.to.check(&self.services.ledger).await?;
                task.step.job.note(save::preview(self.services, &self.to).await?);
            }
            task.as_declared()
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let taken = lock(&self.snapshot).take();
            match (task.work, taken) {
                (Work::TakeSnapshot, _) => {
                    self.to.check(&self.services.ledger).await?;
                    let snapshot = task.step.unless_cancelled(save::take_snapshot(self.services)).await?;
                    *lock(&self.snapshot) = Some(snapshot);
                }
                (Work::WriteBackup, Some(snapshot)) => {
                    let written = save::write(self.services, snapshot, self.to.clone()).await?;
                    task.step.job.note(written.note);
                    self.digest.get_or_init(|| written.digest);
                }
                _ => return task.unknown(),
            }
            Ok(())
        }
        .boxed()
    }
}
