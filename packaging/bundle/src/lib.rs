//! Builds and reads bundles of Kubernetes binaries and images.
//!
//! A bundle is one uncompressed tar: `manifest.json`, then `blobs/<packed digest>` for each file,
//! compressed with zstd. Blobs are served to nodes straight from it, as they lie.

mod arch;
mod build;
mod download;
mod error;
mod linkage;
mod oci;
mod pause;
mod proxies;
mod read;
mod scratch;
mod source;
#[cfg(test)]
mod tests;
mod version;
mod write;

pub use arch::Arch;
pub use build::{Recipe, build};
pub use error::Error;
pub use linkage::Linkage;
pub use proxies::Proxies;
pub use read::Bundle;
pub use source::{Source, packages_are_at_hand};
pub use url::Url;
pub use version::Version;

const MANIFEST: &str = "manifest.json";
const BLOBS: &str = "blobs/";
