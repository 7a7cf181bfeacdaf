use std::{sync::Mutex, time::Duration};

use Status::{Cancelled, Done, Failed, Interrupted, Planned, Skipped, Waiting};
use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Summary};
use saltern_model::Digest;
use saltern_planner::{Disruption, Effect, Request, Tolerance, Work, requests};
use saltern_wire::{
    job::{Event, Status},
    protocol::CommandOutput,
};
use tempfile::TempDir;
use tokio::time::timeout;

use super::{job::Follower, *};
use crate::{
    Error,
    audit::Trail,
    error::Result,
    lock,
    store::{self, Sqlite},
};

const PATIENCE: Duration = Duration::from_secs(30);

struct Fixture {
    executor: Arc<Executor>,
    jobs: Arc<Jobs>,
    directory: TempDir,
}

/// Work that is a function of the task.
struct Scripted<F>(F);

impl<F: for<'a> Fn(Task<'a>) -> BoxFuture<'a, Result<()>> + Sync> Performer for Scripted<F> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        let disrupts = if task.work == Work::Renew { Disruption::KUBELET } else { Disruption::empty() };
        async move { Ok(Effect::disrupting(disrupts).into()) }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        self.0(task)
    }
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        crate::initialize(directory.path()).unwrap();
        let store = Arc::new(Sqlite::open(&crate::store_path(directory.path())).unwrap());
        let (ledger, agents) =
            (Arc::new(Ledger::load(store.clone()).unwrap()), Arc::new(Agents::expecting(0)));
        let executor = Arc::new(Executor::new(ledger, agents, directory.path().into(), || None));
        let jobs = Arc::new(Jobs::load(store, Arc::new(Trail::new(directory.path()))).unwrap());
        Self { executor, jobs, directory }
    }

    fn start_as<F>(&self, spec: Spec, request: Request, work: F) -> Arc<Job>
    where
        F: for<'a> Fn(Task<'a>) -> BoxFuture<'a, Result<()>> + Send + Sync + 'static,
    {
        let executor = self.executor.clone();
        let run = |job| async move { executor.execute(&job, request, &Scripted(work)).await.map(drop) };
        self.jobs.start(spec, run).unwrap()
    }

    fn start<F>(&self, request: Request, work: F) -> Arc<Job>
    where
        F: for<'a> Fn(Task<'a>) -> BoxFuture<'a, Result<()>> + Send + Sync + 'static,
    {
        self.start_as(command(), request, work)
    }

    /// What history has of a job, once it has ended.
    async fn ended(&self, job: &Job) -> Summary {
        timeout(PATIENCE, job.succeeds()).await.unwrap();
        self.jobs.list().unwrap().into_iter().find(|summary| summary.id == job.id).unwrap()
    }
}

fn command() -> Spec {
    Spec::command(JobKind::Run, "test", "tester", false)
}

fn workers(count: usize) -> Vec<NodeName> {
    (1..=count).map(|number| format!("w{number}").parse().unwrap()).collect()
}

fn statuses(summary: &Summary) -> Vec<Status> {
    summary.steps.iter().map(|step| step.status).collect()
}

fn passes(_: Task<'_>) -> BoxFuture<'_, Result<()>> {
    async { Ok(()) }.boxed()
}

fn waits(task: Task<'_>) -> BoxFuture<'_, Result<()>> {
    task.step.retry_for(PATIENCE * 2, || async { Err(Error::Failed("a word".into())) }).boxed()
}

/// Reads events up to the first that is wanted.
async fn until(follower: &mut Follower, is_wanted: impl Fn(&Event) -> bool) {
    while !is_wanted(&timeout(PATIENCE, follower.next()).await.unwrap().unwrap()) {}
}

async fn until_waiting(job: &Job) {
    until(&mut job.follow(), |event| matches!(event, Event::Step { step, .. } if step.status == Waiting))
        .await;
}

#[tokio::test]
async fn a_failure_ends_waits_and_skips_what_has_not_begun() {
    let (fixture, mut request) = (Fixture::new(), Request::new(Tolerance::Nothing, None));
    let waiting = request.once(Work::ReachApi).id;
    request.once(Work::PublishName);
    request.once(Work::ApplyObjects).after([waiting]);
    let job = fixture.start(request, |task| match task.work {
        Work::PublishName => async { Err(Error::Failed("it broke".into())) }.boxed(),
        _ => waits(task),
    });
    assert_eq!(statuses(&fixture.ended(&job).await), [Failed, Failed, Skipped]);
}

#[tokio::test]
async fn the_slow_way_is_the_critical_path() {
    let (fixture, mut request) = (Fixture::new(), Request::new(Tolerance::Nothing, None));
    let first = [request.once(Work::ReachApi).id, request.once(Work::PublishName).id];
    request.once(Work::ApplyObjects).needs(first);
    let job = fixture.start(request, |task| match task.work {
        Work::ReachApi => task.step.sleep(Duration::from_millis(50)).boxed(),
        _ => passes(task),
    });
    assert_eq!(fixture.ended(&job).await.critical_path, [0, 2]);
}

#[tokio::test]
async fn a_cancelled_job_stops_its_waits_but_not_what_is_committed() {
    let (fixture, names) = (Fixture::new(), workers(3));
    let request = requests::run(&names, Some(saltern_api::Batch::Nodes(2)));
    let job = fixture.start(request, |task| match task.node.unwrap().as_str() {
        "w1" => waits(task),
        _ => async move { task.step.committed().sleep(Duration::from_millis(300)).await }.boxed(),
    });
    until_waiting(&job).await;
    fixture.jobs.cancel(job.id, "tester").unwrap();
    let summary = fixture.ended(&job).await;
    assert_eq!((summary.status, statuses(&summary)), (Cancelled, vec![Failed, Done, Skipped]));
    assert!(fixture.jobs.cancel(job.id, "tester").err().unwrap().to_string().contains("is over"));
}

#[tokio::test]
async fn a_job_that_waits_for_another_is_withdrawn() {
    let fixture = Fixture::new();
    let take = || {
        let executor = fixture.executor.clone();
        let hold = |job| async move {
            let Some(_lock) = executor.locks.cluster(&job).await else { return Ok(()) };
            job.note("it has the lock");
            std::future::pending().await
        };
        fixture.jobs.start(command(), hold).unwrap()
    };
    until(&mut take().follow(), |event| matches!(event, Event::Note(_))).await;
    let second = take();
    until_waiting(&second).await;
    fixture.jobs.cancel(second.id, "tester").unwrap();
    assert_eq!(fixture.ended(&second).await.status, Cancelled);
}

#[tokio::test]
async fn only_a_highstate_overtakes_the_stragglers_of_another() {
    let fixture = Fixture::new();
    let (locks, job) =
        (&fixture.executor.locks, fixture.jobs.start(command(), |_| std::future::pending()).unwrap());
    let first = locks.highstate(&job).await.unwrap();
    assert!(locks.highstate(&job).now_or_never().is_none());
    first.let_next_highstate_begin();
    drop(locks.highstate(&job).now_or_never().unwrap());
    assert!(locks.cluster(&job).now_or_never().is_none());
    drop(first);
    assert!(locks.cluster(&job).now_or_never().is_some());
}

#[tokio::test]
async fn two_jobs_share_one_budget() {
    static UNDER_WAY: Mutex<usize> = Mutex::new(0);
    fn restarts(task: Task<'_>) -> BoxFuture<'_, Result<()>> {
        async move {
            assert_eq!(std::mem::replace(&mut *lock(&UNDER_WAY), 1), 0);
            task.step.sleep(Duration::from_millis(5)).await?;
            *lock(&UNDER_WAY) = 0;
            Ok(())
        }
        .boxed()
    }
    let (fixture, names) = (Fixture::new(), workers(6));
    let renew = |names: &[NodeName]| {
        fixture
            .start(requests::renew(&requests::Nodes { workers: names.into(), members: Vec::new() }), restarts)
    };
    for job in [renew(&names[..3]), renew(&names[3..])] {
        assert_eq!(fixture.ended(&job).await.status, Done);
    }
}

#[tokio::test]
async fn an_eviction_ends_another_jobs_work_on_the_node() {
    let (fixture, names) = (Fixture::new(), workers(1));
    let stuck = fixture.start(requests::run(&names, None), waits);
    until_waiting(&stuck).await;
    fixture.executor.locks.evict(&names[0], &fixture.start(Request::default(), passes));
    assert!(fixture.ended(&stuck).await.steps[0].detail.contains("has taken w1 over"));
}

#[tokio::test]
async fn a_preview_performs_nothing_and_gives_each_step_its_round() {
    let (fixture, spec) = (Fixture::new(), Spec::command(JobKind::Run, "test", "tester", true));
    let request = requests::run(&workers(3), Some(saltern_api::Batch::Nodes(2)));
    let summary = fixture.ended(&fixture.start_as(spec, request, |_| unreachable!())).await;
    assert_eq!((summary.status, statuses(&summary)), (Done, vec![Planned; 3]));
    assert_eq!(summary.steps.iter().map(|step| step.round.unwrap()).collect::<Vec<_>>(), [1, 1, 2]);
}

#[tokio::test]
async fn a_panic_fails_the_job_and_frees_its_followers() {
    let fixture = Fixture::new();
    let job = fixture.jobs.start(command(), |_| async { panic!("on purpose") }).unwrap();
    assert!(fixture.ended(&job).await.steps[0].detail.contains("a bug in saltern"));
}

#[tokio::test]
async fn an_unattended_job_runs_once_for_each_machine_and_is_interrupted_by_a_restart() {
    let fixture = Fixture::new();
    let start = |key| {
        let spec = Spec::unattended(JobKind::Join, "join w1", Some((workers(1).remove(0), Digest::of(key))));
        fixture.jobs.start(spec, |_| std::future::pending()).unwrap().id
    };
    assert_eq!(["former", "former", "rebuilt"].map(start), [1, 1, 2]);

    let trail = Arc::new(Trail::new(fixture.directory.path()));
    let restarted = Jobs::load(fixture.executor.ledger.store.clone(), trail).unwrap();
    let history: Vec<_> = restarted.list().unwrap().iter().map(|job| (job.id, job.status)).collect();
    assert_eq!(history, [(1, Interrupted), (2, Interrupted)]);
    until(&mut restarted.follow(1).unwrap(), |event| matches!(event, Event::Ended { succeeded: false }))
        .await;
}

#[tokio::test]
async fn a_huge_job_is_followed_whole_and_kept_in_part_with_its_failure() {
    const NODES: usize = 2000;
    let fixture = Fixture::new();
    let job = fixture.start(requests::run(&workers(NODES), None), |task| {
        let (node, stdout) = (task.node.unwrap().clone(), "x".repeat(2000));
        let retcode = i32::from(node.as_str() == format!("w{NODES}"));
        task.step
            .job
            .emit(Event::Output { node, output: CommandOutput { retcode, stdout, stderr: String::new() } });
        async move { if retcode == 0 { Ok(()) } else { Err(Error::Failed("it broke".into())) } }.boxed()
    });
    let retcodes = async |mut follower: Follower| {
        let mut retcodes = Vec::new();
        while let Some(event) = follower.next().await {
            if let Event::Output { output, .. } = event {
                retcodes.push(output.retcode);
            }
        }
        retcodes
    };
    assert_eq!(retcodes(job.follow()).await.len(), NODES);

    let kept = retcodes(fixture.jobs.follow(1).unwrap()).await;
    assert!(kept.contains(&1) && kept.len() * 2000 <= history::RESULT_BYTES);
    let says_so = |event: &Event| matches!(event, Event::Note(note) if note.contains("left out"));
    until(&mut fixture.jobs.follow(1).unwrap(), says_so).await;
    let summary = fixture.ended(&job).await;
    assert!(store::encode(&summary).len() < history::STEP_BYTES + 4096);
    assert_eq!(summary.steps.len() + summary.omitted_steps, NODES);
    assert!(statuses(&summary).contains(&Failed) && summary.critical_path[0] < summary.steps.len());
}

#[tokio::test]
async fn old_jobs_leave_the_store_and_a_node_pushes_out_only_its_own() {
    let (fixture, names) = (Fixture::new(), workers(2));
    let of_node = |name: &NodeName| {
        Spec::unattended(JobKind::Repair, name.as_str(), Some((name.clone(), Digest::default())))
    };
    let flood = std::iter::repeat_n(of_node(&names[1]), 2 * history::UNATTENDED);
    for spec in std::iter::repeat_n(command(), history::JOBS + 3).chain([of_node(&names[0])]).chain(flood) {
        assert!(fixture.start_as(spec, Request::default(), passes).succeeds().await);
    }
    let kept = fixture.jobs.list().unwrap();
    let count = |title| kept.iter().filter(|job| job.title == title).count();
    assert_eq!([count("test"), count("w1"), count("w2")], [history::JOBS, 1, history::UNATTENDED - 1]);
    assert_eq!(fixture.executor.ledger.store.list("results/").unwrap().len(), kept.len());
}
