//! `user.present` and `user.absent`.

use std::{collections::BTreeSet, fs, path::Path};

use nix::unistd;
use saltern_model::{
    Changes,
    action::system::{User, UserAbsent},
};
use serde_json::Value;

use super::{changing, find_group, find_user, gid, shadow};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
    resource::{Resource, change, file::attributes::Attributes},
};

pub struct Present<'a>(pub User, pub &'a Tools);

impl Present<'_> {
    /// The options of `useradd` or `usermod` that would mend the account, without their dashes.
    fn options(&self, found: Option<&unistd::User>) -> Result<Vec<(&'static str, String)>> {
        let Self(user, _) = self;
        let mut options = Vec::new();
        let fixed = |what: &str| {
            Failure::Failed(format!(
                "{} has another {what}: add allow_{what}_change: True to change it",
                user.name
            ))
        };
        if let Some(uid) = user.uid.filter(|uid| found.is_none_or(|found| found.uid.as_raw() != *uid)) {
            if found.is_some() && !user.allow_uid_change {
                return Err(fixed("uid"));
            }
            options.push(("uid", uid.to_string()));
        }
        if let Some(group) = user.gid.as_ref().filter(|g| found.is_none_or(|f| gid(g) != Ok(f.gid.as_raw())))
        {
            if found.is_some() && !user.allow_gid_change {
                return Err(fixed("gid"));
            }
            options.push(("gid", group.to_string()));
        }
        for (option, wanted, has) in [
            ("home", &user.home, found.map(|found| &found.dir)),
            ("shell", &user.shell, found.map(|found| &found.shell)),
        ] {
            let differs = |wanted: &String| has.is_none_or(|has| has != Path::new(wanted));
            options.extend(wanted.clone().filter(differs).map(|wanted| (option, wanted)));
        }
        let gecos = found.map(|found| found.gecos.to_string_lossy()).unwrap_or_default();
        let mut fields: Vec<_> = gecos.splitn(5, ',').chain([""; 5]).take(5).collect();
        let wanted = [&user.fullname, &user.roomnumber, &user.workphone, &user.homephone, &user.other];
        for (field, wanted) in fields.iter_mut().zip(wanted) {
            *field = wanted.as_deref().unwrap_or(field);
        }
        let wanted = fields.join(",");
        let is_whole =
            user.fullname.as_deref().is_some_and(|name| name.contains(',') && gecos.starts_with(name));
        if wanted.trim_end_matches(',') != gecos.trim_end_matches(',') && !is_whole {
            options.push(("comment", wanted.trim_end_matches(',').into()));
        }
        options.extend(self.groups(found)?.map(|groups| ("groups", groups)));
        Ok(options)
    }

    /// The supplementary groups to set, if they are not right.
    fn groups(&self, found: Option<&unistd::User>) -> Result<Option<String>> {
        let Self(user, _) = self;
        if user.groups.is_none() && user.optional_groups.is_empty() {
            return Ok(None);
        }
        let table = fs::read_to_string("/etc/group").context("read /etc/group")?;
        let has_user =
            |line: &&str| line.rsplit(':').next().unwrap_or("").split(',').any(|name| name == user.name);
        let has: BTreeSet<&str> =
            table.lines().filter(has_user).filter_map(|line| line.split(':').next()).collect();
        let optional = user.optional_groups.iter().filter(|name| matches!(find_group(name), Ok(Some(_))));
        let mut wanted: BTreeSet<&str> =
            user.groups.as_deref().unwrap_or_default().iter().chain(optional).map(|name| &**name).collect();
        if !user.remove_groups || user.groups.is_none() {
            wanted.extend(&has);
        }
        // A user is in the primary group without being listed there.
        let primary =
            user.gid.as_ref().map_or(found.map(|found| found.gid.as_raw()), |group| gid(group).ok());
        let is_other = |name: &&str| primary.is_none() || gid(name).ok() != primary;
        let [wanted, has] = [wanted, has].map(|names| Vec::from_iter(names.into_iter().filter(is_other)));
        Ok((wanted != has).then(|| wanted.join(",")))
    }

    fn home_to_make(&self) -> Option<&Path> {
        self.0
            .home
            .as_deref()
            .map(Path::new)
            .filter(|home| self.0.createhome && home.is_absolute() && !home.exists())
    }

    fn add(&self, mut args: Vec<String>) -> Result<()> {
        let Self(user, tools) = self;
        let own_group = match (&user.gid, user.usergroup) {
            (Some(_), _) => None,
            (None, Some(false)) => Some("--no-user-group".into()),
            (None, _) if find_group(&user.name)?.is_some() => Some(format!("--gid={}", user.name)),
            (None, _) => Some("--user-group".into()),
        };
        args.extend(own_group);
        args.extend(user.system.then(|| "--system".into()));
        args.extend(user.nologinit.then(|| "--no-log-init".into()));
        args.push(if user.createhome { "--create-home" } else { "--no-create-home" }.into());
        tools.run("useradd", args.iter().chain([&user.name])).map(drop)
    }
}

impl Resource for Present<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let found = find_user(&self.0.name)?;
        let mut changes = if found.is_none() { change("user", "new") } else { Changes::new() };
        changes.extend(
            self.options(found.as_ref())?.into_iter().map(|(key, value)| (key.into(), Value::from(value))),
        );
        changes.extend(shadow::differences(&self.0, self.1)?);
        changes.extend(self.home_to_make().map(|home| ("home".into(), home.display().to_string().into())));
        Ok(changes)
    }

    fn apply(&self, _: &Host, _: &WriteAccess, changes: Changes) -> Result<Changes> {
        let (Self(user, tools), _changing) = (self, changing());
        let found = find_user(&user.name)?;
        let options = self.options(found.as_ref())?;
        let spelt = |option| if option == "home" && found.is_none() { "home-dir" } else { option };
        let mut args: Vec<_> =
            options.iter().map(|(option, value)| format!("--{}={value}", spelt(*option))).collect();
        if !user.unique && options.iter().any(|(option, _)| *option == "uid") {
            args.push("--non-unique".into());
        }
        if found.is_some() && user.persist_home && options.iter().any(|(option, _)| *option == "home") {
            args.push("--move-home".into());
        }
        if found.is_none() {
            self.add(args)?;
        } else if !args.is_empty() {
            tools.run("usermod", args.iter().chain([&user.name]))?;
        }
        if let Some(home) = self.home_to_make() {
            let group = super::user(&user.name)?.gid.to_string();
            Attributes::default().make_parent(home, true)?;
            Attributes { user: Some(&user.name), group: Some(&group), mode: Some(0o700) }.make_dirs(home)?;
        }
        shadow::mend(user, tools)?;
        Ok(changes)
    }
}

pub struct Absent<'a>(pub UserAbsent, pub &'a Tools);

impl Resource for Absent<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(find_user(&self.0.name)?.map(|user| change(user.name, "removed")).unwrap_or_default())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (Self(user, tools), _changing) = (self, changing());
        let args = [user.purge.then_some("--remove"), user.force.then_some("--force"), Some(&user.name)];
        tools.run("userdel", args.into_iter().flatten())?;
        Ok(found)
    }
}
