//! Making one backup. It takes no lock and waits for no job: it is wanted most when a job is stuck.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use saltern_model::Digest;
use tempfile::{NamedTempFile, TempPath};

use crate::{
    STORE_FORMAT,
    archive::{self, About, BackupKey, BundleInUse, Contents, KEY_FILE, Recipients, trees::Trees},
    blocking,
    error::{Context, Result, fail},
    images::ImageFiles,
    jobs::{membership, services::Services},
    ledger::Ledger,
};

/// A rotation changes the keys four times.
const TRIES: usize = 5;

/// Where a backup goes, and who can read it.
#[derive(Clone)]
pub struct Destination {
    pub file: PathBuf,
    readers: Readers,
    /// The file is in the master's own directory, so whatever has its name is the master's.
    is_private: bool,
}

#[derive(Clone)]
enum Readers {
    Given(Recipients),
    /// Whoever has the cluster's backup key.
    OwnKey,
}

/// etcd's data, with a store whose keys fit it.
pub struct Snapshot {
    etcd: TempPath,
    contents: Contents,
}

pub struct Written {
    pub digest: Digest,
    /// What the operator must know to restore it.
    pub note: String,
}

impl Destination {
    /// For `saltern backup`. With no `recipients`, those of the config serve.
    pub fn chosen(ledger: &Ledger, file: PathBuf, recipients: &[String]) -> Result<Self> {
        let config = ledger.read().config.clone();
        let recipients = if recipients.is_empty() { &config.backup.recipients } else { recipients };
        Ok(Self { file, readers: Readers::Given(Recipients::parse(recipients)?), is_private: false })
    }

    /// For a backup that the master makes by itself.
    pub fn automatic(ledger: &Ledger, file: PathBuf) -> Result<Self> {
        if ledger.read().config.backup.uses_own_key() {
            return Ok(Self { file, readers: Readers::OwnKey, is_private: false });
        }
        Self::chosen(ledger, file, &[])
    }

    pub fn before_upgrade(ledger: &Ledger, state_dir: &Path) -> Result<Self> {
        Ok(Self { is_private: true, ..Self::automatic(ledger, state_dir.join("before-upgrade.backup"))? })
    }

    /// Finds out early what [`write`] would refuse.
    pub async fn check(&self, ledger: &Ledger) -> Result<()> {
        let (file, cluster) = (self.file.clone(), ledger.read().keys.fingerprint()?);
        if self.is_private {
            return Ok(());
        }
        blocking(move || {
            archive::check_destination(&file, cluster)?;
            let directory = file.parent().unwrap_or(&file);
            nix::unistd::access(directory, nix::unistd::AccessFlags::W_OK)
                .context(format_args!("write in {}", directory.display()))
        })
        .await
    }

    fn protection(&self, config_dir: &Path) -> String {
        match &self.readers {
            Readers::OwnKey => format!(
                "encrypted to the key in {}. No restore works without that file, so keep a copy of it off \
                 this host, apart from the backups",
                config_dir.join(KEY_FILE).display()
            ),
            Readers::Given(recipients) => match recipients.count() {
                0 => "not encrypted: whoever reads it has every key of the cluster".into(),
                1 => "encrypted to 1 recipient".into(),
                count => format!("encrypted to {count} recipients"),
            },
        }
    }
}

pub async fn take_snapshot(services: &Services) -> Result<Snapshot> {
    let state_dir = &services.state_dir;
    let etcd = NamedTempFile::new_in(state_dir).context(format_args!("write in {}", state_dir.display()))?;
    let etcd = etcd.into_temp_path();
    let contents = with_steady_keys(&services.ledger, || async {
        membership::etcd(&services.ledger)?.snapshot(&etcd).await?;
        gather(services).await
    })
    .await?;
    Ok(Snapshot { etcd, contents })
}

/// Repeats `read` until the keys have stayed the same throughout. The keys of any one stage of a rotation
/// open all that etcd holds during that stage, but those of a later stage may not. A renumbering
/// likewise must stand where etcd has it.
async fn with_steady_keys<T, F: Future<Output = Result<T>>>(
    ledger: &Ledger,
    read: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..TRIES {
        let renumbering = || ledger.read().meta.renumbering.clone();
        let reached = renumbering();
        let before = ledger.read().keys.clone();
        let found = read().await?;
        if reached == renumbering() && Arc::ptr_eq(&before, &ledger.read().keys) {
            return Ok(found);
        }
    }
    fail!(
        "the cluster's keys or ranges changed during each of {TRIES} snapshots: try again once that job has ended"
    )
}

/// Writes the file, and reads it back.
pub async fn write(services: &Services, snapshot: Snapshot, to: Destination) -> Result<Written> {
    let (keys, config_dir) = (services.ledger.read().keys.clone(), services.config_dir.clone());
    let images = ImageFiles::new(&services.state_dir);
    let lack = match images.lacking(&*services.ledger.store)?.is_empty() {
        true => "",
        false => " It lacks parts of the added images, which this master has lost: add them again.",
    };
    let note = format!(
        "{} is written, {}. Keep a copy of the backup off this host, with {}.{lack}",
        to.file.display(),
        to.protection(&config_dir),
        snapshot.contents.about.bundles()
    );
    blocking(move || {
        let recipients = match to.readers {
            Readers::Given(recipients) => recipients,
            Readers::OwnKey => BackupKey::of(&keys)?.recipients(&config_dir)?,
        };
        if to.is_private && archive::check_destination(&to.file, keys.fingerprint()?).is_err() {
            fs::remove_file(&to.file).context(format_args!("replace {}", to.file.display()))?;
        }
        Ok(Written {
            digest: archive::write(&to.file, &snapshot.contents, &snapshot.etcd, &images, &recipients)?,
            note,
        })
    })
    .await
}

/// Says what a backup would hold, once it has tried all but the writing.
pub async fn preview(services: &Services, to: &Destination) -> Result<String> {
    membership::etcd(&services.ledger)?.members().await?;
    let Contents { store, trees, .. } = gather(services).await?;
    Ok(format!(
        "{} would hold the config, {} files of the trees, {} records of the store and a snapshot of etcd, {}.",
        to.file.display(),
        trees.files(),
        store.len(),
        to.protection(&services.config_dir)
    ))
}

async fn gather(services: &Services) -> Result<Contents> {
    let config_dir = services.config_dir.clone();
    let trees = blocking(move || Trees::load(&config_dir)).await?;
    // Holding the ledger keeps the store from being read between two writes of one decision.
    let state = services.ledger.write();
    let Some(first) = state.senior_master() else { fail!("bootstrap has not begun") };
    let bundle = services.bundles.current(&state.meta, &state.node(first)?.1.facts.arch)?;
    let mut upgrade: Vec<BundleInUse> = Vec::new();
    for id in state.meta.upgrade.iter().flat_map(|it| it.former.values().copied().chain(it.bundles())) {
        if upgrade.iter().all(|listed| listed.id != id) {
            let manifest = services.bundles.get(id)?.manifest().clone();
            upgrade.push(BundleInUse { id, arch: manifest.arch, versions: manifest.versions });
        }
    }
    // A restore gives its config to all nodes at once, so it is not one whose rollout has stopped halfway.
    // That of a renumbering is, since the store's record of it belongs to that config.
    let is_halfway = state.meta.is_rolling_out && state.meta.renumbering.is_none();
    let proved = state.meta.proved.filter(|_| is_halfway).map(|revision| revision.config);
    Ok(Contents {
        about: About {
            cluster: state.config.name.clone(),
            made_at: saltern_wire::now(),
            saltern: env!("CARGO_PKG_VERSION").into(),
            store_format: STORE_FORMAT,
            versions: bundle.manifest().versions.clone(),
            upgrade,
        },
        config: services.ledger.config_text(proved.unwrap_or(state.meta.config_in_force()))?,
        store: BTreeMap::from_iter(services.ledger.store.list("")?),
        trees,
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{keys::Keys, store::Sqlite};

    #[tokio::test]
    async fn a_snapshot_is_taken_again_if_the_keys_changed_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        crate::initialize(folder.path()).unwrap();
        let ledger =
            Ledger::load(Arc::new(Sqlite::open(&crate::store_path(folder.path())).unwrap())).unwrap();
        for (changes, expected) in [(0, Some(1)), (2, Some(3)), (TRIES, None)] {
            let tries = Cell::new(0);
            let read = || async {
                if tries.replace(tries.get() + 1) < changes {
                    let keys = Keys::clone(&ledger.read().keys);
                    ledger.write().put_keys(keys)?;
                }
                Ok(tries.get())
            };
            assert_eq!(with_steady_keys(&ledger, read).await.ok(), expected);
        }
    }
}
