//! `group.present` and `group.absent`.

use std::collections::BTreeSet;

use saltern_model::{Changes, action::system::Group};

use super::{changing, find_group};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    process::Tools,
    resource::{Resource, change},
};

pub struct Present<'a>(pub Group, pub &'a Tools);

impl Present<'_> {
    /// The members to set, if they are not right.
    fn members(&self, has: &[String]) -> Option<String> {
        let Self(group, _) = self;
        let has: BTreeSet<&str> = has.iter().map(String::as_str).collect();
        let mut wanted = match &group.members {
            Some(members) => members.iter().map(|name| &**name).collect(),
            None => has.clone(),
        };
        wanted.extend(group.addusers.iter().map(|name| &**name));
        wanted.retain(|member| !group.delusers.iter().any(|name| **name == **member));
        (wanted != has).then(|| Vec::from_iter(wanted).join(","))
    }
}

impl Resource for Present<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let found = find_group(&self.0.name)?;
        let mut changes = if found.is_none() { change("group", "new") } else { Changes::new() };
        let gid = self.0.gid.filter(|gid| found.as_ref().is_none_or(|found| found.gid.as_raw() != *gid));
        changes.extend(gid.map(|gid| ("gid".into(), gid.into())));
        let members = self.members(&found.map(|found| found.mem).unwrap_or_default());
        changes.extend(members.map(|members| ("members".into(), members.into())));
        Ok(changes)
    }

    fn apply(&self, _: &Host, _: &WriteAccess, changes: Changes) -> Result<Changes> {
        let (Self(group, tools), _changing) = (self, changing());
        let found = find_group(&group.name)?;
        let gid = changes.get("gid").map(|gid| format!("--gid={gid}"));
        let shared = (group.non_unique && gid.is_some()).then_some("--non-unique");
        if found.is_none() {
            let args = [gid.as_deref(), shared, group.system.then_some("--system"), Some(&group.name)];
            tools.run("groupadd", args.into_iter().flatten())?;
        } else if let Some(gid) = &gid {
            tools.run("groupmod", shared.into_iter().chain([&**gid, &group.name]))?;
        }
        if let Some(members) = self.members(&found.map(|found| found.mem).unwrap_or_default()) {
            tools.run("gpasswd", ["--members", &members, &group.name])?;
        }
        Ok(changes)
    }
}

pub struct Absent<'a>(pub String, pub &'a Tools);

impl Resource for Absent<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(find_group(&self.0)?.map(|group| change(group.name, "removed")).unwrap_or_default())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let _changing = changing();
        self.1.run("groupdel", [&self.0])?;
        Ok(found)
    }
}
