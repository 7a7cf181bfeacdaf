//! Added images: their files on the master, and their states in a plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use saltern_model::{Digest, Plan, State, Tally, plan::Origin};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    disk,
    error::Result,
    ledger::{IMAGES, Images},
    store::Store,
};

const SLS: &str = "saltern.images";

/// Each file is a blob, named by its packed digest.
#[derive(Clone)]
pub struct ImageFiles(PathBuf);

impl ImageFiles {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("images"))
    }

    /// Made if need be.
    pub fn directory(&self) -> io::Result<&Path> {
        disk::make_dir(&self.0).map(|()| &*self.0)
    }

    pub fn path(&self, packed: &Digest) -> PathBuf {
        self.0.join(packed.to_string())
    }

    pub fn held(&self) -> BTreeSet<Digest> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect()
    }

    /// Those that the store's images have, and this host does not.
    pub fn lacking(&self, store: &(dyn Store + 'static)) -> Result<BTreeSet<Digest>> {
        Ok(&store.read::<Images>(IMAGES)?.unwrap_or_default().files() - &self.held())
    }

    /// It replaces the file that is there, which may be damaged.
    pub fn keep(&self, packed: &Digest, draft: NamedTempFile) -> io::Result<()> {
        disk::persist(draft, &self.path(packed))
    }

    /// Keeps a copy of `content` if that is what `packed` says.
    pub fn copy_in(&self, packed: &Digest, mut content: impl Read) -> io::Result<()> {
        let mut draft = Tally::new(NamedTempFile::new_in(self.directory()?)?);
        io::copy(&mut content, &mut draft)?;
        match draft.finish() {
            (draft, found, _) if found == *packed => self.keep(packed, draft),
            _ => Ok(()),
        }
    }

    pub fn open(&self, packed: &Digest) -> io::Result<(File, u64)> {
        let file = File::open(self.path(packed))?;
        file.metadata().map(|it| (file, it.len()))
    }

    /// Deletes the others. One that stays is tried again the next time.
    pub fn retain(&self, wanted: &BTreeSet<Digest>) {
        self.held().difference(wanted).for_each(|packed| _ = fs::remove_file(self.path(packed)));
    }
}

pub fn is_added(state: &State) -> bool {
    state.origin.builtin && state.origin.sls == SLS
}

/// Makes the plan's added images these. They come last and nothing waits for them, so a plan that was released
/// can be given others, and is then the very plan that would be rendered. `root` is containerd's directory.
pub fn put_into(plan: &mut Plan, images: &Images, arch: &str, root: &str) {
    plan.states.retain(|state| !is_added(state));
    let of_bundle = plan.states.iter().filter(|state| state.origin.builtin && state.module == "image");
    let of_bundle: BTreeMap<_, _> = of_bundle.map(|state| (&state.name, state)).collect();
    let Some(model) = of_bundle.values().next() else { return };
    let state = |(name, by_arch): (&String, &BTreeMap<String, saltern_model::bundle::AddedImage>)| {
        let image = by_arch.get(arch).filter(|_| !of_bundle.contains_key(name))?;
        let args =
            json!({"blob": image.blob, "layers": image.layers, "ctr": model.args.get("ctr"), "root": root});
        Some(State {
            name: name.clone(),
            args: args.as_object()?.clone(),
            origin: Origin {
                sls: SLS.into(),
                file: "saltern image add".into(),
                line: 1,
                builtin: true,
                is_private: false,
            },
            requisites: model.requisites.clone(),
            ..State::implied("image", "present", &format!("The image {name} is present"))
        })
    };
    let added: Vec<_> = images.all.iter().filter_map(state).collect();
    plan.states.extend(added);
}

#[cfg(test)]
mod tests {
    use saltern_model::bundle::{AddedImage, Blob};

    use super::*;

    #[test]
    fn a_plan_has_the_images_of_its_architecture_whatever_it_had_before() {
        let origin = Origin { builtin: true, ..Origin::default() };
        let bare = Plan {
            states: vec![State { origin, ..State::implied("image", "present", "own:1") }],
            ..Plan::default()
        };
        let images = |all: &[(&str, &str)]| {
            let image = AddedImage { digest: Digest::default(), blob: Blob::default(), layers: Vec::new() };
            let all =
                all.iter().map(|(name, arch)| (name.to_string(), [(arch.to_string(), image.clone())].into()));
            Images { serial: 1, all: all.collect() }
        };
        let (mut fresh, mut changed) = (bare.clone(), bare);
        put_into(&mut changed, &images(&[("a:1", "amd64"), ("old:1", "amd64")]), "amd64", "/");
        for plan in [&mut fresh, &mut changed] {
            put_into(plan, &images(&[("a:1", "amd64"), ("b:1", "arm64"), ("own:1", "amd64")]), "amd64", "/");
        }
        assert!(fresh.states.iter().map(|state| &state.name).eq(["own:1", "a:1"]));
        assert_eq!(fresh, changed);
    }

    #[test]
    fn a_copy_is_kept_only_if_it_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let files = ImageFiles::new(folder.path());
        for content in ["layer", "other"] {
            files.copy_in(&Digest::of(content), &b"layer"[..]).unwrap();
        }
        assert_eq!(files.held(), [Digest::of("layer")].into());
        files.retain(&BTreeSet::new());
        assert_eq!(fs::read_dir(files.directory().unwrap()).unwrap().count(), 0);
    }
}
