//! Where a backup may go. It replaces nothing but an earlier backup of the same cluster.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use age_core::format::{FileKey, Stanza};
use saltern_model::Digest;

use super::{AGE_HEAD, Identities, read};
use crate::error::{Context, Result, refuse};

const LABEL: &str = "saltern-backup";

/// Names the cluster in an age header, since the master cannot read what it encrypted to others.
/// Every age reader skips a stanza of a type that it does not know.
pub(super) struct Label(pub Digest);

impl age::Recipient for Label {
    fn wrap_file_key(
        &self,
        _: &FileKey,
    ) -> std::result::Result<(Vec<Stanza>, HashSet<String>), age::EncryptError> {
        let stanza = Stanza { tag: LABEL.into(), args: vec![self.0.to_string()], body: Vec::new() };
        Ok((vec![stanza], HashSet::new()))
    }
}

/// Refuses a path that cannot take a backup of the cluster with this fingerprint. This blocks.
pub fn check_destination(path: &Path, cluster: Digest) -> Result<()> {
    let shown = path.display();
    if path.is_dir() {
        refuse!("{shown} is a directory: name a file in it");
    }
    if !path.parent().is_some_and(Path::is_dir) {
        refuse!("the directory of {shown} does not exist: create it, or mount it");
    }
    let is_replaceable = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        found => found
            .and_then(|found| Ok(found.is_file() && is_backup_of(path, cluster)?))
            .context(format_args!("read {shown}"))?,
    };
    if !is_replaceable {
        refuse!(
            "{shown} exists, and is not a backup that this cluster can recognise as its own: choose another \
             name, or move it away"
        );
    }
    Ok(())
}

fn is_backup_of(path: &Path, cluster: Digest) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut start)?;
    if start.starts_with(AGE_HEAD) {
        // The label is the first stanza, on the line after the version.
        let first = start.split(|byte| *byte == b'\n').nth(1);
        return Ok(first == Some(format!("-> {LABEL} {cluster}").as_bytes()));
    }
    let archive = read(path, &Identities::default(), &mut io::sink());
    Ok(archive.and_then(|archive| archive.contents.fingerprint()).is_ok_and(|found| found == cluster))
}
