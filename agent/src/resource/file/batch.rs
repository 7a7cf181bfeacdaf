//! Writes many files for the price of few syncs.
//!
//! Their drafts are written ahead and synced together. Each then takes its place in its turn, and each
//! directory is synced once for all. So a power cut still leaves every file whole: the old or the new.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
};

use tempfile::NamedTempFile;

use crate::{
    error::{Context, Result},
    host::{Access, WriteAccess, directory_of, draft_for, put_in_place},
    sync::lock,
};

/// Each draft holds a file descriptor.
pub const MAX_FILES: usize = 128;
/// A larger file gains nothing, and its draft would take room while it waits.
pub const MAX_BYTES: usize = 256 << 10;
/// Syncs that overlap share the disk's flushes. One `syncfs` would also wait for all that pods have written.
const SYNCING: usize = 8;

pub struct NewFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub access: Access,
}

#[derive(Default)]
pub struct Batch {
    drafts: Mutex<HashMap<PathBuf, (NewFile, NamedTempFile)>>,
    unsynced: Mutex<BTreeSet<PathBuf>>,
}

impl Batch {
    /// Drops the drafts that were not used. A file that gets no draft is written alone, and fails alone.
    pub fn prepare(&self, _writer: &WriteAccess, files: impl Iterator<Item = NewFile>) {
        let mut held = lock(&self.drafts);
        held.clear();
        let write = |share: Vec<NewFile>| {
            let draft = |file: NewFile| {
                let draft = draft_for(&file.path, file.access, |draft| draft.write_all(&file.bytes)).ok()?;
                Some((file.path.clone(), (file, draft)))
            };
            let drafts: Vec<_> = share.into_iter().filter_map(draft).collect();
            drafts.iter().all(|(_, (_, draft))| draft.as_file().sync_all().is_ok()).then_some(drafts)
        };
        let mut files = files.take(MAX_FILES);
        let shares = std::iter::repeat_with(|| Vec::from_iter(files.by_ref().take(MAX_FILES / SYNCING)));
        thread::scope(|scope| {
            let start = |share| thread::Builder::new().spawn_scoped(scope, move || write(share)).ok();
            let writing: Vec<_> = shares.take_while(|share| !share.is_empty()).filter_map(start).collect();
            held.extend(writing.into_iter().filter_map(|thread| thread.join().ok()?).flatten());
        });
    }

    pub fn discard(&self) {
        lock(&self.drafts).clear();
    }

    /// As [`WriteAccess::write`]. If it had a draft, the file lasts only after [`Batch::sync`].
    pub fn write(&self, writer: &WriteAccess, path: &Path, bytes: &[u8], access: Access) -> Result<()> {
        let is_good = |(file, draft): &(NewFile, NamedTempFile)| {
            let is_there = || draft.as_file().metadata().is_ok_and(|found| found.nlink() > 0);
            file.bytes == bytes && file.access == access && is_there()
        };
        let draft = lock(&self.drafts).remove(path);
        let Some((_, draft)) = draft.filter(is_good) else { return writer.write(path, bytes, access) };
        put_in_place(draft, path).context(format_args!("write {}", path.display()))?;
        lock(&self.unsynced).insert(directory_of(path).into());
        Ok(())
    }

    /// Returns once all that has been written outlives a power cut.
    pub fn sync(&self) -> Result<()> {
        let mut unsynced = lock(&self.unsynced);
        while let Some(directory) = unsynced.first() {
            match File::open(directory).and_then(|directory| directory.sync_all()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                synced => synced.context(format_args!("sync {}", directory.display()))?,
            }
            unsynced.pop_first();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use super::*;
    use crate::{disk::entries, host::NoMaster};

    #[test]
    fn a_draft_is_used_only_for_what_it_holds_and_the_rest_leave_nothing_behind() {
        let (folder, writer) = (tempfile::tempdir().unwrap(), WriteAccess { supplier: Arc::new(NoMaster) });
        let (batch, access) = (Batch::default(), Access::mode(0o640));
        let paths = ["same", "other text", "other mode", "unused"].map(|name| folder.path().join(name));
        batch.prepare(
            &writer,
            paths.iter().map(|path| NewFile { path: path.clone(), bytes: "a".into(), access }),
        );
        assert_eq!((entries(&folder).len(), paths[0].exists()), (4, false));

        for (path, text, mode) in [(&paths[0], "a", 0o640), (&paths[1], "b", 0o640), (&paths[2], "a", 0o600)]
        {
            batch.write(&writer, path, text.as_bytes(), Access::mode(mode)).unwrap();
            assert_eq!(fs::read_to_string(path).unwrap(), text);
            assert_eq!(path.metadata().unwrap().mode() & 0o777, mode);
        }
        batch.sync().unwrap();
        drop(batch);
        assert_eq!(entries(&folder).len(), 3);
    }

    #[test]
    fn a_file_whose_draft_was_removed_is_still_written() {
        let (folder, writer) = (tempfile::tempdir().unwrap(), WriteAccess { supplier: Arc::new(NoMaster) });
        let (batch, access, path) = (Batch::default(), Access::mode(0o644), folder.path().join("a"));
        batch.prepare(&writer, [NewFile { path: path.clone(), bytes: "a".into(), access }].into_iter());
        fs::remove_file(&entries(&folder)[0]).unwrap();
        batch.write(&writer, &path, b"a", access).unwrap();
        assert_eq!(fs::read(path).unwrap(), b"a");
    }
}
