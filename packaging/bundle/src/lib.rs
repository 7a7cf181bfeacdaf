//! Builds and reads bundles of Kubernetes binaries and images.
//!
//! A bundle is one uncompressed tar: `manifest.json`, then `blobs/<packed digest>` for each file,
//! compressed with zstd. Blobs are served to nodes straight from it, as they lie.

mod arch;
mod build;
mod download;
mod error;
pub mod images;
mod linkage;
mod oci;
mod pause;
#[cfg(target_os = "linux")]
mod programs;
mod proxies;
mod read;
mod room;
mod scratch;
mod source;
#[cfg(test)]
mod tests;
mod write;

pub use arch::Arch;
pub use build::{Recipe, build};
pub use error::Error;
pub use linkage::Linkage;
#[cfg(target_os = "linux")]
pub use programs::Programs;
pub use proxies::Proxies;
pub use read::{Bundle, usual};
pub use room::require_room;
pub use saltern_model::Version;
pub use source::Source;
pub use url::Url;
pub use write::header;

const MANIFEST: &str = "manifest.json";
const BLOBS: &str = "blobs/";
