//! `kmod.present` and `kmod.absent`.

use std::{fs, path::Path};

use saltern_model::{
    Changes,
    action::{MODULES_FILE, system::Kmod},
};

use super::{Resource, file::lines};
use crate::{
    error::{Failure, Result},
    facts::read,
    host::{Host, WriteAccess},
    preflight::kernel::module_remedy,
    process::Tools,
    resource::word::word,
};

pub struct Modules<'a> {
    pub kmod: Kmod,
    pub present: bool,
    pub tools: &'a Tools,
}

impl Modules<'_> {
    /// As the kernel spells them.
    fn names(&self) -> Result<Vec<String>> {
        let names =
            if self.kmod.mods.is_empty() { std::slice::from_ref(&self.kmod.name) } else { &self.kmod.mods };
        names.iter().map(|name| Ok(word("a module's name", name)?.replace('-', "_"))).collect()
    }

    fn is_there(&self, name: &str) -> bool {
        Path::new("/sys/module").join(name).exists()
            || self.kmod.provides.as_ref().is_some_and(|path| path.exists())
            || is_built_in(name)
    }

    /// An optional module that this kernel does not have.
    fn is_excused(&self, name: &str) -> bool {
        self.kmod.optional
            && !self.is_there(name)
            && !self.tools.ask("modprobe", ["--dry-run", name]).is_ok_and(|output| output.code == 0)
    }

    fn persist(&self, name: &str, lines: &mut Vec<String>) {
        lines::put(lines, |line| line == name, self.present.then(|| name.into()));
    }

    fn load(&self, name: &str) -> Result<()> {
        self.tools.run("modprobe", [name]).map(drop).map_err(|failure| {
            let remedy =
                module_remedy(name, read("/proc/sys/kernel/osrelease").trim(), &read("/etc/os-release"));
            Failure::Failed(format!("the kernel lacks {name}: {remedy} ({failure})"))
        })
    }
}

/// Only built-in modules that have parameters show in `/sys/module`.
fn is_built_in(name: &str) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let list =
        fs::read_to_string(format!("/lib/modules/{}/modules.builtin", release.trim())).unwrap_or_default();
    list.replace('-', "_").contains(&format!("/{name}.ko"))
}

impl Resource for Modules<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let mut changes = Changes::new();
        for name in self.names()?.into_iter().filter(|name| !(self.present && self.is_excused(name))) {
            let persists = || lines::would_change(MODULES_FILE.as_ref(), |lines| self.persist(&name, lines));
            let what = match self.present {
                true if !self.is_there(&name) => "loaded",
                false if self.is_there(&name) => "unloaded",
                true if self.kmod.persist && persists()? => "loaded at boot",
                false if self.kmod.persist && persists()? => "no longer loaded at boot",
                _ => continue,
            };
            changes.insert(name, what.into());
        }
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let mut changes = Changes::new();
        for (name, what) in found {
            match (self.present, self.is_there(&name)) {
                (true, false) => match self.load(&name) {
                    Err(_) if self.kmod.optional => continue,
                    loaded => loaded?,
                },
                (false, true) => drop(self.tools.run("modprobe", ["--remove", &name])?),
                _ => {}
            }
            if self.kmod.persist {
                lines::edit(writer, MODULES_FILE.as_ref(), |lines| self.persist(&name, lines))?;
            }
            changes.insert(name, what);
        }
        Ok(changes)
    }

    /// The module stays loaded: something else may be using it.
    fn remove(&self, _: &Host, writer: &WriteAccess) -> Result<Changes> {
        let mut changes = Changes::new();
        for name in self.names()?.into_iter().filter(|_| self.kmod.persist) {
            if lines::edit(writer, MODULES_FILE.as_ref(), |lines| lines.retain(|line| *line != name))? {
                lines::remove_if_empty(MODULES_FILE.as_ref())?;
                changes.insert(name, "no longer loaded at boot".into());
            }
        }
        Ok(changes)
    }

    fn note(&self, _: &Host) -> Option<String> {
        let lacking: Vec<_> = self.names().ok()?.into_iter().filter(|name| !self.is_there(name)).collect();
        (self.present && self.kmod.optional && !lacking.is_empty())
            .then(|| format!("optional, and not in this kernel now: {}", lacking.join(", ")))
    }
}
