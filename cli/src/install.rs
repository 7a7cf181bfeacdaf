//! Putting saltern itself on a host, before there is a plan to keep it there.

use std::{fs, io::Write, path::Path, process::Command};

use anyhow::{Context, Result, bail};
use saltern_agent::host::{Access, replace};
use saltern_bundle::Version;

use crate::{output::remark, paths};

/// One of saltern's own services. Its unit is the one that the built-in states keep.
pub struct Service {
    pub name: &'static str,
    unit: &'static str,
}

pub const AGENT: Service = Service {
    name: "saltern-agent",
    unit: include_str!("../../states/tree/saltern/self/saltern-agent.service"),
};
pub const MASTER: Service = Service {
    name: "saltern-master",
    unit: include_str!("../../states/tree/saltern/self/saltern-master.service"),
};

pub fn require_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        bail!("this changes the host, so it needs root: run it with sudo");
    }
    if !sd_notify::booted().unwrap_or(false) {
        bail!("this host does not run systemd, which saltern needs");
    }
    Ok(())
}

/// Copies the running program to where the units expect it, and says whether it did. A later release
/// stays: this one may not read what that has stored.
pub fn binary() -> Result<bool> {
    if std::env::current_exe()? == Path::new(paths::BINARY) {
        return Ok(false);
    }
    if let Some(later) = later_release(Path::new(paths::BINARY)) {
        remark(format_args!("{} stays, as it is the later release {later}.", paths::BINARY));
        return Ok(false);
    }
    put(Path::new(paths::BINARY), &fs::read("/proc/self/exe")?, 0o755)
}

fn later_release(program: &Path) -> Option<Version> {
    let banner = Command::new(program).arg("--version").output().ok()?.stdout;
    let own = Version::find_in(env!("CARGO_PKG_VERSION"))?;
    Version::find_in(&String::from_utf8_lossy(&banner)).filter(|release| *release > own)
}

/// Writes a file unless it is as it should be, and says whether it did.
pub fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<bool> {
    if fs::read(path).is_ok_and(|held| held == bytes) {
        return Ok(false);
    }
    saltern_agent::disk::make_dirs(path.parent().unwrap_or(path), 0o777)
        .and_then(|()| replace(path, Access::mode(mode), |file| file.write_all(bytes)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

impl Service {
    pub fn unit_file(&self) -> std::path::PathBuf {
        Path::new(paths::UNITS).join(format!("{}.service", self.name))
    }

    /// Returns once it is ready. One that runs is left alone, unless its binary is new.
    pub fn start(&self, has_new_binary: bool) -> Result<()> {
        // systemd reads a unit that it has never seen when that is first started, with no reload.
        let packaged = Path::new("/usr/lib/systemd/system").join(format!("{}.service", self.name));
        let enable: &[&str] = if self.unit_file().exists() || packaged.exists() {
            &["enable"]
        } else {
            &["enable", "--no-reload"]
        };
        put(&self.unit_file(), self.unit.as_bytes(), 0o644)?;
        let verb = if has_new_binary { "restart" } else { "start" };
        systemctl(&[enable, &[self.name]].concat()).and_then(|()| systemctl(&[verb, self.name])).map_err(
            |error| {
                let log = Command::new("journalctl")
                    .args(["--no-pager", "--output=cat", "--lines=10", "--unit", self.name])
                    .output();
                let log =
                    log.map(|log| String::from_utf8_lossy(&log.stdout).into_owned()).unwrap_or_default();
                anyhow::anyhow!("{error}\nThe end of `journalctl -u {}`:\n{}", self.name, log.trim_end())
            },
        )
    }
}

pub fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("`systemctl {}` failed: {}", arguments.join(" "), said.lines().next().unwrap_or_default());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_release_is_spared() {
        let folder = tempfile::tempdir().unwrap();
        let of = |release: &str| {
            let path = folder.path().join(release);
            put(&path, format!("#!/bin/sh\necho 'saltern {release} (commit 1.2.3)'").as_bytes(), 0o755)
                .unwrap();
            later_release(&path)
        };
        assert_eq!(of("99.10.0"), Some(Version(99, 10, 0)));
        assert_eq!(of(env!("CARGO_PKG_VERSION")), None);
        assert_eq!(of("0.0.9"), None);
        assert_eq!(later_release(&folder.path().join("absent")), None);
    }
}
