//! Owners and modes, and the directories that are made on the way to a file.

use std::{
    fs::{self, DirBuilder, Metadata, Permissions},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown},
    path::Path,
    sync::{LazyLock, Mutex},
};

use saltern_model::{
    Changes,
    action::{Mode, Text},
};

use super::{look, no_directory};
use crate::{
    error::{Context, Failure, Result},
    host::Access,
    resource::{Setting, account},
    sync::lock,
};

/// The kernel shows it here; the system call cannot read it without setting it.
static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    digits.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok()).unwrap_or(0o022)
});

/// What a state says of a path. What it leaves out stays as it is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes<'a> {
    pub user: Option<&'a str>,
    pub group: Option<&'a str>,
    pub mode: Option<u32>,
}

impl<'a> Attributes<'a> {
    pub fn new(user: &'a Option<Text>, group: &'a Option<Text>, mode: Option<Mode>) -> Self {
        Self { user: user.as_deref(), group: group.as_deref(), mode: mode.map(|mode| mode.0) }
    }

    /// An owner that does not exist is only a difference: an earlier state may be about to add it.
    pub fn differences(&self, found: Option<&Metadata>) -> Changes {
        let mut changes = Changes::new();
        if let Some(user) = self.user.filter(|user| found.is_none_or(|f| account::uid(user) != Ok(f.uid()))) {
            changes.insert("user".into(), user.into());
        }
        if let Some(group) =
            self.group.filter(|group| found.is_none_or(|f| account::gid(group) != Ok(f.gid())))
        {
            changes.insert("group".into(), group.into());
        }
        if let Some(mode) =
            self.mode.filter(|mode| found.is_none_or(|f| !f.is_symlink() && f.mode() & 0o7777 != *mode))
        {
            changes.insert("mode".into(), format!("{mode:04o}").into());
        }
        changes
    }

    /// For a file that takes the place of `old`.
    pub fn access(&self, old: Option<&Metadata>) -> Result<Access> {
        Ok(Access {
            mode: self.mode.or(old.map(|old| old.mode() & 0o7777)).unwrap_or(0o666 & !*UMASK),
            uid: self.user.map(account::uid).transpose()?.or(old.map(Metadata::uid)),
            gid: self.group.map(account::gid).transpose()?.or(old.map(Metadata::gid)),
        })
    }

    /// Never follows a link.
    pub fn enforce(&self, path: &Path) -> Result<()> {
        let Some(found) = look(path)?.filter(|found| !self.differences(Some(found)).is_empty()) else {
            return Ok(());
        };
        let access = self.access(Some(&found))?;
        if (access.uid, access.gid) != (Some(found.uid()), Some(found.gid())) {
            lchown(path, access.uid, access.gid)
                .context(format_args!("set the owner of {}", path.display()))?;
        }
        // After the owner, since a change of owner clears the set-id bits.
        if !found.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(access.mode))
                .context(format_args!("set the mode of {}", path.display()))?;
        }
        Ok(())
    }

    /// For the directories above a path. In Salt they take after it. Those of built-in states are
    /// shared by states that run side by side, so they take after none.
    pub fn of_parents(self, dir_mode: Option<Mode>, setting: Setting) -> Self {
        let searchable = |mode: u32| {
            [0o700, 0o070, 0o007]
                .iter()
                .filter(|&class| mode & class != 0)
                .fold(mode & 0o777, |m, c| m | (c & 0o111))
        };
        let dir_mode = dir_mode.map(|mode| mode.0);
        if setting.state.origin.builtin {
            Self { mode: dir_mode.or(Some(0o755)), ..Self::default() }
        } else {
            Self { mode: dir_mode.or(self.mode.map(searchable)), ..self }
        }
    }

    /// Makes a directory and those above it. Those that exist stay as they are.
    pub fn make_dirs(&self, path: &Path) -> Result<()> {
        // Whoever finds a directory there must find it finished, or its own mode could be undone.
        static MAKING: Mutex<()> = Mutex::new(());
        let _making = lock(&MAKING);
        self.access(None)?;
        let missing: Vec<_> = path.ancestors().take_while(|directory| !directory.is_dir()).collect();
        for directory in missing.into_iter().rev() {
            match DirBuilder::new().mode(self.mode.unwrap_or(0o777)).create(directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && directory.is_dir() => continue,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Failure::Failed(format!(
                        "{} is not a directory: move it away",
                        directory.display()
                    )));
                }
                made => made.context(format_args!("create {}", directory.display()))?,
            }
            self.enforce(directory)?;
            crate::disk::sync_above(directory).context(format_args!("create {}", directory.display()))?;
        }
        Ok(())
    }

    /// Sees to it that the directory which is to hold `path` is there.
    pub fn make_parent(&self, path: &Path, makedirs: bool) -> Result<()> {
        match path.parent().filter(|parent| !parent.is_dir()) {
            None => Ok(()),
            Some(parent) if makedirs => self.make_dirs(parent),
            Some(parent) => Err(no_directory(parent)),
        }
    }
}
