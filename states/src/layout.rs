//! What a tree's files alone do not tell: their modes, which of them are links, and the empty folders.
//!
//! It is one more file of the tree, so that it goes wherever the files are copied. Only a tree whose states
//! speak of these things has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use saltern_model::plan::Body;
use serde::{Deserialize, Serialize};

use crate::tree::Entry;

pub const FILE: &str = ".saltern-layout.json";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// In octal.
    pub modes: BTreeMap<String, String>,
    pub links: BTreeMap<String, String>,
    pub empty_folders: BTreeSet<String>,
}

/// Adds the layout of `root` to what was read from there. What an earlier layout in it says still holds,
/// since the files beside that are copies.
pub fn record(root: &Path, entries: &mut BTreeMap<String, Entry>) {
    let text = |entry: &'_ Entry| match entry {
        Entry::File(body) => String::from_utf8_lossy(&body.0).into_owned(),
        Entry::Refused(_) => String::new(),
    };
    let asks = |line: &str| {
        line.contains("keep_symlinks")
            || line.contains("include_empty")
            || line.contains("mode") && line.contains("keep")
    };
    if !entries.iter().any(|(path, entry)| path.ends_with(".sls") && text(entry).lines().any(asks)) {
        return;
    }
    let earlier = entries.remove(FILE).and_then(|entry| serde_json::from_str::<Layout>(&text(&entry)).ok());
    let mut layout = earlier.unwrap_or_default();
    layout.modes.retain(|path, _| entries.contains_key(path));
    for path in entries.keys() {
        if let Ok(found) = root.join(path).metadata() {
            layout.modes.entry(path.clone()).or_insert(format!("{:04o}", found.permissions().mode() & 0o777));
        }
    }
    layout.add_links_and_empty_folders(root, "");
    entries.insert(FILE.into(), Entry::File(Body(serde_json::to_vec_pretty(&layout).unwrap_or_default())));
}

impl Layout {
    fn add_links_and_empty_folders(&mut self, folder: &Path, prefix: &str) {
        let mut items = fs::read_dir(folder).into_iter().flatten().flatten().peekable();
        if let Some(path) = prefix.strip_suffix('/').filter(|_| items.peek().is_none()) {
            self.empty_folders.insert(path.into());
        }
        for item in items.filter(|item| item.file_name() != ".git") {
            let path = format!("{prefix}{}", item.file_name().to_string_lossy());
            if let Ok(target) = fs::read_link(item.path()) {
                self.links.insert(path, target.to_string_lossy().into());
            } else if item.path().is_dir() {
                self.add_links_and_empty_folders(&item.path(), &format!("{path}/"));
            }
        }
    }
}
