//! One run's dealings with systemd. Questions and reloads are shared among its states, since every
//! call of `systemctl` is a process and every reload holds up the whole manager.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use saltern_model::{Plan, State, action::unit_name};

use super::bus;
use crate::{
    error::{Failure, Result},
    process::{Tools, capture},
    resource::early::FRESH,
    sync::lock,
    wait::PollDelay,
};

const PROPERTIES: &[&str] = &[
    "LoadState",
    "ActiveState",
    "SubState",
    "Result",
    "Job",
    "NRestarts",
    "NeedDaemonReload",
    "FragmentPath",
    "InactiveExitTimestampMonotonic",
];
const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/usr/local/lib/systemd/system",
];

/// A unit that has failed to start this often is not waited for, though systemd goes on trying.
const FAILED_STARTS: u32 = 3;

/// How long `systemctl` waits for a start. The job goes on without it, and is then polled.
const FIRST_START: Duration = Duration::from_secs(5);

/// How long systemd gets to restart a unit that has exited, and how long the unit must then stay up.
const RECOVERY: Duration = Duration::from_secs(3);

/// What `systemctl show` says of a unit.
#[derive(Debug, Clone)]
pub struct Status(pub(super) String);

impl Status {
    pub fn get(&self, property: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(property)?.strip_prefix('=')).unwrap_or("")
    }

    pub fn is_running(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading" | "refreshing")
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.get("ActiveState"), "inactive" | "failed")
    }

    pub fn is_starting(&self) -> bool {
        self.get("ActiveState") == "activating"
    }

    /// When it last began to start, or "0".
    fn started(&self) -> &str {
        self.get("InactiveExitTimestampMonotonic")
    }

    fn has_job(&self) -> bool {
        !matches!(self.get("Job"), "" | "0")
    }

    pub fn restarts(&self) -> u32 {
        self.get("NRestarts").parse().unwrap_or(0)
    }
}

/// Answers by unit, each with the time at which it was asked for.
type Answers = Mutex<BTreeMap<String, (Instant, String)>>;

#[derive(Default)]
struct ReloadState {
    last_change: Option<Instant>,
    /// Since the last reload: a unit file changed.
    files_changed: bool,
    /// Since the last reload: a unit was enabled or disabled, which systemd wants a reload for,
    /// though no start depends on it.
    links_changed: bool,
    /// This run has reloaded, and since then has done nothing that could alter a unit.
    is_current: bool,
    /// Since the last reload: the files made for units that had none.
    new_files: BTreeSet<String>,
}

impl ReloadState {
    /// systemd reads a unit's first file by itself, when it is first asked about the unit.
    fn needs_reload(&self, status: &Status) -> bool {
        let is_loaded = status.get("LoadState") == "loaded";
        let is_newly_read = self.new_files.contains(status.get("FragmentPath")) && status.started() == "0";
        let is_suspect = !is_loaded || status.get("NeedDaemonReload") == "yes" && !is_newly_read;
        self.files_changed || is_suspect && !(self.is_current && self.new_files.is_empty())
    }
}

pub struct Systemd {
    tools: Tools,
    units: BTreeSet<String>,
    /// Those of them that built-in states keep running.
    own_units: BTreeSet<String>,
    /// Those of them that have no file yet.
    unwritten: Mutex<BTreeSet<String>>,
    statuses: Answers,
    activities: Answers,
    file_states: Answers,
    starting: Mutex<BTreeSet<String>>,
    reload_state: Mutex<ReloadState>,
    reloading: Mutex<()>,
}

impl Systemd {
    pub fn new(plan: &Plan, tools: Tools) -> Self {
        let services = plan.states.iter().filter(|state| state.module == "service");
        let own = services.clone().filter(|state| state.origin.builtin && state.function == "running");
        let own = own.filter(|state| state.args.get("enable") == Some(&true.into()));
        let own_units = own.map(|state| unit_name(&state.name)).collect();
        let units: BTreeSet<_> =
            services.map(|state| unit_name(&state.name)).filter(|unit| is_unit(unit)).collect();
        let has_file = |unit| {
            UNIT_DIRECTORIES
                .iter()
                .any(|directory| Path::new(directory).join(unit).symlink_metadata().is_ok())
        };
        Self {
            tools,
            unwritten: Mutex::new(units.iter().filter(|unit| !has_file(*unit)).cloned().collect()),
            units,
            own_units,
            statuses: Mutex::default(),
            activities: Mutex::default(),
            file_states: Mutex::default(),
            starting: Mutex::default(),
            reload_state: Mutex::default(),
            reloading: Mutex::default(),
        }
    }

    /// To be told of each state that has applied something.
    pub fn saw_change(&self, state: &State) {
        let mut reload_state = lock(&self.reload_state);
        reload_state.last_change = Some(Instant::now());
        let within =
            UNIT_DIRECTORIES.iter().find_map(|directory| Path::new(&state.name).strip_prefix(directory).ok());
        match within.and_then(Path::to_str) {
            Some(unit) if lock(&self.unwritten).remove(unit) => {
                _ = reload_state.new_files.insert(state.name.clone())
            }
            other => reload_state.files_changed |= other.is_some(),
        }
        reload_state.is_current &= !matches!(state.module.as_str(), "cmd" | "module" | "pkg" | "archive");
    }

    pub fn has_seen_change(&self) -> bool {
        lock(&self.reload_state).last_change.is_some()
    }

    pub fn status(&self, unit: &str) -> Result<Status> {
        let (since, others) = self.horizon();
        self.status_since(unit, since, &others)
    }

    /// A status with `ActiveState` alone. For `show`, systemd works out all that it knows of a unit.
    pub fn activity(&self, unit: &str) -> Result<Status> {
        let (since, others) = self.horizon();
        let ask = |units: &[&str]| {
            if let Some(shown) = ask_directly(&self.tools, &["ActiveState"], units) {
                return Ok(shown.into_iter().map(|it| Status(it).get("ActiveState").into()).collect());
            }
            let said = self.tools.ask("systemctl", ["is-active", "--"].iter().chain(units))?.stdout;
            Ok(said.lines().map(str::to_owned).collect())
        };
        match recall(&self.activities, unit, since, &others, ask)? {
            // That says why there is no answer.
            state if state.is_empty() => self.status(unit),
            state => Ok(Status(format!("ActiveState={state}"))),
        }
    }

    /// What `systemctl is-enabled` says. `show` has it too, but only as of the last reload.
    pub fn file_state(&self, unit: &str) -> Result<String> {
        let own = self.own_units.get(unit).and_then(|it| own_file_state(UNIT_DIRECTORIES[0].as_ref(), it));
        if let Some(state) = own {
            return Ok(state.into());
        }
        let (since, others) = self.horizon();
        recall(&self.file_states, unit, since, &others, |units| {
            let said = self.tools.ask("systemctl", ["is-enabled", "--"].iter().chain(units))?.stdout;
            // For a unit without a file, older versions print nothing.
            Ok(if said.is_empty() { "not-found" } else { &said }.lines().map(str::to_owned).collect())
        })
    }

    pub fn control(&self, verb: &[&str], unit: &str) -> Result<()> {
        self.tools.run("systemctl", verb.iter().chain(&["--", unit])).map(drop)
    }

    /// Enables, disables, masks or unmasks, and leaves the reload for later.
    pub fn relink(&self, verb: &[&str], unit: &str) -> Result<()> {
        self.control(&[verb, &["--no-reload"]].concat(), unit)?;
        let mut reload_state = lock(&self.reload_state);
        reload_state.last_change = Some(Instant::now());
        reload_state.links_changed = true;
        reload_state.files_changed |= matches!(verb.first(), Some(&("mask" | "unmask")));
        Ok(())
    }

    /// Returns once systemd knows the unit as it is on disk.
    pub fn refresh(&self, status: &Status) -> Result<()> {
        self.reload_if(|reload_state| reload_state.needs_reload(status))
    }

    /// Leaves systemd with no reload to ask for.
    pub fn close(&self) {
        let is_needed = |reload_state: &ReloadState| {
            reload_state.files_changed || reload_state.links_changed || !reload_state.new_files.is_empty()
        };
        if let Err(failure) = self.reload_if(is_needed) {
            tracing::warn!(%failure, "systemd has not reloaded its units");
        }
    }

    /// Starts or restarts a unit and waits until it runs, or plainly will not.
    pub fn launch(&self, verb: &str, unit: &str, before: &Status, timeout: Duration) -> Result<()> {
        if before.started() != "0" || before.get("ActiveState") != "inactive" {
            // This clears the start limit and the count of restarts. It fails for a unit not yet loaded.
            self.control(&["reset-failed"], unit).ok();
        }
        let (began, mut command) = (Instant::now(), self.tools.command("systemctl")?);
        let output = capture(
            command.args([verb, "--", unit]),
            None,
            Some(FIRST_START.min(timeout.max(Duration::from_secs(1)))),
        )?;
        // Of a job that was taken and then failed, the unit's status tells more.
        if output.code != 0 && !output.timed_out && !output.stderr.to_lowercase().contains("job for ") {
            return Err(Failure::Failed(format!("systemctl failed with {}", output.complaint())));
        }
        if output.timed_out {
            // A busy systemd may not have got the request yet.
            let now = self.status_since(unit, Instant::now(), &BTreeSet::new())?;
            if !now.has_job() && now.started() == before.started() {
                self.control(&[verb, "--no-block"], unit)?;
            }
        }
        lock(&self.starting).insert(unit.into());
        let started = self.await_start(unit, began, timeout);
        lock(&self.starting).remove(unit);
        started
    }

    fn await_start(&self, unit: &str, began: Instant, timeout: Duration) -> Result<()> {
        let (mut since, mut delay, mut before) = (Instant::now(), PollDelay::up_to(400), u32::MAX);
        // A program that exits at once is still active at first. saltern's own are watched at the run's end.
        if !self.own_units.contains(unit) {
            delay.pause();
            since = Instant::now();
        }
        loop {
            let others = lock(&self.starting).clone();
            let status = self.status_since(unit, since, &others)?;
            before = before.min(status.restarts());
            let failed_starts =
                status.restarts() - before + u32::from(status.get("SubState") == "auto-restart");
            let why = if status.is_running() && !status.has_job() {
                return Ok(());
            } else if status.is_stopped() && !status.has_job() {
                format!("did not stay running (result: {})", status.get("Result"))
            } else if failed_starts >= FAILED_STARTS {
                format!("failed to start {failed_starts} times")
            } else if began.elapsed() >= timeout {
                format!("was not ready after {} s ({})", timeout.as_secs(), status.get("SubState"))
            } else {
                since = Instant::now();
                delay.pause();
                continue;
            };
            return Err(self.failure(unit, &why));
        }
    }

    /// Whether systemd is restarting a unit that then stays up, so that there is nothing to mend. The
    /// scheduler, for one, exits some seconds after an outage of the API, when the repair may be over.
    pub fn recovers(&self, unit: &str) -> Result<bool> {
        let look = || self.status_since(unit, Instant::now(), &BTreeSet::new());
        let first = look()?;
        let is_waiting = first.get("SubState") == "auto-restart";
        if !is_waiting && first.restarts() == 0 {
            return Ok(first.is_running());
        }
        let (mut since, mut delay, mut is_up) = (Instant::now(), PollDelay::up_to(250), false);
        while since.elapsed() < RECOVERY {
            delay.pause();
            let status = look()?;
            if status.restarts() > first.restarts() + u32::from(is_waiting) || is_up && !status.is_running() {
                return Ok(false);
            }
            if status.is_running() && !is_up {
                (since, is_up) = (Instant::now(), true);
            }
        }
        Ok(is_up)
    }

    /// A failure with the unit's last words.
    pub fn failure(&self, unit: &str, why: &str) -> Failure {
        super::journal::failure(&self.tools, unit, why)
    }

    pub fn status_since(&self, unit: &str, since: Instant, others: &BTreeSet<String>) -> Result<Status> {
        let ask = |units: &[&str]| show(&self.tools, PROPERTIES, units);
        let status = Status(recall(&self.statuses, unit, since, others, ask)?);
        match status.get("ActiveState") {
            "" => Err(Failure::Failed(format!("systemctl says nothing of {unit}: is systemd running?"))),
            _ => Ok(status),
        }
    }

    /// How recent an answer must be, and which other units to ask about in the same call: all of
    /// the plan's, until it starts to change things.
    fn horizon(&self) -> (Instant, BTreeSet<String>) {
        let now = Instant::now();
        let recently = now.checked_sub(FRESH).unwrap_or(now);
        match lock(&self.reload_state).last_change {
            Some(change) => (change.max(recently), BTreeSet::new()),
            None => (recently, self.units.clone()),
        }
    }

    /// Those who come during a reload wait for it, and mostly find that it served them too.
    fn reload_if(&self, is_needed: impl FnOnce(&ReloadState) -> bool) -> Result<()> {
        let _reloading = lock(&self.reloading);
        let mut reload_state = lock(&self.reload_state);
        if !is_needed(&reload_state) {
            return Ok(());
        }
        *reload_state =
            ReloadState { last_change: reload_state.last_change, is_current: true, ..ReloadState::default() };
        drop(reload_state);
        let reloaded = self.tools.run("systemctl", ["daemon-reload"]).map(drop);
        reloaded.inspect_err(|_| lock(&self.reload_state).files_changed = true)
    }
}

/// These properties of each unit, a line each.
pub(super) fn show(tools: &Tools, properties: &[&str], units: &[&str]) -> Result<Vec<String>> {
    if let Some(shown) = ask_directly(tools, properties, units) {
        return Ok(shown);
    }
    let properties = format!("--property={}", properties.join(","));
    let said = tools.run("systemctl", ["show", &properties, "--"].iter().chain(units))?;
    Ok(said.split("\n\n").map(str::to_owned).collect())
}

/// `None` leaves it to systemctl, which also serves other users than root, and explains a failure.
/// One that comes before the distribution's in PATH may speak to another manager, so it is never passed by.
pub fn ask_directly(tools: &Tools, properties: &[&str], units: &[&str]) -> Option<Vec<String>> {
    tools.find("systemctl").filter(|path| path.starts_with("/usr/bin") || path.starts_with("/bin"))?;
    bus::show(bus::SOCKET.as_ref(), properties, units).ok()
}

/// Whether one of saltern's own units starts at boot, as far as its files tell. For `is-enabled`, systemctl
/// reads every directory of units.
fn own_file_state(directory: &Path, unit: &str) -> Option<&'static str> {
    let file = Some(directory.join(unit)).filter(|file| !file.is_symlink())?;
    fs::read_to_string(&file).ok()?.lines().find(|line| *line == "WantedBy=multi-user.target")?;
    match fs::read_link(directory.join("multi-user.target.wants").join(unit)) {
        Ok(target) => (target == file).then_some("enabled"),
        Err(error) => (error.kind() == ErrorKind::NotFound).then_some("disabled"),
    }
}

/// Whether systemctl would take this as one unit's name, and not as a pattern or a path.
pub fn is_unit(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c))
}

/// A unit's answer from `since` or later, asking about `others` too if it has to ask.
fn recall(
    answers: &Answers,
    unit: &str,
    since: Instant,
    others: &BTreeSet<String>,
    ask: impl Fn(&[&str]) -> Result<Vec<String>>,
) -> Result<String> {
    let mut answers = lock(answers);
    if let Some((_, answer)) = answers.get(unit).filter(|(asked, _)| *asked >= since) {
        return Ok(answer.clone());
    }
    let asked = Instant::now();
    let mut units = vec![unit];
    units.extend(others.iter().map(String::as_str).filter(|other| *other != unit));
    let mut said = ask(&units);
    // One bad unit spoils a joint answer, and must not fail the others.
    if units.len() > 1 && !said.as_ref().is_ok_and(|said| said.len() == units.len()) {
        units.truncate(1);
        said = ask(&units);
    }
    let said = said?;
    answers.extend(units.iter().zip(&said).map(|(unit, answer)| (unit.to_string(), (asked, answer.clone()))));
    Ok(said.into_iter().next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resource::fixture::{Machine, plan, state};

    #[test]
    fn a_unit_that_systemd_brings_back_needs_no_change_unless_it_exits_again() {
        let changes = |later: &str| {
            let machine = Machine::new();
            let script = format!(
                "[ $1 = is-active ] && echo activating && exit
                echo >> looks
                case $(wc -l < looks) in
                1) printf 'ActiveState=activating\\nSubState=auto-restart\\nNRestarts=4' ;;
                2) printf 'ActiveState=active\\nNRestarts=5' ;;
                *) printf '{later}' ;;
                esac"
            );
            machine.program("systemctl", &script);
            let report = machine.preview(&plan([state("service.running", "web", json!({}))]));
            assert!(report.succeeded(), "{report:#?}");
            report.changed().count()
        };
        assert_eq!(changes("ActiveState=active\nNRestarts=5"), 0);
        assert_eq!(changes("ActiveState=active\nNRestarts=6"), 1);
        assert_eq!(changes("ActiveState=activating\nNRestarts=5"), 1);
    }

    #[test]
    fn only_the_first_file_of_a_unit_that_never_ran_needs_no_reload() {
        let path = "/etc/systemd/system/saltern-unheard-of.service";
        let needs_reload = |writes: &[&str], differs: &str| {
            let service = state("service.running", "saltern-unheard-of", json!({}));
            let systemd = Systemd::new(&plan([service]), Tools::default());
            writes.iter().for_each(|path| systemd.saw_change(&state("file.managed", path, json!({}))));
            let usual = "LoadState=loaded\nNeedDaemonReload=yes\nInactiveExitTimestampMonotonic=0";
            lock(&systemd.reload_state)
                .needs_reload(&Status(format!("{differs}\n{usual}\nFragmentPath={path}")))
        };
        assert!(!needs_reload(&[path], ""));
        for differs in ["LoadState=not-found", "InactiveExitTimestampMonotonic=7", "FragmentPath=/run/other"]
        {
            assert!(needs_reload(&[path], differs), "{differs}");
        }
        for second in [path, &format!("{path}.d/more.conf"), "/etc/systemd/system/another.socket"] {
            assert!(needs_reload(&[path, second], ""), "{second}");
        }
    }

    #[test]
    fn the_files_of_an_own_unit_tell_whether_it_is_enabled_unless_someone_has_changed_them() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) =
            (folder.path().join("a.service"), folder.path().join("multi-user.target.wants/a.service"));
        let state = || own_file_state(folder.path(), "a.service");
        assert_eq!(state(), None);
        fs::write(&file, "[Install]\nWantedBy=multi-user.target\n").unwrap();
        assert_eq!(state(), Some("disabled"));
        fs::create_dir(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        assert_eq!(state(), Some("enabled"));
        // An empty file masks a unit.
        fs::write(&file, "").unwrap();
        assert_eq!(state(), None);
    }
}
