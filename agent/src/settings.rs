//! The agent's settings, which a built-in state writes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

/// What the built-in states tell the agent about its own node.
#[derive(Deserialize)]
pub struct Settings {
    pub(crate) drift: Drift,
    pub data_dirs: DataDirs,
}

#[derive(Deserialize)]
pub(crate) struct Drift {
    pub interval_seconds: u64,
    pub repair: bool,
}

#[derive(Deserialize)]
pub struct DataDirs {
    pub containerd: PathBuf,
    pub kubelet: PathBuf,
}

impl Default for DataDirs {
    fn default() -> Self {
        Self { containerd: "/var/lib/containerd".into(), kubelet: "/var/lib/kubelet".into() }
    }
}

impl Settings {
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}
