//! `file.append` and `file.prepend`.

use saltern_model::{
    State,
    action::{
        Text,
        file::{Append, Prepend},
    },
};

use super::{Edit, IfMissing, Target, by_lines, sourced};
use crate::error::Result;

impl Edit for Append {
    fn target(&self) -> Target<'_> {
        let if_missing = IfMissing::Create { makedirs: self.makedirs };
        Target { if_missing, ..Target::new(&self.name, self.show_changes) }
    }

    fn edit(&self, old: &str, state: &State) -> Result<String> {
        let chunks = chunks(&self.text, sourced(state, self.source.as_deref())?);
        by_lines(old, |lines| {
            let lacking = lacking(chunks, lines, self.ignore_whitespace);
            lines.extend(lacking);
            Ok(())
        })
    }
}

impl Edit for Prepend {
    fn target(&self) -> Target<'_> {
        let if_missing = IfMissing::Create { makedirs: self.makedirs };
        Target { if_missing, ..Target::new(&self.name, self.show_changes) }
    }

    fn edit(&self, old: &str, state: &State) -> Result<String> {
        let chunks = chunks(&self.text, sourced(state, self.source.as_deref())?);
        by_lines(old, |lines| {
            let lacking = match self.header {
                true => Some(chunks.concat()).filter(|header| !lines.starts_with(header)).unwrap_or_default(),
                false => lacking(chunks, lines, true),
            };
            lines.splice(..0, lacking);
            Ok(())
        })
    }
}

/// The lines of each piece of text.
fn chunks(text: &[Text], sourced: Option<String>) -> Vec<Vec<String>> {
    let texts = sourced.map_or_else(|| text.iter().map(Text::to_string).collect(), |text| vec![text]);
    texts.iter().map(|text| text.lines().map(str::to_owned).collect()).collect()
}

/// The lines of the chunks that are not, whole, among `lines`.
fn lacking(chunks: Vec<Vec<String>>, lines: &[String], ignore_whitespace: bool) -> Vec<String> {
    let plain = |lines: &[String]| -> Vec<String> {
        let plain =
            |line: &String| if ignore_whitespace { line.split_whitespace().collect() } else { line.clone() };
        lines.iter().map(plain).collect()
    };
    let has = plain(lines);
    let is_there =
        |chunk: &[String]| chunk.is_empty() || has.windows(chunk.len()).any(|window| window == chunk);
    chunks.into_iter().filter(|chunk| !is_there(&plain(chunk))).flatten().collect()
}
