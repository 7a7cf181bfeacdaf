//! Runs a plan for a job, and tells the master how it goes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use quinn::{Connection, SendStream};
use saltern_model::{Changes, Outcome, Plan, Report, State, StateResult, report::Progress};
use saltern_wire::protocol::{Mode, Running, Scope};
use tokio::sync::{mpsc, watch};

use super::{Daemon, blocking, progress::ProgressFilter, reply};
use crate::{
    cancel::Cancellation,
    error::{Context, Failure, Result},
    executor,
    home::{Home, Kept},
    host::Supplier,
    node::{self, RunLock},
    supplier::FromMaster,
};

/// How long a table of peers may lag behind an order that was sent after it.
const PEERS_TIMEOUT: Duration = Duration::from_secs(30);
/// Stands for the wait for the run lock, in progress events.
const LOCK_ID: &str = "No other run is under way";

/// How long events gather before they are sent. Each one alone would cost a wakeup and a packet.
const GATHERING: Duration = Duration::from_millis(20);

/// What a job has the node run.
pub(super) struct Work {
    pub plan: Plan,
    pub mode: Mode,
    pub defers_crash_check: bool,
    /// The plan was read from the node's own copy.
    pub is_kept: bool,
}

impl Daemon {
    pub(super) async fn await_peers(&self, wanted: u64) -> Result<()> {
        let mut serial = self.peers_serial.subscribe();
        let arrived = async { serial.wait_for(|serial| *serial >= Some(wanted)).await.map(drop) };
        let arrived = tokio::time::timeout(PEERS_TIMEOUT, arrived).await;
        arrived.context("get the table of peers")?.context("get the table of peers")
    }

    /// A run that has been cancelled goes on, to report that.
    pub(super) async fn await_peers_unless(&self, wanted: u64, cancellation: &Cancellation) -> Result<()> {
        cancellation.unless_cancelled(self.await_peers(wanted)).await.unwrap_or(Ok(()))
    }

    /// An apply goes on to its end if the master goes away. Its report then waits in the outbox.
    pub(super) async fn run_plan(
        &self,
        work: Work,
        connection: Connection,
        cancellation: Cancellation,
        send: &mut SendStream,
    ) -> Result<()> {
        let supplier = Arc::new(FromMaster::new(connection).until(&cancellation));
        let (mode, (sender, events), (runs, has_run)) =
            (work.mode, mpsc::unbounded_channel(), watch::channel(()));
        let running = blocking({
            let (home, cancellation) = (self.home.clone(), cancellation.clone());
            move || {
                let _runs = runs;
                run(&home, work, supplier, &cancellation, &|event| drop(sender.send(event)))
            }
        });
        let is_apply = !matches!(mode, Mode::Preview(_));
        let unheard = send.stopped();
        let ran =
            async { tokio::join!(running, relay(events, has_run, ProgressFilter::new(is_apply), send)).0 };
        let abandon_preview = async {
            if !is_apply {
                let _ = unheard.await;
                cancellation.cancel();
            }
            std::future::pending().await
        };
        // The lock is held until the report is sent or posted, so that no later run comes before it.
        let (run_lock, report) = tokio::select! { ran = ran => ran?, never = abandon_preview => never };
        let delivered = reply(send, Running::Done(report.clone())).await;
        if let (Mode::Apply(_, generation), Some(run_lock)) = (mode, run_lock) {
            self.job_ran.notify_waiters();
            tracing::info!(
                changed = report.changed().count(),
                failed = report.failures().count(),
                "applied plan {generation}"
            );
            if delivered.is_err() {
                run_lock.post(generation, false, &report)?;
            }
        }
        delivered
    }
}

/// Gives no lock if the run was cancelled before it had one.
fn run(
    home: &Home,
    Work { plan, mode, defers_crash_check, is_kept }: Work,
    supplier: Arc<dyn Supplier>,
    cancellation: &Cancellation,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<(Option<RunLock>, Report)> {
    let scope = match mode {
        Mode::Preview(scope) | Mode::Apply(scope, _) => scope,
        Mode::Once => Scope::Part,
    };
    let options = executor::Options { defers_crash_check, ..node::options(scope) };
    let run_lock = match take_lock(home, cancellation, progress) {
        Err(Failure::Cancelled(_)) => return Ok((None, executor::cancelled(&plan, &options))),
        taken => taken?,
    };
    let report = match mode {
        Mode::Preview(_) => run_lock.run(&plan, None, &options, progress),
        Mode::Once => run_lock.run(&plan, Some(supplier), &options, progress),
        Mode::Apply(_, generation) => {
            let kept = Kept { generation, plan };
            // A later plan may have come while this one waited for the lock.
            if !is_kept || home.kept_json(generation).is_none() {
                run_lock.keep(&kept)?;
            }
            if scope == Scope::Everything
                && let Err(failure) = run_lock.overtake_outbox()
            {
                tracing::warn!("{failure}");
            }
            run_lock.run(&kept.plan, Some(supplier), &options, progress)
        }
    };
    Ok((Some(run_lock), report))
}

fn take_lock(home: &Home, cancellation: &Cancellation, progress: &dyn Fn(Progress)) -> Result<RunLock> {
    let (began, mut has_waited) = (Instant::now(), false);
    let taken = RunLock::take_unless(home, cancellation, || {
        has_waited = true;
        let reason = "another run on this node has not ended".into();
        progress(Progress::Waiting { id: LOCK_ID.into(), reason });
    });
    if has_waited {
        let outcome = if taken.is_ok() { Outcome::Done } else { Outcome::Blocked };
        let state = State::implied("saltern", "lock", LOCK_ID);
        let result = StateResult::of(&state, outcome, Changes::new(), String::new(), began.elapsed());
        progress(Progress::Finished(result));
    }
    taken
}

async fn relay(
    mut events: mpsc::UnboundedReceiver<Progress>,
    mut has_run: watch::Receiver<()>,
    mut filter: ProgressFilter,
    send: &mut SendStream,
) {
    loop {
        let next = match filter.next_deadline() {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), events.recv()).await,
            None => Ok(events.recv().await),
        };
        let chosen = match next {
            Ok(Some(event)) => filter.accept(event, Instant::now()),
            Ok(None) => return,
            Err(_) => filter.slow(Instant::now()),
        };
        if let Some(event) = chosen {
            let _ = reply(send, Running::Progress(Box::new(event))).await;
        }
        if events.is_empty() {
            let _ = tokio::time::timeout(GATHERING, has_run.changed()).await;
        }
    }
}
