//! Copies of a folder in memory.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

/// By relative path, so that a folder comes before what it holds.
pub type Tree = BTreeMap<PathBuf, Entry>;

#[derive(Clone, PartialEq)]
pub enum Entry {
    Folder { mode: u32 },
    Link(PathBuf),
    File(Arc<Version>),
}

/// A file as it was at some time.
#[derive(PartialEq, Eq)]
pub struct Version {
    pub inode: u64,
    pub mode: u32,
    pub modified: SystemTime,
    pub bytes: Vec<u8>,
}

/// Reads a folder again and again. Files that have not changed are shared among the copies.
#[derive(Default)]
pub struct Reader {
    latest: HashMap<u64, Arc<Version>>,
    /// Takes a link to every file that is seen, so that no inode's number is used twice.
    pins: Option<PathBuf>,
}

impl Reader {
    pub fn pinning(pins: PathBuf) -> Self {
        fs::create_dir(&pins).unwrap();
        Self { pins: Some(pins), ..Self::default() }
    }

    /// It starts again if a call that was already under way takes a name away.
    pub fn tree(&mut self, root: &Path) -> Tree {
        loop {
            let mut tree = Tree::new();
            match self.descend(root, Path::new(""), &mut tree) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && root.exists() => {}
                read => return read.map(|()| tree).unwrap(),
            }
        }
    }

    fn descend(&mut self, root: &Path, folder: &Path, tree: &mut Tree) -> io::Result<()> {
        for found in fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()? {
            let (path, kind) = (folder.join(found.file_name()), found.file_type()?);
            // SQLite's shared memory, which it makes anew.
            if path.ends_with("store.db-shm") {
                continue;
            }
            let entry = if kind.is_dir() {
                self.descend(root, &path, tree)?;
                Entry::Folder { mode: found.metadata()?.mode() }
            } else if kind.is_symlink() {
                Entry::Link(fs::read_link(found.path())?)
            } else {
                Entry::File(self.file(&found.path())?)
            };
            tree.insert(path, entry);
        }
        Ok(())
    }

    pub fn file(&mut self, path: &Path) -> io::Result<Arc<Version>> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        let found = file.metadata()?;
        let version = Version { inode: found.ino(), mode: found.mode(), modified: found.modified()?, bytes };
        if let Some(same) = self.latest.get(&version.inode).filter(|known| ***known == version) {
            return Ok(same.clone());
        }
        if let Some(pins) = &self.pins {
            // It fails for a file that has a pin already.
            let _ = fs::hard_link(path, pins.join(version.inode.to_string()));
        }
        let version = Arc::new(version);
        self.latest.insert(version.inode, version.clone());
        Ok(version)
    }
}

pub fn write(tree: &Tree, root: &Path) {
    fs::create_dir(root).unwrap();
    for (path, entry) in tree {
        let path = root.join(path);
        let written = match entry {
            Entry::Folder { mode } => {
                fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(*mode)))
            }
            Entry::Link(target) => symlink(target, &path),
            Entry::File(version) => File::create(&path).and_then(|mut file| {
                file.write_all(&version.bytes)?;
                file.set_permissions(Permissions::from_mode(version.mode))?;
                file.set_modified(version.modified)
            }),
        };
        written.unwrap();
    }
}

pub fn bytes<'a>(tree: &'a Tree, path: &Path) -> Option<&'a [u8]> {
    match tree.get(path)? {
        Entry::File(version) => Some(&version.bytes),
        _ => None,
    }
}

/// A file that is being written, and has yet to be given its name.
pub fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
