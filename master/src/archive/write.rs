use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Digest, Tally};
use tar::{EntryType, Header};

use super::{ABOUT, AGE_HEAD, CONFIG, Contents, FORMAT, HEAD, SNAPSHOT, STORE, TAIL, trees::Item};
use crate::{
    Error,
    error::{Context, Result, fail, refuse},
};

/// Whom a backup is encrypted to. With nobody it is not encrypted.
#[derive(Default)]
#[expect(deprecated, reason = "these are the keys that the distributions' age makes")]
pub struct Recipients(Vec<age::x25519::Recipient>);

impl Recipients {
    pub fn parse(keys: &[String]) -> Result<Self> {
        // It is not quoted: the likeliest slip is to give the secret key.
        let refusal = "a recipient is not an age public key: give what `age-keygen -y` prints, age1…";
        let keys = keys.iter().map(|key| key.trim().parse().map_err(|_| Error::Usage(refusal.into())));
        keys.collect::<Result<_>>().map(Self)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// Refuses a path that cannot take a backup, or where one would replace anything but another.
pub fn check_destination(path: &Path) -> Result<()> {
    let shown = path.display();
    if path.is_dir() {
        refuse!("{shown} is a directory: name a file in it");
    }
    if !path.parent().is_some_and(Path::is_dir) {
        refuse!("the directory of {shown} does not exist: create it, or mount it");
    }
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    let mut start = Vec::new();
    if found.is_file() {
        File::open(path)
            .and_then(|file| file.take(64).read_to_end(&mut start))
            .context(format!("read {shown}"))?;
    }
    if !found.is_file() || !(start.is_empty() || start.starts_with(HEAD) || start.starts_with(AGE_HEAD)) {
        refuse!("{shown} exists and is not a backup: choose another name, or remove it");
    }
    Ok(())
}

/// The file appears whole, for its owner alone and read back, or not at all. Returns its digest.
///
/// `draft` names the file that it is made in. One of that name is taken for a dead writer's.
pub fn write(
    path: &Path,
    draft: &str,
    contents: &Contents,
    snapshot: &Path,
    recipients: &Recipients,
) -> Result<Digest> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let doing = &format!("write {}", path.display());
    let _ = fs::remove_file(directory.join(draft));
    let draft = tempfile::Builder::new().prefix(draft).rand_bytes(0).tempfile_in(directory).context(doing)?;

    let mut file = Tally::new(BufWriter::new(draft.as_file()));
    if recipients.0.is_empty() {
        frame(&mut file, contents, snapshot).context(doing)?;
    } else {
        let keys = recipients.0.iter().map(|key| key as &dyn age::Recipient);
        let mut sealed =
            age::Encryptor::with_recipients(keys).context(doing)?.wrap_output(&mut file).context(doing)?;
        frame(&mut sealed, contents, snapshot).and_then(|()| sealed.finish()).context(doing)?;
    }
    file.flush().and_then(|()| draft.as_file().sync_all()).context(doing)?;
    let digest = file.finish().1;

    if digest_of(draft.path()).context(doing)? != digest {
        fail!("{} does not read back as it was written: check the disk", path.display());
    }
    crate::disk::persist(draft, path).context(doing)?;
    Ok(digest)
}

pub fn digest_of(path: &Path) -> io::Result<Digest> {
    Digest::read(File::open(path)?)
}

fn frame(out: &mut impl Write, contents: &Contents, snapshot: &Path) -> io::Result<()> {
    let mut summed = Tally::new(&mut *out);
    summed.write_all(&[HEAD, &FORMAT.to_le_bytes()].concat())?;
    pack(zstd::Encoder::new(&mut summed, 0)?, contents, snapshot)?.finish()?;
    let checksum = summed.finish().1;
    out.write_all(&[TAIL, &checksum.0].concat())
}

fn pack<W: Write>(out: W, contents: &Contents, snapshot: &Path) -> io::Result<W> {
    let header = |kind, mode, size: u64| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(contents.about.made_at.unsigned_abs());
        header
    };
    let file = |mode, bytes: &[u8]| header(EntryType::Regular, mode, bytes.len() as u64);
    let store: BTreeMap<_, _> =
        contents.store.iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();

    let mut tar = tar::Builder::new(out);
    for (name, bytes) in [
        (ABOUT, serde_json::to_vec_pretty(&contents.about)?),
        (CONFIG, contents.config.clone().into_bytes()),
        (STORE, serde_json::to_vec_pretty(&store)?),
    ] {
        tar.append_data(&mut file(0o600, &bytes), name, bytes.as_slice())?;
    }
    for (path, item) in &contents.trees.0 {
        match item {
            Item::Folder { mode } => {
                tar.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())
            }
            Item::File { mode, bytes } => tar.append_data(&mut file(*mode, bytes), path, bytes.as_slice()),
            Item::Link(target) => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target),
        }?;
    }
    let snapshot = File::open(snapshot)?;
    tar.append_data(&mut header(EntryType::Regular, 0o600, snapshot.metadata()?.len()), SNAPSHOT, snapshot)?;
    tar.into_inner()
}
