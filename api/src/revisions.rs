//! A config with its trees: as the operator proposes it, and as the history has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use saltern_model::{Digest, Hasher, plan::Body};
use serde::{Deserialize, Serialize};

/// A tree's files, by relative path.
pub type Files = BTreeMap<String, Body>;

/// A `cluster.yaml` as the operator has it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Proposal {
    pub file: String,
    pub text: String,
    /// A bundle to take in with it.
    pub bundle: Option<PathBuf>,
    /// `None`: those on the master's disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trees: Option<Trees>,
    /// Allows a change of the ranges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renumber: Option<crate::Renumber>,
    /// The caller is on no master, and so cannot put the file in place there. The master sets this.
    #[serde(skip)]
    pub is_remote: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trees {
    Folder(Box<Folder>),
    OfRevision(u64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Folder {
    pub states: Files,
    pub pillar: Files,
    pub commit: Option<Commit>,
    pub lineage: Lineage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    /// The files were not as they are in it.
    pub is_modified: bool,
}

/// Tells the master which revisions a folder has seen, so that it undoes no later one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// What the folder held when it was written or applied, the latest first: see [`Contents::digest`].
    pub contents: Vec<Digest>,
    /// The commits of the history that the folder's own descends from.
    pub commits: Vec<String>,
    /// It is a git clone without its history.
    pub is_shallow: bool,
    /// The revision in force, if the operator means to replace it whatever it holds.
    pub overwrite: Option<u64>,
}

/// An entry of the history. Those of 0.1.0 have only a config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    pub number: u64,
    pub text: String,
    pub adopted_at: i64,
    pub user: String,
    pub source: Source,
    pub commit: Option<Commit>,
    /// No node kept it, and the one before was put back in force.
    pub is_withdrawn: bool,
    /// Only in the store, since a digest would help to guess a secret: the key of its trees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trees: Option<Digest>,
    /// Likewise, its [`Contents::digest`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<Digest>,
    /// Only in an answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_force: bool,
    /// Likewise: it was recorded with trees.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_trees: bool,
}

/// Where a revision came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The files on a master.
    #[default]
    Master,
    /// A config from another machine, with the master's trees.
    File,
    Folder,
    Revision(u64),
    Upgrade,
    Restore,
}

/// All that an operator writes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub text: String,
    pub states: Files,
    pub pillar: Files,
}

impl Contents {
    pub const CONFIG: &str = "cluster.yaml";

    /// By path in a folder.
    pub fn files(&self) -> BTreeMap<String, &[u8]> {
        let trees =
            [("states", &self.states), ("pillar", &self.pillar)].into_iter().flat_map(|(name, tree)| {
                let files = tree.iter().filter(|(path, _)| !is_editor_file(path));
                files.map(move |(path, body)| (format!("{name}/{path}"), &body.0[..]))
            });
        trees.chain([(Self::CONFIG.to_owned(), self.text.as_bytes())]).collect()
    }

    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for (path, bytes) in self.files() {
            hasher.update(&[Digest::of(path).0, Digest::of(bytes).0].concat());
        }
        hasher.finish()
    }

    /// The paths of the files that only one has, or that are not the same in both.
    pub fn differences(&self, other: &Self) -> BTreeSet<String> {
        let (own, other) = (self.files(), other.files());
        own.keys().chain(other.keys()).filter(|path| own.get(*path) != other.get(*path)).cloned().collect()
    }
}

/// Whether it is a backup, swap or lock file that an editor or a file manager leaves behind.
pub fn is_editor_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.ends_with('~')
        || name.starts_with(".#")
        || name.starts_with("._")
        || (name.starts_with('#') && name.ends_with('#'))
        || (name.starts_with('.') && [".swp", ".swo", ".swx", "-swp"].iter().any(|end| name.ends_with(end)))
        || [".DS_Store", "Thumbs.db"].contains(&name)
}

impl Proposal {
    pub fn folder(&self) -> Option<&Folder> {
        match &self.trees {
            Some(Trees::Folder(folder)) => Some(folder),
            _ => None,
        }
    }
}

/// Leaves the files out, which may hold secrets.
impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Folder").field("commit", &self.commit).finish_non_exhaustive()
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.12}{}", self.id, if self.is_modified { "-dirty" } else { "" })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Master => f.write_str("the master's files"),
            Self::File => f.write_str("a file"),
            Self::Folder => f.write_str("a folder"),
            Self::Revision(number) => write!(f, "revision {number}"),
            Self::Upgrade => f.write_str("an upgrade"),
            Self::Restore => f.write_str("a restore"),
        }
    }
}
