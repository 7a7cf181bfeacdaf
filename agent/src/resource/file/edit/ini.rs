//! `ini.*`. A file that changes is written in Salt's layout; one that need not is left as it is.

use saltern_model::{
    State,
    action::{Text, file::Ini},
};
use serde_json::Value;

use super::{Edit, IfMissing, Target};
use crate::{
    error::{Failure, Result},
    resource::file::lines::one_line,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    OptionsPresent,
    OptionsAbsent,
    SectionsPresent,
    SectionsAbsent,
}

pub struct IniFile(pub Ini, pub Goal);

#[derive(Clone, PartialEq)]
enum Line {
    Option(String, String),
    /// A comment, a blank, or what cannot be read.
    Other(String),
}

/// The first of a file's has no name, and holds what stands above any heading.
#[derive(Clone, PartialEq)]
struct Section {
    name: String,
    lines: Vec<Line>,
}

impl Edit for IniFile {
    fn target(&self) -> Target<'_> {
        let makes = matches!(self.1, Goal::OptionsPresent | Goal::SectionsPresent);
        Target { if_missing: IfMissing::given(makes, true), ..Target::new(&self.0.name, true) }
    }

    fn edit(&self, old: &str, _: &State) -> Result<String> {
        let found = read(old, self.separator());
        let mut sections = found.clone();
        match self.1 {
            Goal::OptionsPresent => self.set_options(&mut sections)?,
            Goal::OptionsAbsent => {
                for (name, options) in self.0.sections.as_object().into_iter().flatten() {
                    let (name, options) = if options.is_array() {
                        (&**name, names(options)?)
                    } else {
                        ("", vec![name.clone()])
                    };
                    for section in sections.iter_mut().filter(|section| section.name == name) {
                        section
                            .lines
                            .retain(|line| !matches!(line, Line::Option(key, _) if options.contains(key)));
                    }
                }
            }
            Goal::SectionsPresent => {
                names(&self.0.sections)?.iter().for_each(|name| _ = section(&mut sections, name))
            }
            Goal::SectionsAbsent => {
                let unwanted = names(&self.0.sections)?;
                sections.retain(|section| section.name.is_empty() || !unwanted.contains(&section.name));
            }
        }
        trim(&mut sections);
        Ok(if sections == found { old.into() } else { self.write(&sections) })
    }
}

impl IniFile {
    fn separator(&self) -> &str {
        Some(self.0.separator.trim()).filter(|sign| !sign.is_empty()).unwrap_or(" ")
    }

    fn set_options(&self, sections: &mut Vec<Section>) -> Result<()> {
        let wanted = match &self.0.sections {
            Value::Object(wanted) if !wanted.is_empty() => wanted,
            Value::Object(_) | Value::Null => return Ok(()),
            _ => return Err(Failure::Failed("sections is a map from sections to their options".into())),
        };
        if self.0.strict {
            sections.retain(|it| it.name.is_empty() || wanted.get(&it.name).is_some_and(Value::is_object));
            for Section { name, lines } in sections.iter_mut() {
                let own = wanted.get(name).and_then(Value::as_object).unwrap_or(wanted);
                lines.retain(|line| !matches!(line, Line::Option(key, _) if !own.contains_key(key)));
            }
        }
        for (name, value) in wanted {
            let Value::Object(options) = value else {
                self.set(section(sections, ""), name, value)?;
                continue;
            };
            let section = section(sections, one_line("a section's name", name)?);
            options.iter().try_for_each(|(key, value)| self.set(section, key, value))?;
        }
        Ok(())
    }

    /// A new option takes the place of a comment that spells it.
    fn set(&self, section: &mut Section, key: &str, value: &Value) -> Result<()> {
        let text = match value {
            Value::Null => "None".into(),
            value => {
                Text::of(value.clone())
                    .ok_or_else(|| Failure::Failed(format!("{key} must be text or a number")))?
                    .0
            }
        };
        let is_it = |line: &Line| matches!(line, Line::Option(found, _) if found == key);
        let spells_it = |line: &Line| match line {
            Line::Other(text) => text
                .strip_prefix('#')
                .and_then(|text| text.split_once(self.separator()))
                .is_some_and(|(found, _)| found.trim_matches(['#', ' ', '\t']) == key),
            Line::Option(..) => false,
        };
        let line = Line::Option(one_line("an option's name", key)?.into(), text.trim().into());
        match section.lines.iter().rposition(is_it).or_else(|| section.lines.iter().position(spells_it)) {
            Some(place) => section.lines[place] = line,
            None => section.lines.push(line),
        }
        Ok(())
    }

    fn write(&self, sections: &[Section]) -> String {
        let sign = self.separator();
        let sign = if self.0.no_spaces || sign == " " { sign.into() } else { format!(" {sign} ") };
        let mut text = String::new();
        for Section { name, lines } in sections {
            if !name.is_empty() {
                text += &format!("{}[{name}]\n", if text.is_empty() { "" } else { "\n" });
            }
            text.extend(lines.iter().map(|line| match line {
                Line::Option(key, value) => format!("{key}{sign}{value}\n"),
                Line::Other(line) => format!("{line}\n"),
            }));
        }
        text
    }
}

fn names(list: &Value) -> Result<Vec<String>> {
    let names = match list {
        Value::Null => Some(Vec::new()),
        Value::Object(map) => Some(map.keys().cloned().collect()),
        Value::Array(items) => items.iter().map(|item| Some(Text::of(item.clone())?.0)).collect(),
        _ => None,
    };
    names.ok_or_else(|| Failure::Failed("sections must give a list of names".into()))
}

fn section<'a>(sections: &'a mut Vec<Section>, name: &str) -> &'a mut Section {
    let place = sections.iter().rposition(|section| section.name == name).unwrap_or_else(|| {
        sections.push(Section { name: name.into(), lines: Vec::new() });
        sections.len() - 1
    });
    &mut sections[place]
}

fn read(text: &str, separator: &str) -> Vec<Section> {
    let (mut sections, mut current) = (Vec::new(), Section { name: String::new(), lines: Vec::new() });
    let mut margin = 0;
    for line in text.lines() {
        let (bare, indent) = (line.trim(), line.len() - line.trim_start().len());
        let heading =
            bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|it| !it.is_empty());
        match (heading, current.lines.last_mut(), bare.split_once(separator)) {
            (Some(name), ..) => {
                sections
                    .push(std::mem::replace(&mut current, Section { name: name.into(), lines: Vec::new() }));
            }
            (_, None, _) if bare.is_empty() => {}
            _ if bare.is_empty() || bare.starts_with(['#', ';']) => {
                current.lines.push(Line::Other(line.into()))
            }
            (_, Some(Line::Option(_, value)), _) if indent > margin => value.extend(["\n", line]),
            (.., Some((key, value))) => {
                margin = indent;
                current.lines.push(Line::Option(key.trim().into(), value.trim().into()));
            }
            _ => current.lines.push(Line::Other(line.into())),
        }
    }
    sections.push(current);
    trim(&mut sections);
    sections
}

/// Drops the blank lines at the end of each section.
fn trim(sections: &mut [Section]) {
    for Section { lines, .. } in sections {
        while lines.pop_if(|line| matches!(line, Line::Other(text) if text.trim().is_empty())).is_some() {}
    }
}
