//! Running plans as an enrolled node: for a job, on the drift timer, or by `saltern call`.

use std::sync::{Arc, Mutex};

use saltern_model::{Digest, Generation, Peers, Plan, Report, State, report::Progress};
use saltern_wire::protocol::{OwnRun, Scope};
use serde::{Deserialize, Serialize};

use crate::{
    blobs,
    cancel::Cancellation,
    disk, enroll,
    error::{Failure, Result},
    executor::{self, Options},
    home::{Document, Home, Kept},
    host::{Host, Supplier, WriteAccess},
    process::Tools,
    resource::RunContext,
    sync::lock,
};

/// How many undelivered reports are kept. The oldest go first.
const OUTBOX: usize = 20;

pub fn options(scope: Scope) -> Options {
    match scope {
        Scope::Everything => Options { prune: true, ..Options::default() },
        Scope::Part => Options::default(),
        Scope::Certificates => Options { only: Some(|state| state.module == "pki"), ..Options::default() },
        Scope::Renewal { all } => Options { spare_gated: true, trigger: all, ..options(Scope::Certificates) },
        Scope::Images => {
            Options { only: Some(|state| state.module == "image"), ..options(Scope::Everything) }
        }
    }
}

/// The states that follow the table of peers.
pub fn follows_peers(state: &State) -> bool {
    state.module == "network" && state.function != "address"
}

/// The kept plan's number, which is much quicker to read than the plan.
#[derive(Serialize, Deserialize)]
struct Numbered {
    generation: Generation,
}

impl Document for Numbered {
    const FILE: &str = Kept::FILE;
    const REMEDY: &str = Kept::REMEDY;
}

/// Keeps a released plan, unless a later one has been kept. It does not wait for a run, which may hang.
pub fn keep(home: &Home, kept: &Kept) -> Result<()> {
    // Only the daemon keeps plans, so a lock within the process is enough.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = lock(&WRITING);
    let held = home.read::<Numbered>().ok().flatten().map(|held| held.generation);
    if let Some(held) = held.filter(|held| *held > kept.generation) {
        return Err(Failure::Failed(format!(
            "this node has plan {held}, and refuses the older plan {}: the master's store has gone back in time",
            kept.generation
        )));
    }
    home.write(kept)
}

/// The kept plan, if it has this number and its JSON this digest.
pub fn kept(home: &Home, generation: Generation, digest: Digest) -> Option<Plan> {
    serde_json::from_slice(&home.kept_json(generation).filter(|json| Digest::of(json) == digest)?).ok()
}

/// The sole right to run a plan on this node. All its methods block.
pub struct RunLock {
    home: Home,
    host: Host,
    cancellation: Cancellation,
    _lock: std::fs::File,
}

impl RunLock {
    pub fn take(home: &Home) -> Result<Self> {
        Self::take_unless(home, &Cancellation::NEVER, || {})
    }

    /// `cancellation` ends the wait, and later the runs. See [`Home::lock_unless`].
    pub fn take_unless(home: &Home, cancellation: &Cancellation, waiting: impl FnOnce()) -> Result<Self> {
        let name = enroll::identity(home)?.0.name;
        let lock = home.lock_unless(cancellation, waiting)?;
        let peers = Arc::new(home.read::<Peers>()?.unwrap_or_default());
        Ok(Self {
            home: home.clone(),
            host: Host { state_dir: home.0.clone(), node: Some(name), peers },
            cancellation: cancellation.clone(),
            _lock: lock,
        })
    }

    pub fn keep(&self, kept: &Kept) -> Result<()> {
        keep(&self.home, kept)
    }

    /// Without a supplier it is a preview.
    pub fn run(
        &self,
        plan: &Plan,
        supplier: Option<Arc<dyn Supplier>>,
        options: &Options,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Report {
        let writer = supplier.map(|supplier| WriteAccess { supplier });
        let is_whole = options.prune && options.only.is_none();
        if writer.is_some() && is_whole {
            disk::sweep_drafts(plan, &self.host.state_dir);
        }
        let shared = RunContext::new(plan, Tools::default(), self.cancellation.clone());
        let report = executor::run_with(shared, plan, &self.host, writer.as_ref(), options, progress);
        if writer.is_some() && is_whole && report.succeeded() {
            match executor::give_back(plan, &self.home, &Tools::default()) {
                Ok(said) => said.iter().for_each(|line| tracing::info!("{line}")),
                Err(failure) => tracing::warn!("{failure}"),
            }
        }
        if let Some(writer) = writer.filter(|_| is_whole && report.succeeded())
            && !self.cancellation.is_cancelled()
            && let Err(failure) = blobs::sweep(&self.host, &writer, plan)
        {
            tracing::warn!("{failure}");
        }
        report
    }

    /// Runs the kept plan, and leaves word of it for the master.
    pub fn run_kept(&self, supplier: Option<Arc<dyn Supplier>>, options: &Options) -> Result<Report> {
        let Some(Kept { generation, plan }) = self.home.read()? else {
            return Err(Failure::Failed("this node has no plan yet: run highstate on the master".into()));
        };
        let preview = supplier.is_none();
        let report = self.run(&plan, supplier, options, &|_| {});
        self.post(generation, preview, &report)?;
        Ok(report)
    }

    /// Puts a report in the outbox, where it waits until the master has it.
    pub fn post(&self, generation: Generation, preview: bool, report: &Report) -> Result<()> {
        let mut outbox = self.outbox();
        // Only the latest drift check says anything.
        outbox.retain(|run| !run.preview);
        let (at, report) = (saltern_wire::now(), report.brief());
        outbox.push(OwnRun { generation, at, preview, overtaken: false, report });
        self.home.write(&outbox.split_off(outbox.len().saturating_sub(OUTBOX)))
    }

    /// Before a job runs the whole plan. Its report may reach the master ahead of those that wait.
    pub fn overtake_outbox(&self) -> Result<()> {
        let mut outbox = self.outbox();
        if outbox.iter().all(|run| run.overtaken) {
            return Ok(());
        }
        outbox.iter_mut().for_each(|run| run.overtaken = true);
        self.home.write(&outbox)
    }

    fn outbox(&self) -> Vec<OwnRun> {
        self.home.read().ok().flatten().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock_in(directory: &tempfile::TempDir) -> RunLock {
        let home = Home(directory.path().into());
        let host = Host { state_dir: home.0.clone(), node: None, peers: Arc::default() };
        RunLock { _lock: home.lock().unwrap(), home, host, cancellation: Cancellation::NEVER }
    }

    #[test]
    fn a_job_overtakes_only_the_reports_that_came_before_it() {
        let directory = tempfile::tempdir().unwrap();
        let run_lock = lock_in(&directory);
        let post = || run_lock.post(Generation { epoch: 0, serial: 1 }, false, &Report::default()).unwrap();
        post();
        run_lock.overtake_outbox().unwrap();
        post();
        assert_eq!(run_lock.outbox().iter().map(|run| run.overtaken).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn a_kept_plan_serves_only_while_it_is_the_one_that_the_master_means() {
        let directory = tempfile::tempdir().unwrap();
        let (home, generation) = (Home(directory.path().into()), Generation { epoch: 0, serial: 5 });
        let plan = Plan { states: vec![State::implied("test", "nop", "sent")], ..Plan::default() };
        let digest = Digest::of(serde_json::to_vec(&plan).unwrap());
        assert_eq!(kept(&home, generation, digest), None);
        keep(&home, &Kept { generation, plan: plan.clone() }).unwrap();
        assert_eq!(kept(&home, generation, digest), Some(plan));
        assert_eq!(kept(&home, Generation { serial: 6, ..generation }, digest), None);
        let (path, text) =
            (home.0.join(Kept::FILE), std::fs::read_to_string(home.0.join(Kept::FILE)).unwrap());
        for damaged in [&text.replace("sent", "edited"), &text[..20]] {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(kept(&home, generation, digest), None);
        }
    }

    #[test]
    fn a_stale_plan_is_refused_but_a_higher_epoch_wins() {
        let directory = tempfile::tempdir().unwrap();
        let run_lock = lock_in(&directory);
        let keep = |epoch, serial| {
            run_lock.keep(&Kept { generation: Generation { epoch, serial }, plan: Plan::default() })
        };
        assert!(keep(0, 5).is_ok() && keep(0, 5).is_ok());
        assert!(keep(0, 4).unwrap_err().to_string().contains("older plan"));
        assert!(keep(1, 1).is_ok());
    }
}
