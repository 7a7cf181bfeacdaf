//! The node's cache of packed blobs, from which it repairs itself with the master down.
//!
//! A file here may be unfinished or damaged. Nothing trusts one: it is hashed at every use.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::PathBuf,
};

use saltern_bundle::Bundle;
use saltern_model::{Digest, Hasher, Plan, bundle::Blob};

use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
};

const CHUNK: usize = 1 << 18;

fn directory(host: &Host) -> PathBuf {
    host.state_dir.join("blobs")
}

/// A blob that has just matched its digest.
pub struct Verified {
    file: io::Take<File>,
    size: u64,
}

impl Verified {
    /// The packed digest vouches for the content, so that is not hashed as well.
    pub fn unpack(self, sink: &mut impl Write) -> io::Result<()> {
        let content = zstd::Decoder::new(self.file)?;
        match io::copy(&mut BufReader::with_capacity(CHUNK, content), sink)? {
            size if size == self.size => Ok(()),
            size => Err(io::Error::other(format!("it unpacks to {size} bytes, not {}", self.size))),
        }
    }
}

/// Gets a blob from the cache, fetching what the cache lacks of it. `name` is for messages.
pub fn obtain(host: &Host, writer: &WriteAccess, name: &str, blob: &Blob) -> Result<Verified> {
    in_own_bundles(host, blob).map_or_else(|| from_cache(host, writer, name, blob), Ok)
}

/// Fills a draft with a blob's content. One that is not cached is hashed and unpacked while it arrives, so
/// the draft is of no use unless this succeeds.
pub fn unpack_to(host: &Host, writer: &WriteAccess, name: &str, blob: &Blob, draft: &mut File) -> Result<()> {
    let writing = format!("write {name}");
    if let Some(verified) = in_own_bundles(host, blob) {
        return verified.unpack(draft).context(&writing);
    }
    let (cache, caching) = lock_in_cache(host, writer, name, blob)?;
    if cache.metadata().context(&caching)?.len() == 0 {
        let content = zstd::stream::write::Decoder::new(BufWriter::with_capacity(CHUNK, &*draft)).ok();
        let mut arriving = Arriving { cache: &cache, hasher: Hasher::default(), content };
        fetch(writer, name, blob, 0, &mut arriving)?;
        let is_unpacked = arriving.content.is_some_and(|mut content| content.flush().is_ok());
        if is_unpacked
            && arriving.hasher.finish() == blob.packed
            && draft.metadata().is_ok_and(|it| it.len() == blob.size)
        {
            return Ok(());
        }
    }
    drop(cache);
    let verified = from_cache(host, writer, name, blob)?;
    draft.set_len(0).and_then(|()| draft.rewind()).and_then(|()| verified.unpack(draft)).context(&writing)
}

struct Arriving<'a, W> {
    cache: &'a File,
    hasher: Hasher,
    /// `None` after a failure, whose cause shows when the cached blob is unpacked.
    content: Option<W>,
}

impl<W: Write> Write for Arriving<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.cache.write_all(bytes)?;
        self.hasher.update(bytes);
        self.content.take_if(|content| content.write_all(bytes).is_err());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Two states may want the same blob at once. It comes with what to say of a failure.
fn lock_in_cache(host: &Host, writer: &WriteAccess, name: &str, blob: &Blob) -> Result<(File, String)> {
    writer.make_dirs(&directory(host))?;
    let path = directory(host).join(blob.packed.to_string());
    let caching = format!("cache {name} as {}", path.display());
    let file = File::options().read(true).append(true).create(true).open(&path).context(&caching)?;
    file.lock().context(&caching)?;
    Ok((file, caching))
}

fn fetch(writer: &WriteAccess, name: &str, blob: &Blob, offset: u64, sink: &mut dyn Write) -> Result<()> {
    writer.supplier.fetch(blob, offset, sink).map_err(|failure| match failure {
        Failure::Failed(cause) => Failure::Failed(format!("cannot fetch {name}: {cause}")),
        other => other,
    })
}

fn from_cache(host: &Host, writer: &WriteAccess, name: &str, blob: &Blob) -> Result<Verified> {
    let (mut file, caching) = lock_in_cache(host, writer, name, blob)?;
    for _attempt in 0..2 {
        let held = file.metadata().context(&caching)?.len();
        if held < blob.packed_size {
            fetch(writer, name, blob, held, &mut file)?;
        }
        if digest_of(&file).context(&caching)? == blob.packed {
            file.rewind().and_then(|()| file.unlock()).context(&caching)?;
            return Ok(Verified { file: file.take(blob.packed_size), size: blob.size });
        }
        file.set_len(0).context(&caching)?;
    }
    Err(Failure::Failed(format!(
        "{name} arrived damaged from the master (blob {}): check its bundle with `saltern bundle verify`",
        blob.packed.short()
    )))
}

/// A master's node has whole bundles on its disk already, and needs no second copy of their blobs.
fn in_own_bundles(host: &Host, blob: &Blob) -> Option<Verified> {
    let files = fs::read_dir(host.state_dir.with_file_name("master").join("bundles")).ok()?;
    files.filter_map(|file| Bundle::open(&file.ok()?.path()).ok()).find_map(|bundle| {
        let open = || bundle.blob(&blob.packed).map(|(file, length)| file.take(length));
        (Digest::read(open()?).ok()? == blob.packed).then_some(Verified { file: open()?, size: blob.size })
    })
}

/// Hashes a file from its start.
pub fn digest_of(mut file: &File) -> io::Result<Digest> {
    file.rewind()?;
    Digest::read(file)
}

/// For a blob that is too large to keep beside what was made of it.
pub fn discard(host: &Host, _writer: &WriteAccess, blob: &Blob) {
    // The next sweep takes one that stays.
    let _ = fs::remove_file(directory(host).join(blob.packed.to_string()));
}

/// Drops the cached blobs that the plan does not name.
pub fn sweep(host: &Host, _writer: &WriteAccess, plan: &Plan) -> Result<()> {
    let named =
        plan.states.iter().filter_map(|state| state.args.get("blob")?["packed"].as_str()?.parse().ok());
    let wanted: BTreeSet<Digest> = named.collect();
    let directory = directory(host);
    let sweeping = format!("clear old blobs from {}", directory.display());
    let entries = match fs::read_dir(&directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.context(&sweeping)?,
    };
    for entry in entries {
        let entry = entry.context(&sweeping)?;
        if entry.file_name().to_string_lossy().parse().is_ok_and(|digest| !wanted.contains(&digest)) {
            fs::remove_file(entry.path()).context(&sweeping)?;
        }
    }
    Ok(())
}

#[cfg(test)]
pub(crate) mod tests {
    use std::{
        collections::{BTreeMap, VecDeque},
        sync::{Arc, Mutex},
    };

    use saltern_model::{
        State,
        bundle::{BINARIES, FORMAT, IMAGES, Image},
    };
    use serde_json::json;

    use super::*;
    use crate::host::{NoMaster, Supplier};

    pub const CONTENT: &[u8] = b"the bytes of a program, or of an image";

    pub enum Mishap {
        CutAfter(usize),
        Damage,
    }

    /// A master with one blob, whose next transfers go wrong as listed.
    pub struct Master {
        packed: Vec<u8>,
        mishaps: Mutex<VecDeque<Mishap>>,
        offsets: Mutex<Vec<u64>>,
    }

    impl Supplier for Master {
        fn fetch(&self, _: &Blob, offset: u64, sink: &mut dyn Write) -> Result<()> {
            self.offsets.lock().unwrap().push(offset);
            let rest = &self.packed[offset as usize..];
            match self.mishaps.lock().unwrap().pop_front() {
                None => sink.write_all(rest).context("send"),
                Some(Mishap::Damage) => sink.write_all(&vec![0; rest.len()]).context("send"),
                Some(Mishap::CutAfter(length)) => {
                    sink.write_all(&rest[..length]).unwrap();
                    Err(Failure::Failed("the connection was lost".into()))
                }
            }
        }

        fn sign(&self, profile: &str, key: &[u8]) -> Result<String> {
            NoMaster.sign(profile, key)
        }
    }

    pub struct Node {
        pub root: tempfile::TempDir,
        pub host: Host,
        pub writer: WriteAccess,
        pub blob: Blob,
        master: Arc<Master>,
    }

    impl Node {
        pub fn new(mishaps: impl Into<VecDeque<Mishap>>) -> Self {
            let packed = zstd::encode_all(CONTENT, 0).unwrap();
            let blob = Blob {
                packed: Digest::of(&packed),
                packed_size: packed.len() as u64,
                digest: Digest::of(CONTENT),
                size: CONTENT.len() as u64,
            };
            let master =
                Arc::new(Master { packed, mishaps: mishaps.into().into(), offsets: Mutex::default() });
            let root = tempfile::tempdir().unwrap();
            let host = Host { state_dir: root.path().join("state"), node: None, peers: Arc::default() };
            Self { root, host, writer: WriteAccess { supplier: master.clone() }, blob, master }
        }

        fn content(&self) -> Result<Vec<u8>> {
            let mut content = Vec::new();
            obtain(&self.host, &self.writer, "kubelet", &self.blob)?.unpack(&mut content).unwrap();
            Ok(content)
        }

        fn offsets(&self) -> Vec<u64> {
            self.master.offsets.lock().unwrap().clone()
        }
    }

    #[test]
    fn a_transfer_resumes_where_it_broke_off_and_is_not_repeated() {
        let node = Node::new([Mishap::CutAfter(9)]);
        assert_eq!(node.content().unwrap_err().to_string(), "cannot fetch kubelet: the connection was lost");
        assert_eq!(node.content().unwrap(), CONTENT);
        assert_eq!(node.content().unwrap(), CONTENT);
        assert_eq!(node.offsets(), [0, 9]);
    }

    #[test]
    fn a_damaged_blob_is_fetched_once_more_and_then_refused_by_name() {
        assert_eq!(Node::new([Mishap::Damage]).content().unwrap(), CONTENT);
        let node = Node::new([Mishap::Damage, Mishap::Damage]);
        assert!(node.content().unwrap_err().to_string().starts_with("kubelet arrived damaged"));
        assert_eq!(node.offsets(), [0, 0]);
    }

    #[test]
    fn a_blob_that_is_unpacked_as_it_arrives_is_cached_resumed_and_verified_too() {
        let unpacked = |node: &Node| {
            let mut draft = tempfile::NamedTempFile::new().unwrap();
            unpack_to(&node.host, &node.writer, "kubelet", &node.blob, draft.as_file_mut())
                .map(|()| fs::read(draft.path()).unwrap())
        };
        let node = Node::new([]);
        assert_eq!([unpacked(&node).unwrap(), unpacked(&node).unwrap()], [CONTENT; 2]);
        assert_eq!(node.offsets(), [0]);

        let node = Node::new([Mishap::CutAfter(20)]);
        assert!(unpacked(&node).is_err());
        assert_eq!((unpacked(&node).unwrap(), node.offsets()), (CONTENT.into(), vec![0, 20]));
        assert_eq!(unpacked(&Node::new([Mishap::Damage])).unwrap(), CONTENT);

        // It unpacks without an error, and to the right size.
        let mut other = Node::new([]);
        other.blob.packed = Digest::of("another");
        assert!(unpacked(&other).unwrap_err().to_string().starts_with("kubelet arrived damaged"));
    }

    #[test]
    fn a_masters_node_reads_its_own_bundle_unless_the_blob_there_is_damaged() {
        for is_intact in [true, false] {
            let node = Node::new([]);
            let image = Image { reference: "a.invalid/a:1".into(), blob: node.blob };
            let manifest = json!({
                "format": FORMAT, "arch": "amd64", "libraries": [], "glibc": "",
                "versions": BTreeMap::from(BINARIES.map(|(_, project)| (project, "1.0.0"))),
                "binaries": BTreeMap::from(BINARIES.map(|(name, _)| (name, node.blob))),
                "images": BTreeMap::from(IMAGES.map(|name| (name, &image))),
            });
            let packed =
                if is_intact { node.master.packed.clone() } else { vec![0; node.master.packed.len()] };
            let bundles = node.root.path().join("master/bundles");
            fs::create_dir_all(&bundles).unwrap();
            let mut bundle = tar::Builder::new(File::create(bundles.join("a.tar")).unwrap());
            for (path, bytes) in [
                ("manifest.json".into(), manifest.to_string().into()),
                (format!("blobs/{}", node.blob.packed), packed),
            ] {
                let mut header = tar::Header::new_ustar();
                header.set_size(bytes.len() as u64);
                bundle.append_data(&mut header, path, &bytes[..]).unwrap();
            }
            bundle.finish().unwrap();
            assert_eq!(node.content().unwrap(), CONTENT);
            assert_eq!(node.offsets().is_empty(), is_intact);
        }
    }

    #[test]
    fn a_sweep_keeps_what_the_plan_names() {
        let node = Node::new([]);
        let args = json!({"blob": node.blob}).as_object().unwrap().clone();
        let naming = Plan { states: vec![State { args, ..State::default() }], ..Plan::default() };
        for (plan, left) in [(naming, 1), (Plan::default(), 0)] {
            node.content().unwrap();
            sweep(&node.host, &node.writer, &plan).unwrap();
            assert_eq!(fs::read_dir(directory(&node.host)).unwrap().count(), left);
        }
    }
}
