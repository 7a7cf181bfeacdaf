//! Writes the executor's own records.

use std::{io::Write, path::Path};

use nix::unistd::geteuid;

use crate::{
    error::{Context, Result},
    host::{Access, replace},
};

/// Root must be able to keep records. Anyone else runs `call --local` without them.
pub fn keep(path: &Path, bytes: &[u8]) -> Result<()> {
    let kept = crate::disk::make_dirs(path.parent().unwrap_or(path), 0o777)
        .and_then(|()| replace(path, Access::mode(0o600), |file| file.write_all(bytes)));
    if geteuid().is_root() { kept.context(format_args!("write {}", path.display())) } else { Ok(()) }
}
