//! `file.comment` and `file.uncomment`.

use saltern_model::{State, action::file::Comment};

use super::{Edit, IfMissing, Target, by_lines, finds, regex};
use crate::error::{Failure, Result};

pub struct CommentOut(pub Comment);
pub struct CommentIn(pub Comment);

impl Edit for CommentOut {
    fn target(&self) -> Target<'_> {
        target(&self.0)
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        toggle(&self.0, old, true)
    }
}

impl Edit for CommentIn {
    fn target(&self) -> Target<'_> {
        target(&self.0)
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        toggle(&self.0, old, false)
    }
}

fn target(comment: &Comment) -> Target<'_> {
    Target {
        if_missing: IfMissing::given(false, comment.ignore_missing),
        backup: comment.backup.0.as_deref(),
        ..Target::new(&comment.name, true)
    }
}

/// The pattern is matched from the start of a line, or of a comment's text.
fn toggle(comment: &Comment, old: &str, to_comment: bool) -> Result<String> {
    let (pattern, mark) = (regex(&format!("^(?:{})", comment.regex))?, comment.char.as_str());
    by_lines(old, |lines| {
        let mut is_found = comment.ignore_missing;
        for line in lines {
            let (indent, text) = line.split_at(line.len() - line.trim_start().len());
            let bare = text.trim_start_matches(mark);
            let uncommented = format!("{indent}{bare}");
            if finds(&pattern, &uncommented)? || text.starts_with(mark) && finds(&pattern, bare.trim_start())?
            {
                is_found = true;
                match (to_comment, text.starts_with(mark)) {
                    (true, false) => line.insert_str(0, mark),
                    (false, true) => *line = uncommented,
                    _ => {}
                }
            }
        }
        if is_found { Ok(()) } else { Err(Failure::Failed("no line matches regex, commented or not".into())) }
    })
}
