//! The files of `file.recurse`, with the modes, links and empty folders that it asks for.

use std::collections::BTreeMap;

use saltern_model::plan::Content;
use serde_json::{Map, Value};

use super::{Maker, Source, is_keep};
use crate::error::{Error, Result};

/// A path from a folder down, if it is below the folder.
fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

impl Maker<'_, '_> {
    pub(super) fn recurse(&mut self) -> Result<Content> {
        let files = self.renderers.files();
        let [keeps_links, keeps_empty] =
            ["keep_symlinks", "include_empty"].map(|key| self.take(key).is_some_and(|flag| flag == true));
        let keeps_modes =
            self.state.args.get("file_mode").is_some_and(is_keep) && self.take("file_mode").is_some();
        // Parents are always made, and a link has no mode on Linux: in Salt too.
        self.take("makedirs");
        self.take("sym_mode");
        self.take("keep_source");
        let layout = files.layout();
        let is_there = |folder: &str| {
            files.paths().any(|path| below(folder, path).is_some()) || layout.empty_folders.contains(folder)
        };
        let folder = match self.locate(|folder| files.bytes(folder).map(|_| is_there(folder)))? {
            Source::Elsewhere => {
                return Err(Error::new("file.recurse needs a salt:// folder as its `source`"));
            }
            Source::Missing(reason) => return Ok(Content::Missing(reason)),
            Source::InTree(folder) => folder,
        };
        let links = layout.links.iter().filter(|_| keeps_links);
        let links: Map<_, _> =
            links.filter_map(|(path, to)| Some((below(&folder, path)?.into(), Value::from(&**to)))).collect();
        let (mut bodies, mut modes) = (BTreeMap::new(), Map::new());
        for (path, name) in files.paths().filter_map(|path| Some((path, below(&folder, path)?))) {
            if !links.keys().any(|link| link == name || below(link, name).is_some()) {
                bodies.insert(name.to_owned(), self.body(path)?);
                modes.extend(
                    keeps_modes.then(|| self.mode_of(path)).transpose()?.map(|mode| (name.into(), mode)),
                );
            }
        }
        let empty =
            layout.empty_folders.iter().filter(|_| keeps_empty).filter_map(|path| below(&folder, path));
        let empty: Vec<_> = empty.collect();
        self.state.args.extend((!modes.is_empty()).then(|| ("tree_modes".into(), modes.into())));
        self.state.args.extend((!links.is_empty()).then(|| ("tree_links".into(), links.into())));
        self.state.args.extend((!empty.is_empty()).then(|| ("tree_directories".into(), empty.into())));
        Ok(Content::Tree(bodies))
    }
}
