//! `git.config_set` and `git.config_unset`.

use std::collections::BTreeSet;

use fancy_regex::Regex;
use saltern_model::{Changes, action::tools::GitConfig};

use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::{Tools, capture, succeed},
    resource::{Resource, cmd, word::word},
};

pub struct Config<'a> {
    pub config: GitConfig,
    pub present: bool,
    pub tools: &'a Tools,
}

impl Config<'_> {
    fn git(&self) -> Result<std::process::Command> {
        let mut command = cmd::tool_as(self.config.user.as_ref(), "git", self.tools)?;
        match &self.config.repo {
            _ if self.config.global => command.args(["config", "--global"]),
            Some(repo) if repo.is_dir() => command.arg("-C").arg(repo).args(["config", "--local"]),
            Some(repo) => return Err(Failure::Missing(format!("there is no repository {}", repo.display()))),
            None => return Err(Failure::Failed("give repo, or global: True".into())),
        };
        Ok(command)
    }

    /// What git prints for a query. It exits with 1 if nothing matches.
    fn ask(&self, query: &[&str]) -> Result<Vec<String>> {
        let output = capture(self.git()?.arg("--null").args(query), None, None)?;
        match output.code {
            0 | 1 => Ok(output.stdout.split_terminator('\0').map(String::from).collect()),
            _ => Err(Failure::Failed(format!("git config failed with {}", output.complaint()))),
        }
    }

    /// The arguments of each call that is due.
    fn due(&self) -> Result<Vec<Vec<String>>> {
        let GitConfig { name, value, multivar, value_regex, all, .. } = &self.config;
        let name = word("name", name)?;
        if self.present {
            let wanted: Vec<String> = match (value, multivar) {
                (Some(value), None) => vec![value.to_string()],
                (None, Some(values)) => values.iter().map(ToString::to_string).collect(),
                _ => return Err(Failure::Failed("give value or multivar, and not both".into())),
            };
            if self.ask(&["--get-all", name])? == wanted {
                return Ok(Vec::new());
            }
            let call = |(place, value)| {
                vec![if place == 0 { "--replace-all" } else { "--add" }.into(), name.into(), value]
            };
            return Ok(wanted.into_iter().enumerate().map(call).collect());
        }
        let pattern =
            Regex::new(&format!("(?i)^(?:{name})$")).context("read name as a regular expression")?;
        let query: Vec<_> = ["--get-regexp", "."].into_iter().chain(value_regex.as_deref()).collect();
        let found = self.ask(&query)?;
        let keys = found.iter().filter_map(|entry| entry.lines().next());
        let keys: Vec<_> = keys.filter(|key| pattern.is_match(*key).unwrap_or(false)).collect();
        let distinct = BTreeSet::from_iter(&keys);
        if distinct.len() < keys.len() && !all {
            return Err(Failure::Failed(format!(
                "{name} has several values: add all: True, or a value_regex"
            )));
        }
        let call = |key: &&str| {
            ["--unset-all", key].into_iter().chain(value_regex.as_deref()).map(String::from).collect()
        };
        Ok(distinct.into_iter().map(call).collect())
    }
}

impl Resource for Config<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let what = if self.present { "set" } else { "unset" };
        Ok(self.due()?.into_iter().map(|call| (call[1].clone(), what.into())).collect())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        self.due()?
            .iter()
            .try_for_each(|call| succeed(self.git()?.args(call), None).map(drop))
            .map(|()| found)
    }
}
