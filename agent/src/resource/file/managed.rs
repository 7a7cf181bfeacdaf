//! `file.managed` and `file.serialize`.

use std::{
    borrow::Cow,
    fs::{self, Metadata},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use saltern_model::{
    Changes,
    action::{Mode, Text, file::Managed, normal_path, system::Cmd},
};

use super::{
    absolute,
    attributes::Attributes,
    batch::{MAX_BYTES, NewFile},
    delete, diff, expect_parent, free_name, look, resolve,
};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
    process::capture_unless,
    resource::{Resource, Setting, cmd, source::Source},
};

pub struct ManagedFile<'a> {
    file: Managed,
    setting: Setting<'a>,
    /// Given by `file.recurse`, in place of the state's own content.
    body: Option<&'a [u8]>,
}

struct Survey<'a> {
    path: PathBuf,
    /// The regular file that is there.
    old: Option<Metadata>,
    /// What to write, if anything.
    body: Option<Cow<'a, [u8]>>,
    changes: Changes,
}

impl<'a> ManagedFile<'a> {
    pub fn new(mut file: Managed, setting: Setting<'a>, body: Option<&'a [u8]>) -> Self {
        // A built-in file is wholly saltern's, so what its state leaves unsaid is repaired too.
        if setting.state.origin.builtin && file.has_content && file.replace {
            file.follow_symlinks.get_or_insert(false);
            file.mode.get_or_insert(Mode(0o644));
            file.user.get_or_insert_with(|| Text(geteuid().to_string()));
        }
        Self { file, setting, body }
    }

    fn attributes(&self) -> Attributes<'_> {
        Attributes::new(&self.file.user, &self.file.group, self.file.mode)
    }

    fn survey(&self) -> Result<Survey<'a>> {
        let file = &self.file;
        let name = absolute(&file.name)?;
        let (mut path, mut found) = (name.to_owned(), look(name)?);
        if found.as_ref().is_some_and(Metadata::is_symlink) && file.follow_symlinks.unwrap_or(true) {
            path = resolve(name)?;
            found = look(&path)?;
        }
        if found.as_ref().is_some_and(|found| !found.is_file() && !found.is_symlink()) {
            let remedy =
                if path == name { "move it away" } else { "add follow_symlinks: False to replace the link" };
            return Err(Failure::Failed(format!("{} is not a regular file: {remedy}", path.display())));
        }
        let old = found.clone().filter(Metadata::is_file);
        let mut survey = Survey { path, old, body: None, changes: Changes::new() };
        let is_kept_link = found.is_some() && survey.old.is_none() && !(file.replace && file.has_content);
        if is_kept_link || found.is_none() && !file.create {
            return Ok(survey);
        }
        if survey.old.is_none() {
            // `file.recurse` makes its own directories.
            expect_parent(&survey.path, file.makedirs || self.body.is_some(), self.setting)?;
            let what = if found.is_some() { "New file, in place of a link" } else { "New file" };
            survey.changes.insert("diff".into(), what.into());
            survey.body = Some(self.wanted(None)?.unwrap_or_default());
        } else if file.replace && file.has_content {
            let old = fs::read(&survey.path).context(format_args!("read {}", survey.path.display()))?;
            survey.body = self.wanted(Some(&old))?.filter(|new| **new != *old);
            if let Some(new) = survey.body.take_if(|_| file.merge_if_exists) {
                let format = file.serializer.as_deref().unwrap_or("yaml");
                let merged = saltern_states::merge_serialized(format, &file.serializer_opts, &old, &new);
                survey.body =
                    merged.context(format_args!("merge into {}", survey.path.display()))?.map(Cow::Owned);
            }
            if let Some(new) = &survey.body {
                let modes = file.mode.map(|mode| mode.0).into_iter().chain(found.map(|found| found.mode()));
                let shown =
                    diff::show(&old, new, modes.reduce(|a, b| a & b), file.show_changes, self.setting);
                survey.changes.insert("diff".into(), shown.into());
            }
        }
        survey.changes.extend(self.attributes().differences(survey.old.as_ref()));
        Ok(survey)
    }

    fn wanted(&self, old: Option<&[u8]>) -> Result<Option<Cow<'a, [u8]>>> {
        let Managed { source, source_hash, source_hash_name, skip_verify, .. } = &self.file;
        let source = Source {
            places: source.as_deref(),
            hash: source_hash.as_deref(),
            hash_name: source_hash_name.as_deref(),
            skip_verify: *skip_verify,
            ..Source::default()
        };
        match self.body {
            Some(body) => Ok(Some(Cow::Borrowed(body))),
            None if old.is_some_and(|old| source.vouches_for(old)) => Ok(None),
            None => source.read(self.setting.state),
        }
    }

    /// Lets `check_cmd` judge a draft, so that a refused file never replaces a good one.
    fn check(&self, body: &[u8]) -> Result<()> {
        for check in self.file.check_cmd.iter() {
            let folder = self.file.tmp_dir.clone().unwrap_or_else(std::env::temp_dir);
            let mut draft = tempfile::Builder::new()
                .suffix(&self.file.tmp_ext)
                .tempfile_in(folder)
                .context("write a draft")?;
            draft.write_all(body).context("write a draft")?;
            let text = format!(r#"{} "$1""#, check.trim_end());
            let mut command = cmd::command(&text, &Cmd::default(), &self.setting.shared.tools)?;
            let cancellation = &self.setting.shared.cancellation;
            let output = capture_unless(
                command.args([Path::new("check_cmd"), draft.path()]),
                None,
                None,
                cancellation,
            )?;
            cancellation.check()?;
            if output.code != 0 {
                return Err(Failure::Failed(format!(
                    "check_cmd refused the new content with {}",
                    output.complaint()
                )));
            }
        }
        Ok(())
    }
}

/// Away from the file, where nothing that reads its whole directory finds the copy.
fn back_up(path: &Path, host: &Host, writer: &WriteAccess) -> Result<()> {
    let copy = host.state_dir.join("file_backup").join(normal_path(path).strip_prefix("/").unwrap_or(path));
    Attributes { mode: Some(0o700), ..Attributes::default() }.make_parent(&copy, true)?;
    let old = fs::read(path).context(format_args!("read {}", path.display()))?;
    writer.write(&free_name(&copy), &old, Access::mode(0o600))
}

impl Resource for ManagedFile<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(self.survey()?.changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, _: Changes) -> Result<Changes> {
        let (survey, attributes) = (self.survey()?, self.attributes());
        if let Some(body) = &survey.body {
            let access = attributes.access(survey.old.as_ref())?;
            self.check(body)?;
            attributes
                .of_parents(self.file.dir_mode, self.setting)
                .make_parent(&survey.path, self.file.makedirs)?;
            if survey.old.is_some() && self.file.backup.0.is_some() {
                back_up(&survey.path, host, writer)?;
            }
            self.setting.shared.batch.write(writer, &survey.path, body, access)?;
        } else {
            attributes.enforce(&survey.path)?;
        }
        Ok(survey.changes)
    }

    fn new_file(&self) -> Option<NewFile> {
        let Survey { path, old, body, .. } = self.survey().ok()?;
        let bytes = body.filter(|body| body.len() <= MAX_BYTES)?.into_owned();
        Some(NewFile { path, bytes, access: self.attributes().access(old.as_ref()).ok()? })
    }

    /// A file whose content was left to others stays, as does a directory that took its place.
    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let path = absolute(&self.file.name)?;
        let is_ours =
            self.file.has_content && self.file.replace && look(path)?.is_some_and(|found| !found.is_dir());
        if is_ours { delete(path) } else { Ok(Changes::new()) }
    }
}
