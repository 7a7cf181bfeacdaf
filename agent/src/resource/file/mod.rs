//! `file.*`, and what other resources need to keep files.

pub mod attributes;
pub mod batch;
mod clean;
pub mod copy;
mod diff;
pub mod directory;
pub mod edit;
pub mod lines;
pub mod managed;
pub mod path;
pub mod recurse;
pub mod symlink;
pub mod whole;

use std::{
    fs::{self, Metadata},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use saltern_model::{Changes, State, action::normal_path};

use super::{Setting, change};
use crate::error::{Context, Failure, Result};

pub fn absolute(path: &Path) -> Result<&Path> {
    if path.is_absolute() {
        // Without a trailing slash, which would make the kernel follow a link.
        Ok(path.components().as_path())
    } else {
        Err(Failure::Failed(format!("{} is not a full path: begin it with /", path.display())))
    }
}

fn remove_if_empty(path: &Path) -> Result<Changes> {
    use ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound, ResourceBusy};
    match fs::remove_dir(path) {
        Ok(()) => Ok(change("removed", path.display().to_string())),
        Err(error) if matches!(error.kind(), DirectoryNotEmpty | NotADirectory | NotFound | ResourceBusy) => {
            Ok(Changes::new())
        }
        Err(error) => Err(error).context(format_args!("remove {}", path.display())),
    }
}

/// What is at a path, without following a link there.
pub fn look(path: &Path) -> Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).context(format_args!("look at {}", path.display())),
    }
}

/// Where a path's links lead, whether or not anything is there.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut reached = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&reached) {
            Ok(target) => reached = reached.parent().unwrap_or(path).join(target),
            Err(_) => return Ok(reached),
        }
    }
    Err(Failure::Failed(format!("{} is a loop of links", path.display())))
}

/// All below a directory, each directory before what it holds. Links are not followed.
pub fn walk(directory: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let (mut found, mut left) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = left.pop() {
        let doing = format!("list {}", directory.display());
        for entry in fs::read_dir(&directory).context(&doing)? {
            let path = entry.context(&doing)?.path();
            let Some(metadata) = look(&path)? else { continue };
            if metadata.is_dir() {
                left.push(path.clone());
            }
            found.push((path, metadata));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

/// The path, with a number after it if something is there already.
pub fn free_name(path: &Path) -> PathBuf {
    let (mut name, mut number) = (path.to_owned(), 1);
    while name.symlink_metadata().is_ok() {
        number += 1;
        name = path.with_added_extension(number.to_string());
    }
    name
}

pub fn move_to(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).context(format_args!("move {} to {}", from.display(), to.display()))
}

/// Moves what is in a state's way to its `backupname`, which is beside it unless it is a full path.
pub fn move_aside(path: &Path, backupname: &Path, force: bool) -> Result<()> {
    let backup = path.with_file_name("").join(backupname);
    if normal_path(path).starts_with(normal_path(&backup)) {
        return Err(Failure::Failed(format!("backupname must name a place apart from {}", path.display())));
    }
    if look(&backup)?.is_some() && !force {
        return Err(Failure::Failed(format!("{} exists: add force: True", backup.display())));
    }
    delete(&backup)?;
    move_to(path, &backup)
}

/// Keeps a preview from promising a path whose directory is neither there nor in the plan.
pub fn expect_parent(path: &Path, makedirs: bool, setting: Setting) -> Result<()> {
    let Some(parent) = path.parent().filter(|parent| !makedirs && !parent.is_dir()) else { return Ok(()) };
    let makes_it = |state: &State| {
        state.function == "directory"
            && state.name != setting.state.name
            && Path::new(&state.name).starts_with(parent)
    };
    if setting.plan.states.iter().any(makes_it) { Ok(()) } else { Err(no_directory(parent)) }
}

fn no_directory(path: &Path) -> Failure {
    Failure::Missing(format!("there is no directory {}: add makedirs: True", path.display()))
}

/// Removes a file, a link or a whole directory.
pub fn delete(path: &Path) -> Result<Changes> {
    let removed = match look(path)? {
        None => return Ok(Changes::new()),
        Some(_) if normal_path(path).parent().is_none() => {
            return Err(Failure::Failed("will not remove /".into()));
        }
        Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
    };
    removed.context(format_args!("remove {}", path.display()))?;
    Ok(change("removed", path.display().to_string()))
}
