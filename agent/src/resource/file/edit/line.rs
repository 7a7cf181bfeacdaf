//! `file.line`.

use saltern_model::{
    State,
    action::{
        Text,
        file::{Line, LineMode, Location},
    },
};

use super::{Attributes, Edit, IfMissing, Target, by_lines, matching, regex};
use crate::error::{Failure, Result};

impl Edit for Line {
    fn target(&self) -> Target<'_> {
        Target {
            if_missing: IfMissing::given(self.create, self.quiet),
            backup: self.backup.0.as_deref(),
            attributes: Attributes::new(&self.user, &self.group, self.file_mode),
            ..Target::new(&self.name, self.show_changes)
        }
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        let needs = |what: &str| Failure::Failed(format!("file.line needs {what}"));
        by_lines(old, |lines| {
            let pattern =
                self.r#match.as_ref().or(self.content.as_ref()).ok_or_else(|| needs("content or match"))?;
            if self.mode == LineMode::Delete {
                find(pattern, lines)?.into_iter().rev().for_each(|number| drop(lines.remove(number)));
                return Ok(());
            }
            let content = self.content.as_ref().ok_or_else(|| needs("content"))?.trim_end_matches('\n');
            let like = |model: Option<&String>| match model.filter(|_| self.indent) {
                Some(model) => {
                    format!("{}{}", &model[..model.len() - model.trim_start().len()], content.trim_start())
                }
                None => content.to_owned(),
            };
            if self.mode == LineMode::Replace {
                find(pattern, lines)?.into_iter().for_each(|number| lines[number] = like(lines.get(number)));
                return Ok(());
            }

            let is_at = |number: Option<usize>| {
                number.and_then(|number| lines.get(number)).is_some_and(|line| line.trim() == content.trim())
            };
            let only = |anchor: &Option<Text>| anchor.as_ref().map(|anchor| only(anchor, lines)).transpose();
            let location = self.location.filter(|_| self.mode == LineMode::Insert);
            // The lines to give way, if the content is not in place, and the line to indent like.
            let (range, model) = match (location, only(&self.after)?, only(&self.before)?) {
                (Some(Location::Start), ..) => ((!is_at(Some(0))).then_some(0..0), None),
                (Some(Location::End), ..) => {
                    let last = lines.len().checked_sub(1);
                    ((!is_at(last)).then_some(lines.len()..lines.len()), last)
                }
                (None, Some(after), Some(before)) if before <= after => {
                    return Err(needs("the line of `after` to come ahead of the line of `before`"));
                }
                (None, Some(after), Some(before)) if self.mode == LineMode::Ensure => {
                    if before > after + 2 {
                        return Err(needs("at most one line between `after` and `before`"));
                    }
                    ((!is_at(Some(after + 1))).then_some(after + 1..before), Some(after))
                }
                (None, _, Some(before)) => {
                    ((!is_at(before.checked_sub(1))).then_some(before..before), Some(before))
                }
                (None, Some(after), None) => {
                    ((!is_at(Some(after + 1))).then_some(after + 1..after + 1), Some(after))
                }
                (None, None, None) => return Err(needs("before or after, or with mode: insert a location")),
            };
            if let Some(range) = range {
                let line = like(model.map(|number| &lines[number]));
                lines.splice(range, [line]);
            }
            Ok(())
        })
    }
}

/// The lines that match a regular expression or, failing that, hold its text.
fn find(pattern: &str, lines: &[String]) -> Result<Vec<usize>> {
    let matches = regex(pattern).map_or(Ok(Vec::new()), |regex| matching(&regex, lines))?;
    Ok(if matches.is_empty() {
        (0..lines.len()).filter(|&n| lines[n].contains(pattern)).collect()
    } else {
        matches
    })
}

fn only(anchor: &str, lines: &[String]) -> Result<usize> {
    match find(anchor, lines)?[..] {
        [number] => Ok(number),
        ref found => {
            Err(Failure::Failed(format!("before and after must match one line each, not {}", found.len())))
        }
    }
}
