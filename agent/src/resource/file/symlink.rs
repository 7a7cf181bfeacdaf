//! `file.symlink`.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use saltern_model::{Changes, action::file::Symlink};

use super::{absolute, attributes::Attributes, delete, expect_parent, free_name, look, move_aside, move_to};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting, change},
};

pub struct Link<'a>(pub Symlink, pub Setting<'a>);

impl Link<'_> {
    fn owner(&self) -> Attributes<'_> {
        Attributes::new(&self.0.user, &self.0.group, None)
    }

    fn is_in_place(&self, path: &Path) -> bool {
        fs::read_link(path).is_ok_and(|target| target == self.0.target)
    }

    /// Where a built-in link keeps what it displaced, until it is removed.
    fn refuge(&self, path: &Path) -> Option<PathBuf> {
        self.0
            .backupname
            .as_ref()
            .filter(|_| self.1.state.origin.builtin)
            .map(|name| path.with_file_name(name))
    }

    /// Versions are installed side by side, so a link into the directory of all of them is saltern's own.
    fn leads_to_another_version(&self, path: &Path) -> bool {
        let versions = self.0.target.ancestors().nth(2);
        fs::read_link(path).ok().zip(versions).is_some_and(|(target, versions)| target.starts_with(versions))
    }
}

impl Resource for Link<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (Self(link, _), path) = (self, absolute(&self.0.name)?);
        expect_parent(path, link.makedirs, self.1)?;
        if link.target.as_os_str().is_empty() {
            return Err(Failure::Failed("target is empty".into()));
        }
        match look(path)? {
            Some(found) if self.is_in_place(path) => Ok(self.owner().differences(Some(&found))),
            Some(found) if found.is_dir() && link.backupname.is_none() => Err(Failure::Failed(format!(
                "{} is a directory: add backupname to move it aside, or remove it first",
                path.display()
            ))),
            Some(found)
                if !(found.is_symlink()
                    || link.force
                    || link.backupname.is_some()
                    || (link.atomic && found.is_file())) =>
            {
                Err(Failure::Failed(format!(
                    "{} is not a link: add force: True or backupname to replace it",
                    path.display()
                )))
            }
            _ => Ok(change("target", link.target.display().to_string())),
        }
    }

    fn apply(&self, _: &Host, _: &WriteAccess, mut found: Changes) -> Result<Changes> {
        let (Self(link, setting), path) = (self, absolute(&self.0.name)?);
        let directory = path.parent().unwrap_or(path);
        self.owner().access(None)?;
        if !self.is_in_place(path) {
            self.owner().of_parents(link.mode, *setting).make_parent(path, link.makedirs)?;
            if let Some(refuge) = self.refuge(path)
                && look(path)?.is_some()
                && !self.leads_to_another_version(path)
            {
                if look(&refuge)?.is_some() {
                    move_to(&refuge, &free_name(&refuge))?;
                }
                move_to(path, &refuge)?;
                found.extend(change("kept aside", format!("{} (as {})", path.display(), refuge.display())));
            }
            if let (Some(_), Some(backup)) =
                (look(path)?.filter(|found| !found.is_symlink()), &link.backupname)
            {
                move_aside(path, backup, link.force)?;
            }
            // Made beside it and renamed, so that the name never leads nowhere.
            tempfile::Builder::new()
                .prefix(crate::disk::DRAFT)
                .make_in(directory, |draft| symlink(&link.target, draft))
                .and_then(|draft| Ok(draft.persist(path)?))
                .and_then(|()| File::open(directory)?.sync_all())
                .context(format_args!("link {}", path.display()))?;
        }
        self.owner().enforce(path)?;
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let path = absolute(&self.0.name)?;
        let mut changes = if self.is_in_place(path) { delete(path)? } else { Changes::new() };
        if let Some(refuge) = self.refuge(path)
            && look(&refuge)?.is_some()
            && look(path)?.is_none()
        {
            move_to(&refuge, path)?;
            changes.extend(change("restored", refuge.display().to_string()));
        }
        Ok(changes)
    }
}
