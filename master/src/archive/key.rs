//! The cluster's own backup key, for when the operator has named no recipient.
//! It never changes, so one copy opens all the backups that the cluster ever encrypts to it.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use saltern_api::Revision;
use saltern_model::Secret;
use saltern_pillar::config;

use super::Recipients;
use crate::{
    error::{Context, Result},
    keys::{Keys, derived::Purpose},
    ledger::{KEYS, Meta, revision_key},
    store::{META, Store},
};

/// In the config directory, which no backup may be written to and which `saltern reset` leaves.
pub const KEY_FILE: &str = "backup-key.txt";

pub struct BackupKey {
    secret: Secret,
    public: String,
}

impl BackupKey {
    pub fn of(keys: &Keys) -> Result<Self> {
        let key = keys.age_key(Purpose::Backups)?;
        Ok(Self { public: key.public(), secret: key.secret })
    }

    /// As `age-keygen` writes one.
    pub fn file(&self) -> String {
        let (secret, public) = (self.secret.expose(), &self.public);
        format!(
            "# Opens saltern's backups. Keep a copy off the masters.
# public key: {public}
{secret}
"
        )
    }

    /// The only way to encrypt to this key, so that its file is on disk before any backup needs it.
    pub fn recipients(&self, config_dir: &Path) -> Result<Recipients> {
        self.keep(config_dir)?;
        Recipients::parse(std::slice::from_ref(&self.public))
    }

    /// Adds it to its file. Keys that are there stay: they open the backups of this host's former clusters.
    pub fn keep(&self, config_dir: &Path) -> Result<PathBuf> {
        let path = config_dir.join(KEY_FILE);
        let held = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.context(format_args!("read {}", path.display()))?,
        };
        if held.lines().all(|line| line != self.secret.expose()) {
            let text = self.file() + &held;
            let made = DirBuilder::new().recursive(true).mode(0o700).create(config_dir);
            made.and_then(|()| crate::disk::replace(&path, text.as_bytes()))
                .context(format_args!("write {}", path.display()))?;
        }
        Ok(path)
    }
}

/// For a standby: has the key's file if the leader's scheduled backups are encrypted to it.
pub fn keep_key_if_used(store: &(dyn Store + 'static), config_dir: &Path) -> Result<()> {
    let revision = store.read::<Revision>(&revision_key(store.require::<Meta>(META)?.config_in_force()))?;
    let parsed = revision.and_then(|revision| config::parse("cluster.yaml", &revision.text).ok());
    if parsed.is_some_and(|it| it.config.backup.interval.is_some() && it.config.backup.uses_own_key()) {
        BackupKey::of(&store.require(KEYS)?)?.keep(config_dir)?;
    }
    Ok(())
}
