//! Where a bundle's programs come from. Each source ends with the same thing: folders that hold them.

mod folder;
mod packages;
mod upstream;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use saltern_model::bundle::BINARIES;
use url::Url;

use crate::{
    Arch, Recipe, Version,
    error::{Error, Result},
};

#[derive(Clone)]
pub enum Source {
    /// The projects' own releases. A mirror has each at `MIRROR/HOST/PATH`.
    Upstream {
        mirror: Option<Url>,
        /// In place of the table's, for a cluster whose etcd must take another step first.
        etcd: Option<Version>,
    },
    /// conda-forge, and a suite of the Debian archive at `mirror` or else of this host's.
    Packages {
        suite: Option<String>,
        mirror: Option<Url>,
    },
    Folder(PathBuf),
}

impl Source {
    pub(crate) fn gather(&self, job: &Job) -> Result<Gathered> {
        match self {
            Self::Upstream { mirror, etcd } => upstream::gather(job, mirror.as_ref(), *etcd),
            Self::Packages { suite, mirror } => packages::gather(job, suite.as_deref(), mirror.as_ref()),
            Self::Folder(path) => folder::gather(job, path),
        }
    }
}

pub struct Job<'a> {
    pub recipe: &'a Recipe,
    /// An empty folder that lasts until the bundle is written.
    pub scratch: &'a Path,
    pub progress: &'a dyn Fn(&str),
}

pub struct Gathered {
    /// Where the programs are, the first match winning.
    pub folders: Vec<PathBuf>,
    /// Where an image's libraries are, likewise.
    pub libraries: Vec<PathBuf>,
    /// By project.
    pub versions: BTreeMap<String, Version>,
}

impl Gathered {
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let found = self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        found.ok_or_else(|| {
            Error::Recipe(format!("there is no {name} among the programs: add it, or try another --from"))
        })
    }
}

/// Every program to gather, with its project.
fn programs() -> impl Iterator<Item = (&'static str, &'static str)> {
    BINARIES.into_iter().chain([("coredns", "coredns")])
}

/// Where a system at `root` may keep its libraries.
fn library_folders(root: &Path, arch: Arch) -> Vec<PathBuf> {
    let triplet = arch.triplet();
    [&format!("usr/lib/{triplet}"), &format!("lib/{triplet}"), "usr/lib64", "usr/lib"]
        .map(|folder| root.join(folder))
        .into()
}
