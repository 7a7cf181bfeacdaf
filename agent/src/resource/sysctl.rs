//! `sysctl.present`. The live value and the one for the next boot are checked apart.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use saltern_model::{
    Changes,
    action::{SYSCTL_FILE, sysctl_key, system::Sysctl},
};

use super::{Resource, change, file::lines};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::word::word,
};

pub struct KernelSetting {
    key: String,
    value: String,
    live: PathBuf,
    persisted: PathBuf,
}

impl KernelSetting {
    pub fn new(sysctl: Sysctl) -> Result<Self> {
        let key = sysctl_key(word("a sysctl's name", &sysctl.name)?);
        let parts: Vec<_> = key.split('.').map(|part| part.replace('/', ".")).collect();
        if key.contains(['=', '*']) || parts.iter().any(|part| part.trim_matches('.').is_empty()) {
            return Err(Failure::Failed(format!(
                "{key} is not a sysctl's name, such as net.ipv4.ip_forward"
            )));
        }
        let value = match lines::one_line("a sysctl's value", &sysctl.value)? {
            "True" => "1".into(),
            "False" => "0".into(),
            value => squeeze(value),
        };
        let live = Path::new("/proc/sys").join(parts.join("/"));
        Ok(Self { key, value, live, persisted: sysctl.config.unwrap_or(SYSCTL_FILE.into()) })
    }

    fn is_live(&self) -> Result<bool> {
        match fs::read_to_string(&self.live) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Failure::Missing(format!(
                "this kernel has no sysctl {}: is its module loaded?",
                self.key
            ))),
            read => Ok(squeeze(&read.context(format_args!("read {}", self.key))?) == self.value),
        }
    }

    fn is_ours(&self, line: &str) -> bool {
        line.split_once('=').is_some_and(|(key, _)| sysctl_key(key.trim()) == self.key)
    }

    fn persist(&self, lines: &mut Vec<String>) {
        let last = lines.iter().rfind(|line| self.is_ours(line)).and_then(|line| line.split_once('='));
        if last.is_none_or(|(_, value)| squeeze(value) != self.value) {
            lines::put(lines, |line| self.is_ours(line), Some(format!("{} = {}", self.key, self.value)));
        }
    }
}

/// The kernel puts tabs between the parts of a value.
fn squeeze(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Resource for KernelSetting {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let mut changes = Changes::new();
        if !self.is_live()? {
            changes.insert(self.key.clone(), self.value.as_str().into());
        }
        if lines::would_change(&self.persisted, |lines| self.persist(lines))? {
            changes.insert("persisted".into(), self.persisted.display().to_string().into());
        }
        Ok(changes)
    }

    /// Live first: a value that the kernel refuses must not be left for the next boot.
    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        if !self.is_live()? {
            fs::write(&self.live, format!("{}\n", self.value)).context(format_args!("set {}", self.key))?;
        }
        lines::edit(writer, &self.persisted, |lines| self.persist(lines))?;
        Ok(found)
    }

    fn remove(&self, _: &Host, writer: &WriteAccess) -> Result<Changes> {
        if !lines::edit(writer, &self.persisted, |lines| lines.retain(|line| !self.is_ours(line)))? {
            return Ok(Changes::new());
        }
        lines::remove_if_empty(&self.persisted)?;
        Ok(change(&self.key, "no longer set at boot"))
    }
}
