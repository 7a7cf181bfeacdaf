//! What is kept of a finished job. It is bounded in bytes, whatever the size of the cluster.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use saltern_api::{JobKind, Requester, Summary};
use saltern_model::NodeName;
use saltern_wire::job::{Event, Status};

use crate::store;

/// How many of the jobs that operators asked for are kept. As many previews are, which push out no other.
pub const JOBS: usize = 200;
/// And of the others, which a node can bring about at will.
pub const UNATTENDED: usize = 100;
/// For one job's steps: about a thousand. The steps of all jobs must fit in one frame.
pub const STEP_BYTES: usize = 128 << 10;
/// For one job's changes, failures, output and notes.
pub const RESULT_BYTES: usize = 2 << 20;
const DETAIL_BYTES: usize = 8 << 10;

/// The jobs that are kept.
#[derive(Default)]
pub struct Index {
    commands: BTreeSet<u64>,
    previews: BTreeSet<u64>,
    /// Each with the node that it was about.
    unattended: BTreeMap<u64, Option<NodeName>>,
}

impl Index {
    pub fn add(&mut self, job: &Summary) {
        match job.requester {
            Requester::Operator if job.kind == Some(JobKind::Preview) => _ = self.previews.insert(job.id),
            Requester::Operator => _ = self.commands.insert(job.id),
            Requester::Node | Requester::Master => _ = self.unattended.insert(job.id, job.node.clone()),
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.commands.remove(&id);
        self.previews.remove(&id);
        self.unattended.remove(&id);
    }

    pub fn contains(&self, id: u64) -> bool {
        self.commands.contains(&id) || self.previews.contains(&id) || self.unattended.contains_key(&id)
    }

    /// The job that must make room for a new one. Of the unattended, it is the oldest of the node with the
    /// most, so that no node can push out what was done on the others.
    pub fn surplus(&self, new: &Summary) -> Option<u64> {
        if new.requester == Requester::Operator {
            let alike = if new.kind == Some(JobKind::Preview) { &self.previews } else { &self.commands };
            return alike.first().copied().filter(|_| alike.len() >= JOBS);
        }
        let mut counts = BTreeMap::<_, usize>::new();
        self.unattended.values().for_each(|node| *counts.entry(node).or_default() += 1);
        let oldest = self.unattended.iter().min_by_key(|(_, node)| Reverse(counts[node]));
        oldest.map(|(id, _)| *id).filter(|_| self.unattended.len() >= UNATTENDED)
    }
}

/// The summary with the steps that fit: first the failed ones, then those that set the pace.
pub fn abridge(mut summary: Summary) -> Summary {
    for step in summary.steps.iter_mut().filter(|step| step.detail.len() > DETAIL_BYTES) {
        step.detail = format!("{}…", &step.detail[..step.detail.floor_char_boundary(DETAIL_BYTES)]);
    }
    let critical: BTreeSet<_> = summary.critical_path.iter().copied().collect();
    let weigh = |(index, step): (usize, &saltern_wire::job::Step)| {
        let worth = (step.status == Status::Failed, critical.contains(&index), step.node.is_none());
        (worth, store::encode(step).len())
    };
    let kept = choose(summary.steps.iter().enumerate().map(weigh), STEP_BYTES);
    Summary {
        omitted_steps: summary.steps.len() - kept.len(),
        steps: kept.iter().map(|&index| summary.steps[index].clone()).collect(),
        critical_path: summary
            .critical_path
            .iter()
            .filter_map(|step| kept.binary_search(step).ok())
            .collect(),
        ..summary
    }
}

/// What changed or failed in a job, as far as it fits.
#[derive(Default)]
pub struct Results {
    events: Vec<(bool, Event, usize)>,
    /// Of the events that are no bad news, and of those that are.
    bytes: [usize; 2],
    omitted: usize,
}

impl Results {
    pub fn offer(&mut self, event: &Event) {
        let (is_urgent, event) = match event {
            Event::Report { of, report } => match report.notable() {
                report if report.results.is_empty() => return,
                report => (!report.succeeded(), Event::Report { of: of.clone(), report }),
            },
            Event::Output { output, .. } => (output.retcode != 0, event.clone()),
            Event::Note(_) => (true, event.clone()),
            _ => return,
        };
        let (size, held) = (store::encode(&event).len(), &mut self.bytes[usize::from(is_urgent)]);
        if *held + size > RESULT_BYTES {
            self.omitted += 1;
            return;
        }
        *held += size;
        self.events.push((is_urgent, event, size));
    }

    /// In their order. Failures and notes have had the first claim to the room.
    pub fn finish(self) -> Vec<Event> {
        let kept = choose(self.events.iter().map(|(is_urgent, _, size)| (*is_urgent, *size)), RESULT_BYTES);
        let omitted = self.omitted + self.events.len() - kept.len();
        let note = format!(
            "The history keeps {} MiB of a job's results, and has left out {omitted} of this one's.",
            RESULT_BYTES >> 20
        );
        let events = kept.into_iter().map(|index| self.events[index].1.clone());
        events.chain((omitted > 0).then_some(Event::Note(note))).collect()
    }
}

/// Takes items by worth while their sizes fit in `room`, and gives their indices in order.
fn choose<W: Ord + Copy>(items: impl Iterator<Item = (W, usize)>, mut room: usize) -> Vec<usize> {
    let mut items: Vec<_> = items.enumerate().collect();
    items.sort_by_key(|(_, (worth, _))| Reverse(*worth));
    items.retain(|(_, (_, size))| room.checked_sub(*size).map(|left| room = left).is_some());
    let mut kept: Vec<_> = items.into_iter().map(|(index, _)| index).collect();
    kept.sort_unstable();
    kept
}
