//! What `clean` removes from a directory.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;
use saltern_model::{
    Changes,
    action::{Action, MODULES_FILE, SYSCTL_FILE, file::Recurse, normal_path},
    glob,
    plan::RequisiteKind,
};

use super::walk;
use crate::{
    error::{Context, Failure, Result},
    resource::{Setting, change},
};

/// All but `kept`, what matches `excluded`, and what built-in states and those that this one requires
/// look after.
pub fn strays(
    root: &Path,
    mut kept: Vec<PathBuf>,
    excluded: &[String],
    setting: Setting,
    paths_of: fn(Recurse, Setting) -> Result<Vec<PathBuf>>,
) -> Result<Vec<PathBuf>> {
    let root = normal_path(root);
    if root.canonicalize().unwrap_or_else(|_| root.clone()).parent().is_none() {
        return Err(Failure::Failed("will not clean /".into()));
    }
    // With all that is below them.
    let mut whole = Vec::from([SYSCTL_FILE, MODULES_FILE].map(PathBuf::from));
    let (states, requisites) = (&setting.plan.states, &setting.state.requisites);
    for state in states.iter().chain(&setting.plan.excluded).filter(|state| state.origin.builtin) {
        let key = state.args.get("key").and_then(|key| key.as_str()).filter(|_| state.module == "pki");
        let paths = [state.name.as_str()].into_iter().chain(key).map(|name| normal_path(Path::new(name)));
        whole.extend(paths.filter(|path| *path != root));
    }
    let required = requisites.iter().filter(|it| it.kind != RequisiteKind::After);
    for state in required.filter_map(|it| states.get(it.target)) {
        match Action::parse(state) {
            Ok(Action::FileRecurse(tree)) => kept.extend(paths_of(tree, Setting { state, ..setting })?),
            Ok(Action::GitLatest(git) | Action::GitCloned(git)) => whole.push(normal_path(&git.target)),
            _ => whole.push(normal_path(Path::new(&state.name))),
        }
    }
    whole.retain(|path| path.starts_with(&root));
    let (found, excluded) = (walk(&root)?, Patterns::new(excluded)?);
    let paths = || found.iter().map(|(path, _)| path);
    kept.extend(paths().filter(|path| excluded.matches(path.strip_prefix(&root).unwrap_or(path))).cloned());
    let is_kept = |path: &PathBuf| {
        kept.iter().chain(&whole).any(|kept| kept.starts_with(path))
            || whole.iter().any(|it| path.starts_with(it))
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
        patterns.iter().filter(|pattern| !pattern.is_empty()).map(compile).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.0.iter().any(|pattern| match pattern {
            Pattern::Glob(pattern) => glob::matches(pattern, &path),
            Pattern::Regex(regex) => regex.is_match(&*path).unwrap_or(false),
        })
    }
}
