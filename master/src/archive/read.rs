use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Capped, Digest, Hasher, TAR_HEADERS};
use tar::EntryType;

use super::{
    ABOUT, AGE_HEAD, Archive, CONFIG, Contents, FORMAT, HEAD, IMAGES, SNAPSHOT, STORE, TAIL,
    trees::{Item, Trees},
};
use crate::{
    Error, STORE_FORMAT,
    error::{Result, fail, refuse},
    images::ImageFiles,
};

const TAIL_LENGTH: usize = TAIL.len() + size_of::<Digest>();

/// Of all but the snapshot and the images, which are not kept in memory. Each member counts for 1 KiB more.
const MAX_UNPACKED: u64 = 4 << 30;

const WHICH_KEY: &str = "That is your own age key if the backup was made for a recipient, and otherwise your \
                         copy of /etc/saltern/backup-key.txt from any master of the cluster";

/// The secret keys to try on an encrypted backup.
#[derive(Default)]
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// Reads files as `age-keygen` writes them.
    pub fn read(files: &[impl AsRef<Path>]) -> Result<Self> {
        let mut all = Vec::new();
        for path in files.iter().map(AsRef::as_ref) {
            let shown = path.display();
            let file =
                File::open(path).map_err(|error| Error::Usage(format!("cannot read {shown}: {error}")))?;
            let parsed = age::IdentityFile::from_buffer(BufReader::new(file)).ok();
            match parsed.and_then(|parsed| parsed.into_identities().ok()).filter(|keys| !keys.is_empty()) {
                Some(keys) => all.extend(keys),
                None => refuse!("{shown} is not an age identity: give the file that `age-keygen` wrote"),
            }
        }
        Ok(Self(all))
    }
}

/// Reads a backup to its end. What goes to `snapshot` is to be trusted only once this has succeeded.
pub fn read(path: &Path, identities: &Identities, snapshot: &mut dyn Write) -> Result<Archive> {
    read_with_images(path, identities, snapshot, None)
}

pub(crate) fn read_with_images(
    path: &Path,
    identities: &Identities,
    snapshot: &mut dyn Write,
    images: Option<&ImageFiles>,
) -> Result<Archive> {
    let shown = path.display();
    let mut plain = unseal(path, identities)?;
    let (mut head, mut format) = ([0; HEAD.len()], [0; 4]);
    plain.read_exact(&mut head).map_err(|error| damaged(path, error))?;
    if head != HEAD {
        fail!("{shown} is not a saltern backup, or its beginning is damaged");
    }
    plain.read_exact(&mut format).map_err(|error| damaged(path, error))?;
    if u32::from_le_bytes(format) > FORMAT {
        fail!(
            "{shown} has format {}, and this saltern knows only up to {FORMAT}: install a newer one",
            u32::from_le_bytes(format)
        );
    }

    let mut body = Body { rest: plain, held: Vec::new(), hasher: Hasher::default() };
    body.hasher.update(&[HEAD, &format].concat());
    let contents = unpack(&mut body, snapshot, images).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => Error::Failed(format!("cannot unpack {shown}: {error}")),
        _ => damaged(path, error),
    })?;
    let id = body.hasher.finish();
    if body.held != [TAIL, &id.0].concat() {
        return Err(damaged(path, "it does not match its checksum"));
    }
    if contents.about.store_format > STORE_FORMAT {
        fail!("{shown} was made by saltern {}, which is newer: install that one", contents.about.saltern);
    }
    Ok(Archive { path: path.into(), id, contents })
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!(
        "{} is damaged or cut short ({cause}): copy it again, or use an earlier backup",
        path.display()
    ))
}

/// The file's bytes, decrypted if it is encrypted.
fn unseal(path: &Path, identities: &Identities) -> Result<Box<dyn Read>> {
    let shown = path.display();
    let unreadable = |error| Error::Usage(format!("cannot read {shown}: {error}"));
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    if !file.fill_buf().map_err(unreadable)?.starts_with(AGE_HEAD) {
        return Ok(Box::new(file));
    }
    if identities.0.is_empty() {
        refuse!("{shown} is encrypted: give the secret key's file with --identity. {WHICH_KEY}");
    }
    let keys = identities.0.iter().map(|key| &**key as &dyn age::Identity);
    match age::Decryptor::new_buffered(file).and_then(|sealed| sealed.decrypt(keys)) {
        Ok(plain) => Ok(Box::new(plain)),
        Err(age::DecryptError::NoMatchingKeys) => {
            fail!("{shown} is not encrypted to that key: give the right one with --identity. {WHICH_KEY}")
        }
        Err(error) => Err(damaged(path, error)),
    }
}

fn unpack(body: impl Read, snapshot: &mut dyn Write, images: Option<&ImageFiles>) -> io::Result<Contents> {
    let left = Cell::new(TAR_HEADERS);
    let mut tar = tar::Archive::new(Capped { inner: zstd::Decoder::new(body)?, left: &left });
    let (mut items, mut has_snapshot, mut unpacked) = (BTreeMap::new(), false, 0u64);
    for entry in tar.entries()? {
        let mut entry = entry?;
        let (path, mode) = (entry.path()?.into_owned(), entry.header().mode()? & 0o777);
        let image: Option<Digest> =
            path.strip_prefix(IMAGES).ok().and_then(|name| name.to_str()?.parse().ok());
        let kept = if path == Path::new(SNAPSHOT) || image.is_some() { 0 } else { entry.size() };
        unpacked = unpacked.saturating_add(kept).saturating_add((1 << 10) + TAR_HEADERS - left.get());
        if unpacked > MAX_UNPACKED {
            return Err(io::Error::other(format!("its store and trees are over {} GiB", MAX_UNPACKED >> 30)));
        }
        left.set(u64::MAX);
        if let Some(packed) = image {
            images.map_or(Ok(()), |images| images.copy_in(&packed, &mut entry))?;
            io::copy(&mut entry, &mut io::sink())?;
            left.set(TAR_HEADERS);
            continue;
        }
        let item = match entry.header().entry_type() {
            EntryType::Regular if path == Path::new(SNAPSHOT) => {
                has_snapshot = io::copy(&mut entry, snapshot)? > 0;
                left.set(TAR_HEADERS);
                continue;
            }
            EntryType::Regular => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Item::File { mode, bytes }
            }
            EntryType::Directory => Item::Folder { mode },
            EntryType::Symlink => Item::Link(entry.link_name()?.unwrap_or_default().into_owned()),
            _ => return Err(io::Error::other(format!("{path:?} is not a file"))),
        };
        items.insert(path, item);
        left.set(TAR_HEADERS);
    }
    io::copy(&mut tar.into_inner(), &mut io::sink())?;

    let lacks = |name| io::Error::other(format!("it has no {name}"));
    if !has_snapshot {
        return Err(lacks(SNAPSHOT));
    }
    let mut take = |name| match items.remove(Path::new(name)) {
        Some(Item::File { bytes, .. }) => Ok(bytes),
        _ => Err(lacks(name)),
    };
    // The parser's own message may quote the store, which holds keys.
    let store: BTreeMap<String, String> =
        serde_json::from_slice(&take(STORE)?).map_err(|_| io::Error::other("its store is unreadable"))?;
    let decode = |(key, value)| Ok((key, BASE64_STANDARD.decode(value).map_err(io::Error::other)?));
    Ok(Contents {
        about: serde_json::from_slice(&take(ABOUT)?)?,
        config: String::from_utf8(take(CONFIG)?).map_err(io::Error::other)?,
        store: store.into_iter().map(decode).collect::<io::Result<_>>()?,
        trees: Trees::checked(items)?,
    })
}

/// Yields and hashes all but the last frame, which is left in `held`.
struct Body {
    rest: Box<dyn Read>,
    held: Vec<u8>,
    hasher: Hasher,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let lacking = (buffer.len() + TAIL_LENGTH).saturating_sub(self.held.len());
        self.rest.by_ref().take(lacking as u64).read_to_end(&mut self.held)?;
        let count = self.held.len().saturating_sub(TAIL_LENGTH).min(buffer.len());
        buffer[..count].copy_from_slice(self.held.drain(..count).as_slice());
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
