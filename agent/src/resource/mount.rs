//! `mount.mounted` and `mount.unmounted`. What is mounted and what fstab says are checked apart.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use saltern_model::{
    Changes,
    action::{
        normal_path,
        system::{Mounted, Unmounted},
    },
};

use super::{
    Resource, change,
    file::{absolute, attributes::Attributes, lines},
};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
    resource::word::word,
};

/// The options that the kernel shows just as they were given.
const VISIBLE: [&str; 7] = ["ro", "rw", "noexec", "nosuid", "nodev", "noatime", "nodiratime"];

struct Live {
    device: String,
    fstype: String,
    options: String,
}

/// As fstab and mountinfo write a field.
fn escape(field: &str) -> String {
    field.replace('\\', r"\134").replace(' ', r"\040").replace('\t', r"\011").replace('\n', r"\012")
}

fn point(path: &Path) -> String {
    escape(&normal_path(path).to_string_lossy())
}

/// The topmost mount at a path.
fn live(path: &Path) -> Result<Option<Live>> {
    let wanted = point(&absolute(path)?.canonicalize().unwrap_or(path.into()));
    let table = fs::read("/proc/self/mountinfo").context("read the table of mounts")?;
    Ok(String::from_utf8_lossy(&table).lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mut mount, mut filesystem) =
            (mount.split(' ').skip(4), filesystem.split(' ').map(str::to_owned));
        mount.next().filter(|point| *point == wanted)?;
        Some(Live { options: mount.next()?.into(), fstype: filesystem.next()?, device: filesystem.next()? })
    }))
}

fn is_entry(line: &str, path: &Path) -> bool {
    !line.trim_start().starts_with('#')
        && line.split_whitespace().nth(1).map(Path::new) == Some(point(path).as_ref())
}

pub struct Mount<'a>(pub Mounted, pub &'a Tools);

impl Mount<'_> {
    fn options(&self) -> String {
        self.0.opts.iter().map(|option| &**option).collect::<Vec<_>>().join(",")
    }

    fn persist(&self, lines: &mut Vec<String>) {
        let Self(mount, _) = self;
        let (dump, pass) = (mount.dump.to_string(), mount.pass_num.to_string());
        let fields = [
            escape(&mount.device),
            point(&mount.name),
            mount.fstype.clone(),
            escape(&self.options()),
            dump,
            pass,
        ];
        let is_ours = |line: &str| is_entry(line, &mount.name);
        if !lines.iter().any(|line| is_ours(line) && line.split_whitespace().eq(&fields)) {
            lines::put(lines, is_ours, Some(fields.join("\t")));
        }
    }

    /// Only a mismatch that is certain counts: a bind mount or a label shows under another name.
    fn is_another(&self, live: &Live) -> bool {
        let Self(mount, _) = self;
        let device = |name: &str| {
            Some(name).filter(|name| name.starts_with("/dev/")).and_then(|name| fs::canonicalize(name).ok())
        };
        let is_bound = self.options().split(',').any(|option| matches!(option, "bind" | "rbind"));
        let is_vague =
            is_bound || matches!(&*mount.fstype, "auto" | "none") || live.fstype.starts_with("fuse");
        let devices: Option<(PathBuf, PathBuf)> = device(&mount.device).zip(device(&live.device));
        !is_vague
            && (!live.fstype.starts_with(&mount.fstype)
                || devices.is_some_and(|(wanted, found)| wanted != found))
    }
}

impl Resource for Mount<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (Self(mount, _), options) = (self, self.options());
        word("fstype", &mount.fstype)?;
        if mount.device.is_empty() || options.is_empty() {
            return Err(Failure::Failed("device and opts must not be empty".into()));
        }
        let mut changes = Changes::new();
        let mut had_other_options = false;
        let persists = |lines: &mut Vec<String>| {
            let entry = lines.iter().find(|line| is_entry(line, &mount.name));
            had_other_options =
                entry.is_some_and(|entry| entry.split_whitespace().nth(3) != Some(&escape(&options)));
            self.persist(lines);
        };
        if mount.persist && lines::would_change(&mount.config, persists)? {
            changes.insert("persist".into(), mount.config.display().to_string().into());
        }
        match live(&mount.name)? {
            _ if !mount.mount => {}
            None => changes.extend(change("mount", true)),
            Some(live) if self.is_another(&live) => {
                let (device, path) = (live.device, mount.name.display());
                return Err(Failure::Failed(format!("{device} is mounted at {path}: unmount it first")));
            }
            Some(live) => {
                let lacks =
                    |option| VISIBLE.contains(&option) && !live.options.split(',').any(|has| has == option);
                if had_other_options || options.split(',').any(lacks) {
                    changes.insert("remount".into(), true.into());
                }
            }
        }
        Ok(changes)
    }

    /// Live first: an entry that does not mount would stop the next boot.
    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let Self(mount, tools) = self;
        let run = |args: &[&str]| {
            tools.run(
                "mount",
                args.iter().map(OsStr::new).chain(["--target".as_ref(), mount.name.as_os_str()]),
            )
        };
        if mount.mkmnt && !mount.name.exists() {
            Attributes::default().make_dirs(&mount.name)?;
        }
        let source = format!("--source={}", mount.device);
        if found.contains_key("mount") {
            run(&["--types", &mount.fstype, "--options", &self.options(), &source])?;
        } else if found.contains_key("remount") {
            run(&["--options", &format!("remount,{}", self.options()), &source])?;
        }
        if mount.persist {
            lines::edit(writer, &mount.config, |lines| self.persist(lines))?;
        }
        Ok(found)
    }

    fn remove(&self, host: &Host, writer: &WriteAccess) -> Result<Changes> {
        let Mounted { name, persist, config, .. } = self.0.clone();
        let opposite = Unmount(Unmounted { name, persist, config, device: None }, self.1);
        opposite.apply(host, writer, opposite.observe(host)?)
    }
}

pub struct Unmount<'a>(pub Unmounted, pub &'a Tools);

impl Unmount<'_> {
    fn is_device(&self, field: &str) -> bool {
        self.0.device.as_deref().is_none_or(|device| escape(device) == field)
    }

    fn forget(&self, lines: &mut Vec<String>) {
        lines.retain(|line| {
            !(is_entry(line, &self.0.name) && self.is_device(line.split_whitespace().next().unwrap_or("")))
        });
    }
}

impl Resource for Unmount<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let mut changes = Changes::new();
        if live(&self.0.name)?.is_some_and(|live| self.is_device(&live.device)) {
            changes.insert("umount".into(), true.into());
        }
        if self.0.persist && lines::would_change(&self.0.config, |lines| self.forget(lines))? {
            changes.insert("persist".into(), "removed".into());
        }
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        if found.contains_key("umount") {
            self.1.run("umount", [&self.0.name])?;
        }
        if found.contains_key("persist") {
            lines::edit(writer, &self.0.config, |lines| self.forget(lines))?;
        }
        Ok(found)
    }
}
