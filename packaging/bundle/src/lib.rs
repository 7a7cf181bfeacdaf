//! Builds and reads bundles of Kubernetes binaries and images.
//!
//! A bundle is one uncompressed tar: `manifest.json`, then `blobs/<packed digest>` for each file,
//! compressed with zstd. Blobs are served to nodes straight from it, as they lie.

mod error;
mod read;

pub use error::Error;
pub use read::Bundle;

const MANIFEST: &str = "manifest.json";
const BLOBS: &str = "blobs/";
