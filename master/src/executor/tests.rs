use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use Status::{Done, Failed, Interrupted, Skipped};
use saltern_wire::protocol::CommandOutput;
use tempfile::TempDir;
use tokio::{sync::oneshot, time::timeout};

use super::*;
use crate::{Error, Listening, Settings};

const PATIENCE: Duration = Duration::from_secs(30);

fn master() -> (Arc<Master>, TempDir) {
    let directory = TempDir::new().unwrap();
    let state_dir = directory.path().to_owned();
    crate::initialize(&state_dir).unwrap();
    let (config_dir, admin_socket) = (state_dir.join("config"), state_dir.join("admin.sock"));
    let settings = Settings {
        state_dir,
        config_dir,
        admin_socket,
        listen: ([127, 0, 0, 1], 0).into(),
        identity: || None,
    };
    (Listening::open(settings).unwrap().master, directory)
}

async fn passes(_: Step) -> Result<()> {
    Ok(())
}

fn failure() -> Error {
    Error::Failed("it broke".into())
}

fn start(master: &Arc<Master>, graph: Graph<'static>) -> Arc<Job> {
    master.start_job("test".into(), "tester", |_, job| async move { job.run(graph).await.map(drop) }).unwrap()
}

/// Reads events up to the first that is wanted.
async fn until(follower: &mut Follower, is_wanted: impl Fn(&Event) -> bool) -> Event {
    loop {
        let event = timeout(PATIENCE, follower.next()).await.unwrap().unwrap();
        if is_wanted(&event) {
            return event;
        }
    }
}

/// Waits for a job's end, and says whether it succeeded.
async fn ends_well(mut follower: Follower) -> bool {
    let end = until(&mut follower, |event| matches!(event, Event::Ended { .. })).await;
    assert!(follower.next().await.is_none());
    matches!(end, Event::Ended { succeeded: true })
}

/// Runs a graph as a job, and gives what history has of it.
async fn run(master: &Arc<Master>, graph: Graph<'static>) -> Summary {
    let succeeded = ends_well(start(master, graph).follow()).await;
    let summary = master.jobs.list().unwrap().pop().unwrap();
    assert_eq!(succeeded, summary.status == Done);
    summary
}

fn statuses(summary: &Summary) -> Vec<Status> {
    summary.steps.iter().map(|step| step.status).collect()
}

#[tokio::test]
async fn a_failure_skips_what_needs_it_but_not_what_only_follows_it() {
    let (master, _directory) = master();
    let mut graph = Graph::default();
    let broken = graph.step("broken", |_| async { Err(failure()) }).id;
    let dependant = graph.step("dependant", passes).needs([broken]).id;
    graph.step("its dependant", passes).needs([dependant]);
    graph.step("follower", passes).after([broken]);

    let summary = run(&master, graph).await;
    assert_eq!((summary.status, statuses(&summary)), (Failed, vec![Failed, Skipped, Skipped, Done]));
    assert_eq!(summary.steps[0].detail, "it broke");
    assert_eq!(summary.steps[1].detail, "\"broken\" did not succeed");
}

#[tokio::test]
async fn each_kind_of_halt_stops_for_its_own_failures() {
    let (master, _directory) = master();
    for (halt, expected) in [
        (Halt::Harm, [Skipped, Done, Done]),
        (Halt::Failure, [Skipped, Skipped, Done]),
        (Halt::Silence, [Skipped, Skipped, Skipped]),
    ] {
        let errors =
            [Error::Harmed("it is down".into()), failure(), Error::Unanswered("w1".parse().unwrap())];
        for (error, expected) in errors.into_iter().zip(expected) {
            let (mut graph, case) = (Graph::default(), format!("{halt:?}, {error:?}"));
            graph.halt = halt;
            let first = graph.step("first", |_| async { Err(error) }).id;
            graph.step("next", passes).after([first]);
            assert_eq!(statuses(&run(&master, graph).await), [Failed, expected], "{case}");
        }
    }
}

#[tokio::test]
async fn a_halt_ends_waits_and_lets_running_work_finish() {
    let (master, _directory) = master();
    let (gave_up, has_given_up) = oneshot::channel::<()>();
    let mut graph = Graph::halting();
    graph.step("waits", |step| async move {
        let _gave_up = gave_up;
        step.patiently(PATIENCE * 10, || async { Err(Error::Failed("not yet".into())) }).await
    });
    graph.step("works", |_| async {
        has_given_up.await.unwrap_err();
        Ok(())
    });
    graph.step("broken", |_| async { Err(failure()) });

    let summary = run(&master, graph).await;
    assert_eq!(statuses(&summary), [Failed, Done, Failed]);
    assert_eq!(summary.steps[0].detail, "not yet");
}

#[tokio::test]
async fn a_step_waits_only_for_its_own_edges_and_the_slow_way_is_the_critical_path() {
    let (master, _directory) = master();
    let (quick_end, quick_has_ended) = oneshot::channel::<()>();
    let mut graph = Graph::default();
    let slow = graph
        .step("slow", |_| async {
            quick_has_ended.await.unwrap();
            Ok(())
        })
        .id;
    let quick = graph.step("quick", passes).id;
    let tell = |_| async {
        quick_end.send(()).unwrap();
        Ok(())
    };
    let also_quick = graph.step("also quick", tell).needs([quick]).id;
    let last = graph.step("last", passes).needs([slow, also_quick]).id;

    let summary = run(&master, graph).await;
    assert_eq!((summary.status, summary.critical_path), (Done, vec![slow, last]));
}

#[tokio::test]
async fn a_job_outlives_its_follower() {
    let (master, _directory) = master();
    let (go, may_go) = oneshot::channel::<()>();
    let mut graph = Graph::default();
    graph.step("held up", |step| async move {
        step.waiting("a word");
        may_go.await.unwrap();
        step.job.note("finished");
        Ok(())
    });
    let mut terminal = start(&master, graph).follow();
    until(&mut terminal, |event| matches!(event, Event::Step { step, .. } if step.detail == "a word")).await;
    drop(terminal);
    assert_eq!(statuses(&master.jobs.list().unwrap()[0]), [Status::Waiting]);

    go.send(()).unwrap();
    // First live, then from the history.
    for _ in 0..2 {
        let mut later = master.jobs.follow(1).unwrap();
        until(&mut later, |event| matches!(event, Event::Note(note) if note == "finished")).await;
        assert!(ends_well(later).await);
    }
}

#[tokio::test]
async fn a_panic_fails_the_job_and_frees_its_followers() {
    let (master, _directory) = master();
    let job = master.start_job("test".into(), "tester", |_, _| async { panic!("on purpose") }).unwrap();
    assert!(!ends_well(job.follow()).await);
    assert!(master.jobs.list().unwrap()[0].steps[0].detail.contains("a bug in saltern"));
}

#[tokio::test]
async fn a_running_job_is_found_by_title_and_is_interrupted_by_a_restart() {
    let (master, _directory) = master();
    let ensure =
        |title: &str| master.ensure_job(title.into(), "tester", |_, _| std::future::pending()).unwrap();
    let first = ensure("join w1");
    assert!(Arc::ptr_eq(&first, &ensure("join w1")) && !Arc::ptr_eq(&first, &ensure("join w2")));

    let restarted = Jobs::load(master.ledger.store.clone(), |_| {}).unwrap();
    let history: Vec<_> = restarted.list().unwrap().iter().map(|job| (job.id, job.status)).collect();
    assert_eq!(history, [(1, Interrupted), (2, Interrupted)]);
    assert!(!ends_well(restarted.follow(1).unwrap()).await);
}

#[tokio::test]
async fn a_slow_step_takes_up_one_place_of_a_batch_and_is_left_to_straggle() {
    let (master, _directory) = master();
    let (go, may_go) = oneshot::channel::<()>();
    let (running, ended) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let mut graph = Graph::default();
    graph.batch = Some(3);
    let slow = |_| async {
        may_go.await.unwrap();
        Ok(())
    };
    graph.step("slow", slow).batched().may_straggle();
    for _ in 0..20 {
        let (running, ended) = (running.clone(), ended.clone());
        let quick = move |_| async move {
            assert!(running.fetch_add(1, SeqCst) < 2);
            tokio::task::yield_now().await;
            running.fetch_sub(1, SeqCst);
            ended.fetch_add(1, SeqCst);
            Ok(())
        };
        graph.step("quick", quick).batched();
    }
    let only_the_slow_one_is_left = move || {
        assert_eq!(ended.load(SeqCst), 20);
        go.send(()).unwrap();
    };
    graph.on_stragglers = Some((Duration::from_millis(1), Box::new(only_the_slow_one_is_left)));
    assert_eq!(run(&master, graph).await.status, Done);
}

#[tokio::test]
async fn only_a_highstate_overtakes_the_stragglers_of_another() {
    let (master, _directory) = master();
    let job = master.start_job("test".into(), "tester", |_, _| std::future::pending()).unwrap();
    let mut first = master.locks.try_highstate(&job).unwrap();
    assert!(master.locks.try_highstate(&job).is_none());
    first.lead = None;
    let second = master.locks.try_highstate(&job).unwrap();
    drop(second);
    assert!(master.locks.rollout.try_take(&job).is_none());
    drop(first);
    assert!(master.locks.rollout.try_take(&job).is_some());
}

#[tokio::test]
async fn a_huge_job_is_followed_whole_and_kept_in_part_with_its_failure() {
    const NODES: usize = 2000;
    let (master, _directory) = master();
    let mut graph = Graph::default();
    for number in 1..=NODES {
        graph.step(format!("Run on w{number}"), move |step| async move {
            let (retcode, stdout) = (i32::from(number == NODES), "x".repeat(2000));
            let output = CommandOutput { retcode, stdout, stderr: String::new() };
            step.job.emit(Event::Output { node: format!("w{number}").parse().unwrap(), output });
            if number == NODES { Err(failure()) } else { Ok(()) }
        });
    }
    let retcodes = async |mut follower: Follower| {
        let mut retcodes = Vec::new();
        while let Some(event) = follower.next().await {
            if let Event::Output { output, .. } = event {
                retcodes.push(output.retcode);
            }
        }
        retcodes
    };
    assert_eq!(retcodes(start(&master, graph).follow()).await.len(), NODES);

    let kept = retcodes(master.jobs.follow(1).unwrap()).await;
    assert!(kept.contains(&1) && kept.len() * 2000 <= history::RESULT_BYTES);
    let says_so = |event: &Event| matches!(event, Event::Note(note) if note.contains("left out"));
    until(&mut master.jobs.follow(1).unwrap(), says_so).await;
    let summary = master.jobs.list().unwrap().pop().unwrap();
    assert!(store::encode(&summary).len() < history::STEP_BYTES + 4096);
    assert_eq!(summary.steps.len() + summary.omitted_steps, NODES);
    assert!(statuses(&summary).contains(&Failed) && summary.critical_path[0] < summary.steps.len());
}

#[tokio::test]
async fn old_jobs_leave_the_store() {
    let (master, _directory) = master();
    for _ in 0..HISTORY + 3 {
        assert!(ends_well(start(&master, Graph::default()).follow()).await);
    }
    for prefix in ["job/", "results/"] {
        assert_eq!(master.ledger.store.list(prefix).unwrap().len() as u64, HISTORY);
    }
}
