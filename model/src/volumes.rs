//! The names by which local volumes are known, in the API and on disk.

use crate::Digest;

pub const PROVISIONER: &str = "saltern.io/local";
pub const CLASS: &str = "saltern-local";
/// Of a PersistentVolume and of its directory. The claim's uid follows.
pub const NAME_PREFIX: &str = "pvc-";
/// The label that says which node has a PersistentVolume.
pub const NODE_LABEL: &str = "saltern.io/node";
/// A file beside the volumes' directories, without which none is deleted.
pub const MARKER: &str = "README.saltern";

/// The value of [`NODE_LABEL`]. A node's name can be longer than a label may be.
pub fn node_label(name: &str) -> String {
    if name.len() <= 63 { name.into() } else { format!("{:.63}", Digest::of(name).to_string()) }
}
