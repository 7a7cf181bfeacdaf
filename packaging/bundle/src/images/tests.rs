use std::io::Write;

use niffler::{Format, Level};

use super::*;
use crate::write::header;

type Files = Vec<(String, Vec<u8>)>;

fn tar(files: &Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = header(bytes.len() as u64, 0o644);
        match bytes.strip_prefix(b"-> ") {
            Some(target) => {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_size(0);
                tar.append_link(&mut header, path, str::from_utf8(target).unwrap()).unwrap();
            }
            None => tar.append_data(&mut header, path, bytes.as_slice()).unwrap(),
        }
    }
    tar.into_inner().unwrap()
}

fn read(
    bytes: &[u8],
    name: Option<&str>,
) -> std::result::Result<BTreeMap<(String, String), AddedImage>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("archive"), bytes).unwrap();
    let unpacked =
        unpack(&folder.path().join("archive"), name, folder.path()).map_err(|it| it.to_string())?;
    assert!(
        unpacked.images.values().flat_map(AddedImage::blobs).all(|it| unpacked.files[&it.packed].is_file())
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), unpacked.files.len() + 1);
    Ok(unpacked.images)
}

fn config(arch: &str, layers: &[&str]) -> Vec<u8> {
    let plain: Vec<_> = layers.iter().map(|it| format!("sha256:{}", Digest::of(it))).collect();
    json!({"os": "linux", "architecture": arch, "rootfs": {"diff_ids": plain}}).to_string().into()
}

fn saved(tags: Value) -> Files {
    let list = json!([{"Config": "c.json", "RepoTags": tags, "Layers": ["a/layer.tar", "b/layer.tar", "c/layer.tar"]}]);
    vec![
        ("a/layer.tar".into(), "base".into()),
        ("b/layer.tar".into(), "app".into()),
        ("c/layer.tar".into(), "-> ../a/layer.tar".into()),
        ("a/VERSION".into(), "1.0".into()),
        ("c.json".into(), config("amd64", &["base", "app", "base"])),
        ("manifest.json".into(), list.to_string().into()),
    ]
}

/// An index of three platforms, of which the last was not saved.
fn layout(annotations: Value) -> Files {
    let mut files = Files::new();
    let mut store = |bytes: Vec<u8>| {
        let digest = Digest::of(&bytes);
        files.push((format!("blobs/sha256/{digest}"), bytes));
        json!({"digest": format!("sha256:{digest}")})
    };
    let mut manifests = Vec::from(["amd64", "arm64"].map(|arch| {
        let manifest = json!({"config": store(config(arch, &[arch])), "layers": [store(arch.into())]});
        store(manifest.to_string().into())
    }));
    manifests.push(json!({"digest": format!("sha256:{}", Digest::of("absent"))}));
    let mut index = store(json!({"manifests": manifests}).to_string().into());
    index["annotations"] = annotations;
    files.push(("./index.json".into(), json!({"manifests": [index]}).to_string().into()));
    files
}

#[test]
fn docker_save_gives_the_same_images_however_it_is_compressed() {
    let archive = tar(&saved(json!(["app:1", "registry.example/app:2"])));
    let plain = read(&archive, None).unwrap();
    let names: Vec<_> = plain.keys().map(|(name, arch)| format!("{name} {arch}")).collect();
    assert_eq!(names, ["docker.io/library/app:1 amd64", "registry.example/app:2 amd64"]);
    let layers: Vec<_> = plain.values().next().unwrap().layers.iter().map(|it| it.digest).collect();
    assert_eq!(layers, ["base", "app", "base"].map(Digest::of));
    for format in [Format::Gzip, Format::Zstd, Format::Lzma, Format::Bzip] {
        let mut packed = Vec::new();
        niffler::get_writer(Box::new(&mut packed), format, Level::One).unwrap().write_all(&archive).unwrap();
        assert_eq!(read(&packed, None).as_ref(), Ok(&plain), "{format:?}");
    }
}

#[test]
fn an_oci_archive_gives_an_image_for_each_platform_that_it_has() {
    for (annotations, name) in [
        (json!({NAME: "a.example/app:1", REF_NAME: "1"}), None),
        (json!({REF_NAME: "1"}), Some("a.example/app:1")),
    ] {
        let images = read(&tar(&layout(annotations)), name).unwrap();
        assert!(images.keys().eq(&["amd64", "arm64"].map(|arch| ("a.example/app:1".into(), arch.into()))));
        assert!(images.iter().all(|((_, arch), image)| image.layers[0].digest == Digest::of(arch)));
    }
}

#[test]
fn what_is_no_whole_named_image_is_refused_with_the_remedy() {
    let mut damaged = saved(json!(["app:1"]));
    damaged[1].1 = "bad".into();
    let mut partial = layout(json!({NAME: "app:1"}));
    partial.retain(|(_, bytes)| bytes.len() > 5);
    for (bytes, says) in [
        (Vec::new(), "not a whole tar"),
        ("FROM scratch\n".repeat(100).into(), "not a whole tar"),
        (tar(&saved(json!(["app:1"])))[..514].into(), "not a whole tar"),
        (tar(&vec![("bin/sh".into(), "x".into())]), "docker save"),
        (tar(&saved(Value::Null)), "--name"),
        (tar(&layout(json!({REF_NAME: "1"}))), "--name"),
        (tar(&saved(json!(["saltern.invalid/pause:1"]))), "saltern's own"),
        (tar(&saved(json!(["App:1"]))), "in lower case"),
        (tar(&damaged), "save it again"),
        (tar(&partial), "no whole docker.io/library/app:1"),
    ] {
        let error = read(&bytes, None).unwrap_err();
        assert!(error.contains(says), "{error}");
    }
}
