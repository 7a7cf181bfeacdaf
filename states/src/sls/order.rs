//! Turns the order of definition into edges, and sorts the states by their edges.

use saltern_model::{
    State,
    graph::{Cycle, Scheduler},
    plan::{Requisite, RequisiteKind},
};

use super::lower::Step;
use crate::error::Result;

pub fn arrange(mut steps: Vec<Step>) -> Result<Vec<State>> {
    schedule(&steps)?;
    wait_as_prereq_targets_do(&mut steps);
    let sequence = salt_sequence(&steps);
    for pair in sequence.windows(2) {
        add_after(&mut steps[pair[1]], pair[0]);
    }

    let mut scheduler = schedule(&steps)?;
    let (mut positions, mut count) = (vec![0; steps.len()], 0);
    while let Some(step) = scheduler.take_ready() {
        scheduler.finish(step);
        positions[step] = count;
        count += 1;
    }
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

fn schedule(steps: &[Step]) -> Result<Scheduler> {
    Scheduler::new(steps.iter().map(|step| needs(step).collect()).collect()).map_err(|Cycle(ring)| {
        let name = |step: &usize| format!("`{}` ({})", steps[*step].state.id, steps[*step].state.origin);
        let ring_text: Vec<_> = ring.iter().chain(ring.first()).map(name).collect();
        steps[ring[0]]
            .error(format!("requisites form a cycle; remove one: {}", ring_text.join(" waits for ")))
    })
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
                if !is_fellow && !pull(steps, [need]).contains(&step) {
                    add_after(&mut steps[step], need);
                }
            }
        }
    }
}

/// The ordered steps as Salt would run them: each in its turn, unless a requisite pulled it earlier.
fn salt_sequence(steps: &[Step]) -> Vec<usize> {
    let is_ordered = |step: &usize| steps[*step].ordered;
    pull(steps, (0..steps.len()).filter(is_ordered)).into_iter().filter(is_ordered).collect()
}

/// The roots with all that they wait for, each after its needs. The steps have no cycle.
fn pull(steps: &[Step], roots: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let (mut seen, mut sequence) = (vec![false; steps.len()], Vec::new());
    for root in roots {
        if std::mem::replace(&mut seen[root], true) {
            continue;
        }
        let mut open = vec![(root, needs(&steps[root]))];
        while let Some((step, remaining)) = open.last_mut() {
            if let Some(need) = remaining.find(|need| !seen[*need]) {
                seen[need] = true;
                open.push((need, needs(&steps[need])));
            } else {
                sequence.push(*step);
                open.pop();
            }
        }
    }
    sequence
}
