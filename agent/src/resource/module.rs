//! `module.run` and `module.wait`.

use std::path::Path;

use saltern_model::{
    Changes,
    action::{
        Mode,
        module::{Call, Calls, Function},
        system::Cmd,
        unit_name,
    },
};

use super::{
    Resource, Setting, cmd,
    file::{absolute, attributes::Attributes, delete},
    pkg::manager::Manager,
    source::Source,
};
use crate::{
    error::{Context, Result},
    host::{Host, WriteAccess},
    sync::lock,
};

pub struct Functions<'a> {
    pub calls: Calls,
    pub setting: Setting<'a>,
    /// False for a `module.wait` that nothing triggered.
    pub is_due: bool,
}

impl Functions<'_> {
    fn call(
        &self,
        Call { function, arguments, .. }: &Call,
        host: &Host,
        writer: &WriteAccess,
    ) -> Result<Changes> {
        let (shared, given) =
            (self.setting.shared, |place: usize| arguments.get(place).and_then(Option::as_ref));
        let first = given(0).map_or("", |text| text);
        match function {
            Function::Systemctl(verb) => {
                let unit = unit_name(first);
                shared.systemd.refresh(&shared.systemd.status(&unit)?)?;
                shared.systemd.control(&[verb], &unit)?;
            }
            Function::DaemonReload => drop(shared.tools.run("systemctl", ["daemon-reload"])?),
            Function::RefreshPackages => {
                let mut is_refreshed = lock(&shared.packages);
                Manager::find(&shared.tools)?.refresh()?;
                *is_refreshed = true;
            }
            Function::MakeDirectory => {
                let mode = given(3).map(|mode| serde_json::from_value::<Mode>(mode.0.as_str().into()));
                let attributes =
                    Attributes::new(&arguments[1], &arguments[2], mode.transpose().context("read mode")?);
                attributes.make_dirs(absolute(Path::new(first))?)?;
            }
            Function::Remove => drop(delete(absolute(Path::new(first))?)?),
            Function::CheckHash => {
                let hash = Some(given(1).map_or("none", |hash| hash));
                Source { places: Some(&[first.into()]), hash, ..Source::default() }.open()?;
            }
            Function::Command => {
                let cwd = given(1).map(|cwd| cwd.0.as_str().into());
                let cmd = Cmd { name: first.into(), cwd, runas: given(2).cloned(), ..Cmd::default() };
                let shell = cmd::Shell { cmd, setting: self.setting, is_script: false, is_due: true };
                return shell.apply(host, writer, Changes::new());
            }
            Function::Nothing => {}
        }
        Ok(Changes::new())
    }
}

impl Resource for Functions<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(self.calls.0.iter().filter(|_| self.is_due).map(|call| (call.name.into(), true.into())).collect())
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, mut found: Changes) -> Result<Changes> {
        for call in &self.calls.0 {
            found.extend(self.call(call, host, writer)?);
        }
        Ok(found)
    }

    fn note(&self, _: &Host) -> Option<String> {
        (!self.is_due).then(|| "not run: nothing that it watches changed".into())
    }
}
