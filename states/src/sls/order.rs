//! Turns the order of definition into edges, and sorts the states by their edges.

use std::collections::HashSet;

use saltern_model::{
    State,
    graph::{Cycle, Scheduler},
    plan::{Requisite, RequisiteKind},
};

use super::lower::Step;
use crate::error::Result;

pub fn arrange(mut steps: Vec<Step>) -> Result<Vec<State>> {
    wait_as_prereq_targets_do(&mut steps);
    let ordered: Vec<_> =
        sequence(&steps, &salt_priorities(&steps))?.into_iter().filter(|step| steps[*step].ordered).collect();
    let mut last = None;
    for step in ordered {
        if let Some(last) = last {
            add_after(&mut steps[step], last);
        }
        last = if steps[step].is_parallel { last } else { Some(step) };
    }

    let positions = positions(&sequence(&steps, &Vec::from_iter(0..steps.len()))?);
    let mut states = vec![State::default(); steps.len()];
    for (Step { mut state, .. }, position) in steps.into_iter().zip(&positions) {
        state.requisites.iter_mut().for_each(|requisite| requisite.target = positions[requisite.target]);
        states[*position] = state;
    }
    Ok(states)
}

fn needs(step: &Step) -> impl Iterator<Item = usize> {
    step.state.requisites.iter().filter(|requisite| requisite.kind.waits()).map(|requisite| requisite.target)
}

fn add_after(step: &mut Step, target: usize) {
    if !needs(step).any(|need| need == target) {
        step.state.requisites.push(Requisite { kind: RequisiteKind::After, target });
    }
}

/// The steps, best first. As in Salt, a step ranks with the first ordered step that needs it directly.
fn salt_priorities(steps: &[Step]) -> Vec<usize> {
    let mut ranks = Vec::from_iter(0..steps.len());
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.ordered) {
        needs(step).for_each(|need| ranks[need] = ranks[need].min(index));
    }
    let mut priorities = Vec::from_iter(0..steps.len());
    priorities.sort_by_key(|step| ranks[*step]);
    priorities
}

/// The order of a run that always takes, of the steps that are ready, the first in `priorities`.
fn sequence(steps: &[Step], priorities: &[usize]) -> Result<Vec<usize>> {
    let positions = positions(priorities);
    let graph = priorities.iter().map(|step| needs(&steps[*step]).map(|need| positions[need]).collect());
    let mut scheduler = Scheduler::new(graph.collect()).map_err(|Cycle(ring)| {
        let ring: Vec<_> = ring.iter().chain(ring.first()).map(|at| &steps[priorities[*at]]).collect();
        let names: Vec<_> =
            ring.iter().map(|step| format!("`{}` ({})", step.state.id, step.state.origin)).collect();
        ring[0].error(format!("requisites form a cycle; remove one: {}", names.join(" waits for ")))
    })?;
    let mut sequence = Vec::new();
    while let Some(at) = scheduler.take_ready() {
        scheduler.finish(at);
        sequence.push(priorities[at]);
    }
    Ok(sequence)
}

/// For each step, where it stands in a list of them all.
fn positions(list: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; list.len()];
    list.iter().enumerate().for_each(|(position, step)| positions[*step] = position);
    positions
}

/// Whether a prereq's target would change is known only once the target's own needs are met.
fn wait_as_prereq_targets_do(steps: &mut [Step]) {
    for step in 0..steps.len() {
        let prereqs = |step: &Step| -> Vec<_> {
            let all =
                step.state.requisites.iter().filter(|requisite| requisite.kind == RequisiteKind::Prereq);
            all.map(|requisite| requisite.target).collect()
        };
        for target in prereqs(&steps[step]) {
            for need in needs(&steps[target]).collect::<Vec<_>>() {
                let is_fellow = prereqs(&steps[need]).contains(&target);
                if !is_fellow && !reaches(steps, need, step) {
                    add_after(&mut steps[step], need);
                }
            }
        }
    }
}

/// Whether `from` is `to`, or waits for it however indirectly.
fn reaches(steps: &[Step], from: usize, to: usize) -> bool {
    let (mut seen, mut pending) = (HashSet::from([from]), vec![from]);
    while let Some(step) = pending.pop() {
        pending.extend(needs(&steps[step]).filter(|need| seen.insert(*need)));
    }
    seen.contains(&to)
}
