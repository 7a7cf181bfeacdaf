//! `file.replace`, with Python's flags and replacement syntax.

use std::collections::BTreeSet;

use fancy_regex::{Captures, Regex};
use saltern_model::{State, action::file::Replace};

use super::{Edit, IfMissing, Target, finds, regex};
use crate::error::{Context, Failure, Result};

/// Each flag's name, number and letter.
const FLAGS: [(&str, u32, char); 5] = [
    ("IGNORECASE", 2, 'i'),
    ("MULTILINE", 8, 'm'),
    ("DOTALL", 16, 's'),
    ("UNICODE", 32, 'u'),
    ("VERBOSE", 64, 'x'),
];

impl Edit for Replace {
    fn target(&self) -> Target<'_> {
        Target {
            if_missing: IfMissing::given(false, self.ignore_if_missing),
            backup: self.backup.0.as_deref(),
            ..Target::new(&self.name, self.show_changes)
        }
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        if self.append_if_not_found && self.prepend_if_not_found {
            return Err(Failure::Failed("give append_if_not_found or prepend_if_not_found, not both".into()));
        }
        let pattern = regex(&format!("{}{}", flags(self)?, self.pattern))?;
        if finds(&pattern, old)? {
            let pieces = match self.backslash_literal {
                true => vec![Piece::Text(self.repl.to_string())],
                false => pieces(&self.repl, &pattern)?,
            };
            let expand = |groups: &Captures<str>| -> String {
                let texts = pieces.iter().map(|piece| match piece {
                    Piece::Text(text) => text.as_str(),
                    Piece::Group(number) => groups.get(*number).map_or("", |group| group.as_str()),
                });
                texts.collect()
            };
            return Ok(pattern.try_replacen(old, self.count, expand).context("match the pattern")?.into());
        }
        let content = self.not_found_content.as_ref().unwrap_or(&self.repl);
        let is_there = format!("\n{}\n", old.replace("\r\n", "\n")).contains(&format!("\n{content}\n"));
        Ok(if is_there {
            old.into()
        } else if self.append_if_not_found {
            format!("{old}{}{content}\n", if old.is_empty() || old.ends_with('\n') { "" } else { "\n" })
        } else if self.prepend_if_not_found {
            format!("{content}\n{old}")
        } else {
            old.into()
        })
    }
}

/// The flags as a group to put before the pattern.
fn flags(replace: &Replace) -> Result<String> {
    let mut letters = BTreeSet::new();
    for flag in replace.flags.iter() {
        let named = FLAGS.iter().find(|(name, _, letter)| {
            flag.eq_ignore_ascii_case(name) || flag.eq_ignore_ascii_case(&letter.to_string())
        });
        let bits = flag.parse().ok().or(named.map(|(_, bit, _)| *bit)).ok_or_else(|| {
            Failure::Failed(format!("flags may hold {}", FLAGS.map(|(name, ..)| name).join(", ")))
        })?;
        letters.extend(FLAGS.iter().filter(|(_, bit, _)| bits & bit != 0).map(|(.., letter)| *letter));
    }
    Ok(if letters.is_empty() { String::new() } else { format!("(?{})", String::from_iter(letters)) })
}

enum Piece {
    Text(String),
    Group(usize),
}

/// Splits a replacement at its escapes: `\1`, `\g<name>`, `\n` and the like.
fn pieces(mut repl: &str, pattern: &Regex) -> Result<Vec<Piece>> {
    let group = |name: &str| {
        let number =
            name.parse().ok().or_else(|| pattern.capture_names().position(|other| other == Some(name)));
        let number = number.filter(|number| *number < pattern.captures_len());
        number.map(Piece::Group).ok_or(Failure::Failed("repl names a group that the pattern lacks".into()))
    };
    let mut pieces = Vec::new();
    while let Some((text, rest)) = repl.split_once('\\') {
        let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let named = rest.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
        let escapes = [('n', "\n"), ('r', "\r"), ('t', "\t"), ('\\', "\\")];
        let escaped = escapes.iter().find_map(|(letter, text)| Some((*text, rest.strip_prefix(*letter)?)));
        let (piece, rest) = match named.or((digits > 0).then(|| rest.split_at(digits))) {
            Some((name, rest)) => (group(name)?, rest),
            None => escaped
                .map_or((Piece::Text("\\".into()), rest), |(text, rest)| (Piece::Text(text.into()), rest)),
        };
        pieces.extend([Piece::Text(text.into()), piece]);
        repl = rest;
    }
    pieces.push(Piece::Text(repl.into()));
    Ok(pieces)
}
