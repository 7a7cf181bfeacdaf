//! The master's own copies of bundles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use saltern_bundle::Bundle;
use saltern_model::{
    Digest,
    bundle::{Blob, Manifest},
};
use tempfile::NamedTempFile;

use crate::{
    disk,
    error::{Context, Result, fail},
    ledger::{Meta, upgrade::Host},
    lock,
};

pub struct Bundles {
    directory: PathBuf,
    open: Mutex<BTreeMap<Digest, Arc<Bundle>>>,
    /// saltern's own program, packed, while it is being rolled out.
    offered: Mutex<BTreeMap<Digest, PathBuf>>,
}

impl Bundles {
    pub fn new(state_dir: &Path) -> Self {
        Self { directory: state_dir.join("bundles"), open: Mutex::default(), offered: Mutex::default() }
    }

    /// Takes a verified copy, unless there is an intact one already. This blocks.
    pub fn import(&self, source: &Path) -> Result<Arc<Bundle>> {
        let bundle = Bundle::open(source)?;
        if let Some(held) = self.get(bundle.id()).ok().filter(|held| held.verify().is_ok()) {
            return Ok(held);
        }
        let copy = || -> io::Result<_> {
            let mut draft = self.draft()?;
            io::copy(&mut File::open(source)?, draft.as_file_mut())?;
            // Now, while the source is still being verified.
            draft.as_file().sync_all()?;
            Ok(draft)
        };
        let (draft, verified) = std::thread::scope(|scope| {
            let verifying = scope.spawn(|| bundle.verify());
            (copy(), verifying.join())
        });
        verified.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.keep(draft, bundle.id())?;
        self.get(bundle.id())
    }

    /// Where to write a bundle that is on its way in.
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        disk::make_dir(&self.directory).and_then(|()| NamedTempFile::new_in(&self.directory))
    }

    /// Makes a draft, which has been verified, the bundle with this id.
    pub fn keep(&self, draft: io::Result<NamedTempFile>, id: Digest) -> Result<()> {
        let kept = draft.and_then(|draft| disk::persist(draft, &self.path(id)));
        lock(&self.open).remove(&id);
        kept.context(format_args!("copy the bundle into {}", self.directory.display()))
    }

    pub fn held(&self) -> Vec<Digest> {
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".tar")?.parse().ok()).collect()
    }

    /// Deletes the other bundles. One that stays is tried again the next time.
    pub fn retain(&self, is_wanted: impl Fn(&Digest) -> bool) {
        for id in self.held().iter().filter(|id| !is_wanted(id)) {
            let _ = fs::remove_file(self.path(*id));
            lock(&self.open).remove(id);
        }
    }

    pub fn get(&self, id: Digest) -> Result<Arc<Bundle>> {
        let mut open = lock(&self.open);
        if let Some(bundle) = open.get(&id) {
            return Ok(bundle.clone());
        }
        let bundle = Arc::new(Bundle::open(&self.path(id))?);
        open.insert(id, bundle.clone());
        Ok(bundle)
    }

    /// Those that some node runs something from, or is about to.
    pub fn in_use(&self, meta: &Meta) -> Vec<Arc<Bundle>> {
        let in_upgrade = meta.upgrade.iter().flat_map(|progress| progress.bundles());
        let ids: BTreeSet<_> = meta.bundles.values().copied().chain(in_upgrade).collect();
        ids.into_iter().filter_map(|id| self.get(id).ok()).collect()
    }

    /// The bundle in use for nodes of one architecture.
    pub fn current(&self, meta: &Meta, arch: &str) -> Result<Arc<Bundle>> {
        let Some(id) = meta.bundles.get(arch) else {
            fail!(
                "the master has no bundle for {arch}: make one with `saltern bundle build --arch {arch}` \
                 and give it to `saltern apply --bundle`"
            );
        };
        self.get(*id)
    }

    /// What a node's plan is made from: in mid-upgrade, parts of several bundles.
    pub fn manifest(&self, meta: &Meta, host: Host) -> Result<Manifest> {
        let read = |id: Option<Digest>| {
            Ok(id.map_or_else(|| self.current(meta, host.arch), |id| self.get(id))?.manifest().clone())
        };
        meta.upgrade.as_ref().map_or_else(|| read(None), |upgrade| upgrade.manifest(host, read))
    }

    /// Packs a program, and serves it to any node until it is withdrawn. This blocks.
    pub fn offer(&self, arch: &str, program: &[u8]) -> Result<Blob> {
        let path = self.directory.join(format!("saltern-{arch}.zst"));
        let packed = zstd::encode_all(program, 0).context("pack the program")?;
        disk::make_dir(&self.directory)
            .and_then(|()| fs::write(&path, &packed))
            .context(format_args!("write {}", path.display()))?;
        let blob = Blob {
            packed: Digest::of(&packed),
            packed_size: packed.len() as u64,
            digest: Digest::of(program),
            size: program.len() as u64,
        };
        lock(&self.offered).insert(blob.packed, path);
        Ok(blob)
    }

    pub fn is_offered(&self, packed: &Digest) -> bool {
        lock(&self.offered).contains_key(packed)
    }

    pub fn withdraw(&self) {
        for path in std::mem::take(&mut *lock(&self.offered)).into_values() {
            // The next offer writes over one that stays.
            let _ = fs::remove_file(path);
        }
    }

    /// A handle at the start of a blob, and its length. A released plan may name any bundle's.
    pub fn blob(&self, packed: &Digest) -> Result<(File, u64)> {
        if let Some(path) = lock(&self.offered).get(packed) {
            let open = || Ok::<_, io::Error>((File::open(path)?, fs::metadata(path)?.len()));
            return open().context(format_args!("read {}", path.display()));
        }
        match self
            .held()
            .into_iter()
            .filter_map(|id| self.get(id).ok())
            .find_map(|bundle| bundle.blob(packed))
        {
            Some(found) => Ok(found),
            None => fail!(
                "the master has lost the bundle with blob {}: give it to `saltern apply --bundle`",
                packed.short()
            ),
        }
    }

    fn path(&self, id: Digest) -> PathBuf {
        self.directory.join(format!("{id}.tar"))
    }
}
