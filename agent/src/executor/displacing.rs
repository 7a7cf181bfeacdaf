//! Finds what the host has of its own where a built-in state is about to put something for the first time.

use std::path::{Path, PathBuf};

use saltern_model::{
    Plan, State,
    action::{Action, Claim},
};

use super::{ledger::Ledger, run::Run};
use crate::{
    displaced::{self, Displaced, NO_HOME},
    error::Result,
    home::Home,
    process::Tools,
    resource::Resource,
};

impl Run<'_> {
    pub(super) fn in_the_way(
        &self,
        state: &State,
        action: &Action,
        resource: &dyn Resource,
    ) -> Vec<Displaced> {
        // Without the ledger, nothing tells saltern's own files from the host's.
        if !state.origin.builtin || self.ledger.has(state).unwrap_or(true) {
            return Vec::new();
        }
        let differs = || !resource.observe(self.host).is_ok_and(|changes| changes.is_empty());
        let is_named_for_saltern = Path::new(&state.name).iter().any(|part| part == "saltern");
        let found: Vec<_> = match action {
            Action::UserPresent(user) => {
                let found = nix::unistd::User::from_name(&user.name).ok().flatten();
                let found = found.filter(|found| found.dir != Path::new(NO_HOME) && differs());
                return Vec::from_iter(found.map(|it| Displaced::Account {
                    name: it.name,
                    home: it.dir,
                    shell: it.shell,
                }));
            }
            Action::FileDirectory(_) if is_named_for_saltern => Vec::new(),
            Action::FileDirectory(directory) => Vec::from_iter(Displaced::directory(&directory.name)),
            Action::FileManaged(file) if !file.replace || !file.has_content => Vec::new(),
            // Links and etcd's data keep what they find aside by themselves.
            Action::FileSymlink(_) => Vec::new(),
            Action::EtcdData(data) => {
                let is_hosts = |path: &&Path| !path.join(crate::resource::etcd::MARKER).exists();
                Vec::from_iter(Some(Path::new(&data.name)).filter(is_hosts).and_then(Displaced::directory))
            }
            _ => paths(action).iter().flat_map(|path| Displaced::at(path)).collect(),
        };
        // A host may well have the very same CNI plugin. Any other file that is right already is saltern's.
        let may_be_same = matches!(action, Action::BundleInstalled(_)) && !is_named_for_saltern;
        if found.is_empty() || !(may_be_same || differs()) {
            return Vec::new();
        }
        // Another state had the path, in an earlier release.
        let held = held_paths(&self.ledger.states().unwrap_or_default());
        if paths(action).iter().any(|path| held.contains(path)) { Vec::new() } else { found }
    }
}

/// After a plan has been applied and pruned, gives back what was in the places that it no longer has.
pub fn give_back(plan: &Plan, home: &Home, tools: &Tools) -> Result<Vec<String>> {
    if displaced::list(home)?.is_empty() {
        return Ok(Vec::new());
    }
    let held = [held_paths(&Ledger::new(&home.0).states()?), held_paths(&plan.states)].concat();
    displaced::give_back(home, tools, |place| place.is_some_and(|place| !held.iter().any(|it| it == place)))
}

fn held_paths(states: &[State]) -> Vec<PathBuf> {
    states.iter().flat_map(Action::parse).flat_map(|action| paths(&action)).collect()
}

fn paths(action: &Action) -> Vec<PathBuf> {
    let path = |claim| if let Claim::Path(path) = claim { Some(path) } else { None };
    action.claims().into_iter().filter_map(path).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    };

    use serde_json::json;

    use super::*;
    use crate::{
        executor::Options,
        resource::fixture::{Build, Machine, plan, state},
    };

    fn file(machine: &Machine, name: &str, text: &str) -> State {
        state("file.managed", &machine.path(name), json!({})).holding(text).builtin()
    }

    fn home(machine: &Machine) -> Home {
        Home(machine.path("state").into())
    }

    fn prune(machine: &Machine, plan: &Plan) {
        assert!(machine.run(plan, false, Options { prune: true, ..Options::default() }, &|_| {}).succeeded());
    }

    fn converge(machine: &Machine, plan: &Plan) -> Vec<String> {
        prune(machine, plan);
        give_back(plan, &home(machine), &Tools::default()).unwrap()
    }

    #[test]
    fn the_hosts_file_is_named_kept_through_changes_and_given_back() {
        let machine = Machine::new();
        machine.write("conf", "the host's");
        let (first, before) = (plan([file(&machine, "conf", "one")]), machine.snapshot());
        assert!(machine.preview(&first).results[0].changes.contains_key("kept aside"));
        assert_eq!(machine.snapshot(), before);
        assert!(
            machine.apply(&first).results[0].changes["kept aside"]
                .to_string()
                .contains("conf.before-saltern")
        );

        machine.write("conf", "drift");
        assert!(converge(&machine, &plan([file(&machine, "conf", "two")])).is_empty());
        assert_eq!(converge(&machine, &plan([])).len(), 1);
        assert_eq!(machine.read("conf").unwrap(), "the host's");
        assert_eq!(
            [machine.read("conf.before-saltern"), machine.read("conf.before-saltern.2")],
            [None, None]
        );
    }

    #[test]
    fn a_kill_between_any_two_steps_loses_nothing() {
        for (has_moved, goes_on) in [(false, false), (false, true), (true, false), (true, true)] {
            let machine = Machine::new();
            machine.write("conf", "the host's");
            let found = Displaced::at(machine.path("conf").as_ref());
            match has_moved {
                true => displaced::keep_aside(&home(&machine), &found).unwrap(),
                false => home(&machine).write(&found).unwrap(),
            }
            if goes_on {
                converge(&machine, &plan([file(&machine, "conf", "ours")]));
            }
            // A reset is killed before it gives back, and again before it has noted that it did.
            prune(&machine, &plan([]));
            converge(&machine, &plan([]));
            home(&machine).write(&found).unwrap();
            converge(&machine, &plan([]));
            assert_eq!(machine.read("conf").unwrap(), "the host's");
        }
    }

    #[test]
    fn a_unit_comes_back_enabled_with_its_drop_ins_and_a_folder_with_its_mode() {
        let machine = Machine::new();
        machine.write("units/web.service", "the host's");
        machine.write("units/web.service.d/site.conf", "a drop-in");
        fs::create_dir(machine.path("units/boot.wants")).unwrap();
        let (units, link) = (machine.path("units"), machine.path("units/boot.wants/web.service"));
        symlink("../web.service", &link).unwrap();
        fs::set_permissions(&units, PermissionsExt::from_mode(0o750)).unwrap();
        let ours = plan([
            state("file.directory", &units, json!({"mode": "0755"})).builtin(),
            file(&machine, "units/web.service", "ours"),
            state("systemd.dropins", &machine.path("units/web.service.d"), json!({})).builtin(),
        ]);
        assert!(converge(&machine, &ours).is_empty());
        assert_eq!(machine.read("units/web.service.d/site.conf"), None);

        fs::remove_file(&link).unwrap();
        converge(&machine, &plan([]));
        assert_eq!(fs::read_to_string(link).unwrap(), "the host's");
        assert_eq!(machine.read("units/web.service.d/site.conf").unwrap(), "a drop-in");
        assert_eq!(fs::metadata(units).unwrap().mode() & 0o777, 0o750);
    }

    #[test]
    fn what_saltern_wrote_and_what_the_operators_states_replace_is_not_kept() {
        let machine = Machine::new();
        machine.write("agent.service", "# Managed by saltern.\nolder");
        machine.write("motd", "the host's");
        let mut operators = file(&machine, "motd", "new");
        operators.origin.builtin = false;
        converge(&machine, &plan([file(&machine, "agent.service", "newer"), operators]));
        assert_eq!(displaced::list(&home(&machine)).unwrap(), []);
    }
}
