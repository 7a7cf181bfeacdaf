//! The scheduler that orders states on a node and steps across nodes. It runs nothing itself:
//! its owner takes the steps that are ready, and says when each has finished.

use std::collections::BTreeSet;

/// Steps that wait for each other in a ring, each for the next.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("steps {0:?} wait for each other")]
pub struct Cycle(pub Vec<usize>);

#[derive(Debug, Clone)]
pub struct Scheduler {
    needs: Vec<Vec<usize>>,
    dependants: Vec<Vec<usize>>,
    unmet: Vec<usize>,
    ready: BTreeSet<usize>,
    /// For each finished step, how many had finished before it.
    finished: Vec<Option<usize>>,
    finished_count: usize,
}

impl Scheduler {
    /// `needs[i]` lists the steps that step `i` waits for. A step that needs one out of range
    /// could never start, and is reported as a cycle of its own.
    pub fn new(needs: Vec<Vec<usize>>) -> Result<Self, Cycle> {
        let mut dependants = vec![Vec::new(); needs.len()];
        for (step, needed) in needs.iter().enumerate() {
            for &need in needed {
                dependants.get_mut(need).ok_or(Cycle(vec![step]))?.push(step);
            }
        }
        let scheduler = Self {
            unmet: needs.iter().map(Vec::len).collect(),
            ready: (0..needs.len()).filter(|&step| needs[step].is_empty()).collect(),
            finished: vec![None; needs.len()],
            finished_count: 0,
            needs,
            dependants,
        };
        let mut trial = scheduler.clone();
        while let Some(step) = trial.take_ready() {
            trial.finish(step);
        }
        trial.cycle().map_or(Ok(scheduler), Err)
    }

    /// Hands out the lowest step whose needs have all finished. Each step is handed out once.
    pub fn take_ready(&mut self) -> Option<usize> {
        self.ready.pop_first()
    }

    pub fn finish(&mut self, step: usize) {
        if self.finished[step].is_some() {
            return;
        }
        self.finished[step] = Some(self.finished_count);
        self.finished_count += 1;
        for &dependant in &self.dependants[step] {
            self.unmet[dependant] -= 1;
            if self.unmet[dependant] == 0 {
                self.ready.insert(dependant);
            }
        }
    }

    /// The unfinished steps that `step` waits for.
    pub fn waits_for(&self, step: usize) -> impl Iterator<Item = usize> {
        self.needs[step].iter().copied().filter(|&need| self.finished[need].is_none())
    }

    /// The chain that set the pace: the step that finished last, its need that finished last,
    /// and so on, given from first to last.
    pub fn critical_path(&self) -> Vec<usize> {
        let latest = |steps: &mut dyn Iterator<Item = usize>| {
            steps.filter(|&step| self.finished[step].is_some()).max_by_key(|&step| self.finished[step])
        };
        let last = latest(&mut (0..self.needs.len()));
        let mut path: Vec<_> =
            std::iter::successors(last, |&step| latest(&mut self.needs[step].iter().copied())).collect();
        path.reverse();
        path
    }

    /// Once nothing is ready, following unfinished needs from any unfinished step leads into a ring.
    fn cycle(&self) -> Option<Cycle> {
        let mut step = self.finished.iter().position(Option::is_none)?;
        let mut seen_at = vec![None; self.needs.len()];
        let mut path = Vec::new();
        loop {
            if let Some(start) = seen_at[step] {
                return Some(Cycle(path.split_off(start)));
            }
            seen_at[step] = Some(path.len());
            path.push(step);
            step = self.waits_for(step).next()?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_waits_for_its_own_needs_alone() {
        let mut graph = Scheduler::new(vec![vec![], vec![], vec![0], vec![1, 2]]).unwrap();
        assert_eq!([graph.take_ready(), graph.take_ready(), graph.take_ready()], [Some(0), Some(1), None]);
        graph.finish(0);
        assert_eq!(graph.take_ready(), Some(2), "step 1 is still running, and is unrelated");
        graph.finish(2);
        assert_eq!(graph.waits_for(3).collect::<Vec<_>>(), [1]);
        graph.finish(1);
        assert_eq!(graph.take_ready(), Some(3));
        graph.finish(3);
        assert_eq!(graph.take_ready(), None);
        assert_eq!(graph.critical_path(), [1, 3]);
    }

    #[test]
    fn a_cycle_is_named_without_the_steps_that_only_lead_to_it() {
        assert_eq!(Scheduler::new(vec![vec![1], vec![2], vec![1]]).unwrap_err(), Cycle(vec![1, 2]));
        assert_eq!(Scheduler::new(vec![vec![7]]).unwrap_err(), Cycle(vec![0]));
    }
}
