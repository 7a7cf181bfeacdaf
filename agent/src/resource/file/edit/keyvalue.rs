//! `file.keyvalue`.

use saltern_model::{State, action::file::Keyvalue};

use super::{Edit, IfMissing, Target, by_lines};
use crate::{
    error::{Failure, Result},
    resource::file::lines::one_line,
};

impl Edit for Keyvalue {
    fn target(&self) -> Target<'_> {
        let if_missing = IfMissing::given(self.create_if_missing, self.ignore_if_missing);
        Target { if_missing, ..Target::new(&self.name, self.show_changes) }
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        let pairs = match (&self.key, &self.value, &self.key_values.0[..]) {
            (Some(key), Some(value), []) => vec![(key.to_string(), value.to_string())],
            (None, None, pairs @ [_, ..]) => pairs.to_vec(),
            _ => {
                return Err(Failure::Failed(
                    "file.keyvalue needs either key and value, or key_values".into(),
                ));
            }
        };
        by_lines(old, |lines| {
            let mut lacking = Vec::new();
            for (key, value) in &pairs {
                let wanted =
                    format!("{}{}{}", one_line("a key", key)?, self.separator, one_line("a value", value)?);
                if !set(self, lines, key, value, &wanted) {
                    lacking.push(wanted);
                }
            }
            if self.append_if_not_found || (self.create_if_missing && old.is_empty()) {
                lines.extend(lacking);
            } else if self.prepend_if_not_found {
                lines.splice(..0, lacking);
            }
            Ok(())
        })
    }
}

/// Sets the key in its first `count` lines, and drops it from any others. False if no line has it.
fn set(how: &Keyvalue, lines: &mut Vec<String>, key: &str, value: &str, wanted: &str) -> bool {
    let same = |a: &str, b: &str, any_case| {
        a.trim() == b.trim() || (any_case && a.trim().eq_ignore_ascii_case(b.trim()))
    };
    let marks: Vec<char> = how.uncomment.iter().flat_map(|marks| marks.chars()).collect();
    let mut seen = 0;
    lines.retain_mut(|line| {
        let bare = line.trim_start().trim_start_matches(&marks[..]);
        let is_comment = bare.len() < line.trim_start().len();
        let pair = bare.trim_start().split_once(&how.separator);
        let Some((_, found)) = pair.filter(|(found, _)| same(found, key, how.key_ignore_case)) else {
            return true;
        };
        seen += 1;
        if how.count >= 0 && seen > how.count {
            return is_comment;
        }
        if is_comment || !same(found, value, how.value_ignore_case) {
            *line = wanted.into();
        }
        true
    });
    seen > 0
}
