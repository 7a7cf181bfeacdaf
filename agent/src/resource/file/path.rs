//! `file.absent`, `file.exists`, `file.missing` and `file.touch`: a path, whatever it holds.

use std::{
    fs::{File, FileTimes},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use saltern_model::{Changes, action::file::Touch};

use super::{absolute, attributes::Attributes, delete, expect_parent, look};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting, change},
};

pub struct Absent(pub PathBuf);

impl Resource for Absent {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let path = absolute(&self.0)?;
        // A slash at the end says that a directory is meant.
        let is_meant = |_: &_| !self.0.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir();
        Ok(look(path)?
            .filter(is_meant)
            .map(|_| change("removed", path.display().to_string()))
            .unwrap_or_default())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        delete(absolute(&self.0)?)
    }
}

/// It only looks.
pub struct Expected {
    pub path: PathBuf,
    pub exists: bool,
}

impl Resource for Expected {
    fn observe(&self, _: &Host) -> Result<Changes> {
        match self.path.exists() {
            exists if exists == self.exists => Ok(Changes::new()),
            true => Err(Failure::Missing(format!("{} exists", self.path.display()))),
            false => Err(Failure::Missing(format!("{} does not exist", self.path.display()))),
        }
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        Ok(found)
    }
}

/// Without times it changes at every run, as in Salt.
pub struct Touched<'a>(pub Touch, pub Setting<'a>);

impl Resource for Touched<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (Self(touch, setting), path) = (self, absolute(&self.0.name)?);
        expect_parent(path, touch.makedirs, *setting)?;
        let Ok(found) = path.metadata() else { return Ok(change("new", path.display().to_string())) };
        let times = [(touch.atime, found.atime()), (touch.mtime, found.mtime())];
        let is_set = touch.atime.or(touch.mtime).is_some()
            && times.iter().all(|(wanted, found)| wanted.is_none_or(|wanted| i64::from(wanted) == *found));
        Ok(if is_set { Changes::new() } else { change("touched", path.display().to_string()) })
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (Self(touch, _), path) = (self, absolute(&self.0.name)?);
        Attributes::default().make_parent(path, touch.makedirs)?;
        let time = |given: Option<u32>| {
            given.map_or_else(SystemTime::now, |since| {
                SystemTime::UNIX_EPOCH + Duration::from_secs(since.into())
            })
        };
        let times = FileTimes::new().set_accessed(time(touch.atime)).set_modified(time(touch.mtime));
        let file = if path.exists() { File::open(path) } else { File::create(path) };
        file.and_then(|file| file.set_times(times)).context(format_args!("touch {}", path.display()))?;
        Ok(found)
    }
}
