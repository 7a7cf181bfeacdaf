//! Reading the operator's `cluster.yaml`.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::Result;
use saltern_api::Proposal;
use saltern_pillar::config::{self, Config, DEFAULTS};

use crate::{
    output::{remark, usage},
    paths,
};

pub struct ConfigFile {
    pub name: String,
    pub text: String,
}

/// Reads no further than `limit` bytes, since a device or a pipe may never end.
pub fn read_text(source: io::Result<impl Read>, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over {} KiB", limit >> 10)));
    }
    io::read_to_string(&bytes[..])
}

impl ConfigFile {
    /// The given file, or else the usual one, which may be absent.
    pub fn read(given: Option<&Path>) -> Result<Option<Self>> {
        let path = given.unwrap_or(Path::new(paths::CONFIG));
        match read_text(File::open(path), config::MAX_BYTES) {
            Ok(text) => Ok(Some(Self { name: path.display().to_string(), text })),
            Err(error) if error.kind() == io::ErrorKind::NotFound && given.is_none() => Ok(None),
            Err(error) => {
                let remedy = match error.kind() {
                    io::ErrorKind::InvalidData => "save it as UTF-8",
                    io::ErrorKind::FileTooLarge => "check that it is the right file",
                    _ => "check the path, and that you may read it",
                };
                Err(usage(format_args!("cannot read {}: {error}: {remedy}", path.display())))
            }
        }
    }

    /// What stands for no file at all.
    pub fn defaults() -> Self {
        Self { name: paths::CONFIG.into(), text: DEFAULTS.into() }
    }

    #[cfg(feature = "node")]
    pub fn source(&self) -> saltern_setup::config::Source {
        saltern_setup::config::Source { name: self.name.clone(), text: self.text.clone() }
    }

    /// Parses it, and prints its notes.
    pub fn parse(&self) -> Result<Config> {
        let parsed = config::parse(&self.name, &self.text).map_err(usage)?;
        parsed.notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        Ok(parsed.config)
    }

    pub fn proposal(&self, bundle: Option<&Path>) -> Result<Proposal> {
        Ok(Proposal {
            file: self.name.clone(),
            text: self.text.clone(),
            bundle: bundle.map(std::path::absolute).transpose()?,
            ..Proposal::default()
        })
    }

    /// Makes it the usual file, so that a later `saltern apply` does not undo it.
    pub fn install(&self) -> Result<()> {
        #[cfg(feature = "node")]
        saltern_setup::config::install(&saltern_setup::ThisHost, &self.text)?;
        Ok(())
    }
}
