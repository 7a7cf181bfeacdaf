//! Files of the operator's own that hold keys.

use std::{fs::DirBuilder, io::Write, os::unix::fs::DirBuilderExt, path::Path};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// A draft beside `path`, which only this user can read.
pub fn draft(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(path.parent().unwrap_or(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces the file whole, and makes its folder if need be.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
