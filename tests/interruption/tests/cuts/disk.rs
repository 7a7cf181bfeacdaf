//! What a disk must keep through a power cut, by POSIX and no more: a file's content once the file is
//! synced, and a name once its folder is.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    trace::{Call, Moment},
    tree::{Entry, Tree, Version, is_draft},
};

/// What a power cut takes of all that was not synced.
#[derive(Debug, Clone, Copy, Hash)]
pub enum Loss {
    Everything,
    /// New names stay, and may be those of empty files.
    Contents,
    /// Each name and each content by itself, by this seed.
    Some(u64),
}

/// The same number for the same input, in every run.
pub fn draw(input: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Default)]
pub struct Synced {
    names: Tree,
    contents: HashMap<u64, Arc<Version>>,
}

impl Synced {
    pub fn wholly(tree: &Tree) -> Self {
        let mut synced = Self::default();
        synced.take_all(tree, Path::new(""));
        synced
    }

    /// Lets the moment's call finish.
    pub fn pass(&mut self, Moment { live, call, .. }: &Moment) {
        match call {
            Call::SyncFile(_, version) => drop(self.contents.insert(version.inode, version.clone())),
            Call::SyncFolder(folder) => self.take_names(live, |path| path.parent() == Some(folder)),
            Call::SyncDisk(disk) => self.take_all(live, disk),
            Call::Rename | Call::Remove | Call::Boundary => {}
        }
    }

    fn take_names(&mut self, live: &Tree, is_synced: impl Fn(&Path) -> bool) {
        self.names.retain(|path, _| !is_synced(path));
        let synced = live.iter().filter(|(path, _)| is_synced(path));
        self.names.extend(synced.map(|(path, entry)| (path.clone(), entry.clone())));
    }

    fn take_all(&mut self, live: &Tree, disk: &Path) {
        self.take_names(live, |path| path.starts_with(disk));
        for (path, entry) in live {
            if let (true, Entry::File(version)) = (path.starts_with(disk), entry) {
                self.contents.insert(version.inode, version.clone());
            }
        }
    }

    /// The disks after these hosts have lost power. `/run` does not outlive it.
    pub fn after_power_cut(&self, live: &Tree, hosts: &[&str], loss: Loss) -> Tree {
        let (mut left, mut folders) = (Tree::new(), BTreeSet::from([Path::new("")]));
        for path in live.keys().chain(self.names.keys()).collect::<BTreeSet<_>>() {
            let is_hit = hosts.iter().any(|host| path.starts_with(host));
            let (loses_name, loses_content) = match loss {
                _ if !is_hit => (false, false),
                Loss::Everything => (true, true),
                Loss::Contents => (false, true),
                Loss::Some(seed) => (draw((seed, path)) & 1 == 0, draw((seed, path)) & 2 == 0),
            };
            let is_volatile = is_hit && path.iter().nth(1).is_some_and(|top| top == "run");
            let is_reachable = !is_volatile && path.parent().is_some_and(|parent| folders.contains(parent));
            let entry = match if loses_name { self.names.get(path) } else { live.get(path) } {
                // A synced name has the content from when it was synced, which a later sync may have replaced.
                Some(Entry::File(version)) if is_reachable && (loses_content || loses_name) => {
                    Entry::File(self.kept(version))
                }
                Some(entry) if is_reachable => entry.clone(),
                _ => continue,
            };
            if matches!(entry, Entry::Folder { .. }) {
                folders.insert(path);
            }
            left.insert(path.clone(), entry);
        }
        left
    }

    fn kept(&self, file: &Version) -> Arc<Version> {
        let empty = || Arc::new(Version { bytes: Vec::new(), ..*file });
        self.contents.get(&file.inode).cloned().unwrap_or_else(empty)
    }

    /// The files that have their names, and whose content a power cut could take.
    pub fn at_risk<'a>(&self, live: &'a Tree) -> impl Iterator<Item = &'a PathBuf> {
        live.iter().filter_map(|(path, entry)| match entry {
            Entry::File(version) if !is_draft(path) => {
                let kept = self.kept(version);
                (!Arc::ptr_eq(&kept, version) && kept.bytes != version.bytes).then_some(path)
            }
            _ => None,
        })
    }
}
