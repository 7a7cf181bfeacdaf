//! `ssh_auth.present` and `ssh_auth.absent`.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::unistd::User;
use saltern_model::{Changes, action::system::SshAuth};

use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    resource::{
        Resource, Setting, change,
        file::{attributes::Attributes, lines, look},
        source,
    },
};

pub struct AuthorizedKeys<'a> {
    pub auth: SshAuth,
    pub present: bool,
    pub setting: Setting<'a>,
}

/// A line's key: the word that is a public key in SSH's encoding, whose first field is short.
fn key_in(line: &str) -> Option<&str> {
    let is_key = |word: &&str| word.starts_with("AAAA") && BASE64_STANDARD.decode(word).is_ok();
    line.split_whitespace().find(is_key).filter(|_| !line.trim_start().starts_with('#'))
}

impl AuthorizedKeys<'_> {
    fn wanted(&self) -> Result<Vec<String>> {
        let SshAuth { name, enc, comment, options, source, .. } = &self.auth;
        let given = match source::content(self.setting.state, source.as_deref())? {
            Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            None => lines::one_line("a key", name.trim())?.to_owned(),
        };
        let options = options.iter().map(|option| &**option).collect::<Vec<_>>().join(",");
        let mut wanted = Vec::new();
        for line in given.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let key = key_in(line).ok_or(Failure::Failed("this is not an SSH public key".into()))?;
            let (before, after) = line.split_once(key).unwrap_or_default();
            let (own_options, kind) = before.trim().rsplit_once(' ').unwrap_or(("", before.trim()));
            let fields = [
                if options.is_empty() { own_options } else { &options },
                if kind.is_empty() { enc } else { kind },
                key,
                comment.as_deref().unwrap_or(after.trim()),
            ];
            let line = fields.into_iter().filter(|field| !field.is_empty()).collect::<Vec<_>>().join(" ");
            wanted.push(lines::one_line("a key with its options and comment", &line)?.to_owned());
        }
        Ok(wanted)
    }

    fn path(&self, user: &User) -> Result<PathBuf> {
        path_in_home(
            user,
            self.auth.config.replace("%h", &user.dir.to_string_lossy()).replace("%u", &user.name).as_ref(),
        )
    }

    fn edit(&self, wanted: &[String], lines: &mut Vec<String>) {
        for line in wanted {
            lines::put(lines, |other| key_in(other) == key_in(line), self.present.then(|| line.clone()));
        }
    }
}

impl Resource for AuthorizedKeys<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let wanted = self.wanted()?;
        let path = match super::user(&self.auth.user) {
            Err(Failure::Missing(_)) if !self.present => return Ok(Changes::new()),
            user => self.path(&user?)?,
        };
        let would_change = lines::would_change(&path, |lines| self.edit(&wanted, lines))?;
        let what = if self.present { "key set" } else { "key removed" };
        Ok(if would_change { change(path.display(), what) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (wanted, user) = (self.wanted()?, super::user(&self.auth.user)?);
        edit_for(&user, 0o600, writer, &self.path(&user)?, |lines| self.edit(&wanted, lines)).map(|()| found)
    }
}

/// The user owns the home, and a link there would have root write wherever it leads.
pub fn path_in_home(user: &User, config: &Path) -> Result<PathBuf> {
    let path = user.dir.join(config);
    let mut in_home = path.ancestors().take_while(|above| above.starts_with(&user.dir) && *above != user.dir);
    match in_home.find(|above| above.is_symlink()) {
        Some(link) => {
            Err(Failure::Failed(format!("{} is a link: give its target as config", link.display())))
        }
        None => Ok(path),
    }
}

/// Edits a file that, if it is new, is the user's and has `mode`.
pub fn edit_for(
    user: &User,
    mode: u32,
    writer: &WriteAccess,
    path: &Path,
    edit: impl FnOnce(&mut Vec<String>),
) -> Result<()> {
    let (uid, gid, _editing) = (user.uid.to_string(), user.gid.to_string(), lines::editing());
    let owned = |mode| Attributes { user: Some(&uid), group: Some(&gid), mode: Some(mode) };
    if path.starts_with(&user.dir) { owned(0o700) } else { Attributes::default() }.make_parent(path, true)?;
    let Some(text) = lines::edited(path, edit)? else { return Ok(()) };
    let old = look(path)?.filter(|old| old.is_file());
    let attributes = if old.is_some() { Attributes::default() } else { owned(mode) };
    writer.write(path, text.as_bytes(), attributes.access(old.as_ref())?)
}
