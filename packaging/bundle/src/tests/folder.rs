use std::{
    fs,
    io::{Read, Seek},
    path::PathBuf,
};

use saltern_model::{
    Digest,
    bundle::{BINARIES, FORMAT},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_refused, build, program, recipe, unpacked};
use crate::{Arch, Bundle, Programs, Recipe, Source, Version, error::Result, oci, write::Writer};

struct Folder {
    root: TempDir,
    recipe: Recipe,
}

impl Folder {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = Self { recipe: recipe(Source::Folder(root.path().to_owned())), root };
        for name in BINARIES.map(|(name, _)| name).into_iter().chain(["coredns", "etcdutl"]) {
            folder.put(name, program(name, Arch::HOST));
        }
        let versions = json!({"kubernetes": "v1.34.3", "etcd": "3.6.5", "containerd": "2.2.1",
                              "runc": "1.3.4", "cni": "1.8.0", "coredns": "1.12.1"});
        folder.put("versions.json", versions.to_string());
        folder
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    fn build(&self) -> Result<Bundle> {
        build(&self.recipe, self.root.path())
    }
}

fn files_of(tar: &[u8]) -> oci::Files {
    let read = |entry: std::io::Result<tar::Entry<&[u8]>>| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    tar::Archive::new(tar).entries().unwrap().map(read).collect()
}

#[test]
fn every_binary_comes_out_as_it_went_in() {
    let bundle = Folder::new().build().unwrap();
    bundle.verify().unwrap();
    assert_eq!(bundle.manifest().kubernetes(), "1.34.3");
    assert_eq!(bundle.manifest().glibc, "");
    for (name, blob) in &bundle.manifest().binaries {
        let bytes = unpacked(&bundle, blob);
        assert_eq!((Digest::of(&bytes), bytes.len() as u64), (blob.digest, blob.size));
        assert_eq!(bytes, program(name, Arch::HOST));
    }
}

#[test]
fn crictl_is_taken_if_it_is_there() {
    let folder = Folder::new();
    let mut versions = folder.build().unwrap().manifest().versions.clone();
    assert!(versions.insert("crictl".into(), "1.34.0".into()).is_none());
    folder.put("versions.json", json!(versions).to_string());
    folder.put("crictl", program("crictl", Arch::HOST));
    assert!(folder.build().unwrap().manifest().binaries.contains_key("crictl"));
}

#[test]
fn a_program_runs_from_the_bundle_and_never_as_root() {
    let folder = Folder::new();
    folder.put("kubelet", fs::read("/bin/sh").unwrap());
    let bundle = folder.build().unwrap();
    let mut programs = Programs::new(&bundle);
    let mut run = |script: &str| programs.run("kubelet", &["-c".into(), script.into()]).unwrap();
    assert_eq!(run("echo out; echo err >&2; exit 1"), "out\nerr\n");
    assert!(run("/usr/bin/id -u").trim().parse::<u32>().unwrap() > 0);
    assert!(programs.run("absent", &[]).is_err());
}

#[test]
fn etcdutl_is_needed_from_etcd_3_6_on() {
    let folder = Folder::new();
    assert!(folder.build().unwrap().manifest().binaries.contains_key("etcdutl"));
    fs::remove_file(folder.root.path().join("etcdutl")).unwrap();
    assert!(folder.build().unwrap_err().to_string().contains("no etcdutl"));
    let versions = fs::read_to_string(folder.root.path().join("versions.json")).unwrap();
    folder.put("versions.json", versions.replace("3.6.5", "3.5.16"));
    folder.build().unwrap();
}

#[test]
fn the_same_programs_give_the_same_bytes() {
    let bytes = |folder: Folder| fs::read(folder.build().unwrap().path()).unwrap();
    assert!(bytes(Folder::new()) == bytes(Folder::new()));
}

#[test]
fn what_a_dynamic_program_needs_is_recorded_or_put_in_its_image() {
    let folder = Folder::new();
    for name in ["runc", "coredns"] {
        folder.put(name, fs::read("/bin/sh").unwrap());
    }
    let bundle = folder.build().unwrap();
    let manifest = bundle.manifest();
    assert!(manifest.libraries.contains("libc.so.6") && manifest.glibc.starts_with("2."), "{manifest:?}");

    let archive = files_of(&unpacked(&bundle, &manifest.images["coredns"].blob));
    let follow =
        |link: &Value| &archive[&format!("blobs/{}", link["digest"].as_str().unwrap().replace(':', "/"))];
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let image = parse(follow(&parse(&archive["index.json"])["manifests"][0]));
    assert_eq!(parse(follow(&image["config"]))["config"]["Entrypoint"], json!(["/coredns"]));
    let layer = files_of(follow(&image["layers"][0]));
    for path in ["coredns", "lib/libc.so.6", &Arch::HOST.loader()[1..]] {
        assert!(layer.contains_key(path), "{path} is not among {:?}", layer.keys());
    }
}

#[test]
fn a_damaged_blob_is_refused_by_name() {
    let folder = Folder::new();
    let bundle = folder.build().unwrap();
    let (mut handle, _) = bundle.blob(&bundle.manifest().binaries["kubelet"].packed).unwrap();
    let mut bytes = fs::read(bundle.path()).unwrap();
    bytes[handle.stream_position().unwrap() as usize + 20] ^= 1;
    assert_refused(Bundle::open(&folder.put("damaged", bytes)).unwrap().verify(), "wrong for kubelet;");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let folder = Folder::new();
    let bytes = fs::read(folder.build().unwrap().path()).unwrap();
    for length in (600..bytes.len() - 1536).step_by(331) {
        assert_refused(Bundle::open(&folder.put("cut", &bytes[..length])), "is cut short");
    }
    for other in ["", "<html>Not Found</html>"] {
        assert_refused(Bundle::open(&folder.put("other", other)), "is not a saltern bundle");
    }
}

#[test]
fn parts_behind_too_many_members_count_as_missing() {
    let folder = Folder::new();
    let bytes = fs::read(folder.build().unwrap().path()).unwrap();
    let manifest = tar::Header::from_byte_slice(&bytes[..512]).size().unwrap() as usize;
    let (front, parts) = bytes.split_at(512 + manifest.next_multiple_of(512));
    let mut filler = tar::Header::new_gnu();
    filler.set_size(0);
    filler.set_cksum();
    let padded = |count| folder.put("padded", [front, &filler.as_bytes().repeat(count), parts].concat());
    Bundle::open(&padded(10)).unwrap();
    assert_refused(Bundle::open(&padded(100_000)), "is cut short");
}

#[test]
fn a_newer_format_and_a_missing_part_are_refused() {
    let folder = Folder::new();
    let mut manifest = folder.build().unwrap().manifest().clone();
    let reopened = |manifest: &_| {
        let path = folder.root.path().join("edited");
        Writer::new(folder.root.path()).finish(manifest, &path).unwrap();
        Bundle::open(&path)
    };
    manifest.binaries.remove("runc");
    manifest.images.remove("pause");
    assert_refused(reopened(&manifest), "lacks runc, pause");
    manifest.format = FORMAT + 1;
    assert_refused(reopened(&manifest), "use a newer saltern");
}

#[test]
fn an_unfit_folder_is_refused_and_the_old_bundle_stays() {
    let mut folder = Folder::new();
    let before = folder.build().unwrap();

    folder.recipe.kubernetes = Some(Version(1, 33, 4).into());
    assert_refused(folder.build(), "holds Kubernetes 1.34.3, not 1.33.4");
    folder.recipe.kubernetes = Some(Version(1, 32, 0).into());
    assert_refused(folder.build(), "too old");
    folder.recipe.kubernetes = Some("1.38".parse().unwrap());
    assert_refused(folder.build(), "too new");
    folder.recipe.kubernetes = Some("1.34".parse().unwrap());

    let foreign = if Arch::HOST == Arch::Amd64 { Arch::Arm64 } else { Arch::Amd64 };
    folder.put("etcd", program("etcd", foreign));
    assert_refused(folder.build(), "etcd: it is not built for");
    folder.put("etcd", "<html>Not Found</html>");
    assert_refused(folder.build(), "etcd: it is not a Linux executable");
    folder.put("versions.json", "{}");
    assert_refused(folder.build(), "kubelet: it does not tell its version");
    for name in ["ctr", "portmap"] {
        fs::remove_file(folder.root.path().join(name)).unwrap();
    }
    assert_refused(folder.build(), "lacks ctr, portmap");

    assert_eq!(Bundle::open(before.path()).unwrap().id(), before.id());
}

#[test]
fn an_extra_image_travels_under_its_own_full_name() {
    let mut folder = Folder::new();
    let files = oci::Files::from([("app".to_owned(), vec![7; 4096])]);
    let archive = |reference| oci::assemble(reference, Arch::HOST, "app", &files).unwrap();
    let app = archive("registry.example/app:2");

    folder.recipe.images = vec![folder.put("app.tar", &app)];
    let bundle = folder.build().unwrap();
    assert_eq!(unpacked(&bundle, &bundle.manifest().images["registry.example/app:2"].blob), app);

    for (bytes, words) in [
        (archive("app:2"), "not named with a registry"),
        (archive("saltern.invalid/pause:1"), "is taken"),
        (app[..app.len() / 2].to_vec(), "not a whole, uncompressed OCI archive"),
    ] {
        folder.put("app.tar", bytes);
        assert_refused(folder.build(), words);
    }
}
