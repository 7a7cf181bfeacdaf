//! What `salt://` names: the built-in tree with an operator's beside it.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, OnceLock},
};

use include_dir::{Dir, DirEntry, include_dir};
use saltern_model::glob;

use crate::{
    error::{Error, Result, hint},
    layout::{self, Layout},
    tree::{Entry, Tree},
};

pub const TOP: &str = "top.sls";
/// The built-in top file goes by another name, since the operator has one too.
pub const BUILTIN_TOP: &str = "top.sls (built in)";

static BUILTIN: LazyLock<Tree> = LazyLock::new(|| {
    static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/tree");
    let mut pending: Vec<_> = EMBEDDED.entries().iter().collect();
    let mut files = Vec::new();
    while let Some(entry) = pending.pop() {
        match entry {
            DirEntry::Dir(folder) => pending.extend(folder.entries()),
            DirEntry::File(file) => {
                let path = file.path().to_string_lossy();
                files.push((if path == TOP { BUILTIN_TOP.into() } else { path }, file.contents()));
            }
        }
    }
    files.into_iter().collect()
});

#[derive(Debug)]
pub struct Files {
    builtin: Tree,
    own: Tree,
    layout: OnceLock<Layout>,
}

impl Files {
    pub fn new(builtin: Tree, own: Tree) -> Self {
        Self { builtin, own, layout: OnceLock::new() }
    }

    pub fn embedded() -> Tree {
        BUILTIN.clone()
    }

    pub fn is_builtin(&self, path: &str) -> bool {
        self.builtin.entries.contains_key(path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.is_builtin(path) || self.own.entries.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let all = self.builtin.entries.keys().chain(self.own.entries.keys());
        all.map(String::as_str).filter(|path| ![BUILTIN_TOP, layout::FILE].contains(path))
    }

    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let bytes = self.bytes(layout::FILE).ok().flatten().unwrap_or_default();
            serde_json::from_slice(bytes).unwrap_or_default()
        })
    }

    pub fn bytes(&self, path: &str) -> Result<Option<&[u8]>> {
        // What lies under a refused folder is refused with it, not merely missing.
        for end in path.match_indices('/').map(|(end, _)| end).chain([path.len()]) {
            if let Some(Entry::Refused(reason)) = self.own.entries.get(&path[..end]) {
                return Err(Error::new(format!("cannot use {}: {reason}", &path[..end])));
            }
        }
        match (self.builtin.entries.get(path), self.own.entries.get(path)) {
            (Some(_), Some(_)) => Err(shadows(path)),
            (Some(Entry::File(body)), None) | (None, Some(Entry::File(body))) => Ok(Some(&body.0)),
            _ => Ok(None),
        }
    }

    /// A file as a template sees it: no byte order mark, and lines that end in `\n`.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let Some(bytes) = self.bytes(path)? else { return Ok(None) };
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => {
                Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")))
            }
            _ => Err(Error::new(format!("{path} is not UTF-8 text: save it as UTF-8"))),
        }
    }

    /// The file of an SLS: `a/b.sls`, or else `a/b/init.sls`.
    pub fn sls_path(&self, sls: &str) -> Result<String> {
        let stem = clean(&sls.replace('.', "/"))?;
        let [file, package] = [format!("{stem}.sls"), format!("{stem}/init.sls")];
        match (self.bytes(&file)?, self.bytes(&package)?) {
            (Some(_), Some(_)) if self.is_builtin(&file) != self.is_builtin(&package) => {
                Err(shadows(if self.is_builtin(&file) { &package } else { &file }))
            }
            (Some(_), _) => Ok(file),
            (None, Some(_)) => Ok(package),
            (None, None) => {
                let hint = hint(sls, self.sls_names().iter().map(String::as_str));
                Err(Error::new(format!("there is no SLS `{sls}` ({file} or {package}){hint}")))
            }
        }
    }

    pub fn sls_names(&self) -> BTreeSet<String> {
        let stems = self.paths().filter(|path| *path != TOP).filter_map(|path| path.strip_suffix(".sls"));
        let stems = stems.filter(|stem| !stem.contains('.'));
        stems.map(|stem| stem.strip_suffix("/init").unwrap_or(stem).replace('/', ".")).collect()
    }

    /// The SLS that a pattern matches. Without a match it is left as it is, to be reported missing.
    pub fn expand(&self, pattern: &str) -> Vec<String> {
        let mut names = Vec::new();
        if glob::is_pattern(pattern) {
            names.extend(self.sls_names().into_iter().filter(|name| glob::matches(pattern, name)));
        }
        if names.is_empty() { vec![pattern.to_owned()] } else { names }
    }
}

fn shadows(path: &str) -> Error {
    Error::new(format!(
        "your {path} would replace a built-in file: rename it, and change built-in states with `extend` or `exclude`"
    ))
}

/// A path from the tree's root, without `.`, `..` and doubled slashes.
pub fn clean(path: &str) -> Result<String> {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." {
            parts.push(part);
        } else if parts.pop().is_none() {
            return Err(Error::new(format!("the path {path} leaves the tree")));
        }
    }
    Ok(parts.join("/"))
}

/// The path that a `salt://` address names, less any `?saltenv=`.
pub fn salt_path(address: &str) -> Option<Result<String>> {
    let path = address.strip_prefix("salt://")?;
    Some(clean(path.split_once("?saltenv=").map_or(path, |(path, _)| path)))
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
