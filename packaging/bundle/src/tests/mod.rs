//! Whole builds, from a folder and from a server on loopback, and what the reader makes of them.

mod folder;
mod pause;
mod upstream;

use std::{fs, io::Read, path::Path};

use saltern_model::bundle::Blob;

use crate::{Arch, Bundle, Proxies, Recipe, Source, error::Result};

/// A static executable that differs from those of other names.
fn program(name: &str, arch: Arch) -> Vec<u8> {
    [crate::pause::program(arch), name.into()].concat()
}

fn recipe(source: Source) -> Recipe {
    Recipe { source, kubernetes: None, arch: Arch::HOST, images: Vec::new(), proxies: Proxies::default() }
}

fn build(recipe: &Recipe, folder: &Path) -> Result<Bundle> {
    crate::build(recipe, &folder.join("bundle.tar"), &|_| {})
}

fn unpacked(bundle: &Bundle, blob: &Blob) -> Vec<u8> {
    let (file, length) = bundle.blob(&blob.packed).unwrap();
    zstd::decode_all(file.take(length)).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) -> String {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(words), "{message}");
    message
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}
