//! What it takes for the master's files to outlive a power cut, and for a cut to leave nothing behind.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::Path,
};

use tempfile::NamedTempFile;

/// Gives a draft its name, for good.
pub fn persist(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync_above(&std::path::absolute(path)?)
}

/// Replaces a file at one stroke, for good. Only its owner may read it.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    persist(draft, path)
}

/// Makes it last that a path is there. Syncing its own directory does not keep those that lead to that.
pub fn sync_above(path: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem};
    path.ancestors().skip(1).try_for_each(|above| match File::open(above).and_then(|it| it.sync_all()) {
        // Such a directory holds no change of ours.
        Err(e) if matches!(e.kind(), NotFound | PermissionDenied | InvalidInput | ReadOnlyFilesystem) => {
            Ok(())
        }
        synced => synced,
    })
}

/// Removes what a killed process left of a store, a bundle, an image, a snapshot or a run of helm.
/// Nothing may be writing one.
pub fn sweep_drafts(state_dir: &Path) {
    let entries =
        ["", "bundles", "images"].map(|folder| state_dir.join(folder)).into_iter().flat_map(fs::read_dir);
    for entry in entries.flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
            // One that stays is tried again at the next start.
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// Not the folders above it: a standby that has erased its state must not get a part of it back.
pub fn make_dir(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}
