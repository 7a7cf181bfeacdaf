//! What a change called for and has not happened yet: one empty file for each restart or reaction.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Mutex};

use super::durable;
use crate::{error::Result, sync::lock};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    EarlierRun,
    /// A step that is watched.
    Watched(usize),
    /// A step that the service listens to, whose restart comes only at the end of the run.
    Heard(usize),
}

pub struct Pending {
    directory: PathBuf,
    /// A name is here exactly as long as it has a file.
    causes: Mutex<BTreeMap<String, Vec<Cause>>>,
}

impl Pending {
    pub fn new(directory: PathBuf) -> Self {
        let names = fs::read_dir(&directory).into_iter().flatten().flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let causes = names.map(|name| (name, vec![Cause::EarlierRun])).collect();
        Self { directory, causes: Mutex::new(causes) }
    }

    pub fn is_due(&self, name: &str) -> bool {
        lock(&self.causes).get(name).into_iter().flatten().any(|cause| !matches!(cause, Cause::Heard(_)))
    }

    pub fn is_from_earlier_run(&self, name: &str) -> bool {
        lock(&self.causes).get(name).is_some_and(|causes| causes.contains(&Cause::EarlierRun))
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.causes).keys().cloned().collect()
    }

    /// Returns once it is on disk.
    pub fn record(&self, name: &str, cause: Cause) -> Result<()> {
        let mut causes = lock(&self.causes);
        if !causes.contains_key(name) {
            durable::keep(&self.path(name), b"")?;
        }
        causes.entry(name.into()).or_default().push(cause);
        Ok(())
    }

    /// Gives the file that is removed with the last cause.
    pub fn clear(&self, name: &str, is_settled: impl Fn(Cause) -> bool) -> Option<PathBuf> {
        let mut causes = lock(&self.causes);
        let left = causes.get_mut(name)?;
        left.retain(|cause| !is_settled(*cause));
        if !left.is_empty() {
            return None;
        }
        causes.remove(name);
        // A file that stays costs one time too many, never one too few.
        let path = self.path(name);
        fs::remove_file(&path).inspect_err(|error| tracing::debug!(%error, name, "cannot clear it")).ok()?;
        Some(path)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name.replace('/', "%"))
    }
}
