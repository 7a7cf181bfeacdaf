//! What a resource is given: the means to look, and apart from those the means to change.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, fchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use saltern_model::{NodeName, Peers, bundle::Blob};
use tempfile::NamedTempFile;

use crate::error::{Context, Failure, Result};

/// The machine, to look at.
#[derive(Clone)]
pub struct Host {
    /// Where the agent keeps what must outlive it.
    pub state_dir: PathBuf,
    /// `None` on a machine that is not enrolled.
    pub node: Option<NodeName>,
    pub peers: Arc<Peers>,
}

/// What a plan may still need from the master. Both calls block.
pub trait Supplier: Send + Sync {
    /// Writes the blob's packed bytes to `sink`, from `offset` to the end.
    fn fetch(&self, blob: &Blob, offset: u64, sink: &mut dyn Write) -> Result<()>;

    /// A certificate in PEM, for one of this node's profiles and a public key in DER (SPKI).
    fn sign(&self, profile: &str, public_key: &[u8]) -> Result<String>;
}

/// The supplier of a run that has no master.
pub struct NoMaster;

impl Supplier for NoMaster {
    fn fetch(&self, _: &Blob, _: u64, _: &mut dyn Write) -> Result<()> {
        Err(Failure::Failed(
            "this node has no good copy of the file: run highstate once the master is up".into(),
        ))
    }

    fn sign(&self, profile: &str, _: &[u8]) -> Result<String> {
        Err(Failure::Failed(format!(
            "only the master can issue the {profile} certificate: run highstate once it is up"
        )))
    }
}

/// The means to change the machine. A preview is never given any.
pub struct WriteAccess {
    pub supplier: Arc<dyn Supplier>,
}

/// A file's mode and, where they are to be set, its owner and group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Access {
    pub const fn mode(mode: u32) -> Self {
        Self { mode, uid: None, gid: None }
    }
}

impl WriteAccess {
    /// Replaces a file, atomically and durably. Its directory must exist.
    pub fn write(&self, path: &Path, bytes: &[u8], access: Access) -> Result<()> {
        self.write_with(path, access, |file| file.write_all(bytes))
    }

    /// As [`WriteAccess::write`], with `fill` writing the content. If it fails, the old file stays.
    pub fn write_with(
        &self,
        path: &Path,
        access: Access,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        replace(path, access, fill).context(format_args!("write {}", path.display()))
    }

    pub fn make_dirs(&self, path: &Path) -> Result<()> {
        crate::disk::make_dirs(path, 0o777).context(format_args!("create {}", path.display()))
    }
}

/// Replaces a file, atomically and durably. Resources go through [`WriteAccess`].
pub fn replace(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let draft = draft_for(path, access, fill)?;
    draft.as_file().sync_all()?;
    put_in_place(draft, path)?;
    File::open(directory_of(path))?.sync_all()
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// It is whole, but not yet synced.
pub(crate) fn draft_for(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let mut draft = crate::disk::draft_in(directory_of(path))?;
    fill(draft.as_file_mut())?;
    fchown(draft.as_file(), access.uid, access.gid)?;
    draft.as_file().set_permissions(Permissions::from_mode(access.mode))?;
    Ok(draft)
}

/// For a synced draft. Its new name lasts once the directory is synced.
pub(crate) fn put_in_place(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    match draft.persist(path) {
        // A file that is a mount point, as /etc/hosts is in a container, can only be written in place.
        Err(refused) if refused.error.kind() == io::ErrorKind::ResourceBusy => {
            fs::copy(refused.file.path(), path)?;
            File::open(path)?.sync_all()
        }
        persisted => persisted.map(drop).map_err(io::Error::from),
    }
}
