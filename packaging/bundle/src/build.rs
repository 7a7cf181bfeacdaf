//! From a recipe to a bundle: gather the programs, pack them, and wrap two of them as images.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use saltern_model::{
    bundle::{BINARIES, CRICTL, ETCDUTL, FORMAT, HELM, Image, Manifest},
    releases::{self, Release, Wanted},
};

use crate::{
    Arch, Bundle, Proxies, Source, Version,
    error::{Doing, Error, Result},
    linkage::Linkage,
    oci, pause,
    scratch::Scratch,
    source::{Gathered, Job},
    write::Writer,
};

#[derive(Clone)]
pub struct Recipe {
    pub source: Source,
    /// Absent: the default, or whatever a folder holds.
    pub kubernetes: Option<Wanted>,
    pub arch: Arch,
    /// OCI archives to carry along, of one image each.
    pub images: Vec<PathBuf>,
    pub proxies: Proxies,
}

/// Builds the bundle `out`, telling `progress` of each step. A failure leaves `out` as it was.
/// It blocks, and must not be called on a thread of an async runtime.
pub fn build(recipe: &Recipe, out: &Path, progress: &dyn Fn(&str)) -> Result<Bundle> {
    // What can be refused without downloading anything is refused first.
    recipe.kubernetes.map(Release::of).transpose()?;
    let extra_images = name_images(recipe)?;
    let scratch = Scratch::beside(out)?;

    let gathered = recipe.source.gather(&Job { recipe, scratch: scratch.path(), progress })?;
    let release = gathered.versions.get("kubernetes").map_or(Ok(releases::DEFAULT), |it| Release::of(*it))?;

    progress("Packing");
    let mut writer = Writer::new(scratch.path());
    let mut manifest = pack_binaries(&gathered, recipe.arch, &mut writer)?;
    manifest.images = pack_own_images(&gathered, release, recipe.arch, &mut writer)?;
    for (reference, path) in extra_images {
        let blob = File::open(path).and_then(|archive| writer.pack(archive)).doing("pack", path)?;
        manifest.images.insert(reference.clone(), Image { reference, blob });
    }
    writer.finish(&manifest, out).doing("write", out)?;
    Bundle::open(out)
}

fn name_images(recipe: &Recipe) -> Result<BTreeMap<String, &Path>> {
    let mut named = BTreeMap::new();
    for path in &recipe.images {
        let reference = oci::reference_in(path, recipe.arch)?;
        let reserved = reference.split('/').next() == Some(oci::REGISTRY);
        if reserved || named.insert(reference.clone(), path.as_path()).is_some() {
            let reason = format!("the name {reference} is taken; give the image another");
            return Err(Error::Unfit { path: path.clone(), reason });
        }
    }
    Ok(named)
}

fn pack_binaries(gathered: &Gathered, arch: Arch, writer: &mut Writer) -> Result<Manifest> {
    let mut binaries = BTreeMap::new();
    let mut needs = Linkage::default();
    let needs_etcdutl = gathered.versions.get("etcd").is_some_and(|etcd| *etcd >= Version(3, 6, 0));
    let tools = [CRICTL, HELM].into_iter().filter(|(_, project)| gathered.versions.contains_key(*project));
    let optional = needs_etcdutl.then_some(ETCDUTL).into_iter().chain(tools);
    for (name, _) in BINARIES.into_iter().chain(optional) {
        let path = gathered.program(name)?;
        let bytes = fs::read(&path).doing("read", &path)?;
        let linkage = Linkage::of(&path, &bytes, arch)?;
        needs.libraries.extend(linkage.libraries);
        needs.glibc = needs.glibc.max(linkage.glibc);
        binaries.insert(name.to_owned(), writer.pack(bytes.as_slice()).doing("pack", &path)?);
    }
    Ok(Manifest {
        format: FORMAT,
        arch: arch.to_string(),
        versions: gathered
            .versions
            .iter()
            .map(|(name, version)| (name.clone(), version.to_string()))
            .collect(),
        binaries,
        images: BTreeMap::new(),
        libraries: needs.libraries,
        glibc: needs.glibc.iter().map(u32::to_string).collect::<Vec<_>>().join("."),
    })
}

fn pack_own_images(
    gathered: &Gathered,
    release: &Release,
    arch: Arch,
    writer: &mut Writer,
) -> Result<BTreeMap<String, Image>> {
    let coredns = oci::with_libraries("coredns", &gathered.program("coredns")?, arch, &gathered.libraries)?;
    let coredns_tag = gathered.versions.get("coredns").map(Version::to_string).unwrap_or_default();
    let pause = oci::Files::from([("pause".to_owned(), pause::program(arch))]);

    let mut images = BTreeMap::new();
    for (name, tag, files) in [("coredns", coredns_tag.as_str(), coredns), ("pause", release.pause, pause)] {
        let reference = format!("{}/{name}:{tag}", oci::REGISTRY);
        let blob = oci::assemble(&reference, arch, name, &files)
            .and_then(|archive| writer.pack(archive.as_slice()))
            .doing("pack", Path::new(&reference))?;
        images.insert(name.to_owned(), Image { reference, blob });
    }
    Ok(images)
}
