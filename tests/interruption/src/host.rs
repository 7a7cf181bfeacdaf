//! A host that is a folder, and the built-in plan as far as it can be applied to one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use saltern_agent::{home::Kept, preflight::Finding, process::Tools};
use saltern_model::{
    Expectation, Facts, Plan, State,
    action::unit_name,
    plan::{Content, RequisiteKind},
};
use saltern_setup::{Host as _, Operator, install::Service, paths};
use serde_json::json;

use crate::{agent, mark, master, was_given};

/// What these do lies in files, or goes through `systemctl`. All other states do nothing here.
const APPLIED: [&str; 5] = ["file", "pki", "bundle", "service", "systemd"];
const WANTED_AT_BOOT: &str = "/etc/systemd/system/multi-user.target.wants";

#[derive(Clone, Copy)]
pub struct Host {
    pub name: &'static str,
    number: u8,
}

impl saltern_setup::Host for Host {
    /// The same in every copy of the disks, as the paths in the executor's records must be.
    fn path(&self, path: &str) -> PathBuf {
        match path {
            paths::ADMIN_SOCKET => master::SOCKET.into(),
            _ => format!("/proc/self/cwd/disks/{}{path}", self.name).into(),
        }
    }

    fn facts(&self) -> Facts {
        let addresses = json!([{"cidr": format!("192.0.2.{}/24", self.number)}]);
        let facts = json!({
            "hostname": self.name,
            "machine_id": format!("{:032x}", self.number),
            "arch": "amd64",
            "interfaces": [{"name": "eth0", "mtu": 1500, "up": true, "addresses": addresses}],
        });
        serde_json::from_value(facts).expect("facts")
    }

    fn require_root(&self) -> saltern_setup::Result<()> {
        Ok(())
    }

    fn preflight(&self, _: &Expectation) -> Vec<Finding> {
        Vec::new()
    }

    fn install_binary(&self, _: &impl Operator) -> saltern_setup::Result<bool> {
        Ok(false)
    }

    /// The unit is installed and started as on any host. What it would run runs in this process.
    fn start(&self, service: Service, restart: bool) -> saltern_setup::Result<()> {
        if service == Service::Agent {
            mark("the node is enrolled");
        }
        service.start(self, restart)?;
        match service {
            Service::Master => _ = master::start()?,
            Service::Agent => agent::start(*self, was_given("master-survived")),
        }
        Ok(())
    }
}

impl Host {
    pub const FIRST: Self = Self { name: "first", number: 11 };
    pub const WORKER: Self = Self { name: "worker", number: 21 };

    /// If the power was off, starts the enabled units, with their files in whatever state they are.
    pub fn boot(self) -> Result<()> {
        let found = Tools::default().find("systemctl").unwrap_or_default();
        ensure!(found.ends_with("stand-ins/systemctl"), "this must not use the real {}", found.display());
        if fs::create_dir(self.path("/run")).is_ok() {
            for unit in fs::read_dir(self.path(WANTED_AT_BOOT))? {
                fs::write(self.path("/run").join(unit?.file_name()), "")?;
            }
        }
        Ok(())
    }

    /// The plan with its paths in this host's folder, and this process's user for every owner.
    pub fn confine(self, plan: &Plan) -> Plan {
        let own = fs::metadata("disks").expect("the disks");
        let inside = |text: &str| match text.starts_with('/') {
            true => self.path(text).display().to_string(),
            false => text.to_owned(),
        };
        let mut plan = plan.clone();
        for state in &mut plan.states {
            if !APPLIED.contains(&state.module.as_str()) {
                let State { id, requisites, origin, .. } = state.clone();
                *state = State {
                    requisites,
                    origin,
                    content: Content::None,
                    ..State::implied("test", "nop", &id)
                };
            }
            state.name = inside(&state.name);
            state.guards.creates.iter_mut().for_each(|path| *path = inside(path));
            for (key, value) in &mut state.args {
                *value = match (key.as_str(), value.as_str()) {
                    ("user", _) => own.uid().to_string().into(),
                    ("group", _) => own.gid().to_string().into(),
                    (_, Some(text)) => inside(text).into(),
                    (_, None) => continue,
                };
            }
        }
        plan
    }

    /// No restart is missing: each unit started after the last change to each file that it watches.
    pub fn check_units(self) -> Result<()> {
        let plan = self.confine(&self.agent_home().read::<Kept>()?.context("no plan is kept")?.plan);
        for service in plan.states.iter().filter(|state| state.function == "running") {
            let started = fs::metadata(self.path("/run").join(unit_name(&service.name)))?.modified()?;
            let watched = service.requisites.iter().filter(|it| it.kind == RequisiteKind::Watch);
            for file in watched.map(|it| Path::new(&plan.states[it.target].name)).filter(|it| it.is_file()) {
                let is_current = fs::metadata(file)?.modified()? <= started;
                ensure!(is_current, "{} was not restarted for {}", service.name, file.display());
            }
        }
        Ok(())
    }
}
