//! What upgrades and reboots share: the order in which nodes are taken out of service.

pub mod etcd;
pub mod pods;

use saltern_api::{Batch, Pace};
use saltern_model::{NodeName, Role, Roles};

use super::gate::Health;
use crate::{
    error::Result,
    executor::{Graph, Halt, Step},
};

#[derive(Debug, Default)]
pub struct Queue {
    /// One at a time. Members that are down come first: they cost nothing, and the rest may need them.
    control_plane: Vec<NodeName>,
    workers: Vec<NodeName>,
    /// Alone, once all the others have succeeded.
    last: Option<NodeName>,
}

impl Queue {
    pub fn new<'a>(nodes: impl Iterator<Item = (&'a NodeName, &'a Roles)>, health: &Health) -> Self {
        let mut queue = Self::default();
        for (name, roles) in nodes {
            let is_worker = roles.iter().all(|role| *role == Role::Worker);
            if is_worker { &mut queue.workers } else { &mut queue.control_plane }.push(name.clone());
        }
        queue.control_plane.sort_by_key(|name| health.is_sound(name));
        queue
    }

    pub fn put_last(&mut self, name: Option<&NodeName>) {
        let position = self.control_plane.iter().position(|other| Some(other) == name);
        self.last = position.map(|position| self.control_plane.remove(position));
    }

    fn batch_size(&self, pace: Pace) -> usize {
        pace.batch.unwrap_or(Batch::Percent(10)).size(self.workers.len())
    }

    /// A step for each node. It stops at the first failure, but passes over a worker that is away.
    pub fn graph<'a, F>(
        &'a self,
        pace: Pace,
        verb: &str,
        work: impl Fn(Step, &'a NodeName) -> F + Copy + Send + 'a,
    ) -> Graph<'a>
    where
        F: Future<Output = Result<()>> + Send + 'a,
    {
        let mut graph = Graph::default();
        graph.halt = Halt::Failure;
        let mut add = |name: &'a NodeName, needs: &[usize], after: Option<usize>| {
            let step = graph.step(format!("{verb} {name}"), move |step| work(step, name));
            step.on(name).needs(needs.iter().copied()).after(after).id
        };
        let mut ahead = Vec::new();
        for name in &self.control_plane {
            ahead = vec![add(name, &ahead, None)];
        }
        let mut workers = Vec::new();
        for (position, name) in self.workers.iter().enumerate() {
            let same_lane = position.checked_sub(self.batch_size(pace)).map(|earlier| workers[earlier]);
            workers.push(add(name, &ahead, same_lane));
        }
        if let Some(name) = &self.last {
            add(name, &[ahead, workers].concat(), None);
        }
        graph
    }

    /// The order, for a preview.
    pub fn describe(&self, pace: Pace) -> String {
        let batches = self.control_plane.chunks(1).chain(self.workers.chunks(self.batch_size(pace)));
        let listed = |batch: &[NodeName]| batch.iter().map(NodeName::as_str).collect::<Vec<_>>().join(" + ");
        batches.chain(self.last.as_slice().chunks(1)).map(listed).collect::<Vec<_>>().join(", then ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_are_down_go_first_then_the_rest_singly_then_workers_in_batches() {
        let names = ["cp1", "cp2", "cp3", "w1", "w2", "w3"].map(|name| name.parse::<NodeName>().unwrap());
        let (member, worker) = (Roles::from([Role::Etcd, Role::Worker]), Roles::from([Role::Worker]));
        let roles = [&member, &member, &member, &worker, &worker, &worker];
        let mut health = Health::default();
        health.etcd.extend(names.iter().cloned().zip([None, None, Some("refused".into())]));
        let mut queue = Queue::new(names.iter().zip(roles), &health);
        let pace = |batch| Pace { batch, drain_seconds: None };

        assert_eq!(queue.describe(pace(None)), "cp3, then cp1, then cp2, then w1, then w2, then w3");
        queue.put_last(names.first());
        assert_eq!(
            queue.describe(pace(Some(Batch::Nodes(2)))),
            "cp3, then cp2, then w1 + w2, then w3, then cp1"
        );
    }
}
