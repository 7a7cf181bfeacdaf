//! The files of an archive, read in one pass, since a compressed one allows no other.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use saltern_model::{Capped, Digest, TAR_HEADERS, bundle::Blob};
use tar::EntryType;
use tempfile::{NamedTempFile, TempPath};

use crate::{require_room, write};

const MAX_MEMBERS: usize = 50_000;
/// Of all manifests and configs together, which are kept in memory.
const MAX_DOCUMENTS: u64 = 64 << 20;
/// Registries refuse a larger manifest.
const MAX_DOCUMENT: u64 = 4 << 20;

#[derive(Default)]
pub struct Members {
    by_path: BTreeMap<PathBuf, Digest>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// By the digest of their content, as are the blobs.
    pub documents: BTreeMap<Digest, Vec<u8>>,
    pub blobs: BTreeMap<Digest, (Blob, TempPath)>,
}

impl Members {
    /// What is no JSON goes into `scratch`, packed.
    pub fn read(file: File, scratch: &Path) -> io::Result<Self> {
        let (plain, _) = niffler::get_reader(Box::new(BufReader::new(file))).map_err(io::Error::other)?;
        let (mut members, left, mut in_memory) = (Self::default(), Cell::new(TAR_HEADERS), 0);
        for (count, entry) in tar::Archive::new(Capped { inner: plain, left: &left }).entries()?.enumerate() {
            let entry = entry?;
            let (path, size) = (normal(&entry.path()?), entry.size());
            if count >= MAX_MEMBERS || in_memory > MAX_DOCUMENTS {
                let limits =
                    format!("it has over {MAX_MEMBERS} files, or over {} MiB of JSON", MAX_DOCUMENTS >> 20);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, limits));
            }
            left.set(size.saturating_add(TAR_HEADERS));
            match (entry.header().entry_type(), entry.link_name()?.map(|it| it.into_owned())) {
                (EntryType::Link, Some(target)) => drop(members.links.insert(path, normal(&target))),
                (EntryType::Symlink, Some(target)) => {
                    let target = normal(&path.with_file_name(target));
                    members.links.insert(path, target);
                }
                (EntryType::Regular, _) => {
                    let mut content = BufReader::with_capacity(1 << 18, entry);
                    let is_document =
                        size <= MAX_DOCUMENT && matches!(content.fill_buf()?, [b'{' | b'[', ..]);
                    let (digest, found) = match is_document {
                        true => members.keep_document(content)?,
                        false => {
                            require_room(scratch, size).and_then(|()| members.keep_blob(content, scratch))?
                        }
                    };
                    if found != size {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    in_memory += if is_document { size } else { 0 };
                    members.by_path.insert(path, digest);
                }
                _ => {}
            }
        }
        Ok(members)
    }

    fn keep_document(&mut self, mut content: impl Read) -> io::Result<(Digest, u64)> {
        let mut bytes = Vec::new();
        let size = content.read_to_end(&mut bytes)? as u64;
        let digest = Digest::of(&bytes);
        self.documents.insert(digest, bytes);
        Ok((digest, size))
    }

    pub fn keep_blob(&mut self, content: impl Read, scratch: &Path) -> io::Result<(Digest, u64)> {
        let file = NamedTempFile::new_in(scratch)?;
        let blob = write::pack(content, file.as_file())?;
        self.blobs.insert(blob.digest, (blob, file.into_temp_path()));
        Ok((blob.digest, blob.size))
    }

    /// `docker save` makes a layer that it has written already a link.
    pub fn at(&self, path: &str) -> Option<Digest> {
        let path = normal(Path::new(path));
        self.by_path.get(self.links.get(&path).unwrap_or(&path)).copied()
    }

    pub fn json(&self, digest: Digest) -> Option<serde_json::Value> {
        serde_json::from_slice(self.documents.get(&digest)?).ok()
    }
}

fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}
