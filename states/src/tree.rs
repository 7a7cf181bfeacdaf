use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use saltern_model::plan::Body;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Place, Result};

pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TREE_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 50_000;

/// A folder of states or pillar as it was when it was read. Clones share the files.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tree {
    pub(crate) entries: Arc<BTreeMap<String, Entry>>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    File(Body),
    /// Why it was not read. Only the nodes that use it fail.
    Refused(String),
}

impl Tree {
    /// Reads a folder. One that does not exist is an empty tree.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::load_within(folder, folder)
    }

    /// As [`Tree::load`], where links may lead to anything under `boundary`.
    pub fn load_within(folder: &Path, boundary: &Path) -> Result<Self> {
        let failed =
            |error| Place::file(folder.display().to_string()).error(format!("cannot read it: {error}"));
        let root = match folder.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            root => root.map_err(failed)?,
        };
        let mut walk = Walk {
            boundary: boundary.canonicalize().map_err(failed)?,
            open: vec![root],
            entries: BTreeMap::new(),
            seen: 0,
            bytes: 0,
        };
        walk.folder("").map_err(failed)?;
        if walk.is_over_limit() {
            return Err(Error::new(format!(
                "{} holds more than {MAX_ENTRIES} files or {} MiB: move what states do not use out of it",
                folder.display(),
                MAX_TREE_BYTES >> 20
            )));
        }
        crate::layout::record(folder, &mut walk.entries);
        Ok(Self { entries: Arc::new(walk.entries) })
    }

    /// Each file that was read, by relative path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(body) => Some((path.as_str(), &body.0[..])),
            Entry::Refused(_) => None,
        })
    }

    /// Each path that was not read, with the reason.
    pub fn refused(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(_) => None,
            Entry::Refused(reason) => Some((path.as_str(), reason.as_str())),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// Lists the paths alone: the files of a pillar tree hold secrets.
impl std::fmt::Debug for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_set().entries(self.entries.keys()).finish()
    }
}

/// A tree from relative paths and their contents.
impl<P: Into<String>, B: Into<Vec<u8>>> FromIterator<(P, B)> for Tree {
    fn from_iter<I: IntoIterator<Item = (P, B)>>(files: I) -> Self {
        let entries = files.into_iter().map(|(path, bytes)| (path.into(), Entry::File(Body(bytes.into()))));
        Self { entries: Arc::new(entries.collect()) }
    }
}

/// Of real paths. `.git` is outside, since it may hold the login to the repository.
fn is_within(path: &Path, boundary: &Path) -> bool {
    path.strip_prefix(boundary).is_ok_and(|rest| rest.iter().all(|part| part != ".git"))
}

struct Walk {
    boundary: PathBuf,
    /// The real paths of the folders being read, from the root down.
    open: Vec<PathBuf>,
    entries: BTreeMap<String, Entry>,
    seen: usize,
    bytes: u64,
}

impl Walk {
    fn is_over_limit(&self) -> bool {
        self.seen > MAX_ENTRIES || self.bytes > MAX_TREE_BYTES
    }

    /// Reads the folder that was opened last.
    fn folder(&mut self, prefix: &str) -> io::Result<()> {
        for item in fs::read_dir(&self.open[self.open.len() - 1])? {
            let item = item?;
            self.seen += 1;
            if self.is_over_limit() {
                break;
            }
            let name = item.file_name();
            if name == ".git" {
                continue;
            }
            let path = format!("{prefix}{}", name.to_string_lossy());
            if let Err(error) = self.entry(&item, &path) {
                self.entries.insert(path, Entry::Refused(error.to_string()));
            }
        }
        Ok(())
    }

    fn entry(&mut self, item: &fs::DirEntry, path: &str) -> io::Result<()> {
        let refuse = |reason: &str| Err(io::Error::other(reason));
        let real = if item.file_type()?.is_symlink() { item.path().canonicalize()? } else { item.path() };
        if !is_within(&real, &self.boundary) {
            return refuse("it is a link that leaves the tree; copy its target into the tree");
        }
        let metadata = real.metadata()?;
        if metadata.is_dir() {
            if self.open.iter().any(|open| open.starts_with(&real)) {
                return refuse("it is a link to a folder that holds it");
            }
            self.open.push(real);
            let read = self.folder(&format!("{path}/"));
            self.open.pop();
            return read;
        }
        if !metadata.is_file() {
            return refuse("it is not a regular file");
        }
        if metadata.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return refuse(&format!(
                "it is over {limit} MiB; put it on the node and give its path as `source`"
            ));
        }
        self.bytes += metadata.len();
        self.entries.insert(path.to_owned(), Entry::File(Body(fs::read(real)?)));
        Ok(())
    }
}
