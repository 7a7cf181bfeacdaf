//! A backup as a file.
//!
//! It is a tar, compressed with zstd, between two frames that zstd skips: the first gives the format,
//! and the last the SHA-256 of all before it. Given recipients, the whole is encrypted with age.
//! So `age`, `zstd` and `tar` can open one without saltern.

mod destination;
mod key;
mod name;
mod read;
#[cfg(test)]
mod tests;
pub mod trees;
mod write;

use std::{collections::BTreeMap, fmt, path::PathBuf};

pub use destination::check_destination;
pub use key::KEY_FILE;
pub(crate) use key::{BackupKey, keep_key_if_used};
pub use name::Name;
pub(crate) use read::read_with_images;
pub use read::{Identities, read};
use saltern_model::Digest;
use serde::{Deserialize, Serialize};
pub use write::{Recipients, digest_of, write};

use crate::{error::Result, keys::Keys, ledger::KEYS, store};

pub const FORMAT: u32 = 1;

/// A skippable frame of 18 bytes. The format's number is its last four.
const HEAD: &[u8] = b"\x50\x2a\x4d\x18\x12\0\0\0saltern backup";
/// A skippable frame of 32 bytes.
const TAIL: &[u8] = b"\x51\x2a\x4d\x18\x20\0\0\0";
const AGE_HEAD: &[u8] = b"age-encryption.org/";

const ABOUT: &str = "about.json";
const CONFIG: &str = "cluster.yaml";
const STORE: &str = "store.json";
const SNAPSHOT: &str = "etcd.db";
/// Holds the files of added images.
const IMAGES: &str = "images";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub cluster: String,
    /// Seconds since 1970.
    pub made_at: i64,
    /// The release that made it.
    pub saltern: String,
    pub store_format: u32,
    /// Of the bundle in use, by project.
    pub versions: BTreeMap<String, String>,
    /// If an upgrade was unfinished: every bundle that some node ran a part of, the former ones first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upgrade: Vec<BundleInUse>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BundleInUse {
    pub id: Digest,
    pub arch: String,
    pub versions: BTreeMap<String, String>,
}

impl About {
    /// The bundles that a restore needs, in words.
    pub fn bundles(&self) -> String {
        let mut all = vec![releases(&self.versions)];
        for bundle in self.upgrade.iter().map(|bundle| releases(&bundle.versions)) {
            if !all.contains(&bundle) {
                all.push(bundle);
            }
        }
        format!("the bundle of {}", all.join(", and that of "))
    }
}

pub fn releases(versions: &BTreeMap<String, String>) -> String {
    let version = |project| versions.get(project).map_or("", String::as_str);
    format!("Kubernetes {} with etcd {}", version("kubernetes"), version("etcd"))
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let made_at = time::OffsetDateTime::from_unix_timestamp(self.made_at).map_err(|_| fmt::Error)?;
        let (date, (hour, minute, _)) = (made_at.date(), made_at.to_hms());
        write!(f, "It holds the cluster {} as of {date} {hour:02}:{minute:02} UTC", self.cluster)?;
        let during = if self.upgrade.is_empty() { "" } else { ", during an upgrade" };
        write!(f, "{during}. A restore needs {}.", self.bundles())
    }
}

/// All of a backup but etcd's snapshot and the images, which are never held in memory.
#[derive(Clone, PartialEq)]
pub struct Contents {
    pub about: About,
    /// The last `cluster.yaml` that is known to work.
    pub config: String,
    /// Every document of the master's store, the cluster's keys among them.
    pub store: BTreeMap<String, Vec<u8>>,
    pub trees: trees::Trees,
}

impl Contents {
    /// Tells this cluster from every other.
    fn fingerprint(&self) -> Result<Digest> {
        store::decode::<Keys>(KEYS, self.store.get(KEYS).map_or(&[], Vec::as_slice))?.fingerprint()
    }
}

/// A backup that has been read to its end and found intact.
pub struct Archive {
    pub path: PathBuf,
    /// Its checksum, which is the same whoever it is encrypted to.
    pub id: Digest,
    pub contents: Contents,
}
