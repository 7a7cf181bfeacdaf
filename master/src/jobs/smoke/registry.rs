//! The smoke tests that are under way, and which nodes each takes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use saltern_model::{Digest, NodeName};
use tokio::sync::Notify;

use crate::lock;

/// Every pod dials every other, so the cost grows with the square of this.
const SAMPLE: usize = 8;
/// Two, so that a fault in one is not taken for the joining node's.
const PEERS: usize = 2;
/// Hundreds of nodes may join at once, and must not fill the few that have.
const TESTS_PER_PEER: usize = 4;

#[derive(Default)]
pub struct Registry {
    running: Mutex<BTreeMap<String, Vec<NodeName>>>,
    /// Those of the last sample, if it failed. With new ones, a second try could pass by chance.
    suspects: Mutex<BTreeSet<NodeName>>,
    /// A test has ended without deleting its objects.
    pub abandoned: Notify,
}

pub struct Test<'a> {
    registry: &'a Registry,
    pub id: String,
    pub nodes: Vec<NodeName>,
    pub is_cleaned_up: bool,
}

impl Registry {
    /// A test of some of these nodes, each given with whether it is in the control plane.
    pub fn sample(&self, candidates: Vec<(NodeName, bool)>) -> Test<'_> {
        self.begin(|id, _| sample(candidates, &lock(&self.suspects), id))
    }

    /// A test of this node, with some of the others.
    pub fn around(&self, name: &NodeName, mut others: Vec<NodeName>) -> Test<'_> {
        self.begin(|id, running| {
            let mut tests = BTreeMap::<_, usize>::new();
            running.values().flatten().for_each(|node| *tests.entry(node).or_default() += 1);
            others.retain(|other| tests.get(other).is_none_or(|tests| *tests < TESTS_PER_PEER));
            others.sort_by_cached_key(|other| shuffled(other, id));
            [name.clone()].into_iter().chain(others.into_iter().take(PEERS)).collect()
        })
    }

    fn begin(
        &self,
        choose: impl FnOnce(&str, &BTreeMap<String, Vec<NodeName>>) -> Vec<NodeName>,
    ) -> Test<'_> {
        let (id, mut running) = (hex::encode(saltern_wire::random::<4>()), lock(&self.running));
        let nodes = choose(&id, &running);
        running.insert(id.clone(), nodes.clone());
        Test { registry: self, id, nodes, is_cleaned_up: false }
    }

    pub fn suspect(&self, nodes: BTreeSet<NodeName>) {
        *lock(&self.suspects) = nodes;
    }

    pub fn is_running(&self, id: &str) -> bool {
        lock(&self.running).contains_key(id)
    }
}

impl Test<'_> {
    /// Ends it before it has made anything.
    pub fn withdraw(mut self) {
        self.is_cleaned_up = true;
    }
}

impl Drop for Test<'_> {
    fn drop(&mut self) {
        lock(&self.registry.running).remove(&self.id);
        if !self.is_cleaned_up {
            self.registry.abandoned.notify_one();
        }
    }
}

fn shuffled(name: &NodeName, seed: &str) -> Digest {
    Digest::of(format!("{seed} {name}"))
}

/// The suspects, one node of the control plane and one outside it, and others by chance. Sorted by name.
fn sample(mut candidates: Vec<(NodeName, bool)>, suspects: &BTreeSet<NodeName>, seed: &str) -> Vec<NodeName> {
    candidates.sort_by_cached_key(|(name, _)| (!suspects.contains(name), shuffled(name, seed)));
    let one_of_each = [true, false].into_iter().filter_map(|kind| candidates.iter().find(|it| it.1 == kind));
    let mut chosen = BTreeSet::new();
    for (name, _) in one_of_each.chain(&candidates) {
        if chosen.len() < SAMPLE {
            chosen.insert(name.clone());
        }
    }
    chosen.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: usize) -> NodeName {
        format!("n{number}").parse().unwrap()
    }

    #[test]
    fn a_large_cluster_is_sampled_anew_each_time_unless_the_last_sample_failed() {
        let registry = Registry::default();
        let take = |size| registry.sample((0..size).map(|n| (name(n), n == 0)).collect()).nodes.clone();
        assert_eq!(take(3), [0, 1, 2].map(name));
        let first = take(500);
        assert!(first.len() == SAMPLE && first.contains(&name(0)));
        assert_ne!(take(500), first);
        registry.suspect(first.iter().cloned().collect());
        assert_eq!(take(500), first);
    }

    #[test]
    fn many_joins_at_once_do_not_fill_the_one_node_that_has_joined() {
        let registry = Registry::default();
        let tests: Vec<_> = (1..50).map(|n| registry.around(&name(n), vec![name(0)])).collect();
        assert_eq!(tests.iter().filter(|test| test.nodes.contains(&name(0))).count(), TESTS_PER_PEER);
        let id = tests[0].id.clone();
        assert!(registry.is_running(&id));
        drop(tests);
        assert!(!registry.is_running(&id));
    }
}
