//! The planner against a simulated cluster, for thousands of seeded histories.
//!
//! `SALTERN_HISTORIES` sets how many, and `SALTERN_SEED` the first.

mod cluster;
mod command;
mod master;

use std::ops::Range;

use command::Command;
use master::{Master, Verdict, Violation};
use saltern_planner::{Forecast, Health, Outcome, Snapshot, preview};

/// More ticks than any job takes, unless a node hangs.
const LONGEST: u32 = 1500;

fn seeds() -> Range<u64> {
    let read = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = read("SALTERN_SEED", 0);
    first..first + read("SALTERN_HISTORIES", 3000)
}

fn run_out(master: &mut Master) -> Verdict {
    for _ in 0..LONGEST {
        master.tick()?;
        if master.is_idle() {
            break;
        }
    }
    Ok(())
}

/// Commands overlap, nodes die, hang and lie, jobs are cancelled and the master is killed, each at any
/// step. Then the operator mends the nodes and runs the last command again.
fn troubled(seed: u64, blind: fn(&mut Snapshot)) -> Verdict {
    let mut master = Master::new(seed, blind);
    let mut last = None;
    for _ in 0..master.rng.u32(..3) {
        master.cluster.damage(&mut master.rng);
    }
    for _ in 0..master.rng.u32(10..90) {
        match master.rng.u8(..100) {
            luck if luck < 8 || master.is_idle() => {
                let command = Command::random(&mut master.rng, &master.cluster, seed);
                master.begin(last.insert(command));
            }
            8..12 => master.cluster.damage(&mut master.rng),
            12 | 13 => master.kill(),
            14 => master.runs.last_mut().unwrap().job.cancel(),
            _ => {}
        }
        master.tick()?;
    }
    master.kill();
    master.cluster.mend();
    master.has_bad_revisions = false;
    let mut command = last.unwrap();
    // A node on which the revision is being tried has to be in the target.
    if let command::Kind::Highstate { skips } = &mut command.kind {
        *skips = None;
    }
    master.begin(&command);
    run_out(&mut master)?;
    match master.is_idle() && master.runs.last().unwrap().job.succeeded() {
        true => Ok(()),
        false => Err((Violation::NotFinished, format!("{command:?}: {}", master.last_refusal))),
    }
}

/// Whatever was wrong beforehand stays so, and nothing else goes wrong.
fn previewed(seed: u64) -> Verdict {
    let mut master = Master::new(seed, |_| {});
    master.has_bad_revisions = false;
    for _ in 0..master.rng.u32(..3) {
        master.cluster.damage(&mut master.rng);
    }
    master.cluster.nodes.values_mut().for_each(|node| (node.hangs, node.lies) = (false, false));
    // A preview cannot know that a node which is down will still be out of the master's sight once it is up.
    master.cluster.nodes.values_mut().for_each(|node| node.is_firewalled &= node.broken.is_empty());
    let command = Command::random(&mut master.rng, &master.cluster, seed);
    master.begin(&command);
    let (job, cluster) = (master.runs[0].job.clone(), master.cluster.clone());
    let inspect = |task: usize| {
        let (stage, node) = (job.stage_of(task), &cluster.nodes[job.tasks[task].node.as_ref().unwrap()]);
        let is_absent = node.is_dead && master::needs_agent(stage.work);
        if is_absent { Outcome::Absent } else { Outcome::Inspected(command::effect(stage, node)) }
    };
    let forecasts = preview(cluster.snapshot(), &mut job.clone(), inspect);
    run_out(&mut master)?;

    let run = &master.runs[0];
    let round = |task: &usize| match forecasts[*task] {
        Forecast::Round(round) => Some(round),
        _ => None,
    };
    let is_risky = |task: &&usize| run.job.tasks[**task].effect.is_some_and(|effect| effect.is_risky());
    let is_same = |task| round(&task).is_some() == run.performed.contains(&task);
    // Once a job halts, it is a matter of timing which of the repairs beside it have begun.
    if run.job.is_halted() && cluster.snapshot().members.values().any(|member| member.is_down()) {
        return Ok(());
    }
    let compared = (0..forecasts.len()).filter(|task| !run.job.is_halted() || is_risky(&task));
    if compared.into_iter().all(is_same) && run.admitted.iter().filter_map(round).is_sorted() {
        return Ok(());
    }
    Err((Violation::PreviewDiffers, format!("{command:?}\n{forecasts:?}\n{:?}", run.admitted)))
}

#[test]
fn no_history_loses_quorum_overspends_or_spreads_and_each_command_can_be_finished() {
    for seed in seeds() {
        assert_eq!(troubled(seed, |_| {}), Ok(()), "SALTERN_SEED={seed}");
    }
}

#[test]
fn a_preview_has_the_steps_of_its_run_in_their_order() {
    for seed in seeds() {
        assert_eq!(previewed(seed), Ok(()), "SALTERN_SEED={seed}");
    }
}

fn assert_found(violation: Violation, blind: fn(&mut Snapshot)) {
    let is_found = (0..3000).any(|seed| troubled(seed, blind).is_err_and(|(found, _)| found == violation));
    assert!(is_found, "no history shows {violation:?}");
}

#[test]
fn quorum_is_lost_if_a_member_out_of_sight_is_taken_for_down() {
    assert_found(Violation::QuorumLost, |snapshot| {
        for health in snapshot.members.values_mut().flat_map(|it| it.etcd.iter_mut().chain(&mut it.api)) {
            if let Health::Unknown(why) = health {
                *health = Health::Down(why.clone());
            }
        }
    });
}

#[test]
fn quorum_is_lost_if_the_members_health_is_not_looked_at() {
    assert_found(Violation::QuorumLost, |snapshot| {
        snapshot
            .members
            .values_mut()
            .flat_map(|it| &mut it.etcd)
            .for_each(|health| *health = Health::Healthy);
    });
}

#[test]
fn the_budget_is_overspent_if_nodes_that_are_out_do_not_count() {
    assert_found(Violation::OverBudget, |snapshot| snapshot.unavailable = Ok(Default::default()));
}

#[test]
fn a_revision_spreads_if_its_trial_is_forgotten() {
    assert_found(Violation::UnprovedSpread, |snapshot| snapshot.trials.clear());
}
