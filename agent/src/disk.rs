//! What it takes for a change to outlive a power cut, and for a cut to leave nothing behind.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, FileType},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use saltern_model::{
    Plan, State,
    action::{MODULES_FILE, SYSCTL_FILE},
    plan::Content,
};
use tempfile::NamedTempFile;

use crate::sync::lock;

/// Begins the name of a file that is to take another's place.
pub const DRAFT: &str = ".saltern-draft-";
/// Folders of the state directory.
pub const PENDING_RESTARTS: &str = "owed-restarts";
pub const PENDING_REACTIONS: &str = "pending-reactions";

/// Makes a directory and those above it. Syncing a file does not keep the directories that lead to it.
pub fn make_dirs(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    sync_above(path)
}

/// Makes it last that a path is there, or that it is gone.
pub fn sync_above(path: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem};
    path.ancestors().skip(1).try_for_each(|above| match File::open(above).and_then(|it| it.sync_all()) {
        // Such a directory holds no change of ours.
        Err(e) if matches!(e.kind(), NotFound | PermissionDenied | InvalidInput | ReadOnlyFilesystem) => {
            Ok(())
        }
        synced => synced,
    })
}

/// A folder's entries in order; none if it cannot be read.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A new draft, locked for as long as it is open, which is how a sweep tells it from an abandoned one.
/// A process's first in a directory sweeps it, since a plan does not name every file that its states write.
pub fn draft_in(directory: &Path) -> io::Result<NamedTempFile> {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    // Other threads wait, or the sweep could take a draft that they have yet to lock.
    let mut swept = lock(&SWEPT);
    if swept.insert(directory.to_owned()) {
        // A symlink's draft has no lock, and may be another state's.
        drafts_in(directory).filter(|(_, kind)| kind.is_file()).for_each(remove_if_abandoned);
    }
    drop(swept);
    loop {
        let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(directory)?;
        // Where there are no locks there is no sweep. Elsewhere, one may have come just before the lock.
        if draft.as_file().lock().is_err() || draft.as_file().metadata()?.nlink() > 0 {
            return Ok(draft);
        }
    }
}

/// Removes the drafts that a killed run of this plan may have left. One can be large, or hold a key.
pub fn sweep_drafts(plan: &Plan, state_dir: &Path) {
    let mut directories = BTreeSet::from([
        state_dir.to_owned(),
        state_dir.join(PENDING_RESTARTS),
        state_dir.join(PENDING_REACTIONS),
    ]);
    for state in &plan.states {
        directories.extend(files_of(state).iter().filter_map(|file| file.parent()).map(Path::to_owned));
    }
    directories
        .iter()
        .filter(|it| it.is_absolute())
        .flat_map(|it| drafts_in(it))
        .for_each(remove_if_abandoned);
}

fn drafts_in(directory: &Path) -> impl Iterator<Item = (PathBuf, FileType)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let drafts = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes()));
    drafts.filter_map(|draft| Some((draft.path(), draft.file_type().ok()?)))
}

fn remove_if_abandoned((draft, kind): (PathBuf, FileType)) {
    let unlocked = || File::open(&draft).ok().filter(|file| file.try_lock().is_ok());
    let held = kind.is_file().then(unlocked).flatten();
    if held.is_some() || kind.is_symlink() {
        // One that stays is left to a later sweep.
        let _ = fs::remove_file(&draft);
    }
}

/// A file in each directory that the state writes to.
fn files_of(state: &State) -> Vec<PathBuf> {
    let name = Path::new(&state.name);
    match (state.module.as_str(), state.function.as_str(), &state.content) {
        (.., Content::Tree(files)) => files.keys().map(|file| name.join(file)).collect(),
        ("file", "directory" | "absent" | "exists" | "missing", _) => Vec::new(),
        ("sysctl", ..) => vec![SYSCTL_FILE.into()],
        ("kmod", ..) => vec![MODULES_FILE.into()],
        ("host" | "mount" | "swap", ..) | ("network", "api_name", _) => vec!["/etc/hosts".into()],
        ("etcd", ..) => vec![name.join("member")],
        ("file" | "pki" | "bundle" | "network", ..) => vec![name.into()],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_takes_abandoned_drafts_and_spares_one_that_is_being_written() {
        let home = tempfile::tempdir().unwrap();
        let (live, other) = (draft_in(home.path()).unwrap(), home.path().join(".saltern-notes"));
        let abandoned = home.path().join(format!("{DRAFT}abc123"));
        [&abandoned, &other].into_iter().for_each(|path| fs::write(path, "text").unwrap());
        sweep_drafts(&Plan::default(), home.path());
        assert_eq!([live.path(), &other, &abandoned].map(Path::exists), [true, true, false]);
    }

    #[test]
    fn a_write_takes_the_abandoned_drafts_beside_it_and_spares_those_of_other_writers() {
        let folder = tempfile::tempdir().unwrap();
        let [abandoned, live, link] = ["a", "b", "c"].map(|it| folder.path().join(format!("{DRAFT}{it}")));
        fs::write(&abandoned, "text").unwrap();
        let writing = File::create(&live).unwrap();
        writing.lock().unwrap();
        std::os::unix::fs::symlink(&live, &link).unwrap();
        draft_in(folder.path()).unwrap();
        assert_eq!([&abandoned, &live, &link].map(|it| it.exists()), [false, true, true]);
    }
}
