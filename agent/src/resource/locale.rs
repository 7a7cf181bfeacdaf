//! `locale.present` and `locale.system`.

use std::path::Path;

use saltern_model::Changes;

use super::{Resource, change, file::lines, word::word};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
};

const WANTED_LOCALES: &str = "/etc/locale.gen";

/// As `locale -a` spells it: `de_DE.UTF-8 UTF-8` is `de_DE.utf8`.
fn normal(locale: &str) -> String {
    let name = locale.split_whitespace().next().unwrap_or_default();
    match name.split_once('.') {
        Some((language, codeset)) => format!("{language}.{}", codeset.to_lowercase().replace('-', "")),
        None => name.into(),
    }
}

pub struct Generated<'a>(pub String, pub &'a Tools);

impl Generated<'_> {
    fn is_there(&self) -> Result<bool> {
        Ok(self.1.run("locale", ["-a"])?.lines().any(|found| normal(found) == normal(&self.0)))
    }
}

impl Resource for Generated<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(if self.is_there()? { Changes::new() } else { change("locale", self.0.as_str()) })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let Self(locale, tools) = self;
        let name = word("a locale's name", locale.split_whitespace().next().unwrap_or_default())?;
        let unknown = || {
            Failure::Failed(format!("this host cannot make {name}: check its name, and install the locales"))
        };
        if Path::new(WANTED_LOCALES).exists() {
            let supported = lines::read("/usr/share/i18n/SUPPORTED".as_ref())?.unwrap_or_default();
            let entry = supported.lines().find(|entry| normal(entry) == normal(name)).ok_or_else(unknown)?;
            let is_it = |line: &str| line.trim_matches(['#', ' ']) == entry;
            lines::edit(writer, WANTED_LOCALES.as_ref(), |lines| {
                lines::put(lines, is_it, Some(entry.into()))
            })?;
            tools.run("locale-gen", ["--keep-existing"])?;
        } else {
            let (language, codeset) = name.split_once('.').ok_or_else(unknown)?;
            tools.run("localedef", ["-i", language, "-f", codeset, name])?;
        }
        if self.is_there()? { Ok(found) } else { Err(unknown()) }
    }
}

pub struct SystemLocale(pub String);

impl SystemLocale {
    fn file() -> &'static Path {
        Path::new(if Path::new("/etc/debian_version").exists() {
            "/etc/default/locale"
        } else {
            "/etc/locale.conf"
        })
    }

    fn edit(&self, lines: &mut Vec<String>) {
        let set = lines.iter().rev().find_map(|line| line.strip_prefix("LANG="));
        if set.is_none_or(|set| set.trim_matches('"') != self.0) {
            lines::put(lines, |line| line.starts_with("LANG="), Some(format!("LANG={}", self.0)));
        }
    }
}

impl Resource for SystemLocale {
    fn observe(&self, _: &Host) -> Result<Changes> {
        if self.0.is_empty() || !self.0.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@".contains(c)) {
            return Err(Failure::Failed("name must be a locale, such as en_US.UTF-8".into()));
        }
        let would_change = lines::would_change(Self::file(), |lines| self.edit(lines))?;
        Ok(if would_change { change("locale", self.0.as_str()) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        lines::edit(writer, Self::file(), |lines| self.edit(lines)).map(|_| found)
    }
}
