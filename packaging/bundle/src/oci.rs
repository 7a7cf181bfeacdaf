//! OCI image archives: those assembled from one program, and those that an operator brings.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use saltern_model::Digest;
use serde_json::{Value, json};

use crate::{
    Arch,
    error::{Doing, Error, Result},
    linkage::Linkage,
    write::header,
};

/// No registry can have this name, so nothing is ever pulled in an image's place.
pub const REGISTRY: &str = "saltern.invalid";

pub const NAME: &str = "io.containerd.image.name";
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";

/// Files by their path in an archive.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The program at `path` as `/name`, with the loader and libraries it needs, if any.
pub fn with_libraries(name: &str, path: &Path, arch: Arch, search: &[PathBuf]) -> Result<Files> {
    let mut files = Files::new();
    let mut wanted = vec![(name.to_owned(), path.to_owned())];
    while let Some((place, source)) = wanted.pop() {
        if files.contains_key(&place) {
            continue;
        }
        let bytes = fs::read(&source).doing("read", &source)?;
        let Linkage { loader, libraries, .. } = Linkage::of(&source, &bytes, arch)?;
        for needed in loader.into_iter().chain(libraries.iter().map(|library| format!("/lib/{library}"))) {
            let library = needed.rsplit('/').next().unwrap_or_default();
            let found = search.iter().map(|folder| folder.join(library)).find(|path| path.is_file());
            let found = found.ok_or_else(|| Error::Unfit {
                path: path.to_owned(),
                reason: format!(
                    "its image needs {library}; put that in lib/ beside it, or use a static build"
                ),
            })?;
            wanted.push((needed.trim_start_matches('/').to_owned(), found));
        }
        files.insert(place, bytes);
    }
    Ok(files)
}

/// An image of one layer that runs `/program` as nobody in particular. The layer is left
/// uncompressed, as the bundle compresses the whole archive and unpacks faster than gzip would.
pub fn assemble(reference: &str, arch: Arch, program: &str, files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = Files::new();
    let mut describe = |kind: &str, bytes: Vec<u8>| {
        let (digest, size) = (Digest::of(&bytes), bytes.len());
        archive.insert(format!("blobs/sha256/{digest}"), bytes);
        let media_type = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size})
    };

    let layer = describe("layer.v1.tar", tar_of(files)?);
    let config = json!({
        "architecture": arch.to_string(),
        "os": "linux",
        "config": {"User": "65535:65535", "Entrypoint": [format!("/{program}")], "Env": ["LD_LIBRARY_PATH=/lib"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": describe("config.v1+json", config.to_string().into()),
        "layers": [layer],
    });
    let image = describe("manifest.v1+json", manifest.to_string().into());
    named_archive(archive, image, reference, arch)
}

/// `archive` has the blobs, and `image` describes the manifest among them.
pub fn named_archive(
    mut archive: Files,
    mut image: Value,
    reference: &str,
    arch: Arch,
) -> io::Result<Vec<u8>> {
    image["platform"] = json!({"architecture": arch.to_string(), "os": "linux"});
    image["annotations"] = json!({NAME: reference, REF_NAME: reference});

    archive.insert("index.json".into(), json!({"schemaVersion": 2, "manifests": [image]}).to_string().into());
    archive.insert("oci-layout".into(), json!({"imageLayoutVersion": "1.0.0"}).to_string().into());
    tar_of(&archive)
}

fn tar_of(files: &Files) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    let folders = files.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..=end]));
    for folder in folders.collect::<BTreeSet<_>>() {
        let mut header = header(0, 0o755);
        header.set_entry_type(tar::EntryType::Directory);
        tar.append_data(&mut header, folder, io::empty())?;
    }
    for (path, bytes) in files {
        tar.append_data(&mut header(bytes.len() as u64, 0o755), path, bytes.as_slice())?;
    }
    tar.into_inner()
}

/// The name under which containerd will import the one image in an archive.
pub fn reference_in(path: &Path, arch: Arch) -> Result<String> {
    let unfit = |reason: &str| Error::Unfit {
        path: path.to_owned(),
        reason: format!(
            "{reason}. Save one image under its full name: \
             skopeo copy docker://REGISTRY/NAME:TAG oci-archive:FILE:REGISTRY/NAME:TAG"
        ),
    };
    let file = File::open(path).doing("open", path)?;
    let index = index_of(file).ok_or_else(|| unfit("it is not a whole, uncompressed OCI archive"))?;
    let Some([image]) = index["manifests"].as_array().map(Vec::as_slice) else {
        return Err(unfit("it does not hold exactly one image"));
    };
    if let Some(other) = image["platform"]["architecture"].as_str().filter(|its| *its != arch.to_string()) {
        return Err(unfit(&format!("it is for {other}, and the bundle for {arch}")));
    }
    let name = [NAME, REF_NAME].into_iter().find_map(|key| image["annotations"][key].as_str());
    let name = name.filter(|name| is_full_reference(name));
    name.map(str::to_owned).ok_or_else(|| unfit("its image is not named with a registry and a tag"))
}

/// `index.json`, from an archive that is not cut short.
fn index_of(file: File) -> Option<Value> {
    let size = file.metadata().ok()?.len();
    let mut index = None;
    for entry in tar::Archive::new(file).entries_with_seek().ok()? {
        let entry =
            entry.ok().filter(|entry| entry.raw_file_position().saturating_add(entry.size()) <= size)?;
        if matches!(&*entry.path_bytes(), b"index.json" | b"./index.json") {
            index = serde_json::from_reader(entry).ok();
        }
    }
    index
}

fn is_full_reference(name: &str) -> bool {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    let names_registry = |host: &str| host.contains(['.', ':']) || host == "localhost";
    plain
        && !name.starts_with('-')
        && name.split_once('/').is_some_and(|(host, rest)| names_registry(host) && rest.contains(':'))
}
