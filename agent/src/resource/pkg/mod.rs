//! `pkg.installed`, `pkg.latest`, `pkg.held`, `pkg.removed` and `pkg.purged`.

mod keys;
pub mod manager;
pub mod repository;
pub mod uptodate;

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use saltern_model::{
    Changes,
    action::{Package, system::Pkg},
    plan::Content,
};
use serde_json::json;

use self::manager::{Installed, Manager};
use super::{Resource, RunContext, Setting, source::Source};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    sync::lock,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Installed,
    Latest,
    Removed,
    Purged,
    Unheld,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Install,
    Upgrade,
    Remove,
    Hold(bool),
}

pub struct Packages<'a> {
    how: Pkg,
    wanted: Vec<(Package, Goal)>,
    manager: Manager<'a>,
    shared: &'a RunContext,
    /// Those of `sources` that are in the state tree.
    files: &'a Content,
}

impl<'a> Packages<'a> {
    pub fn new(how: Pkg, goal: Goal, setting: Setting<'a>) -> Result<Self> {
        let named = || match &how.sources.0[..] {
            [] => vec![Package { name: how.name.clone(), version: how.version.clone().map(|text| text.0) }],
            sources => {
                sources.iter().map(|(name, _)| Package { name: name.clone(), version: None }).collect()
            }
        };
        // Anything else would be an option, a pattern or, with a last dash, a removal.
        let is_plain = |text: &str, more: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !text.ends_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        // Also where the package is there already, so that a preview shows what a new node would meet.
        if matches!(goal, Goal::Installed | Goal::Latest) {
            how.sources.0.iter().try_for_each(|(_, place)| Source::trusted(place).map(drop))?;
        }
        let mut wanted = Vec::new();
        for mut package in how.pkgs.clone().map_or_else(named, |pkgs| pkgs.0.into_iter().flatten().collect())
        {
            package.version.take_if(|version| version.is_empty());
            let is_latest = package.version.take_if(|version| version == "latest").is_some();
            let version = package.version.as_deref().unwrap_or("0").trim_end_matches('*');
            if !is_plain(&package.name, "+-._:") || !is_plain(version, "+-._:~^") {
                return Err(Failure::Failed(format!(
                    "{:?} must be a package's name, with at most a version such as 1.2-3 or 1.2*",
                    package.name
                )));
            }
            wanted.push((package, if is_latest && goal == Goal::Installed { Goal::Latest } else { goal }));
        }
        Ok(Self {
            how,
            wanted,
            manager: Manager::find(&setting.shared.tools)?,
            shared: setting.shared,
            files: &setting.state.content,
        })
    }

    fn step(&self, package: &Package, goal: Goal, found: &Installed) -> Result<Option<Step>> {
        let fits =
            |version: &str| package.version.as_deref().is_none_or(|wanted| is_version(version, wanted));
        Ok(match (goal, found.version.as_deref()) {
            (Goal::Removed | Goal::Purged, Some(version)) => fits(version).then_some(Step::Remove),
            (Goal::Removed | Goal::Purged, None) => {
                (goal == Goal::Purged && found.has_remains).then_some(Step::Remove)
            }
            (Goal::Unheld, _) => found.is_held.then_some(Step::Hold(false)),
            (_, None) => Some(Step::Install),
            (_, Some(version)) if !fits(version) && !self.is_allowed_update(package, version)? => {
                Some(Step::Install)
            }
            (Goal::Latest, Some(version))
                if self.manager.has_upgrade(&package.name, version, &self.how)? =>
            {
                Some(Step::Upgrade)
            }
            _ => self.how.hold.filter(|hold| *hold != found.is_held).map(Step::Hold),
        })
    }

    fn is_allowed_update(&self, package: &Package, version: &str) -> Result<bool> {
        let Some(least) = package.version.as_deref().filter(|_| self.how.allow_updates) else {
            return Ok(false);
        };
        let version =
            version.split_once(':').filter(|_| !least.contains(':')).map_or(version, |(_, rest)| rest);
        self.manager.is_later(version, least.trim_end_matches('*'))
    }

    /// The package as the manager is to be told of it: one from `sources` is a file in `directory`.
    fn fetch(&self, package: &Package, directory: &Path) -> Result<Package> {
        let Some((name, place)) = self.how.sources.0.iter().find(|(name, _)| *name == package.name) else {
            return Ok(package.clone());
        };
        let path = self.manager.file_in(directory, name);
        let written = match self.files {
            Content::Missing(reason) => return Err(Failure::Failed(reason.clone())),
            Content::Tree(files) if files.contains_key(name) => fs::write(&path, &files[name].0),
            _ => {
                let mut source = Source::trusted(place)?.open()?;
                File::create(&path).and_then(|mut file| io::copy(&mut source, &mut file)).map(drop)
            }
        };
        written.context(format_args!("write {path}"))?;
        Ok(Package { name: path, version: None })
    }

    fn steps(&self) -> Result<Vec<(&Package, Installed, Step)>> {
        let mut steps = Vec::new();
        for (package, goal) in &self.wanted {
            let found = self.manager.installed(&package.name)?;
            steps.extend(self.step(package, *goal, &found)?.map(|step| (package, found, step)));
        }
        Ok(steps)
    }

    /// Unless it was asked for, a refresh may fail: the package may be in a repository that answered.
    fn refresh(&self, is_refreshed: &mut bool) -> Result<()> {
        let is_fresh = self.how.cache_valid_time.is_some_and(|seconds| self.manager.is_fresher_than(seconds));
        if self.how.refresh.unwrap_or(!*is_refreshed) && !is_fresh {
            match self.manager.refresh() {
                Err(failure) if self.how.refresh.is_none() => {
                    tracing::warn!(%failure, "the package lists are stale")
                }
                refreshed => refreshed?,
            }
            *is_refreshed = true;
        }
        Ok(())
    }

    fn has_goal(&self, goal: Goal) -> bool {
        self.wanted.iter().any(|(_, other)| *other == goal)
    }

    fn carry_out(&self, steps: &[(&Package, Installed, Step)], is_refreshed: &mut bool) -> Result<()> {
        let those = |kind| {
            let those: Vec<_> = steps.iter().filter(|step| step.2 == kind).map(|step| step.0).collect();
            Some(those).filter(|those| !those.is_empty())
        };
        if let Some(packages) = those(Step::Install) {
            if !self.has_goal(Goal::Latest) {
                self.refresh(is_refreshed)?;
            }
            let directory = tempfile::tempdir().context("make a temporary directory")?;
            let fetched: Vec<_> = packages
                .iter()
                .map(|package| self.fetch(package, directory.path()))
                .collect::<Result<_>>()?;
            self.manager.install(&Vec::from_iter(&fetched), &self.how)?;
        }
        those(Step::Upgrade).map_or(Ok(()), |packages| self.manager.upgrade(&packages, &self.how))?;
        those(Step::Remove)
            .map_or(Ok(()), |packages| self.manager.remove(&packages, self.has_goal(Goal::Purged)))?;
        let may_hold = self.how.update_holds && self.how.hold.is_none();
        for (package, ..) in steps.iter().filter(|(_, found, _)| may_hold && found.is_held) {
            self.manager.hold(&package.name, true)?;
        }
        self.steps()?.into_iter().try_for_each(|(package, _, step)| match step {
            Step::Hold(hold) => self.manager.hold(&package.name, hold),
            _ => Err(Failure::Failed(format!(
                "the package manager succeeded, but {} is not as asked: if it is virtual, name a real package",
                package.name
            ))),
        })
    }
}

/// The epoch and the release may be left out, and a last `*` stands for any ending.
fn is_version(version: &str, wanted: &str) -> bool {
    let without_epoch = version.split_once(':').map_or(version, |(_, rest)| rest);
    [version, without_epoch].iter().any(|version| match wanted.strip_suffix('*') {
        Some(start) => version.starts_with(start),
        None => {
            *version == wanted || version.rsplit_once('-').is_some_and(|(upstream, _)| upstream == wanted)
        }
    })
}

impl Resource for Packages<'_> {
    fn prepare(&self, _: &WriteAccess) -> Result<()> {
        if self.has_goal(Goal::Latest) { self.refresh(&mut lock(&self.shared.packages)) } else { Ok(()) }
    }

    fn observe(&self, _: &Host) -> Result<Changes> {
        let entry = |(package, found, step): (&Package, Installed, Step)| {
            let new = match step {
                Step::Install => package.version.as_deref().unwrap_or("installed"),
                Step::Upgrade => "latest",
                Step::Remove => "",
                Step::Hold(true) => "held",
                Step::Hold(false) => "not held",
            };
            (package.name.clone(), json!({"old": found.version.unwrap_or_default(), "new": new}))
        };
        Ok(self.steps()?.into_iter().map(entry).collect())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        let mut is_refreshed = lock(&self.shared.packages);
        let steps = self.steps()?;
        let carried_out = self.carry_out(&steps, &mut is_refreshed);
        let mut changes = Changes::new();
        for (package, old, _) in steps {
            let new = self.manager.installed(&package.name)?;
            if new != old {
                let [old, new] = [old, new].map(|installed| installed.version.unwrap_or_default());
                changes.insert(package.name.clone(), json!({"old": old, "new": new}));
            }
        }
        match carried_out {
            Ok(()) => Ok(changes),
            Err(failure) if changes.is_empty() => Err(failure),
            Err(failure) => {
                Err(Failure::FailedAfter { reason: failure.to_string(), changes: changes.into() })
            }
        }
    }
}
