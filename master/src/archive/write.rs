use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Digest, Tally};
use tar::{EntryType, Header};
use tempfile::NamedTempFile;

use super::{
    ABOUT, CONFIG, Contents, FORMAT, HEAD, IMAGES, SNAPSHOT, STORE, TAIL,
    destination::{Label, check_destination},
    trees::Item,
};
use crate::{
    Error,
    error::{Context, Result, fail},
    images::ImageFiles,
};

/// Whom a backup is encrypted to. With nobody it is not encrypted.
#[derive(Clone, Default)]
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

/// The file appears whole, for its owner alone and read back, or not at all. Returns its digest.
pub fn write(
    path: &Path,
    contents: &Contents,
    snapshot: &Path,
    images: &ImageFiles,
    recipients: &Recipients,
) -> Result<Digest> {
    let (cluster, doing) = (contents.fingerprint()?, &format!("write {}", path.display()));
    let directory = path.parent().unwrap_or(Path::new("."));
    let draft = new_draft(directory, cluster).context(doing)?;
    let sizes = images.held().into_iter().filter_map(|it| Some(images.open(&it).ok()?.1));
    saltern_bundle::require_room(draft.path(), sizes.sum())
        .context(format_args!("{doing}, with the added images"))?;

    let mut file = Tally::new(BufWriter::new(draft.as_file()));
    if recipients.0.is_empty() {
        frame(&mut file, contents, snapshot, images).context(doing)?;
    } else {
        let label = Label(cluster);
        let keys = recipients.0.iter().map(|key| key as &dyn age::Recipient);
        let keys = [&label as &dyn age::Recipient].into_iter().chain(keys);
        let mut sealed =
            age::Encryptor::with_recipients(keys).context(doing)?.wrap_output(&mut file).context(doing)?;
        frame(&mut sealed, contents, snapshot, images).and_then(|()| sealed.finish()).context(doing)?;
    }
    file.flush().and_then(|()| draft.as_file().sync_all()).context(doing)?;
    let digest = file.finish().1;

    if digest_of(draft.path()).context(doing)? != digest {
        fail!("{} does not read back as it was written: check the disk", path.display());
    }
    check_destination(path, cluster)?;
    crate::disk::persist(draft, path).context(doing)?;
    Ok(digest)
}

/// Also deletes the drafts that this cluster's earlier masters left when they were killed. Those of this
/// process stay, since several backups may run at once.
fn new_draft(directory: &Path, cluster: Digest) -> io::Result<NamedTempFile> {
    static PROCESS: LazyLock<String> = LazyLock::new(|| hex::encode(saltern_wire::random::<4>()));
    let of_cluster = format!(".saltern-{}.partial", cluster.short());
    let of_process = format!("{of_cluster}-{}-", *PROCESS);
    for entry in fs::read_dir(directory)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(&of_cluster) && !name.starts_with(&of_process) {
            let _ = fs::remove_file(entry.path());
        }
    }
    tempfile::Builder::new().prefix(&of_process).tempfile_in(directory)
}

pub fn digest_of(path: &Path) -> io::Result<Digest> {
    Digest::read(File::open(path)?)
}

fn frame(out: &mut impl Write, contents: &Contents, snapshot: &Path, images: &ImageFiles) -> io::Result<()> {
    let mut summed = Tally::new(&mut *out);
    summed.write_all(&[HEAD, &FORMAT.to_le_bytes()].concat())?;
    pack(zstd::Encoder::new(&mut summed, 0)?, contents, snapshot, images)?.finish()?;
    let checksum = summed.finish().1;
    out.write_all(&[TAIL, &checksum.0].concat())
}

fn pack<W: Write>(out: W, contents: &Contents, snapshot: &Path, images: &ImageFiles) -> io::Result<W> {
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
    // One that has been removed meanwhile must not cost the cluster its backup.
    for (packed, (file, size)) in images.held().iter().filter_map(|it| Some((it, images.open(it).ok()?))) {
        tar.append_data(&mut header(EntryType::Regular, 0o600, size), format!("{IMAGES}/{packed}"), file)?;
    }
    let snapshot = File::open(snapshot)?;
    tar.append_data(&mut header(EntryType::Regular, 0o600, snapshot.metadata()?.len()), SNAPSHOT, snapshot)?;
    tar.into_inner()
}
