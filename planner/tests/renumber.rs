//! The order of a renumbering's steps.

use saltern_model::NodeName;
use saltern_planner::{
    Change, Disruption, Effect, Forecast, Health, Job, JobId, Member, Outcome, Snapshot, Work, preview,
    renumber::{self, Asked, Step},
    requests::Nodes,
};

/// The titles of each round, with a cluster of one member and twenty workers, of which `away` does not answer.
fn rounds(away: &str) -> Vec<Vec<String>> {
    let name = |text: &str| text.parse::<NodeName>().unwrap();
    let nodes =
        Nodes { members: vec![name("cp1")], workers: (10..30).map(|n| name(&format!("w{n}"))).collect() };
    let snapshot = Snapshot {
        members: [(name("cp1"), Member { etcd: Some(Health::Healthy), api: Some(Health::Healthy) })].into(),
        leader: Some(name("cp1")),
        workers: nodes.workers.len(),
        is_founded: true,
        unavailable: Ok(Default::default()),
        claims: Default::default(),
        trials: Default::default(),
        has_gates: false,
    };
    let asked = Asked {
        moves_services: true,
        adds_family: true,
        moving: nodes.clone(),
        everyone: nodes,
        ..Asked::default()
    };
    let job = Job::new(JobId(1), renumber::request(&asked));
    let inspect = |task: usize| {
        let drains = job.stage_of(task).work == Work::Renumber(Step::MoveNode);
        let disrupts = if drains { Disruption::PODS } else { Disruption::empty() };
        match job.tasks[task].node.as_ref().is_some_and(|node| node.as_str() == away) {
            true => Outcome::Absent,
            false => Outcome::Inspected(Effect { change: Change::Plan, disrupts, drains }),
        }
    };
    let mut rounds = Vec::<Vec<String>>::new();
    for (task, forecast) in preview(snapshot, &mut job.clone(), inspect).into_iter().enumerate() {
        if let Forecast::Round(round) = forecast {
            rounds.resize(rounds.len().max(round as usize), Vec::new());
            rounds[round as usize - 1].push(job.title(task));
        }
    }
    rounds
}

#[test]
fn services_move_first_then_one_node_at_a_time_and_only_then_is_anything_given_up() {
    let rounds = rounds("");
    let (last, alone) = rounds.split_last().unwrap();
    assert!(alone.iter().all(|round| round.len() == 1), "{rounds:?}");
    let mut kinds: Vec<_> = alone.iter().map(|round| round[0].split(' ').next().unwrap()).collect();
    assert_eq!(kinds.iter().filter(|kind| **kind == "Renumber").count(), 21);
    kinds.dedup();
    assert_eq!(kinds, ["Move", "Renumber", "Give", "Record", "Finish", "Give", "Record"]);
    assert_eq!(last, &["Check the Node objects", "Check the cluster's objects"]);
}

#[test]
fn no_node_moves_and_nothing_is_given_up_while_a_node_is_away() {
    assert_eq!(rounds("w17"), [["Move the Services to the new ranges"]]);
}
