//! What each node's inputs were last rendered to. Rendering is pure, so an entry is never out of date.
//!
//! It outlasts the master in a file with a line for each rendering. Losing any of that only costs time, so
//! it is never synced.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use saltern_model::{Digest, NodeName};
use serde::{Deserialize, Serialize};

use crate::{lock, store};

/// The file is written afresh once it has this many lines for each node.
const LINES_EACH: usize = 8;

/// Tells this program from any other build, which may render otherwise.
pub(super) static PROGRAM: LazyLock<String> = LazyLock::new(|| match fs::metadata("/proc/self/exe") {
    Ok(file) => format!("{} {} {}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec()),
    Err(_) => hex::encode(saltern_wire::random::<16>()),
});

/// What is known of a node's plan without holding it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    pub inputs: Digest,
    /// Of the release.
    pub digest: Digest,
    /// Of the plan's JSON alone.
    pub plan: Digest,
    pub has_gated_units: bool,
}

pub struct Cache {
    path: PathBuf,
    contents: Mutex<Contents>,
}

struct Contents {
    nodes: BTreeMap<NodeName, Rendered>,
    lines: usize,
    file: Option<File>,
}

impl Cache {
    pub fn open(state_dir: &Path, is_wanted: impl Fn(&NodeName) -> bool) -> Self {
        let path = state_dir.join("rendered.cache");
        let bytes = fs::read(&path).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let mut nodes = BTreeMap::new();
        nodes.extend(lines.filter(|(name, _): &(NodeName, Rendered)| is_wanted(name)));
        Self { path, contents: Mutex::new(Contents { nodes, lines: 0, file: None }) }
    }

    pub fn get(&self, name: &NodeName, inputs: Digest) -> Option<Rendered> {
        lock(&self.contents).nodes.get(name).copied().filter(|known| known.inputs == inputs)
    }

    pub fn insert(&self, name: &NodeName, rendered: Rendered) {
        let Contents { nodes, lines, file } = &mut *lock(&self.contents);
        if nodes.insert(name.clone(), rendered) == Some(rendered) {
            return;
        }
        let line = |entry: (&NodeName, &Rendered)| [&store::encode(&entry)[..], b"\n"].concat();
        let mut text = line((name, &rendered));
        *lines += 1;
        if file.is_none() || *lines > LINES_EACH * nodes.len() {
            *file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.path).ok();
            (text, *lines) =
                (nodes.iter().take_while(|_| file.is_some()).flat_map(line).collect(), nodes.len());
        }
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&text)) {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_entries_outlast_a_crash_that_tears_a_line_and_the_file_stays_small() {
        let folder = tempfile::tempdir().unwrap();
        let [w1, w2, gone] = ["w1", "w2", "gone"].map(|name| name.parse::<NodeName>().unwrap());
        let rendered = |number: u8| Rendered { inputs: Digest::of([number]), ..Rendered::default() };
        let cache = Cache::open(folder.path(), |_| true);
        cache.insert(&gone, rendered(0));
        (0..=100).for_each(|number| cache.insert(&w1, rendered(number)));
        cache.insert(&w2, rendered(0));
        let text = fs::read_to_string(&cache.path).unwrap();
        assert!(text.lines().count() <= 3 * LINES_EACH);
        fs::write(&cache.path, &text[..text.len() - 9]).unwrap();

        let cache = Cache::open(folder.path(), |name| *name != gone);
        let get = |name, number| cache.get(name, rendered(number).inputs);
        assert_eq!(get(&w1, 100), Some(rendered(100)));
        assert_eq!([get(&w1, 99), get(&w2, 0), get(&gone, 0)], [None; 3]);
    }
}
