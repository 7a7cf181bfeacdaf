//! `file.line`.

use saltern_model::{
    State,
    action::file::{Line, LineMode, Location},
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
            // As in Salt, an empty pattern counts as none, and the first line that matches is the one meant.
            let [given, before, after] = [&self.r#match, &self.before, &self.after]
                .map(|it| it.as_deref().filter(|it| !it.is_empty()));
            let is_anchored = self.before.is_some() || self.after.is_some();
            let pattern =
                given.or(self.content.as_deref().filter(|content| !content.is_empty() && !is_anchored));
            let first =
                pattern.map(|pattern| find(pattern, lines)).transpose()?.and_then(|all| all.first().copied());
            if self.mode == LineMode::Delete {
                if let Some(unwanted) = first.map(|number| lines[number].clone()) {
                    lines.retain(|line| *line != unwanted);
                }
                return Ok(());
            }
            let content = self.content.as_ref().ok_or_else(|| needs("content"))?.trim_end_matches('\n');
            let like = |model: Option<&String>| match model.filter(|_| self.indent && !content.is_empty()) {
                Some(model) => {
                    format!("{}{}", &model[..model.len() - model.trim_start().len()], content.trim_start())
                }
                None => content.to_owned(),
            };
            if self.mode == LineMode::Replace {
                first.into_iter().for_each(|number| lines[number] = like(lines.get(number)));
                return Ok(());
            }

            let is_at = |number: Option<usize>| {
                number.and_then(|number| lines.get(number)).is_some_and(|line| line.trim() == content.trim())
            };
            let only = |anchor: Option<&str>| anchor.map(|anchor| only(anchor, lines)).transpose();
            let location = self.location.filter(|_| self.mode == LineMode::Insert);
            // The lines to give way, if the content is not in place, and the line to indent like.
            let (range, model) = match (location, only(after)?, only(before)?) {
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
                    let model =
                        if self.mode == LineMode::Ensure { before.checked_sub(1) } else { Some(before) };
                    ((!is_at(before.checked_sub(1))).then_some(before..before), model)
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

/// The lines that match a regular expression, or hold its text.
fn find(pattern: &str, lines: &[String]) -> Result<Vec<usize>> {
    // Salt's lines keep their ends, which text from a YAML block has too.
    let ended: Vec<_> = lines.iter().map(|line| format!("{line}\n")).collect();
    let matches = regex(pattern).map_or(Ok(Vec::new()), |regex| matching(&regex, lines))?;
    Ok((0..lines.len())
        .filter(|number| matches.contains(number) || ended[*number].contains(pattern))
        .collect())
}

fn only(anchor: &str, lines: &[String]) -> Result<usize> {
    match find(anchor, lines)?[..] {
        [number] => Ok(number),
        ref found => {
            Err(Failure::Failed(format!("before and after must match one line each, not {}", found.len())))
        }
    }
}
