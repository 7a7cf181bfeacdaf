//! Restarts that a change called for and that have not happened yet: one empty file for each unit.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::durable;
use crate::{error::Result, sync::lock};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    EarlierRun,
    /// A step that the service watches.
    Watched(usize),
    /// A step that the service listens to, whose restart comes only at the end of the run.
    Heard(usize),
}

pub struct PendingRestarts {
    directory: PathBuf,
    /// A unit is here exactly as long as it has a file.
    causes: Mutex<BTreeMap<String, Vec<Cause>>>,
}

impl PendingRestarts {
    pub fn new(state_dir: &Path) -> Self {
        let directory = state_dir.join("owed-restarts");
        let units = fs::read_dir(&directory).into_iter().flatten().flatten();
        let units = units.filter_map(|entry| entry.file_name().into_string().ok());
        let causes = units.map(|unit| (unit, vec![Cause::EarlierRun])).collect();
        Self { directory, causes: Mutex::new(causes) }
    }

    pub fn is_due(&self, unit: &str) -> bool {
        lock(&self.causes).get(unit).into_iter().flatten().any(|cause| !matches!(cause, Cause::Heard(_)))
    }

    /// Returns once the restart is on disk.
    pub fn record(&self, unit: &str, cause: Cause) -> Result<()> {
        let mut causes = lock(&self.causes);
        if !causes.contains_key(unit) {
            durable::keep(&self.path(unit), b"")?;
        }
        causes.entry(unit.into()).or_default().push(cause);
        Ok(())
    }

    pub fn clear(&self, unit: &str, is_settled: impl Fn(Cause) -> bool) {
        let mut causes = lock(&self.causes);
        let Some(left) = causes.get_mut(unit) else { return };
        left.retain(|cause| !is_settled(*cause));
        if left.is_empty() {
            causes.remove(unit);
            // A file that stays costs one restart too many, never one too few.
            if let Err(error) = fs::remove_file(self.path(unit)) {
                tracing::debug!(%error, "cannot clear a pending restart");
            }
        }
    }

    fn path(&self, unit: &str) -> PathBuf {
        self.directory.join(unit.replace('/', "%"))
    }
}
