//! What is kept across a restart, for when the API is down then. It is in memory, and gone after a boot.

use std::{fs, path::Path};

use saltern_agent::addons::RUN;
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Context, Result};

pub fn recall<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(Path::new(RUN).join(name)).ok()?).ok()
}

pub fn keep(name: &str, value: &impl Serialize) -> Result<()> {
    let doing = format!("write {RUN}/{name}");
    let draft = tempfile::NamedTempFile::new_in(RUN).context(&doing)?;
    fs::write(&draft, serde_json::to_vec(value).context(&doing)?).context(&doing)?;
    draft.persist(Path::new(RUN).join(name)).map(drop).context(doing)
}

pub fn forget(name: &str) {
    let _ = fs::remove_file(Path::new(RUN).join(name));
}
