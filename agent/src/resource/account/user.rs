//! `user.present` and `user.absent`.

use std::{collections::BTreeSet, fs, path::Path};

use nix::unistd;
use saltern_model::{
    Changes, MASK,
    action::system::{User, UserAbsent},
};
use serde_json::Value;

use super::{changing, find_group, find_user, gid};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::{Tools, succeed},
    resource::{
        Resource, change,
        file::{attributes::Attributes, lines},
    },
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
        if let Some(fullname) = &user.fullname {
            let gecos = found.map(|found| found.gecos.to_string_lossy()).unwrap_or_default();
            if gecos != **fullname && gecos.split(',').next() != Some(fullname) {
                options.push(("comment", fullname.to_string()));
            }
        }
        options.extend(self.groups()?.map(|groups| ("groups", groups)));
        Ok(options)
    }

    /// The supplementary groups to set, if they are not right.
    fn groups(&self) -> Result<Option<String>> {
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
        Ok((wanted != has).then(|| Vec::from_iter(wanted).join(",")))
    }

    fn password_to_set(&self) -> Result<Option<&str>> {
        let Self(user, _) = self;
        let Some(wanted) = user.password.as_deref() else { return Ok(None) };
        let shadow = fs::read_to_string("/etc/shadow").context("read /etc/shadow")?;
        let entry = shadow.lines().find_map(|line| line.strip_prefix(&user.name)?.strip_prefix(':'));
        let has = entry.and_then(|entry| entry.split(':').next()).unwrap_or("");
        let is_unset = has.trim_matches(['!', '*']).is_empty();
        Ok((has != lines::one_line("a password", wanted)? && (user.enforce_password || is_unset))
            .then_some(wanted))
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
        changes.extend(self.password_to_set()?.map(|_| ("password".into(), MASK.into())));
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
        // Through a pipe: any user can read a program's arguments.
        if let Some(hash) = self.password_to_set()? {
            succeed(tools.command("chpasswd")?.arg("--encrypted"), Some(&format!("{}:{hash}\n", user.name)))?;
        }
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
