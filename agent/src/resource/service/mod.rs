//! `service.*`, through systemd.

mod bus;
pub mod crash_loop;
pub mod dropins;
mod journal;
pub mod systemd;

use std::{
    collections::BTreeSet,
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use saltern_model::{
    Changes,
    action::{system::Running, unit_name},
    report::Restart,
};

use self::systemd::{Status, Systemd};
use super::{Resource, Setting};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    wait::seconds,
};

/// What a state wants of a unit. `None` leaves that side of it alone.
#[derive(Default, Clone, Copy)]
pub struct Wanted {
    pub running: Option<bool>,
    pub enabled: Option<bool>,
    pub masked: Option<bool>,
}

pub struct Service<'a> {
    unit: String,
    wanted: Wanted,
    how: Running,
    setting: Setting<'a>,
}

impl<'a> Service<'a> {
    pub fn new(name: &str, wanted: Wanted, setting: Setting<'a>) -> Result<Self> {
        if name.is_empty() || !systemd::is_unit(name) {
            return Err(Failure::Failed(format!("{name:?} is not the name of a unit")));
        }
        Ok(Self { unit: unit_name(name), wanted, how: Running::default(), setting })
    }

    pub fn running(how: Running, setting: Setting<'a>) -> Result<Self> {
        let wanted = Wanted {
            running: Some(true),
            enabled: how.enable,
            masked: (how.unmask || how.unmask_runtime).then_some(false),
        };
        let service = Self::new(&how.name, wanted, setting)?;
        Ok(Self { how, ..service })
    }

    fn systemd(&self) -> &Systemd {
        &self.setting.shared.systemd
    }

    fn mask_step(&self, file_state: &str) -> Option<&'static str> {
        match self.wanted.masked? {
            true => (file_state != "masked").then_some("mask"),
            false => file_state.starts_with("masked").then_some("unmask"),
        }
    }

    /// A static or generated unit can be neither enabled nor disabled, so it is right either way.
    fn enable_step(&self, file_state: &str) -> Option<&'static str> {
        match self.wanted.enabled? {
            true => (!matches!(
                file_state,
                "enabled" | "static" | "alias" | "indirect" | "generated" | "transient"
            ))
            .then_some("enable"),
            false => (file_state == "enabled").then_some("disable"),
        }
    }

    fn run_step(&self) -> Result<Option<&'static str>> {
        let Some(running) = self.wanted.running else { return Ok(None) };
        let status = self.systemd().activity(&self.unit)?;
        Ok(match running {
            false => (!status.is_stopped()).then_some("stop"),
            true if status.is_starting()
                && !self.setting.triggered
                && self.systemd().recovers(&self.unit)? =>
            {
                None
            }
            true if !status.is_running() => Some("start"),
            true if !self.setting.triggered => None,
            true if self.how.reload && !self.how.full_restart => Some("reload"),
            true => Some("restart"),
        })
    }

    fn relink(&self) -> Result<()> {
        let (systemd, unit) = (self.systemd(), &self.unit);
        let mut file_state = systemd.file_state(unit)?;
        // A unit can be masked both for good and until the next boot.
        for _ in 0..2 {
            match self.mask_step(&file_state) {
                Some("unmask") if file_state == "masked-runtime" => {
                    systemd.relink(&["unmask", "--runtime"], unit)?
                }
                Some(verb) => systemd.relink(&[verb], unit)?,
                None => break,
            }
            file_state = systemd.file_state(unit)?;
        }
        if file_state.starts_with("masked")
            && [self.wanted.running, self.wanted.enabled].contains(&Some(true))
        {
            return Err(Failure::Failed(format!(
                "{unit} is masked: unmask it, or give service.running unmask: True"
            )));
        }
        self.enable_step(&file_state).map_or(Ok(()), |verb| systemd.relink(&[verb], unit))
    }

    fn launch(&self, step: &str, before: &Status) -> Result<()> {
        let (systemd, unit) = (self.systemd(), &self.unit);
        if step == "reload" {
            systemd
                .control(&["reload"], unit)
                .map_err(|why| systemd.failure(unit, &format!("did not reload: {why}")))?;
        } else {
            // A unit that is still starting has read the old files, so a change restarts it too.
            let verb = if self.setting.triggered { "restart" } else { "start" };
            systemd.launch(verb, unit, before, Duration::from_secs(self.how.timeout.into()))?;
        }
        if self.how.init_delay > 0.0 {
            self.setting.shared.cancellation.sleep(seconds(self.how.init_delay))?;
            if !systemd.status_since(unit, Instant::now(), &BTreeSet::new())?.is_running() {
                return Err(systemd.failure(unit, "did not stay running"));
            }
        }
        Ok(())
    }
}

/// The changes are systemctl's verbs, each with the unit.
impl Resource for Service<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let ask_of_file = || match (self.wanted.enabled, self.wanted.masked) {
            (None, None) => Ok(String::new()),
            _ => self.systemd().file_state(&self.unit),
        };
        let (run_step, file_state) = thread::scope(|scope| {
            let asking = scope.spawn(ask_of_file);
            (self.run_step(), asking.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let (run_step, file_state) = (run_step?, file_state?);
        let steps = [self.mask_step(&file_state), self.enable_step(&file_state), run_step];
        Ok(steps.into_iter().flatten().map(|verb| (verb.into(), self.unit.as_str().into())).collect())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let (systemd, unit) = (self.systemd(), &self.unit);
        if found.contains_key("stop") {
            systemd.control(&["stop"], unit)?;
        }
        let is_spared = self.setting.spare_gated && self.restart(&found).is_some_and(|restart| restart.gated);
        let step =
            ["start", "restart", "reload"].into_iter().find(|step| found.contains_key(*step) && !is_spared);
        // Asked before enabling, after which systemd says of every unit that it needs a reload.
        let status = step.map(|_| systemd.status(unit)).transpose()?;
        self.relink()?;
        if let (Some(step), Some(status)) = (step, status) {
            systemd.refresh(&status)?;
            self.launch(step, &status)?;
        }
        Ok(found)
    }

    fn remove(&self, host: &Host, writer: &WriteAccess) -> Result<Changes> {
        let undo = |wanted: Option<bool>| wanted.filter(|wanted| *wanted).map(|_| false);
        let Wanted { running, enabled, masked } = self.wanted;
        let wanted =
            Wanted { running: undo(running), enabled: undo(enabled).or(undo(running)), masked: undo(masked) };
        let opposite = Self::new(&self.unit, wanted, self.setting)?;
        let changes = opposite.apply(host, writer, opposite.observe(host)?)?;
        // Otherwise a unit that failed stays listed after its file has gone.
        self.systemd().control(&["reset-failed"], &self.unit).ok();
        Ok(changes)
    }

    fn restart(&self, changes: &Changes) -> Option<Restart> {
        changes
            .contains_key("restart")
            .then(|| Restart { unit: self.how.name.clone(), gated: self.how.gated })
    }
}
