//! The images that operators have added.

use std::collections::{BTreeMap, BTreeSet};

use saltern_model::{Digest, bundle::AddedImage};
use serde::{Deserialize, Serialize};

pub const IMAGES: &str = "images";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Images {
    /// Rises with each change.
    pub serial: u64,
    /// By name, and then by architecture.
    pub all: BTreeMap<String, BTreeMap<String, AddedImage>>,
}

impl Images {
    /// The packed digest of every blob.
    pub fn files(&self) -> BTreeSet<Digest> {
        self.all.values().flat_map(BTreeMap::values).flat_map(AddedImage::blobs).map(|it| it.packed).collect()
    }
}
