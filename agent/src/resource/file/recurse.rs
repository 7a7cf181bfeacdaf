//! `file.recurse`.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use saltern_model::{
    Changes,
    action::{
        file::{Managed, Recurse, Symlink},
        normal_path,
    },
    plan::Content,
};
use serde_json::json;

use super::{
    absolute,
    attributes::Attributes,
    batch,
    clean::{Patterns, removals, strays},
    delete,
    managed::ManagedFile,
    remove_if_empty, resolve,
    symlink::Link,
};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting},
};

pub struct Tree<'a> {
    tree: Recurse,
    root: PathBuf,
    /// Each before those below it.
    directories: BTreeSet<PathBuf>,
    /// Links too.
    files: Vec<(PathBuf, Box<dyn Resource + 'a>)>,
    setting: Setting<'a>,
}

impl<'a> Tree<'a> {
    pub fn new(tree: Recurse, setting: Setting<'a>) -> Result<Self> {
        let bodies = match &setting.state.content {
            Content::Tree(bodies) => bodies,
            Content::Missing(reason) => return Err(Failure::Failed(reason.clone())),
            _ => return Err(Failure::Failed("file.recurse needs a salt:// directory as its source".into())),
        };
        let root = normal_path(absolute(&tree.name)?);
        let (included, excluded) = (Patterns::new(&tree.include_pat)?, Patterns::new(&tree.exclude_pat)?);
        let mut directories = BTreeSet::from([root.clone()]);
        let mut place = |name: &str, is_directory: bool| {
            let name = Path::new(name);
            if !name.components().all(|component| matches!(component, Component::Normal(_))) {
                return Err(Failure::Failed(format!("{} would leave the directory", name.display())));
            }
            let is_too_deep = tree.maxdepth.is_some_and(|max| name.components().skip(1).count() > max);
            if is_too_deep || excluded.matches(name) || !(included.is_empty() || included.matches(name)) {
                return Ok(None);
            }
            let path = root.join(name);
            let above = path.ancestors().skip(usize::from(!is_directory));
            directories.extend(above.take_while(|above| *above != root).map(PathBuf::from));
            Ok(Some(path))
        };
        let mut files = Vec::<(_, Box<dyn Resource>)>::new();
        for (name, body) in bodies {
            let Some(path) = place(name, false)? else { continue };
            let file = Managed {
                name: path.clone(),
                user: tree.user.clone(),
                group: tree.group.clone(),
                mode: tree.tree_modes.get(name).copied().or(tree.file_mode),
                replace: tree.replace,
                backup: tree.backup.clone(),
                show_changes: tree.show_changes,
                has_content: true,
                ..Managed::default()
            };
            files.push((path, Box::new(ManagedFile::new(file, setting, Some(&body.0)))));
        }
        for (name, target) in &tree.tree_links {
            let Some(path) = place(name, false)? else { continue };
            let link = Symlink {
                name: path.clone(),
                target: target.clone(),
                force: tree.force_symlinks,
                makedirs: true,
                user: tree.user.clone(),
                group: tree.group.clone(),
                ..Symlink::default()
            };
            files.push((path, Box::new(Link(link, setting))));
        }
        tree.tree_directories.iter().try_for_each(|name| place(name, true).map(drop))?;
        Ok(Self { tree, root, directories, files, setting })
    }

    /// All that it makes.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().map(|(path, _)| path).chain(&self.directories).cloned().collect()
    }

    fn of_directories(&self) -> Attributes<'_> {
        Attributes::new(&self.tree.user, &self.tree.group, self.tree.dir_mode)
    }

    fn strays(&self) -> Result<Vec<PathBuf>> {
        if !self.tree.clean || !self.root.is_dir() {
            return Ok(Vec::new());
        }
        strays(&self.root, self.paths(), &self.tree.exclude_pat, self.setting, paths_of)
    }
}

pub fn paths_of(tree: Recurse, setting: Setting) -> Result<Vec<PathBuf>> {
    Ok(Tree::new(tree, setting)?.paths())
}

impl Resource for Tree<'_> {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let mut changes = removals(&self.strays()?);
        for directory in &self.directories {
            let amiss = match directory.metadata() {
                Ok(found) if found.is_dir() => self.of_directories().differences(Some(&found)).into(),
                _ => json!({"directory": "new"}),
            };
            changes.insert(directory.display().to_string(), amiss);
        }
        for (path, file) in &self.files {
            changes.insert(path.display().to_string(), file.observe(host)?.into());
        }
        changes.retain(|_, amiss| *amiss != json!({}));
        Ok(changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let attributes = self.of_directories();
        attributes.of_parents(self.tree.dir_mode, self.setting).make_parent(&self.root, true)?;
        for directory in &self.directories {
            attributes.make_dirs(directory)?;
            attributes.enforce(&resolve(directory)?)?;
        }
        let batch = &self.setting.shared.batch;
        let written = self.files.chunks(batch::MAX_FILES).try_for_each(|files| {
            batch.prepare(writer, files.iter().filter_map(|(_, file)| file.new_file()));
            files.iter().try_for_each(|(_, file)| file.apply(host, writer, Changes::new()).map(drop))
        });
        batch.discard();
        written.and(batch.sync())?;
        self.strays()?.iter().try_for_each(|stray| delete(stray).map(drop))?;
        Ok(found)
    }

    fn remove(&self, host: &Host, writer: &WriteAccess) -> Result<Changes> {
        let mut removed = Vec::new();
        for (path, file) in &self.files {
            removed.extend(file.remove(host, writer)?.iter().map(|_| path.clone()));
        }
        for directory in self.directories.iter().rev() {
            removed.extend(remove_if_empty(directory)?.iter().map(|_| directory.clone()));
        }
        Ok(removals(&removed))
    }
}
