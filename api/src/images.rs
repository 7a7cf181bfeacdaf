//! Images that reach the nodes without a registry.

use std::path::PathBuf;

use saltern_model::{Digest, NodeName};
use serde::{Deserialize, Serialize};

use crate::Batch;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageJob {
    pub change: ImageChange,
    pub batch: Option<Batch>,
    pub preview: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageChange {
    /// `name` is for the one image in the one file.
    Add {
        files: Vec<PathBuf>,
        name: Option<String>,
    },
    Remove(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageList {
    pub images: Vec<Image>,
    /// The nodes that have yet to take the last change.
    pub behind: Vec<NodeName>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub arch: String,
    /// Of its manifest.
    pub digest: Digest,
    pub size: u64,
}
