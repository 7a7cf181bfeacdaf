//! Writes a bundle. The same files give the same bytes, whoever packs them and whenever.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Read, Seek},
    path::{Path, PathBuf},
    thread,
};

use saltern_model::{
    Digest, Tally,
    bundle::{Blob, Manifest},
};

use crate::{BLOBS, MANIFEST};

/// Higher levels save a tenth of the size for several times the wait.
const ZSTD_LEVEL: i32 = 3;

/// Holds packed blobs until the manifest, which comes before them, is known.
pub struct Writer {
    scratch: PathBuf,
    blobs: BTreeMap<Digest, File>,
}

impl Writer {
    /// `scratch` must be on the filesystem that the bundle will be on.
    pub fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), blobs: BTreeMap::new() }
    }

    pub fn pack(&mut self, content: impl Read) -> io::Result<Blob> {
        let file = tempfile::tempfile_in(&self.scratch)?;
        let blob = pack(content, &file)?;
        self.blobs.insert(blob.packed, file);
        Ok(blob)
    }

    /// Puts the bundle at `path`, whole or not at all.
    pub fn finish(self, manifest: &Manifest, path: &Path) -> io::Result<()> {
        let draft = self.scratch.join("bundle.tar");
        let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, File::create(&draft)?));
        let text = serde_json::to_vec_pretty(manifest)?;
        tar.append_data(&mut header(text.len() as u64, 0o644), MANIFEST, text.as_slice())?;
        for (digest, mut blob) in self.blobs {
            blob.rewind()?;
            tar.append_data(&mut header(blob.metadata()?.len(), 0o644), format!("{BLOBS}{digest}"), blob)?;
        }
        tar.into_inner()?.into_inner()?.sync_all()?;
        fs::rename(draft, path)
    }
}

pub fn pack(mut content: impl Read, into: &File) -> io::Result<Blob> {
    let mut encoder = zstd::Encoder::new(Tally::new(into), ZSTD_LEVEL)?;
    // From one worker up, zstd's output does not depend on their number.
    encoder.multithread(thread::available_parallelism().map_or(1, |cores| cores.get().min(8) as u32))?;
    let mut plain = Tally::new(encoder);
    io::copy(&mut content, &mut plain)?;
    let (encoder, digest, size) = plain.finish();
    let (_, packed, packed_size) = encoder.finish()?.finish();
    Ok(Blob { packed, packed_size, digest, size })
}

/// A file's header, with neither a time nor an owner.
pub fn header(size: u64, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(mode);
    header.set_mtime(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}
