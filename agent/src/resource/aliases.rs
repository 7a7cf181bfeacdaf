//! `alias.present` and `alias.absent`: the mail system's aliases.

use saltern_model::{Changes, action::settings::Alias};

use super::{Resource, change, file::lines, word::word};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    process::Tools,
};

pub struct MailAlias<'a> {
    pub alias: Alias,
    pub present: bool,
    pub tools: &'a Tools,
}

impl MailAlias<'_> {
    fn target(&self) -> String {
        self.alias.target.iter().map(|target| &**target).collect::<Vec<_>>().join(", ")
    }

    fn edit(&self, lines: &mut Vec<String>) {
        let name = &self.alias.name;
        let is_it = |line: &String| line.split_once(':').is_some_and(|(found, _)| found.trim_end() == name);
        let start = lines.iter().position(is_it).unwrap_or(lines.len());
        let continued = lines.iter().skip(start + 1).take_while(|line| line.starts_with([' ', '\t'])).count();
        let end = lines.len().min(start + 1 + continued);
        let wanted = format!("{name}: {}", self.target());
        let bare = |text: &str| text.split_whitespace().collect::<String>();
        if !self.present || bare(&lines[start..end].concat()) != bare(&wanted) {
            lines.splice(start..end, self.present.then_some(wanted));
        }
    }
}

impl Resource for MailAlias<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        word("an alias", &self.alias.name)?;
        lines::one_line("target", &self.target())?;
        let would_change = lines::would_change(&self.alias.config, |lines| self.edit(lines))?;
        Ok(if would_change { change("alias", self.alias.name.as_str()) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        lines::edit(writer, &self.alias.config, |lines| self.edit(lines))?;
        if self.tools.find("newaliases").is_some() {
            self.tools.run("newaliases", [""; 0])?;
        }
        Ok(found)
    }
}
