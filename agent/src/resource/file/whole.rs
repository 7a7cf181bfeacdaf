//! Files whose whole content a resource works out, and how their changes are reported.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use saltern_model::Changes;
use serde_json::{Value, json};

use crate::{
    error::{Context, Result},
    host::{Access, WriteAccess},
};

/// A file's bytes; none if it is not there.
pub fn read_or_empty(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => bytes.context(format_args!("read {}", path.display())),
    }
}

pub fn write(writer: &WriteAccess, path: &Path, text: &str) -> Result<()> {
    path.parent().map_or(Ok(()), |directory| writer.make_dirs(directory))?;
    writer.write(path, text.as_bytes(), Access::mode(0o644))
}

/// Deletes a file, and records that if it was there.
pub fn delete(path: &Path, changes: &mut Changes) -> Result<()> {
    match fs::remove_file(path) {
        Ok(()) => drop(changes.insert(path.display().to_string(), "removed".into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        failed => failed.context(format_args!("remove {}", path.display()))?,
    }
    Ok(())
}

/// Replaces a file of the host's own, such as `/etc/hosts`, keeping its mode, owner and links.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let access = fs::metadata(&path).map_or(Access::mode(0o644), |old| Access {
        mode: old.mode() & 0o7777,
        uid: Some(old.uid()),
        gid: Some(old.gid()),
    });
    crate::host::replace(&path, access, |file| file.write_all(bytes))
        .context(format_args!("write {}", path.display()))
}

/// Records a difference in a line or two for each of its first few items: there may be thousands.
pub fn record<T: Display>(changes: &mut Changes, key: &str, removed: &[T], added: &[T]) {
    const SHOWN: usize = 20;
    let listed = |items: &[T]| -> Vec<String> {
        let more = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
        items.iter().take(SHOWN).map(T::to_string).chain(more).collect()
    };
    let sides = [("removed", removed), ("added", added)].into_iter().filter(|(_, items)| !items.is_empty());
    let entry: Changes = sides.map(|(side, items)| (side.into(), json!(listed(items)))).collect();
    if !entry.is_empty() {
        changes.insert(key.into(), Value::Object(entry));
    }
}

/// Records the lines by which two texts differ, if they do.
pub fn record_lines(changes: &mut Changes, key: &str, old: &[u8], new: &[u8]) {
    if old == new {
        return;
    }
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let only_in = |these: &str, those: &str| -> Vec<String> {
        let those: std::collections::HashSet<_> = those.lines().map(str::trim).collect();
        these.lines().map(str::trim).filter(|line| !those.contains(line)).map(String::from).collect()
    };
    record(changes, key, &only_in(&old, &new), &only_in(&new, &old));
    changes.entry(key).or_insert("rearranged".into());
}
