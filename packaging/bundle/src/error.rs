use std::{
    io,
    path::{Path, PathBuf},
};

use saltern_model::{Digest, Invalid, bundle::FORMAT};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is not a saltern bundle ({reason}): make one with `saltern bundle build`")]
    NotABundle { path: PathBuf, reason: String },
    #[error("{path} has bundle format {format}, and this saltern reads up to {FORMAT}: use a newer saltern")]
    NewerFormat { path: PathBuf, format: u32 },
    #[error("{path} is cut short, and lacks {}: copy or build it again", names.join(", "))]
    Truncated { path: PathBuf, names: Vec<String> },
    #[error("{path} lacks {}: add what is missing, and build the bundle again", names.join(", "))]
    Incomplete { path: PathBuf, names: Vec<String> },
    #[error("{path} is damaged: the checksum is wrong for {}; copy or build it again", names.join(", "))]
    Damaged { path: PathBuf, names: Vec<String> },
    /// The recipe cannot be followed as it stands. The message gives the cause and the remedy.
    #[error("{0}")]
    Recipe(String),
    #[error("cannot download {url}: {cause}. Check the version, `proxies` and the network, or use --mirror")]
    Download { url: String, cause: String },
    #[error("{url} has SHA-256 {found}, but {published} was published: check the mirror or proxy")]
    Checksum { url: String, found: Digest, published: Digest },
    #[error("{program} failed: {said}\nTo build without it, use --from upstream or --from folder")]
    Tool { program: String, said: String },
    #[error("cannot bundle {path}: {reason}")]
    Unfit { path: PathBuf, reason: String },
    #[error("cannot add {path}: {reason}")]
    NoImage { path: PathBuf, reason: String },
}

impl From<Invalid> for Error {
    fn from(Invalid(message): Invalid) -> Self {
        Self::Recipe(message)
    }
}

/// Names the action and its path in an I/O error.
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
