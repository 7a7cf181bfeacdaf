//! An operator's folder: `cluster.yaml`, `states/` and `pillar/`. Nothing else in it is read.

mod git;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use indicatif::HumanBytes;
use saltern_api::{Commit, Contents, Files, Lineage, Revision, Trees, is_editor_file};
use saltern_model::{Digest, plan::Body};
use saltern_states::Tree;

use crate::{
    config_file::ConfigFile,
    output::{remark, usage},
    private_file,
};

/// It travels as one message, in which a file may take a third more.
const MAX_BYTES: usize = 32 << 20;
/// Holds the digests of what the folder held when it was written or applied. It ignores itself in git.
const MEMORY: &str = ".saltern";
const REMEMBERED: usize = 100;

pub struct Folder {
    pub path: PathBuf,
    pub contents: Contents,
    commit: Option<Commit>,
}

impl Folder {
    /// Prints its notes.
    pub fn read(path: &Path) -> Result<Self> {
        let config = path.join(Contents::CONFIG);
        if path.is_file() {
            return Err(usage(format_args!(
                "{} is a file: give the folder that has cluster.yaml",
                path.display()
            )));
        }
        if config.symlink_metadata().is_err() {
            return Err(usage(format_args!(
                "there is no {}: give the folder that has it, or make one with `saltern init`",
                config.display()
            )));
        }
        let mut problems = Vec::new();
        let (states, pillar) = (tree(path, "states", &mut problems)?, tree(path, "pillar", &mut problems)?);
        problems.extend(escape(path, Contents::CONFIG));
        if !problems.is_empty() {
            return Err(usage(format_args!(
                "{} cannot be applied:\n- {}",
                path.display(),
                problems.join("\n- ")
            )));
        }
        let text = ConfigFile::read(Some(&config))?.map(|file| file.text).unwrap_or_default();
        let contents = Contents { text, states, pillar };
        let size: usize = contents.files().values().map(|bytes| bytes.len()).sum();
        if size > MAX_BYTES {
            return Err(usage(format_args!(
                "the trees in {} hold {}, and the limit is {}: serve large files from elsewhere, and give their URL \
                 as `source`",
                path.display(),
                HumanBytes(size as u64),
                HumanBytes(MAX_BYTES as u64)
            )));
        }
        if let [first, others @ ..] = &with_windows_line_ends(&contents.states)[..] {
            let more =
                if others.is_empty() { String::new() } else { format!(", as do {} more", others.len()) };
            remark(format_args!(
                "note: states/{first} has Windows line ends{more}. A file reaches the nodes as it is: to have git \
                 check out Unix ones, put `* text=auto eol=lf` in .gitattributes"
            ));
        }
        Ok(Self { path: path.into(), contents, commit: git::commit(path) })
    }

    pub fn config(&self) -> ConfigFile {
        ConfigFile {
            name: self.path.join(Contents::CONFIG).display().to_string(),
            text: self.contents.text.clone(),
        }
    }

    /// `history` is the cluster's.
    pub fn trees(&self, history: &[Revision], overwrite: Option<u64>) -> Trees {
        let applied = history.iter().filter_map(|it| Some(it.commit.as_ref()?.id.as_str()));
        let commits = git::ancestors(&self.path, &applied.filter(|_| self.commit.is_some()).collect());
        Trees::Folder(Box::new(saltern_api::Folder {
            states: self.contents.states.clone(),
            pillar: self.contents.pillar.clone(),
            commit: self.commit.clone(),
            lineage: Lineage {
                contents: remembered(&self.path),
                commits,
                is_shallow: self.commit.is_some() && git::is_shallow(&self.path),
                overwrite,
            },
        }))
    }

    pub fn remember(&self) {
        remember(&self.path, &self.contents);
    }
}

/// Notes that the folder has held this. Where that cannot be written, git's history serves.
pub fn remember(folder: &Path, contents: &Contents) {
    let (memory, digest) = (folder.join(MEMORY), contents.digest());
    if !memory.is_symlink() {
        let earlier = remembered(folder).into_iter().filter(|it| *it != digest);
        let lines: String =
            [digest].into_iter().chain(earlier).take(REMEMBERED).map(|it| format!("{it}\n")).collect();
        let _ = private_file::write(&memory.join(".gitignore"), b"*\n")
            .and_then(|()| private_file::write(&memory.join("applied"), lines.as_bytes()));
    }
}

fn remembered(folder: &Path) -> Vec<Digest> {
    let text = crate::config_file::read_text(fs::File::open(folder.join(MEMORY).join("applied")), 1 << 16);
    text.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
}

fn tree(folder: &Path, name: &str, problems: &mut Vec<String>) -> Result<Files> {
    if let Some(problem) = escape(folder, name) {
        problems.push(problem);
        return Ok(Files::new());
    }
    let tree = Tree::load_within(&folder.join(name), folder).map_err(usage)?;
    let refused = tree.refused().filter(|(path, _)| !is_editor_file(path));
    problems.extend(refused.map(|(path, reason)| format!("{name}/{path}: {reason}")));
    let files = tree.files().filter(|(path, _)| !is_editor_file(path));
    Ok(files.map(|(path, bytes)| (path.into(), Body(bytes.into()))).collect())
}

/// A link in a checkout could have CI send any of its own files.
fn escape(folder: &Path, name: &str) -> Option<String> {
    let path = folder.join(name);
    let is_inside = || {
        let real = path.canonicalize().ok()?;
        Some(real.strip_prefix(folder.canonicalize().ok()?).ok()?.iter().all(|part| part != ".git"))
    };
    (path.is_symlink() && is_inside() != Some(true))
        .then(|| format!("{name}: it is a link that leaves the folder; copy its target into the folder"))
}

/// Text files that are copied to nodes. An SLS file means the same either way.
fn with_windows_line_ends(states: &Files) -> Vec<&str> {
    let is_read_here = |path: &str| [".sls", ".yaml", ".yml", ".md"].iter().any(|end| path.ends_with(end));
    let has_them = |Body(bytes): &Body| str::from_utf8(bytes).is_ok_and(|text| text.contains("\r\n"));
    states
        .iter()
        .filter(|(path, body)| !is_read_here(path) && has_them(body))
        .map(|(path, _)| path.as_str())
        .collect()
}

/// Whether a file there would be applied with some folder.
pub fn is_in_a_tree(path: &Path) -> bool {
    let is_tree = |it: &Path| it.ends_with("states") || it.ends_with("pillar");
    path.ancestors().skip(1).any(|it| is_tree(it) && it.with_file_name(Contents::CONFIG).exists())
}
