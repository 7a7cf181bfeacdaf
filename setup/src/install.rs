//! Putting saltern itself on a host, before there is a plan to keep it there.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use saltern_agent::host::{Access, replace};
use saltern_bundle::Version;

use crate::{
    Error, Host, Operator, Result,
    error::{Context, fail},
    paths,
};

/// One of saltern's own services.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Agent,
    Master,
}

pub fn require_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        fail!("this changes the host, so it needs root: run it with sudo");
    }
    if !sd_notify::booted().unwrap_or(false) {
        fail!("this host does not run systemd, which saltern needs");
    }
    Ok(())
}

/// Copies the running program to where the units expect it, and says whether it did. A later release
/// stays: this one may not read what that has stored.
pub(crate) fn binary(operator: &impl Operator) -> Result<bool> {
    if std::env::current_exe().context("find this program")? == Path::new(paths::BINARY) {
        return Ok(false);
    }
    if let Some(later) = later_release(Path::new(paths::BINARY)) {
        operator.remark(format_args!("{} stays, as it is the later release {later}.", paths::BINARY));
        return Ok(false);
    }
    put(Path::new(paths::BINARY), &fs::read("/proc/self/exe").context("read this program")?, 0o755)
}

fn later_release(program: &Path) -> Option<Version> {
    let banner = Command::new(program).arg("--version").output().ok()?.stdout;
    let own = Version::find_in(env!("CARGO_PKG_VERSION"))?;
    Version::find_in(&String::from_utf8_lossy(&banner)).filter(|release| *release > own)
}

/// Writes a file unless it is as it should be, and says whether it did.
pub(crate) fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<bool> {
    if fs::read(path).is_ok_and(|held| held == bytes) {
        return Ok(false);
    }
    saltern_agent::disk::make_dirs(path.parent().unwrap_or(path), 0o777)
        .and_then(|()| replace(path, Access::mode(mode), |file| file.write_all(bytes)))
        .context(format_args!("write {}", path.display()))?;
    Ok(true)
}

impl Service {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Agent => "saltern-agent.service",
            Self::Master => "saltern-master.service",
        }
    }

    /// The same as the built-in states keep.
    fn unit_text(self) -> &'static str {
        match self {
            Self::Agent => include_str!("../../states/tree/saltern/self/saltern-agent.service"),
            Self::Master => include_str!("../../states/tree/saltern/self/saltern-master.service"),
        }
    }

    pub fn unit_file(self, host: &impl Host) -> PathBuf {
        host.path(paths::UNITS).join(self.unit())
    }

    /// Installs its unit, and has systemd enable and start it.
    pub fn start(self, host: &impl Host, restart: bool) -> Result<()> {
        let (unit, file) = (self.unit(), self.unit_file(host));
        // systemd reads a unit that it has never seen when that is first started, with no reload.
        let is_known = file.exists() || host.path("/usr/lib/systemd/system").join(unit).exists();
        let enable: &[&str] = if is_known { &["enable", unit] } else { &["enable", "--no-reload", unit] };
        put(&file, self.unit_text().as_bytes(), 0o644)?;
        let verb = if restart { "restart" } else { "start" };
        systemctl(enable).and_then(|()| systemctl(&[verb, unit])).map_err(|error| {
            let log = Command::new("journalctl")
                .args(["--no-pager", "--output=cat", "--lines=10", "--unit", unit])
                .output();
            let log = log.map(|log| String::from_utf8_lossy(&log.stdout).into_owned()).unwrap_or_default();
            Error::Failed(format!("{error}\nThe end of `journalctl -u {unit}`:\n{}", log.trim_end()))
        })
    }
}

pub(crate) fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").args(arguments).output().context("run systemctl")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        fail!("`systemctl {}` failed: {}", arguments.join(" "), said.lines().next().unwrap_or_default());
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
