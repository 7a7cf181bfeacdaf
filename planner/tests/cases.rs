//! Single decisions that the simulated histories do not reach.

use saltern_model::{
    Digest, NodeName,
    job::{Phase, Rotated},
};
use saltern_planner::{
    Action, Decision, Effect, Health, Job, JobId, Member, Outcome, Snapshot, Work, next, preview,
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
