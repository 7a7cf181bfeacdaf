//! `saltern backup`: all that a restore needs but the bundle, in one file.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use saltern_api::{Backup, Revision};
use saltern_model::Digest;

use super::take_turn;
use crate::{
    Master, STORE_FORMAT,
    archive::{self, About, Contents, Recipients, trees::Trees},
    blocking,
    clients::etcd::Etcd,
    error::{Context, Result, fail},
    executor::Job,
    ledger::revision_key,
};

pub fn start(master: &Arc<Master>, user: &str, backup: Backup) -> Result<Arc<Job>> {
    let Backup { file, recipients, preview } = backup;
    let config = master.ledger.read().config.clone();
    let recipients =
        Recipients::parse(if recipients.is_empty() { &config.backup.recipients } else { &recipients })?;
    archive::check_destination(&file)?;
    let title = format!("backup {}{}", file.display(), if preview { " --test" } else { "" });
    master.start_job(title, user, move |master, job| async move {
        if preview {
            foresee(&master, &job, &file, &recipients).await;
        } else {
            back_up(&master, &job, &file, recipients).await;
        }
        Ok(())
    })
}

/// Returns the digest of a file that has been written and read back. Otherwise a step says why not.
pub async fn back_up(master: &Master, job: &Arc<Job>, file: &Path, recipients: Recipients) -> Option<Digest> {
    // No rollout runs meanwhile, so the keys in the store fit the data in the snapshot.
    let _turn = take_turn(master, job).await?;
    save(master, job, file, recipients).await
}

/// As [`back_up`], for a job that has the turn.
pub async fn save(master: &Master, job: &Arc<Job>, file: &Path, recipients: Recipients) -> Option<Digest> {
    let (scratch, protection) = (Scratch(master.settings.state_dir.join("backup")), protection(&recipients));
    let snapshot = scratch.0.join("etcd.db");
    let take = |_| async {
        scratch.clear()?;
        Etcd::new(master)?.snapshot(&snapshot).await
    };
    job.alone("Take a snapshot of etcd", take).await?;
    let write = |_| async {
        let (contents, file, snapshot) = (gather(master).await?, file.to_owned(), snapshot.clone());
        let draft = format!(".saltern-{}.partial", cluster_tag(master)?);
        blocking(move || archive::write(&file, &draft, &contents, &snapshot, &recipients)).await
    };
    let digest = job.alone("Write the backup and read it back", write).await?;
    job.note(format!(
        "{} is written, {protection}. Keep a copy off this host, with the bundle.",
        file.display()
    ));
    Some(digest)
}

async fn foresee(master: &Master, job: &Arc<Job>, file: &Path, recipients: &Recipients) {
    let look = |_| async {
        let directory = file.parent().unwrap_or(file);
        nix::unistd::access(directory, nix::unistd::AccessFlags::W_OK)
            .context(format_args!("write in {}", directory.display()))?;
        Etcd::new(master)?.members().await?;
        gather(master).await
    };
    if let Some(Contents { store, trees, .. }) = job.alone("Check what would be saved", look).await {
        job.note(format!(
            "{} would hold the config, {} files of the trees, {} records of the store and a snapshot of etcd, {}.",
            file.display(),
            trees.files(),
            store.len(),
            protection(recipients)
        ));
    }
}

fn protection(recipients: &Recipients) -> String {
    match recipients.count() {
        0 => "not encrypted: whoever reads it has every key of the cluster".into(),
        1 => "encrypted to 1 recipient".into(),
        count => format!("encrypted to {count} recipients"),
    }
}

async fn gather(master: &Master) -> Result<Contents> {
    let config_dir = master.settings.config_dir.clone();
    let trees = blocking(move || Trees::load(&config_dir)).await?;
    // Holding the ledger keeps the store from being read between two writes of one decision.
    let state = master.ledger.write();
    if let Some(upgrade) = &state.meta.upgrade {
        fail!(
            "an upgrade is unfinished, and no one bundle could restore this state: finish it first. \
             Until then the latest backup is {}",
            upgrade.backup.display()
        );
    }
    let Some(first) = state.senior_master() else { fail!("bootstrap has not begun") };
    let bundle = master.bundles.current(&state.meta, &state.node(first)?.1.facts.arch)?;
    Ok(Contents {
        about: About {
            cluster: state.config.name.clone(),
            made_at: saltern_wire::now(),
            saltern: env!("CARGO_PKG_VERSION").into(),
            store_format: STORE_FORMAT,
            versions: bundle.manifest().versions.clone(),
        },
        config: master.ledger.store.require::<Revision>(&revision_key(state.meta.revision))?.text,
        store: BTreeMap::from_iter(master.ledger.store.list("")?),
        trees,
    })
}

/// Tells this cluster's files from those of another that shares a directory.
pub fn cluster_tag(master: &Master) -> Result<String> {
    Ok(master.ledger.read().keys.fingerprint()?.short())
}

/// A directory that lasts for one backup. What a killed master left in it goes with the next.
struct Scratch(PathBuf);

impl Scratch {
    fn clear(&self) -> Result<()> {
        let _ = fs::remove_dir_all(&self.0);
        fs::create_dir_all(&self.0).context(format_args!("create {}", self.0.display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
