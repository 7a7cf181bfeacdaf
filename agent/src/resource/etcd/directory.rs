//! What is in etcd's data directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use saltern_model::{
    Changes,
    action::cluster::{EtcdData, EtcdPhase},
};

use crate::{
    error::{Context, Result},
    resource::{change, file::attributes::Attributes},
};

/// Says which membership the data beside it belongs to.
pub const MARKER: &str = "saltern-member";

/// The membership that the data in a directory belongs to.
pub fn membership_in(directory: &Path) -> Option<String> {
    fs::read_to_string(directory.join(MARKER)).ok().map(|marker| marker.trim().to_owned())
}

pub struct Directory<'a>(pub &'a EtcdData);

impl Directory<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.0.name).join(name)
    }

    pub fn has_data(&self) -> bool {
        below(&self.path("member/wal"))
            .iter()
            .any(|path| path.extension().is_some_and(|extension| extension == "wal"))
    }

    pub fn is_marked(&self) -> bool {
        membership_in(Path::new(&self.0.name)).is_some_and(|held| held == self.0.membership)
    }

    /// What an earlier membership left, which a learner must not start from.
    pub fn is_stale(&self) -> bool {
        self.0.phase == EtcdPhase::Learner && !self.is_marked() && self.path("member").exists()
    }

    pub fn owner(&self, mode: Option<u32>) -> Attributes<'_> {
        Attributes { user: Some(&self.0.user), group: None, mode }
    }

    pub fn misowned(&self) -> Vec<PathBuf> {
        let is_wrong = |path: &PathBuf| {
            fs::symlink_metadata(path)
                .is_ok_and(|found| !self.owner(None).differences(Some(&found)).is_empty())
        };
        below(&self.path("member")).into_iter().filter(is_wrong).collect()
    }

    /// Within the directory, which may be a mount point.
    pub fn move_aside(&self) -> Result<Changes> {
        let aside = self.path(&format!("member.former-{}", saltern_wire::now()));
        fs::rename(self.path("member"), &aside)
            .context(format_args!("move the data to {}", aside.display()))?;
        Ok(change("data", format!("moved to {}", aside.display())))
    }
}

/// A path and all that is under it.
pub fn below(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten().flatten();
    let descend = |child: fs::DirEntry| {
        if child.file_type().is_ok_and(|kind| kind.is_dir()) {
            below(&child.path())
        } else {
            vec![child.path()]
        }
    };
    [path.to_owned()].into_iter().chain(children.flat_map(descend)).collect()
}
