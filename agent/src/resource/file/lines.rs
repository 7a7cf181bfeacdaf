//! A text file of which a state owns only some lines.

use std::{
    fs,
    path::Path,
    sync::{Mutex, MutexGuard},
};

use super::{absolute, attributes::Attributes, delete, look, resolve};
use crate::{
    error::{Context, Failure, Result},
    host::WriteAccess,
    sync::lock,
};

/// Held from reading a shared file to writing it: states run side by side.
pub fn editing() -> MutexGuard<'static, ()> {
    static EDITING: Mutex<()> = Mutex::new(());
    lock(&EDITING)
}

/// A file's text, if there is such a file.
pub fn read(path: &Path) -> Result<Option<String>> {
    match look(&resolve(absolute(path)?)?)? {
        None => Ok(None),
        Some(found) if found.is_file() => {
            fs::read_to_string(path).map(Some).context(format_args!("read {} as text", path.display()))
        }
        Some(_) => Err(Failure::Failed(format!("{} is not a regular file", path.display()))),
    }
}

/// Whether `edit` would change the file's lines. A missing file has none.
pub fn would_change(path: &Path, edit: impl FnOnce(&mut Vec<String>)) -> Result<bool> {
    Ok(edited(path, edit)?.is_some())
}

/// Edits a file's lines, keeping its owner and mode. Says whether they changed.
pub fn edit(writer: &WriteAccess, path: &Path, edit: impl FnOnce(&mut Vec<String>)) -> Result<bool> {
    let _editing = editing();
    let Some(text) = edited(path, edit)? else { return Ok(false) };
    let path = resolve(path)?;
    let old = look(&path)?;
    Attributes { mode: Some(0o755), ..Attributes::default() }.make_parent(&path, true)?;
    let attributes = Attributes { mode: old.is_none().then_some(0o644), ..Attributes::default() };
    writer.write(&path, text.as_bytes(), attributes.access(old.as_ref())?)?;
    Ok(true)
}

/// Takes away a file of saltern's own once its last line has gone.
pub fn remove_if_empty(path: &Path) -> Result<()> {
    let _editing = editing();
    if read(path)?.is_some_and(|text| text.is_empty()) {
        delete(path)?;
    }
    Ok(())
}

/// Leaves `line`, or with `None` nothing, in place of all the lines that `is_ours` picks.
pub fn put(lines: &mut Vec<String>, is_ours: impl Fn(&str) -> bool, line: Option<String>) {
    let place = lines.iter().position(|line| is_ours(line)).unwrap_or(lines.len());
    lines.retain(|line| !is_ours(line));
    if let Some(line) = line {
        lines.insert(place, line);
    }
}

/// Refuses text that would not stay on one line.
pub fn one_line<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if text.contains(['\n', '\r', '\0']) {
        Err(Failure::Failed(format!("{what} must be one line")))
    } else {
        Ok(text)
    }
}

/// The text after `edit`, if that changes it.
pub fn edited(path: &Path, edit: impl FnOnce(&mut Vec<String>)) -> Result<Option<String>> {
    let old: Vec<_> = read(path)?.unwrap_or_default().lines().map(str::to_owned).collect();
    let mut new = old.clone();
    edit(&mut new);
    Ok((new != old).then(|| new.iter().flat_map(|line| [line, "\n"]).collect()))
}
