//! `file.blockreplace`.

use saltern_model::{State, action::file::Blockreplace};

use super::{Edit, Target, by_lines, matching, regex, sourced};
use crate::error::{Failure, Result};

impl Edit for Blockreplace {
    fn target(&self) -> Target<'_> {
        Target { backup: self.backup.0.as_deref(), ..Target::new(&self.name, self.show_changes) }
    }

    fn edit(&self, old: &str, state: &State) -> Result<String> {
        let (start, end) = (&self.marker_start, &self.marker_end);
        let mut body =
            format!("{}{}", self.content, sourced(state, self.source.as_deref())?.unwrap_or_default());
        if start.is_empty() || end.is_empty() || body.contains(end) {
            return Err(Failure::Failed(
                "the markers must not be empty, nor marker_end be in the content".into(),
            ));
        }
        if self.append_newline.unwrap_or(!body.ends_with('\n')) {
            body.push('\n');
        }
        let closed_by =
            |closing: &str| format!("{body}{closing}").lines().map(str::to_owned).collect::<Vec<_>>();

        by_lines(old, |lines| {
            let mut from = 0;
            while let Some(opening) = (from..lines.len()).find(|&number| lines[number].contains(start)) {
                let (closing, column) = (opening + 1..lines.len())
                    .find_map(|number| Some((number, lines[number].find(end)?)))
                    .ok_or_else(|| {
                        Failure::Failed("the file has marker_start with no marker_end after it".into())
                    })?;
                let block = closed_by(&lines[closing][column..]);
                from = opening + 1 + block.len();
                lines.splice(opening + 1..=closing, block);
            }
            if from == 0 {
                let place = place(self, lines)?;
                lines.splice(place..place, [start.clone()].into_iter().chain(closed_by(end)));
            }
            Ok(())
        })
    }
}

/// Where a block goes in a file that has none.
fn place(block: &Blockreplace, lines: &[String]) -> Result<usize> {
    let first = |pattern| matching(&regex(pattern)?, lines).map(|numbers| numbers.first().copied());
    let place = match (&block.insert_before_match, &block.insert_after_match) {
        _ if block.prepend_if_not_found => Some(0),
        _ if block.append_if_not_found => Some(lines.len()),
        (Some(before), _) => first(before)?,
        (None, Some(after)) => first(after)?.map(|number| number + 1),
        (None, None) => None,
    };
    place.ok_or_else(|| Failure::Failed("the file has no marked block: add append_if_not_found: True".into()))
}
