//! The folder that a build works in: beside its output, as `/tmp` is often too small for a gigabyte of binaries.

use std::{
    fs::{self, File},
    path::Path,
};

use tempfile::TempDir;

use crate::error::{Doing, Error, Result};

const PREFIX: &str = ".saltern-bundle-";

pub struct Scratch {
    folder: TempDir,
    /// Tells other builds that the folder is in use.
    _lock: File,
}

impl Scratch {
    pub fn beside(out: &Path) -> Result<Self> {
        let out = std::path::absolute(out).doing("write", out)?;
        let Some(parent) = out.parent().filter(|_| !out.exists() || out.is_file()) else {
            return Err(Error::Recipe(format!("{} is not a file: name the file to write", out.display())));
        };
        fs::create_dir_all(parent).doing("create", parent)?;
        sweep(parent);
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent).doing("write in", parent)?;
        let lock = File::open(folder.path()).doing("write in", parent)?;
        // A filesystem without locks refuses them to `sweep` too.
        lock.try_lock().ok();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the folders of builds that were killed.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_scratch && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_builds_folder_goes_and_a_running_ones_stays() {
        let parent = tempfile::tempdir().unwrap();
        let running = Scratch::beside(&parent.path().join("a.tar")).unwrap();
        let (killed, other) = (parent.path().join(".saltern-bundle-left"), parent.path().join("other"));
        fs::create_dir_all(killed.join("bin")).unwrap();
        fs::create_dir(&other).unwrap();

        Scratch::beside(&parent.path().join("b.tar")).unwrap();
        assert!(!killed.exists());
        assert!(running.path().exists() && other.exists());
    }
}
