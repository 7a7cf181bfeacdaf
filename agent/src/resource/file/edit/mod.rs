//! The states that change part of a file. Each is a function from its old text to its new.

mod append;
mod block;
pub mod comment;
pub mod ini;
mod keyvalue;
mod line;
mod replace;
#[cfg(test)]
mod tests;

use std::{os::unix::fs::MetadataExt, path::Path};

use fancy_regex::Regex;
use saltern_model::{Changes, State};

use super::{attributes::Attributes, diff, lines, look, resolve};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting},
};

pub trait Edit: Send + Sync {
    fn target(&self) -> Target<'_>;

    fn edit(&self, old: &str, state: &State) -> Result<String>;
}

/// The file, and how to treat it.
pub struct Target<'a> {
    path: &'a Path,
    if_missing: IfMissing,
    backup: Option<&'a str>,
    show_changes: bool,
    attributes: Attributes<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Fail,
    Ignore,
    Create { makedirs: bool },
}

impl<'a> Target<'a> {
    fn new(path: &'a Path, show_changes: bool) -> Self {
        Self {
            path,
            if_missing: IfMissing::Fail,
            backup: None,
            show_changes,
            attributes: Attributes::default(),
        }
    }
}

impl IfMissing {
    fn given(create: bool, ignore: bool) -> Self {
        match (create, ignore) {
            (true, _) => Self::Create { makedirs: false },
            (false, true) => Self::Ignore,
            (false, false) => Self::Fail,
        }
    }
}

pub struct Edited<'a, E>(pub E, pub Setting<'a>);

#[derive(Default)]
struct Survey {
    old: Option<String>,
    /// What to write, if anything.
    new: Option<String>,
    changes: Changes,
}

impl<E: Edit> Edited<'_, E> {
    fn survey(&self, target: &Target) -> Result<Survey> {
        let old = match (lines::read(target.path)?, target.if_missing) {
            (None, IfMissing::Ignore) => return Ok(Survey::default()),
            (None, IfMissing::Fail) => {
                return Err(Failure::Missing(format!("there is no {}", target.path.display())));
            }
            (old, _) => old,
        };
        let text = old.as_deref().unwrap_or("");
        let new = Some(self.0.edit(text, self.1.state)?).filter(|new| Some(new) != old.as_ref());
        let found = target.path.metadata().ok();
        let mut changes = target.attributes.differences(found.as_ref());
        if let Some(new) = &new {
            let mode = found.map(|found| found.mode());
            let shown = diff::show(text.as_bytes(), new.as_bytes(), mode, target.show_changes, self.1);
            changes.insert("diff".into(), shown.into());
        }
        Ok(Survey { old, new, changes })
    }
}

impl<E: Edit> Resource for Edited<'_, E> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(self.survey(&self.0.target())?.changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, _: Changes) -> Result<Changes> {
        let (target, _editing) = (self.0.target(), lines::editing());
        let (survey, path) = (self.survey(&target)?, resolve(target.path)?);
        let Some(new) = survey.new else {
            return target.attributes.enforce(&path).map(|()| survey.changes);
        };
        let found = look(&path)?;
        if let (Some(old), Some(suffix)) = (survey.old, target.backup) {
            let mut backup = path.clone().into_os_string();
            backup.push(suffix);
            writer.write(backup.as_ref(), old.as_bytes(), Attributes::default().access(found.as_ref())?)?;
        }
        Attributes::default()
            .make_parent(&path, target.if_missing == IfMissing::Create { makedirs: true })?;
        writer.write(&path, new.as_bytes(), target.attributes.access(found.as_ref())?)?;
        Ok(survey.changes)
    }
}

/// The text after `change` has worked on its lines, with the line ending that it had. If the lines
/// stay the same, so does every byte.
fn by_lines(old: &str, change: impl FnOnce(&mut Vec<String>) -> Result<()>) -> Result<String> {
    let ending =
        if old.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) { "\r\n" } else { "\n" };
    let mut lines = old.lines().map(str::to_owned).collect();
    change(&mut lines)?;
    if lines.iter().eq(old.lines()) {
        return Ok(old.into());
    }
    Ok(lines.iter().flat_map(|line| [line, ending]).collect())
}

/// Compiles a pattern written for Python, whose `\Z` is the very end.
fn regex(pattern: &str) -> Result<Regex> {
    let pattern: Vec<_> = pattern.split(r"\\").map(|part| part.replace(r"\Z", r"\z")).collect();
    Regex::new(&pattern.join(r"\\")).context("read the regular expression")
}

fn finds(regex: &Regex, text: &str) -> Result<bool> {
    regex.is_match(text).context("match the regular expression")
}

/// The numbers of the lines that match.
fn matching(regex: &Regex, lines: &[String]) -> Result<Vec<usize>> {
    let number = |(number, line): (usize, &String)| {
        finds(regex, line).map(|found| found.then_some(number)).transpose()
    };
    lines.iter().enumerate().filter_map(number).collect()
}

/// The text of a state's `source`, if it has one.
fn sourced(state: &State, places: Option<&[String]>) -> Result<Option<String>> {
    let bytes = crate::resource::source::content(state, places)?;
    bytes.map(|bytes| String::from_utf8(bytes.into()).context("read the source as text")).transpose()
}
