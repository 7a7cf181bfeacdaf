//! `timezone.system`.

use std::{fs, path::Path};

use saltern_model::{
    Changes,
    action::{file::Symlink, settings::Timezone},
};

use super::{
    Resource, Setting,
    file::{lines, symlink::Link},
};
use crate::{
    error::{Failure, Result},
    facts::read,
    host::{Host, WriteAccess},
};

const LOCALTIME: &str = "/etc/localtime";
/// Debian's older record of the zone's name.
const NAME_FILE: &str = "/etc/timezone";

pub struct Zone<'a>(pub Timezone, pub Setting<'a>);

impl Zone<'_> {
    fn is_linked(&self) -> bool {
        fs::read_link(LOCALTIME)
            .is_ok_and(|target| target.ends_with(Path::new("zoneinfo").join(&self.0.name)))
    }

    fn is_misnamed(&self) -> bool {
        Path::new(NAME_FILE).exists() && read(NAME_FILE).trim() != self.0.name
    }
}

impl Resource for Zone<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (name, mut changes) = (&self.0.name, Changes::new());
        if name.starts_with('/')
            || name.contains("..")
            || !Path::new("/usr/share/zoneinfo").join(name).is_file()
        {
            return Err(Failure::Missing(format!(
                "there is no time zone {name}: check its name, and install tzdata"
            )));
        }
        if !self.is_linked() || self.is_misnamed() {
            changes.insert("timezone".into(), name.as_str().into());
        }
        if self.0.utc && read("/etc/adjtime").lines().nth(2) == Some("LOCAL") {
            changes.insert("utc".into(), true.into());
        }
        Ok(changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let Self(zone, setting) = self;
        if !self.is_linked() {
            let target = Path::new("/usr/share/zoneinfo").join(&zone.name);
            let link = Symlink { name: LOCALTIME.into(), target, force: true, ..Symlink::default() };
            Link(link, *setting).apply(host, writer, Changes::new())?;
        }
        if self.is_misnamed() {
            lines::edit(writer, NAME_FILE.as_ref(), |lines| *lines = vec![zone.name.clone()])?;
        }
        if found.contains_key("utc") {
            setting.shared.tools.run("timedatectl", ["set-local-rtc", "false"])?;
        }
        Ok(found)
    }
}
