//! Putting saltern itself on a host, before there is a plan to keep it there.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::stat::{Mode, umask};
use saltern_agent::{
    displaced::{self, Displaced},
    host::{Access, replace},
};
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

/// Also sets the umask that the changes need.
pub fn require_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        fail!("this changes the host, so it needs root: run it with sudo");
    }
    if !sd_notify::booted().unwrap_or(false) {
        fail!("this host does not run systemd, which saltern needs");
    }
    // Other users must get into the folders that are made on the way to a file. Secrets set their own modes.
    umask(Mode::from_bits_truncate(0o022));
    Ok(())
}

/// Copies the running program to where the units expect it, and says whether it did. A later release
/// stays: this one may not read what that has stored.
pub(crate) fn binary(operator: &impl Operator) -> Result<bool> {
    let installed = Path::new(paths::BINARY);
    if std::env::current_exe().context("find this program")? != installed {
        match later_release(installed) {
            Some(later) => {
                operator.remark(format_args!("{} stays, as it is the later release {later}.", paths::BINARY))
            }
            None if put(installed, &fs::read("/proc/self/exe").context("read this program")?, 0o755)? => {
                return Ok(true);
            }
            None => {}
        }
    }
    share(installed, 0).context(format_args!("let every user run {}", paths::BINARY)).map(|()| false)
}

/// Units run the program as root and as other users, in a sandbox that may hide where a link leads.
fn share(program: &Path, owner: u32) -> io::Result<()> {
    let found = program.symlink_metadata()?;
    if found.is_file() && found.uid() == owner && found.mode() & 0o7777 == 0o755 {
        return Ok(());
    }
    let mut source = fs::File::open(program)?;
    replace(program, Access::mode(0o755), |file| io::copy(&mut source, file).map(drop))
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

    /// A file of the host's own in the place of its unit, or a mask.
    pub(crate) fn in_the_way(self, host: &impl Host) -> Vec<Displaced> {
        let mut found = Displaced::at(&self.unit_file(host));
        // A link is saltern's own: it enables the same program.
        found.retain(|thing| matches!(thing, Displaced::File { .. }));
        found
    }

    /// Installs its unit, and has systemd enable and start it.
    pub fn start(self, host: &impl Host, restart: bool) -> Result<()> {
        let (unit, file) = (self.unit(), self.unit_file(host));
        // systemd reads a unit that it has never seen when that is first started, with no reload.
        let is_known = file.exists() || host.path("/usr/lib/systemd/system").join(unit).exists();
        let enable: &[&str] = if is_known { &["enable", unit] } else { &["enable", "--no-reload", unit] };
        displaced::keep_aside(&host.agent_home(), &self.in_the_way(host))?;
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

/// Names what the host had in saltern's places.
pub(crate) fn name_displaced(host: &impl Host, operator: &impl Operator) {
    let things = displaced::list(&host.agent_home()).unwrap_or_default();
    if !things.is_empty() {
        operator.remark("\nKept aside, until `saltern reset` gives them back:");
        things.iter().for_each(|thing| operator.remark(format_args!("  {thing}")));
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
    fn a_private_program_or_a_link_becomes_a_file_that_anyone_may_run() {
        let folder = tempfile::tempdir().unwrap();
        let (private, link) = (folder.path().join("private"), folder.path().join("link"));
        put(&private, b"program", 0o700).unwrap();
        std::os::unix::fs::symlink(&private, &link).unwrap();
        for path in [link, private] {
            share(&path, nix::unistd::geteuid().as_raw()).unwrap();
            assert_eq!(path.symlink_metadata().unwrap().mode(), 0o100755);
            assert_eq!(fs::read(path).unwrap(), b"program");
        }
    }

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
