//! Single decisions that the simulated histories do not reach.

use saltern_model::{
    Digest, NodeName,
    job::{Phase, Rotated, Trial, TrialOutcome},
};
use saltern_planner::{
    Action, Change, Decision, Disruption, Effect, Forecast, Health, Job, JobId, Member, Outcome, Reason,
    Request, Snapshot, Unavailable, Work, next, preview,
    requests::{self, Nodes, Rollout},
};

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

/// Three healthy voters, with API servers of this health.
fn cluster(apis: [Health; 3]) -> Snapshot {
    let member = |api| Member { etcd: Some(Health::Healthy), api: Some(api) };
    Snapshot {
        members: ["cp1", "cp2", "cp3"].map(name).into_iter().zip(apis.map(member)).collect(),
        leader: Some(name("cp1")),
        workers: 0,
        is_founded: true,
        unavailable: Ok(Default::default()),
        claims: Default::default(),
        trials: Default::default(),
        has_gates: false,
    }
}

#[test]
fn the_last_api_server_does_not_leave_etcd() {
    let leaves = |other: Health| {
        let cp3 = || vec![name("cp3")];
        let asked = Rollout { demoted: cp3(), leaving: cp3(), leaving_with_api: cp3(), ..Rollout::default() };
        let mut job = Job::new(JobId(1), requests::rollout(&asked));
        preview(cluster([other.clone(), other, Health::Healthy]), &mut job, |_| {
            Outcome::Inspected(Effect::NONE)
        });
        let removal = (0..job.tasks.len()).find(|id| job.stage_of(*id).work == Work::RemoveMember).unwrap();
        job.tasks[removal].outcome() == Some(Outcome::Done)
    };
    assert!(leaves(Health::Healthy));
    assert!(!leaves(Health::Down("it was stopped".into())));
}

#[test]
fn a_member_with_nothing_to_change_may_be_on_trial_so_health_is_asked_for() {
    let nodes = Nodes { members: vec![name("cp2")], workers: Vec::new() };
    let mut job = Job::new(
        JobId(1),
        requests::rollout(&Rollout { revision: Digest::of("a"), nodes, ..Rollout::default() }),
    );
    let Decision::Act(steps) = next(&cluster([const { Health::Healthy }; 3]), &job) else {
        panic!("it is idle")
    };
    let step = steps.into_iter().find(|step| step.action == Action::Inspect).unwrap();
    job.start(step);
    job.finish(step.task, Outcome::Inspected(Effect::NONE));
    assert!(job.needs().health);
}

/// A node that joins in mid-rotation is brought as far as this says, before the step is taken.
#[test]
fn each_step_of_a_rotation_presupposes_the_last_work_on_nodes() {
    let nodes = Nodes { members: vec![name("cp1")], workers: Vec::new() };
    for what in [Rotated::EncryptionKey, Rotated::ServiceAccountKey, Rotated::Ca] {
        let (mut last, mut seen) = (None, Vec::new());
        for stage in requests::rotate(what, None, &nodes, &nodes.members).stages {
            if stage.nodes.is_some() {
                last = Some(stage.work);
            } else if let Some(work) = requests::presupposed_in_rotation(stage.work) {
                assert!(Some(work) == last || seen.contains(&work), "{:?} of {what}", stage.work);
                seen.push(work);
            } else {
                assert_eq!(stage.work, Work::MakeKey);
            }
        }
        assert!(Phase::ALL.iter().all(|phase| seen.contains(&Work::Rotate(*phase))));
    }
}

fn forecast(snapshot: Snapshot, request: Request, inspect: impl Fn(usize) -> Outcome) -> Vec<Forecast> {
    preview(snapshot, &mut Job::new(JobId(1), request), inspect)
}

fn workers(names: &[&str]) -> Nodes {
    Nodes { members: Vec::new(), workers: names.iter().map(|it| name(it)).collect() }
}

#[test]
fn cordoned_nodes_reboot_one_batch_at_a_time() {
    let unavailable = Ok(["w1", "w2"].map(|it| (name(it), Unavailable::Cordoned)).into());
    let snapshot = Snapshot { workers: 2, unavailable, ..cluster([const { Health::Healthy }; 3]) };
    let effect = Effect { drains: true, ..Effect::disrupting(Disruption::PODS) };
    let rounds = forecast(snapshot, requests::reboot(&workers(&["w1", "w2"]), None, None), |_| {
        Outcome::Inspected(effect)
    });
    assert!(
        matches!(rounds[..], [Forecast::Round(first), Forecast::Round(second)] if first < second),
        "{rounds:?}"
    );
}

#[test]
fn a_node_that_a_change_cut_off_stops_other_changes_unless_it_is_left_out() {
    let last = |names: &[&str]| {
        let trials =
            [(name("w1"), Trial { revision: Digest::of("a"), outcome: TrialOutcome::CutOff })].into();
        let snapshot = Snapshot { workers: 2, trials, ..cluster([const { Health::Healthy }; 3]) };
        let asked = Rollout { revision: Digest::of("b"), nodes: workers(names), ..Rollout::default() };
        let inspect = |task: usize| match names[task] {
            "w1" => Outcome::Absent,
            _ => Outcome::Inspected(Effect { change: Change::Revision, ..Effect::NONE }),
        };
        let inspect =
            |task: usize| if task < names.len() { inspect(task) } else { Outcome::Inspected(Effect::NONE) };
        forecast(snapshot, requests::rollout(&asked), inspect).swap_remove(names.len() - 1)
    };
    assert!(matches!(last(&["w1", "w2"]), Forecast::Blocked(Reason::CutOff(_))));
    assert!(matches!(last(&["w2"]), Forecast::Round(_)));
}

#[test]
fn a_healthy_member_does_not_leave_etcd_to_rejoin_while_it_could_not_come_back() {
    let first = |down: &[&str]| {
        let mut snapshot = cluster([const { Health::Healthy }; 3]);
        let member = snapshot.members[&name("cp1")].clone();
        snapshot.members.extend(["cp4", "cp5"].map(|it| (name(it), member.clone())));
        down.iter().for_each(|it| {
            snapshot.members.get_mut(&name(it)).unwrap().etcd = Some(Health::Down("stopped".into()))
        });
        forecast(snapshot, requests::rejoin(&name("cp2"), true, &[]), |_| Outcome::Inspected(Effect::NONE))
            .swap_remove(0)
    };
    assert!(matches!(first(&["cp5"]), Forecast::Blocked(Reason::Degraded(_))));
    assert!(matches!(first(&["cp2", "cp5"]), Forecast::Round(_)));
    assert!(matches!(first(&[]), Forecast::Round(_)));
}
