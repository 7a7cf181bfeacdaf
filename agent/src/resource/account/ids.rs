//! The numbers of the users or groups that were looked up just now. Most files have the same few owners.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, sync::Mutex, time::Instant};

use crate::{error::Result, resource::early::FRESH, sync::lock};

struct Known {
    id: u32,
    at: Instant,
    /// The inode, size and time of change of the database.
    version: (u64, u64, i64, i64),
}

pub struct Ids<'a> {
    database: &'a str,
    known: Mutex<BTreeMap<String, Known>>,
}

impl<'a> Ids<'a> {
    pub const fn new(database: &'a str) -> Self {
        Self { database, known: Mutex::new(BTreeMap::new()) }
    }

    /// A change to the local file counts at once, and one in a directory service within [`FRESH`].
    pub fn get(&self, name: &str, look_up: impl FnOnce() -> Result<u32>) -> Result<u32> {
        let Ok(file) = fs::metadata(self.database) else { return look_up() };
        let (version, at) = ((file.ino(), file.len(), file.ctime(), file.ctime_nsec()), Instant::now());
        let is_current = |known: &Known| known.version == version && known.at.elapsed() < FRESH;
        if let Some(known) = lock(&self.known).get(name).filter(|known| is_current(known)) {
            return Ok(known.id);
        }
        let id = look_up()?;
        let mut known = lock(&self.known);
        known.retain(|_, known| is_current(known));
        known.insert(name.into(), Known { id, at, version });
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_looked_up_again_once_the_database_has_changed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let ids = Ids::new(file.path().to_str().unwrap());
        let answers = [("a", 1), ("a", 2), ("b", 3)].map(|(name, id)| ids.get(name, || Ok(id)));
        assert_eq!(answers, [Ok(1), Ok(1), Ok(3)]);
        fs::write(&file, "a:x:2").unwrap();
        assert_eq!(ids.get("a", || Ok(2)), Ok(2));
    }
}
