//! What git knows of a folder. Without git, or outside a repository, that is nothing.

use std::{collections::BTreeSet, path::Path, process::Command};

use saltern_api::{Commit, Contents, is_editor_file};

fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(["--no-optional-locks", "-C"]).arg(folder).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn commit(folder: &Path) -> Option<Commit> {
    // A folder that merely lies in some repository has no commit of its own.
    git(folder, &["ls-files", "--error-unmatch", Contents::CONFIG])?;
    let id = git(folder, &["rev-parse", "--verify", "HEAD"])?.trim().to_owned();
    // A file that git ignores is applied like any other, and is in no commit.
    let status = ["status", "--porcelain", "-z", "--no-renames", "--ignored", "--untracked-files=all", "--"];
    let changed = git(folder, &[&status[..], &[Contents::CONFIG, "states", "pillar"]].concat())?;
    Some(Commit { id, is_modified: changed.split_terminator('\0').any(|entry| !is_editor_file(entry)) })
}

/// Those of `commits` that HEAD is, or descends from.
pub fn ancestors(folder: &Path, commits: &BTreeSet<&str>) -> Vec<String> {
    let all =
        (!commits.is_empty()).then(|| git(folder, &["rev-list", "--max-count=200000", "HEAD"])).flatten();
    all.unwrap_or_default().lines().filter(|id| commits.contains(id)).map(Into::into).collect()
}

pub fn is_shallow(folder: &Path) -> bool {
    git(folder, &["rev-parse", "--is-shallow-repository"]).is_some_and(|said| said.trim() == "true")
}
