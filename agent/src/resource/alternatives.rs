//! `alternatives.*`: which of several programs a common name leads to.

use std::{fs, path::Path};

use saltern_model::{Changes, action::settings::Alternative};

use super::{Resource, change, word::word};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
};

#[derive(Clone, Copy)]
pub enum Goal {
    Installed,
    Removed,
    Chosen,
    Automatic,
}

pub struct Alternatives<'a>(pub Alternative, pub Goal, pub &'a Tools);

impl Alternatives<'_> {
    /// The arguments of the call that is due, if one is.
    fn due(&self) -> Result<Option<Vec<&str>>> {
        let Self(Alternative { name, link, path, priority }, goal, tools) = self;
        // Debian's and Red Hat's programs word this alike.
        let shown = tools.ask("update-alternatives", ["--display", word("name", name)?])?.stdout;
        let listed = shown
            .lines()
            .find_map(|line| line.strip_prefix(&**path)?.strip_prefix(" - ")?.rsplit(' ').next());
        let is_chosen =
            fs::read_link(Path::new("/etc/alternatives").join(name)).is_ok_and(|it| it == Path::new(path));
        Ok(match goal {
            Goal::Installed => {
                (listed != Some(priority)).then(|| vec!["--install", link, name, path, priority])
            }
            Goal::Removed => listed.map(|_| vec!["--remove", name, path]),
            Goal::Chosen if listed.is_none() => {
                return Err(Failure::Missing(format!(
                    "{path} is no alternative for {name}: add an alternatives.install"
                )));
            }
            Goal::Chosen => (!is_chosen).then(|| vec!["--set", name, path]),
            Goal::Automatic => {
                let mode = shown.lines().next().and_then(|line| line.strip_prefix(&**name));
                (!mode.is_some_and(|mode| mode.contains("auto"))).then(|| vec!["--auto", name])
            }
        })
    }
}

impl Resource for Alternatives<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(self
            .due()?
            .map(|call| change(call[0].trim_start_matches('-'), call[1..].join(" ")))
            .unwrap_or_default())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        self.due()?.map(|call| self.2.run("update-alternatives", call)).transpose().map(|_| found)
    }
}
