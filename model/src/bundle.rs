//! The table of contents of a bundle.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Digest, Version};

pub const FORMAT: u32 = 1;

/// The binaries that every bundle has, each with the project whose version it carries.
pub const BINARIES: [(&str, &str); 16] = [
    ("kube-apiserver", "kubernetes"),
    ("kube-controller-manager", "kubernetes"),
    ("kube-scheduler", "kubernetes"),
    ("kubelet", "kubernetes"),
    ("kube-proxy", "kubernetes"),
    ("kubectl", "kubernetes"),
    ("etcd", "etcd"),
    ("etcdctl", "etcd"),
    ("containerd", "containerd"),
    ("containerd-shim-runc-v2", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("bridge", "cni"),
    ("host-local", "cni"),
    ("loopback", "cni"),
    ("portmap", "cni"),
];

/// What a bundle with etcd 3.6 or later has besides: from then on `etcdctl` cannot restore a snapshot.
pub const ETCDUTL: (&str, &str) = ("etcdutl", "etcd");

/// For operators alone, so a bundle may lack it.
pub const CRICTL: (&str, &str) = ("crictl", "crictl");

/// For `helm.release_present`. Bundles of 0.1.0 lack it.
pub const HELM: (&str, &str) = ("helm", "helm");

/// The images that every bundle has.
pub const IMAGES: [&str; 2] = ["pause", "coredns"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// `amd64` or `arm64`.
    pub arch: String,
    /// By project (see [`BINARIES`], and `coredns`), without a leading `v`.
    pub versions: BTreeMap<String, String>,
    pub binaries: BTreeMap<String, Blob>,
    /// [`IMAGES`] and any that the builder added, which are keyed by their reference.
    pub images: BTreeMap<String, Image>,
    /// The shared libraries that the binaries need of the host, such as `libseccomp.so.2`.
    pub libraries: BTreeSet<String>,
    /// The oldest glibc that the binaries run on, such as `2.34`; empty if all are static.
    pub glibc: String,
}

/// One file, which is stored and sent compressed with zstd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    /// Of the compressed bytes. Blobs are addressed by it.
    pub packed: Digest,
    pub packed_size: u64,
    pub digest: Digest,
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub reference: String,
    /// An OCI archive that names the image by `reference`.
    pub blob: Blob,
}

impl Manifest {
    pub fn kubernetes(&self) -> &str {
        self.versions.get("kubernetes").map_or("", String::as_str)
    }

    pub fn version(&self, project: &str) -> Option<Version> {
        self.versions.get(project)?.parse().ok()
    }

    pub fn blobs(&self) -> impl Iterator<Item = (&str, &Blob)> {
        let images = self.images.iter().map(|(name, image)| (name, &image.blob));
        self.binaries.iter().chain(images).map(|(name, blob)| (name.as_str(), blob))
    }
}

/// An image that an operator has added, for one architecture.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedImage {
    /// Of its manifest.
    pub digest: Digest,
    /// An OCI archive with all but the layers.
    pub blob: Blob,
    /// The `digest` of each is the one that containerd knows it by.
    pub layers: Vec<Blob>,
}

impl AddedImage {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.layers.iter().chain([&self.blob])
    }
}
