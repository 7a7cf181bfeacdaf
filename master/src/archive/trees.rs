//! The operator's `states/` and `pillar/`, as a backup holds them.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use crate::error::{Context, Result};

const ROOTS: [&str; 2] = ["states", "pillar"];

/// By path from the config directory. A folder sorts before what is in it.
#[derive(Clone, Default, PartialEq)]
pub struct Trees(pub(super) BTreeMap<PathBuf, Item>);

#[derive(Clone, PartialEq)]
pub enum Item {
    Folder { mode: u32 },
    File { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
}

impl Trees {
    /// A root that is a link is followed. `.git` is left out, as it is when states are read.
    pub fn load(config_dir: &Path) -> Result<Self> {
        let mut trees = Self::default();
        for root in ROOTS.into_iter().filter(|root| config_dir.join(root).is_dir()) {
            trees.add(config_dir, root.into())?;
        }
        Ok(trees)
    }

    /// Takes items only if each is in a folder of the trees, so that none can be written elsewhere.
    pub(super) fn checked(items: BTreeMap<PathBuf, Item>) -> io::Result<Self> {
        let is_folder = |path: &Path| matches!(items.get(path), Some(Item::Folder { .. }));
        let is_inside = |path: &Path| match ROOTS.iter().any(|root| path == Path::new(root)) {
            true => is_folder(path),
            false => {
                path.components().all(|part| matches!(part, Component::Normal(_)))
                    && path.parent().is_some_and(is_folder)
            }
        };
        match items.keys().find(|path| !is_inside(path)) {
            Some(stray) => Err(io::Error::other(format!("{stray:?} has no place in a backup"))),
            None => Ok(Self(items)),
        }
    }

    pub fn files(&self) -> usize {
        self.0.values().filter(|item| !matches!(item, Item::Folder { .. })).count()
    }

    /// Makes the trees under `config_dir` these. Returns where any that differed were moved.
    pub fn install(&self, config_dir: &Path) -> Result<Vec<PathBuf>> {
        let present = Self::load(config_dir)?;
        let mut moved = Vec::new();
        for root in ROOTS.into_iter().filter(|root| self.below(root).ne(present.below(root))) {
            let doing = &format!("write {}", config_dir.join(root).display());
            fs::create_dir_all(config_dir).context(doing)?;
            let draft =
                tempfile::Builder::new().prefix(".restoring-").tempdir_in(config_dir).context(doing)?;
            self.below(root)
                .try_for_each(|(path, item)| item.create(&draft.path().join(path)))
                .context(doing)?;
            if config_dir.join(root).symlink_metadata().is_ok() {
                let aside = config_dir.join(format!("{root}.former-{}", saltern_wire::now()));
                fs::rename(config_dir.join(root), &aside).context(doing)?;
                moved.push(aside);
            }
            if draft.path().join(root).exists() {
                fs::rename(draft.path().join(root), config_dir.join(root)).context(doing)?;
            }
            File::open(config_dir).and_then(|directory| directory.sync_all()).context(doing)?;
        }
        Ok(moved)
    }

    fn below<'a>(&'a self, root: &'a str) -> impl Iterator<Item = (&'a PathBuf, &'a Item)> {
        self.0.iter().filter(move |(path, _)| path.starts_with(root))
    }

    fn add(&mut self, config_dir: &Path, path: PathBuf) -> Result<()> {
        let whole = config_dir.join(&path);
        let doing = &format!("read {}", whole.display());
        let is_root = path.components().count() == 1;
        let found = if is_root { whole.metadata() } else { whole.symlink_metadata() }.context(doing)?;
        let mode = found.permissions().mode() & 0o777;
        if found.is_symlink() {
            self.0.insert(path, Item::Link(fs::read_link(&whole).context(doing)?));
        } else if found.is_file() {
            self.0.insert(path, Item::File { mode, bytes: fs::read(&whole).context(doing)? });
        } else if found.is_dir() {
            for child in fs::read_dir(&whole).context(doing)? {
                let name = child.context(doing)?.file_name();
                if name != ".git" {
                    self.add(config_dir, path.join(name))?;
                }
            }
            self.0.insert(path, Item::Folder { mode });
        }
        Ok(())
    }
}

impl Item {
    fn create(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Folder { mode } => {
                fs::create_dir(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(*mode)))
            }
            Self::File { mode, bytes } => {
                let mut file = File::create_new(path)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                file.write_all(bytes).and_then(|()| file.sync_all())
            }
            Self::Link(target) => symlink(target, path),
        }
    }
}
