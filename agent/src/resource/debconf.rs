//! `debconf.set`: answers to the questions that Debian's packages ask.

use saltern_model::{Changes, MASK, action::settings::Debconf};

use super::{Resource, RunContext, file::lines::one_line, word::word};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    process::succeed,
    sync::lock,
};

pub struct Selections<'a>(pub Debconf, pub &'a RunContext);

impl Selections<'_> {
    /// Each question that has another answer, with its type and the answer that it should have.
    fn amiss(&self) -> Result<Vec<[&str; 3]>> {
        let mut amiss = Vec::new();
        for (question, selection) in &self.0.data {
            let given = one_line("a value", selection.value.as_deref().unwrap_or_default())?;
            let value = match word("a type", &selection.r#type)? {
                "boolean" if matches!(given, "" | "0" | "False" | "false") => "false",
                "boolean" => "true",
                _ => given,
            };
            let mut command = self.1.tools.command("debconf-communicate")?;
            let request = format!("get {}\n", word("a question", question)?);
            let reply = crate::process::capture(&mut command, Some(&request), None)?.stdout;
            if reply.strip_prefix('0').is_none_or(|has| has.trim() != value.trim()) {
                amiss.push([question, &selection.r#type, value]);
            }
        }
        Ok(amiss)
    }
}

impl Resource for Selections<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let _of_debconf = lock(&self.1.packages);
        let shown = |[question, kind, value]: [&str; 3]| {
            (question.into(), if kind == "password" { MASK } else { value }.into())
        };
        Ok(self.amiss()?.into_iter().map(shown).collect())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (package, _of_debconf) = (word("a package's name", &self.0.name)?, lock(&self.1.packages));
        let lines: String =
            self.amiss()?.iter().map(|fields| format!("{package} {}\n", fields.join(" "))).collect();
        succeed(&mut self.1.tools.command("debconf-set-selections")?, Some(&lines)).map(|_| found)
    }
}
