//! Takes the archives of `docker save` and of the OCI layout apart, so that each layer is stored and sent once.

mod members;
mod name;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fs::File, io, path::Path};

use saltern_model::{Digest, bundle::AddedImage};
use serde_json::{Value, json};
use tempfile::TempPath;

use self::members::Members;
pub use self::name::full_name;
use crate::{
    Arch,
    error::{Doing, Error, Result},
    oci::{self, NAME, REF_NAME},
};

const SAVE: &str =
    "make one with `docker save -o FILE NAME:TAG` or `skopeo copy … oci-archive:FILE:NAME:TAG`";
const MEDIA: &str = "application/vnd.oci.image";
/// An index may list indexes.
const MAX_DEPTH: usize = 3;
const MAX_IMAGES: usize = 1000;

pub struct Unpacked {
    /// By name and architecture.
    pub images: BTreeMap<(String, String), AddedImage>,
    /// Their blobs, by packed digest. Each is deleted unless it is persisted.
    pub files: BTreeMap<Digest, TempPath>,
}

/// An image's name as the archive has it, and a descriptor of its manifest or index.
type Listed = (Option<String>, Value);

/// `name` is for the one image in the archive, in place of its own. This blocks.
pub fn unpack(path: &Path, name: Option<&str>, scratch: &Path) -> Result<Unpacked> {
    let unfit = |reason: String| Error::NoImage { path: path.to_owned(), reason };
    let mut members = Members::read(File::open(path).doing("open", path)?, scratch).map_err(|error| {
        unfit(match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::FileTooLarge => error.to_string(),
            _ if path.is_dir() => {
                format!("it is a folder: pack it with `tar -C {} -cf FILE .`", path.display())
            }
            // The reader's own words may quote the file's bytes.
            _ => format!("it is not a whole tar archive: copy it again, or {SAVE}"),
        })
    })?;
    let listed = list(&mut members).map_err(unfit)?;
    if name.is_some() && listed.iter().any(|(_, other)| other["digest"] != listed[0].1["digest"]) {
        return Err(unfit("it has several images, and --name is for one".into()));
    }
    let mut images = BTreeMap::new();
    for (own, descriptor) in &listed {
        let Some(given) = name.or(own.as_deref()) else {
            return Err(unfit(
                "an image in it has no name: give one with --name, or save it by its name".into(),
            ));
        };
        let name = full_name(given).ok_or_else(|| {
            unfit(format!("{given:.200?} cannot be an image's name: write REPOSITORY:TAG, in lower case"))
        })?;
        if name.split('/').next() == Some(oci::REGISTRY) {
            return Err(unfit(format!(
                "names in {} are saltern's own: give another with --name",
                oci::REGISTRY
            )));
        }
        let mut found = Vec::new();
        find_manifests(&members, descriptor, MAX_DEPTH, &mut found);
        if found.is_empty() {
            return Err(unfit(format!(
                "it has no whole {name} for Linux on amd64 or arm64: if it is damaged, copy it again; \
                 if it is for another platform, pull it with --platform and save it again"
            )));
        }
        // Of several variants for one architecture, the first runs on the most machines.
        for manifest in found.into_iter().rev() {
            let key = (name.clone(), manifest.arch.to_string());
            images.insert(key, manifest.into_image(&name, &mut members, scratch).doing("write in", scratch)?);
        }
    }
    let files = members.blobs.into_values().map(|(blob, file)| (blob.packed, file));
    let is_used =
        |packed: &Digest| images.values().flat_map(AddedImage::blobs).any(|it| it.packed == *packed);
    Ok(Unpacked { files: files.filter(|(packed, _)| is_used(packed)).collect(), images })
}

/// Docker writes both lists since version 25.
fn list(members: &mut Members) -> std::result::Result<Vec<Listed>, String> {
    let items = |value: Option<Value>| value.and_then(|it| it.as_array().cloned()).unwrap_or_default();
    let [index, saved] = ["index.json", "manifest.json"].map(|path| members.json(members.at(path)?));
    let name = |descriptor: &Value| {
        let annotation = |key| descriptor["annotations"][key].as_str();
        // The second may be a bare tag.
        annotation(NAME).or(annotation(REF_NAME).filter(|it| it.contains(['/', ':']))).map(str::to_owned)
    };
    let indexed = items(index.map(|it| it["manifests"].clone())).into_iter();
    let mut listed: Vec<_> = indexed.map(|descriptor| (name(&descriptor), descriptor)).collect();
    if listed.iter().any(|(name, _)| name.is_some()) {
        // Signatures and attestations are listed beside their image.
        listed.retain(|(name, descriptor)| {
            name.is_some() || descriptor.get("artifactType").is_none() && !is_referrer(descriptor)
        });
    } else if saved.is_some() {
        listed.clear();
        for image in items(saved).iter().take(MAX_IMAGES + 1) {
            let descriptor =
                describe_saved(members, image).ok_or("it lacks a part of an image: save it again")?;
            let tags = items(Some(image["RepoTags"].clone()));
            listed.extend(tags.iter().map(|tag| (tag.as_str().map(str::to_owned), descriptor.clone())));
            listed.extend(tags.is_empty().then_some((None, descriptor)));
        }
    }
    match listed.len() {
        0 => Err(format!("it holds no image: {SAVE}")),
        1..=MAX_IMAGES => Ok(listed),
        _ => Err(format!("it holds more than {MAX_IMAGES} images")),
    }
}

fn is_referrer(descriptor: &Value) -> bool {
    descriptor["annotations"].get("io.containerd.manifest.subject").is_some()
}

/// Makes the manifest that an image in Docker's own list lacks.
fn describe_saved(members: &mut Members, image: &Value) -> Option<Value> {
    let descriptor = |kind: &str, digest: Digest, size: u64| json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{digest}"), "size": size});
    let config = members.at(image["Config"].as_str()?)?;
    let plain = members.json(config)?["rootfs"]["diff_ids"].as_array()?.clone();
    let paths = image["Layers"].as_array().filter(|paths| paths.len() == plain.len())?;
    let layer = |(path, plain): (&Value, &Value)| {
        let (path, (blob, _)) = (path.as_str()?, members.blobs.get(&members.at(path.as_str()?)?)?);
        match digest_in(plain)? == blob.digest {
            true => Some(descriptor("layer.v1.tar", blob.digest, blob.size)),
            // A compressed one is named by its own digest. Any other is damaged.
            false => path
                .contains(&blob.digest.to_string())
                .then(|| descriptor("layer.v1.tar+gzip", blob.digest, blob.size)),
        }
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": descriptor("config.v1+json", config, members.documents.get(&config)?.len() as u64),
        "layers": paths.iter().zip(&plain).map(layer).collect::<Option<Vec<_>>>()?,
    });
    let bytes = manifest.to_string().into_bytes();
    let described = descriptor("manifest.v1+json", Digest::of(&bytes), bytes.len() as u64);
    members.documents.insert(Digest::of(&bytes), bytes);
    Some(described)
}

fn digest_in(value: &Value) -> Option<Digest> {
    value.as_str()?.strip_prefix("sha256:")?.parse().ok()
}

/// An image of which the archive has every part.
struct Manifest {
    arch: Arch,
    media_type: Value,
    digest: Digest,
    config: Digest,
    layers: Vec<Digest>,
}

/// An index lists every platform, whether or not it was saved.
fn find_manifests(
    members: &Members,
    descriptor: &Value,
    depth: usize,
    found: &mut Vec<Manifest>,
) -> Option<()> {
    let digest = digest_in(&descriptor["digest"])?;
    let document = members.json(digest)?;
    if let Some(listed) = document["manifests"].as_array() {
        let depth = depth.checked_sub(1)?;
        listed.iter().take(32).for_each(|it| _ = find_manifests(members, it, depth, found));
        return Some(());
    }
    let config = digest_in(&document["config"]["digest"])?;
    let arch =
        members.json(config).filter(|it| it["os"] == "linux")?["architecture"].as_str()?.parse().ok()?;
    let layer = |it: &Value| digest_in(&it["digest"]).filter(|digest| members.blobs.contains_key(digest));
    let layers = document["layers"].as_array()?.iter().map(layer).collect::<Option<_>>()?;
    found.push(Manifest { arch, media_type: descriptor["mediaType"].clone(), digest, config, layers });
    Some(())
}

impl Manifest {
    fn into_image(self, name: &str, members: &mut Members, scratch: &Path) -> io::Result<AddedImage> {
        let Self { arch, media_type, digest, config, layers } = self;
        let size = members.documents[&digest].len();
        let descriptor = json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size});
        let files = [digest, config].map(|it| (format!("blobs/sha256/{it}"), members.documents[&it].clone()));
        let archive = oci::named_archive(files.into(), descriptor, name, arch)?;
        let (archive, _) = members.keep_blob(archive.as_slice(), scratch)?;
        let blob = |digest: &Digest| members.blobs[digest].0;
        Ok(AddedImage { digest, blob: blob(&archive), layers: layers.iter().map(blob).collect() })
    }
}
