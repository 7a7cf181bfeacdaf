//! `file.directory`, and the cleaning that it shares with `file.recurse`.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use fancy_regex::Regex;
use saltern_model::{
    Changes,
    action::{
        file::{Directory, Inherit},
        normal_path,
    },
    glob,
    plan::RequisiteKind,
};
use serde_json::json;

use super::{absolute, attributes::Attributes, delete, expect_parent, look, resolve, walk};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting, change},
};

pub struct ManagedDirectory<'a>(pub Directory, pub Setting<'a>);

impl ManagedDirectory<'_> {
    fn attributes(&self) -> Attributes<'_> {
        Attributes::new(&self.0.user, &self.0.group, self.0.dir_mode)
    }

    fn path(&self) -> Result<PathBuf> {
        let name = absolute(&self.0.name)?;
        if self.0.allow_symlink && name.is_dir() { resolve(name) } else { Ok(name.into()) }
    }

    fn strays(&self) -> Result<Vec<PathBuf>> {
        if self.0.clean {
            strays(&self.0.name, Vec::new(), &self.0.exclude_pat, self.1)
        } else {
            Ok(Vec::new())
        }
    }

    /// What `recurse` finds amiss below the directory.
    fn below(&self, path: &Path) -> Result<Vec<(PathBuf, Attributes<'_>, Changes)>> {
        let Self(directory, _) = self;
        let has = |what| directory.recurse.contains(&what);
        let mut amiss = Vec::new();
        for (path, found) in if directory.recurse.is_empty() { Vec::new() } else { walk(path)? } {
            let (ignored, mode) = match found.is_dir() {
                true => (Inherit::IgnoreDirs, directory.dir_mode),
                false => (Inherit::IgnoreFiles, directory.file_mode),
            };
            let wanted = Attributes {
                user: directory.user.as_deref().filter(|_| has(Inherit::User)),
                group: directory.group.as_deref().filter(|_| has(Inherit::Group)),
                mode: mode.map(|mode| mode.0).filter(|_| has(Inherit::Mode)),
            };
            let differences = wanted.differences(Some(&found));
            if !has(ignored) && !differences.is_empty() {
                amiss.push((path, wanted, differences));
            }
        }
        Ok(amiss)
    }
}

impl Resource for ManagedDirectory<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        expect_parent(absolute(&self.0.name)?, self.0.makedirs, self.1)?;
        let path = self.path()?;
        let found = match look(&path)? {
            Some(found) if found.is_dir() => found,
            Some(_) if !self.0.force => {
                return Err(Failure::Failed(format!(
                    "{} is not a directory: add force: True to replace it",
                    path.display()
                )));
            }
            _ => return Ok(change(path.display(), json!({"directory": "new"}))),
        };
        let mut changes = self.attributes().differences(Some(&found));
        let below = self.below(&path)?;
        if self.0.recurse.contains(&Inherit::Silent) && !below.is_empty() {
            changes.insert("recursion".into(), format!("{} paths", below.len()).into());
        } else {
            changes
                .extend(below.into_iter().map(|(path, _, amiss)| (path.display().to_string(), amiss.into())));
        }
        changes.extend(removals(&self.strays()?));
        Ok(changes)
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (Self(directory, setting), path, attributes) = (self, self.path()?, self.attributes());
        let dir_mode = directory.dir_mode.filter(|_| !setting.state.origin.builtin);
        attributes.access(None)?;
        attributes.of_parents(dir_mode, *setting).make_parent(&path, directory.makedirs)?;
        if directory.force && look(&path)?.is_some_and(|found| !found.is_dir()) {
            delete(&path)?;
        }
        attributes.make_dirs(&path)?;
        attributes.enforce(&path)?;
        self.strays()?.iter().try_for_each(|stray| delete(stray).map(drop))?;
        self.below(&path)?.iter().try_for_each(|(path, wanted, _)| wanted.enforce(path))?;
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        remove_if_empty(absolute(&self.0.name)?)
    }
}

pub fn remove_if_empty(path: &Path) -> Result<Changes> {
    use ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound, ResourceBusy};
    match fs::remove_dir(path) {
        Ok(()) => Ok(change("removed", path.display().to_string())),
        Err(error) if matches!(error.kind(), DirectoryNotEmpty | NotADirectory | NotFound | ResourceBusy) => {
            Ok(Changes::new())
        }
        Err(error) => Err(error).context(format_args!("remove {}", path.display())),
    }
}

/// What `clean` removes: all but `kept`, what matches `excluded`, and the paths of the states that
/// this one requires and of built-in ones.
pub fn strays(
    root: &Path,
    mut kept: Vec<PathBuf>,
    excluded: &[String],
    setting: Setting,
) -> Result<Vec<PathBuf>> {
    let root = normal_path(root);
    if root.parent().is_none() {
        return Err(Failure::Failed("will not clean /".into()));
    }
    let (states, requisites) = (&setting.plan.states, &setting.state.requisites);
    let required =
        requisites.iter().filter(|r| r.kind != RequisiteKind::After).filter_map(|r| states.get(r.target));
    for state in required.chain(states.iter().filter(|state| state.origin.builtin)) {
        let key = state.args.get("key").and_then(|key| key.as_str()).filter(|_| state.module == "pki");
        let paths = [state.name.as_str()].into_iter().chain(key).map(|name| normal_path(Path::new(name)));
        kept.extend(paths.filter(|path| path.starts_with(&root) && *path != root));
    }
    let (found, excluded) = (walk(&root)?, Patterns::new(excluded)?);
    let paths = || found.iter().map(|(path, _)| path);
    let spared: Vec<_> =
        paths().filter(|path| excluded.matches(path.strip_prefix(&root).unwrap_or(path))).collect();
    let is_kept = |path: &PathBuf| {
        kept.iter().any(|kept| kept.starts_with(path) || path.starts_with(kept))
            || spared.iter().any(|spared| spared.starts_with(path))
    };
    Ok(paths().filter(|path| !is_kept(path)).cloned().collect())
}

pub fn removals(strays: &[PathBuf]) -> Changes {
    let names: Vec<_> = strays.iter().map(|path| path.display().to_string()).collect();
    if names.is_empty() { Changes::new() } else { change("removed", names) }
}

/// Globs in which `*` also matches a slash, or regular expressions after `E@`.
pub struct Patterns(Vec<Pattern>);

enum Pattern {
    Glob(String),
    Regex(Regex),
}

impl Patterns {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let compile = |pattern: &String| match pattern.strip_prefix("E@") {
            Some(regex) => Regex::new(regex).map(Pattern::Regex).context("read a pattern"),
            None => Ok(Pattern::Glob(pattern.clone())),
        };
        patterns.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.0.iter().any(|pattern| match pattern {
            Pattern::Glob(pattern) => glob::matches(pattern, &path),
            Pattern::Regex(regex) => regex.is_match(&*path).unwrap_or(false),
        })
    }
}
