//! `saltern backup`: all that a restore needs but the bundle, in one file.

mod save;

use std::sync::Arc;

use saltern_api::Backup;
use saltern_model::Digest;
pub use save::{Destination, preview, take_snapshot, write};

use crate::{Master, error::Result, executor::Job};

pub fn start(master: &Arc<Master>, user: &str, backup: Backup) -> Result<Arc<Job>> {
    let to = Destination::chosen(&master.ledger, backup.file, &backup.recipients)?;
    let title = format!("backup {}{}", to.file.display(), if backup.preview { " --test" } else { "" });
    master.start_job(title, user, move |master, job| async move {
        if job.alone("Check the destination", |_| to.check(&master.ledger)).await.is_none() {
            return Ok(());
        }
        if !backup.preview {
            save(&master, &job, to).await;
        } else if let Some(note) = job.alone("Check what would be saved", |_| preview(&master, &to)).await {
            job.note(note);
        }
        Ok(())
    })
}

/// Returns the digest of a file that has been written and read back. Otherwise a step says why not.
pub async fn save(master: &Master, job: &Arc<Job>, to: Destination) -> Option<Digest> {
    let snapshot = job.alone("Take a snapshot of etcd", |_| take_snapshot(master)).await?;
    let written = job.alone("Write the backup and read it back", |_| write(master, snapshot, to)).await?;
    job.note(written.note);
    Some(written.digest)
}
