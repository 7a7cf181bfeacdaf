//! Opens a bundle and finds its blobs.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use saltern_model::{
    Capped, Digest, Hasher, TAR_HEADERS,
    bundle::{BINARIES, Blob, FORMAT, IMAGES, Manifest},
};

use crate::{
    BLOBS, MANIFEST,
    error::{Doing, Error, Result},
};

const MAX_MANIFEST: u64 = 4 << 20;
const MAX_MEMBERS: usize = 100_000;

/// An open bundle. It goes on reading the same bytes if its path is replaced or removed.
#[derive(Debug)]
pub struct Bundle {
    path: PathBuf,
    file: File,
    manifest: Manifest,
    id: Digest,
    extents: BTreeMap<Digest, Extent>,
}

#[derive(Debug, Clone, Copy)]
struct Extent {
    start: u64,
    length: u64,
}

/// Where a bundle is when none is named: beside this program if one is there, else in the shared folder.
pub fn usual() -> PathBuf {
    use saltern_model::paths::{BUNDLE_FILE, SHARED_DIR};
    let beside = std::env::current_exe().map(|program| program.with_file_name(BUNDLE_FILE));
    beside.ok().filter(|path| path.exists()).unwrap_or_else(|| Path::new(SHARED_DIR).join(BUNDLE_FILE))
}

impl Bundle {
    /// Reads the table of contents and sees that every part is there. It hashes no blob.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).doing("open the bundle", path)?;
        let size = file.metadata().doing("read", path)?.len();
        let left = Cell::new(MAX_MANIFEST + TAR_HEADERS);
        let mut archive = tar::Archive::new(Capped { inner: &file, left: &left });
        let mut entries = archive.entries_with_seek().doing("read", path)?;

        let text = manifest_text(entries.next()).ok_or_else(|| Error::NotABundle {
            path: path.to_owned(),
            reason: format!("it is not a plain tar file that begins with {MANIFEST}, of at most 4 MiB"),
        })?;
        let manifest = parse_manifest(path, &text)?;

        // What lies beyond an unreadable header counts as missing, and is named below.
        let extents = entries
            .map_while(io::Result::ok)
            .take(MAX_MEMBERS)
            .inspect(|_| left.set(TAR_HEADERS))
            .filter_map(|entry| {
                let digest = str::from_utf8(&entry.path_bytes()).ok()?.strip_prefix(BLOBS)?.parse().ok()?;
                let extent = Extent { start: entry.raw_file_position(), length: entry.size() };
                (extent.start.saturating_add(extent.length) <= size).then_some((digest, extent))
            })
            .collect();

        let bundle = Self { path: path.to_owned(), file, manifest, id: Digest::of(&text), extents };
        let names = bundle.names_where(|blob| {
            Ok(bundle.extents.get(&blob.packed).is_none_or(|extent| extent.length != blob.packed_size))
        })?;
        if names.is_empty() { Ok(bundle) } else { Err(Error::Truncated { path: bundle.path, names }) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The manifest's digest, which covers every blob.
    pub fn id(&self) -> Digest {
        self.id
    }

    /// A handle of the caller's own at the start of a blob, and the blob's packed length.
    pub fn blob(&self, packed: &Digest) -> Option<(File, u64)> {
        let extent = self.extents.get(packed)?;
        Some((self.reopen_at(extent.start).ok()?, extent.length))
    }

    /// Hashes every blob, and names those that are damaged.
    pub fn verify(&self) -> Result<()> {
        let names = self.names_where(|blob| {
            let Some(extent) = self.extents.get(&blob.packed) else { return Ok(true) };
            let bytes = self.reopen_at(extent.start)?.take(extent.length);
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(1 << 18, bytes), &mut hasher)?;
            Ok(hasher.finish() != blob.packed)
        })?;
        if names.is_empty() { Ok(()) } else { Err(Error::Damaged { path: self.path.clone(), names }) }
    }

    /// A duplicated descriptor would share its position; one opened through `/proc` does not.
    fn reopen_at(&self, start: u64) -> io::Result<File> {
        let mut file = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
            .or_else(|_| File::open(&self.path))?;
        file.seek(SeekFrom::Start(start))?;
        Ok(file)
    }

    fn names_where(&self, test: impl Fn(&Blob) -> io::Result<bool>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (name, blob) in self.manifest.blobs() {
            if test(blob).doing("read", &self.path)? {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }
}

fn manifest_text(first: Option<io::Result<tar::Entry<impl Read>>>) -> Option<Vec<u8>> {
    let mut entry = first?
        .ok()
        .filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes() && entry.size() <= MAX_MANIFEST)?;
    let mut text = Vec::new();
    entry.read_to_end(&mut text).ok()?;
    Some(text)
}

fn parse_manifest(path: &Path, text: &[u8]) -> Result<Manifest> {
    /// The one field that every format has.
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }

    let path = path.to_owned();
    let unreadable = |error: serde_json::Error| match error.is_eof() {
        true => Error::Truncated { path: path.clone(), names: vec![format!("the end of {MANIFEST}")] },
        false => Error::NotABundle { path: path.clone(), reason: format!("{MANIFEST}: {error}") },
    };
    let Versioned { format } = serde_json::from_slice(text).map_err(unreadable)?;
    if format > FORMAT {
        return Err(Error::NewerFormat { path, format });
    }
    let manifest: Manifest = serde_json::from_slice(text).map_err(unreadable)?;

    let mut names = Vec::new();
    for (binary, project) in BINARIES {
        if !manifest.binaries.contains_key(binary) {
            names.push(binary.to_owned());
        }
        let version = format!("the version of {project}");
        if !manifest.versions.contains_key(project) && !names.contains(&version) {
            names.push(version);
        }
    }
    names.extend(IMAGES.into_iter().filter(|name| !manifest.images.contains_key(*name)).map(str::to_owned));
    if names.is_empty() { Ok(manifest) } else { Err(Error::Incomplete { path, names }) }
}
