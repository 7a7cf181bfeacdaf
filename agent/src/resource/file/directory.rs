//! `file.directory`.

use std::path::{Path, PathBuf};

use saltern_model::{
    Changes,
    action::file::{Directory, Inherit},
};
use serde_json::json;

use super::{
    absolute,
    attributes::Attributes,
    clean::{removals, strays},
    delete, expect_parent, look, move_aside, recurse, remove_if_empty, resolve, walk,
};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting, change},
};

pub struct ManagedDirectory<'a>(pub Directory, pub Setting<'a>);

impl ManagedDirectory<'_> {
    fn attributes(&self) -> Attributes<'_> {
        Attributes::new(&self.0.user, &self.0.group, self.0.dir_mode)
    }

    fn path(&self) -> Result<PathBuf> {
        let name = absolute(&self.0.name)?;
        if self.0.allow_symlink && !self.0.force && name.is_dir() { resolve(name) } else { Ok(name.into()) }
    }

    fn strays(&self) -> Result<Vec<PathBuf>> {
        if self.0.clean {
            strays(&self.0.name, Vec::new(), &self.0.exclude_pat, self.1, recurse::paths_of)
        } else {
            Ok(Vec::new())
        }
    }

    /// What `recurse` finds amiss below the directory.
    fn below(&self, path: &Path) -> Result<Vec<(PathBuf, Attributes<'_>, Changes)>> {
        let Self(directory, _) = self;
        let has = |what| directory.recurse.contains(&what);
        let mut amiss = Vec::new();
        let deepest = directory.max_depth.map(|depth| path.components().count() + depth);
        for (mut path, mut found) in if directory.recurse.is_empty() { Vec::new() } else { walk(path)? } {
            if deepest.is_some_and(|deepest| path.components().count() > deepest) {
                continue;
            }
            if let Some(Ok(target)) = directory.follow_symlinks.then(|| path.metadata()) {
                (path, found) = (resolve(&path)?, target);
            }
            let (ignored, mode) = match found.is_dir() {
                true => (Inherit::IgnoreDirs, directory.dir_mode),
                false => (Inherit::IgnoreFiles, directory.file_mode),
            };
            let wanted = Attributes {
                user: directory.user.as_deref().filter(|_| has(Inherit::User)),
                group: directory.group.as_deref().filter(|_| has(Inherit::Group)),
                mode: mode.map(|mode| mode.0).filter(|_| has(Inherit::Mode)),
            };
            let differences = wanted.differences(Some(&found));
            if !has(ignored) && !differences.is_empty() {
                amiss.push((path, wanted, differences));
            }
        }
        Ok(amiss)
    }
}

impl Resource for ManagedDirectory<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        expect_parent(absolute(&self.0.name)?, self.0.makedirs, self.1)?;
        let path = self.path()?;
        if self.0.clean && self.0.max_depth.is_some() {
            return Err(Failure::Failed("give clean or max_depth, not both".into()));
        }
        let found = match look(&path)? {
            Some(found) if found.is_dir() => found,
            Some(_) if !self.0.force && self.0.backupname.is_none() => {
                return Err(Failure::Failed(format!(
                    "{} is not a directory: add force: True or backupname to replace it",
                    path.display()
                )));
            }
            _ => return Ok(change(path.display(), json!({"directory": "new"}))),
        };
        let mut changes =
            if self.0.children_only { Changes::new() } else { self.attributes().differences(Some(&found)) };
        let below = self.below(&path)?;
        if self.0.recurse.contains(&Inherit::Silent) && !below.is_empty() {
            changes.insert("recursion".into(), format!("{} paths", below.len()).into());
        } else {
            changes
                .extend(below.into_iter().map(|(path, _, amiss)| (path.display().to_string(), amiss.into())));
        }
        changes.extend(removals(&self.strays()?));
        Ok(changes)
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (Self(directory, setting), path, attributes) = (self, self.path()?, self.attributes());
        let dir_mode = directory.dir_mode.filter(|_| !setting.state.origin.builtin);
        attributes.access(None)?;
        attributes.of_parents(dir_mode, *setting).make_parent(&path, directory.makedirs)?;
        match (look(&path)?.filter(|found| !found.is_dir()), &directory.backupname) {
            (Some(_), Some(backup)) => move_aside(&path, backup, directory.force)?,
            (Some(_), None) if directory.force => drop(delete(&path)?),
            _ => {}
        }
        attributes.make_dirs(&path)?;
        if !directory.children_only {
            attributes.enforce(&path)?;
        }
        self.strays()?.iter().try_for_each(|stray| delete(stray).map(drop))?;
        self.below(&path)?.iter().try_for_each(|(path, wanted, _)| wanted.enforce(path))?;
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        remove_if_empty(absolute(&self.0.name)?)
    }
}
