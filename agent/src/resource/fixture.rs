//! A scratch machine for tests: a directory, with stand-ins for the system's programs.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    sync::Arc,
};

use saltern_model::{
    Plan, Report, State,
    plan::{Body, Content, Requisite, RequisiteKind},
    report::Progress,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{RunContext, file::walk};
use crate::{
    cancel::Cancellation,
    executor::{Options, run_with},
    host::{Host, NoMaster, Supplier, WriteAccess},
    process::Tools,
};

/// Keeps each unit's state in files beside itself, and logs every call.
const SYSTEMCTL: &str = r#"
echo "$*" >> calls
verb=$1
while [ $# -gt 0 ] && [ "$1" != -- ]; do shift; done
[ $# -gt 0 ] && shift
for unit; do
    case $verb in
    show)
        if [ -e "$unit.crashes" ]; then
            echo >> "$unit.crashes"
            printf 'ActiveState=activating\nSubState=auto-restart\nNRestarts=%s\n\n' "$(wc -l < "$unit.crashes")"
        elif [ -e "$unit.active" ]; then printf 'ActiveState=active\nLoadState=loaded\n\n'
        else printf 'ActiveState=inactive\nLoadState=loaded\nNeedDaemonReload=yes\n\n'
        fi ;;
    is-active)
        if [ -e "$unit.crashes" ]; then echo activating
        elif [ -e "$unit.active" ]; then echo active
        else echo inactive
        fi ;;
    is-enabled) if [ -e "$unit.enabled" ]; then echo enabled; else echo disabled; fi ;;
    start | restart) : > "$unit.active" ;;
    stop) rm "$unit.active" ;;
    enable) : > "$unit.enabled" ;;
    disable) rm "$unit.enabled" ;;
    esac
done
"#;

pub fn state(function: &str, name: &str, args: Value) -> State {
    let (module, function) = function.split_once('.').unwrap();
    let args = args.as_object().cloned().unwrap_or_default();
    State {
        id: name.into(),
        name: name.into(),
        module: module.into(),
        function: function.into(),
        args,
        ..State::default()
    }
}

pub trait Build {
    fn holding(self, text: &str) -> State;
    fn with(self, kind: RequisiteKind, target: usize) -> State;
    fn builtin(self) -> State;
}

impl Build for State {
    fn holding(self, text: &str) -> State {
        State { content: Content::File(Body(text.into())), ..self }
    }

    fn with(mut self, kind: RequisiteKind, target: usize) -> State {
        self.requisites.push(Requisite { kind, target });
        self
    }

    fn builtin(mut self) -> State {
        self.origin.builtin = true;
        self
    }
}

pub fn plan(states: impl IntoIterator<Item = State>) -> Plan {
    Plan { states: states.into_iter().collect(), ..Plan::default() }
}

pub struct Machine {
    directory: TempDir,
    pub supplier: Arc<dyn Supplier>,
    pub cancellation: Cancellation,
}

impl Machine {
    pub fn new() -> Self {
        let machine = Self {
            directory: TempDir::new().unwrap(),
            supplier: Arc::new(NoMaster),
            cancellation: Cancellation::root(),
        };
        machine.program("systemctl", SYSTEMCTL);
        machine.program("journalctl", "echo 'the last words'");
        machine
    }

    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// A shell script that runs in `bin`. A child process puts it in place: a file that this one
    /// has had open for writing may, for a moment, be open in another test's fork, and unable to run.
    pub fn program(&self, name: &str, script: &str) {
        self.write("bin/draft", format!("#!/bin/sh\ncd \"${{0%/*}}\"\n{script}\n"));
        let path = self.path(&format!("bin/{name}"));
        assert!(
            std::process::Command::new("cp")
                .args([&self.path("bin/draft"), &path])
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// How many calls of a stand-in began so.
    pub fn calls(&self, start: &str) -> usize {
        self.read("bin/calls").unwrap_or_default().lines().filter(|call| call.starts_with(start)).count()
    }

    /// Every path but the log of calls, with enough to tell whether it was written.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u64, u32, Vec<u8>)> {
        let paths =
            walk(self.directory.path()).unwrap().into_iter().filter(|(path, _)| !path.ends_with("bin/calls"));
        paths
            .map(|(path, found)| {
                (path.clone(), (found.ino(), found.mode(), fs::read(path).unwrap_or_default()))
            })
            .collect()
    }

    pub fn run(
        &self,
        plan: &Plan,
        is_preview: bool,
        options: Options,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Report {
        let host = Host { state_dir: self.path("state").into(), node: None, peers: Arc::default() };
        let writer = WriteAccess { supplier: self.supplier.clone() };
        let tools = Tools { directories: vec![self.path("bin").into()] };
        run_with(
            RunContext::new(plan, tools, self.cancellation.clone()),
            plan,
            &host,
            (!is_preview).then_some(&writer),
            &options,
            progress,
        )
    }

    pub fn apply(&self, plan: &Plan) -> Report {
        self.run(plan, false, Options::default(), &|_| {})
    }

    pub fn preview(&self, plan: &Plan) -> Report {
        self.run(plan, true, Options::default(), &|_| {})
    }
}
