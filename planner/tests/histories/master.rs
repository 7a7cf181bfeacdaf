//! A simulated master. It carries out the planner's steps, and checks each against the truth.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use saltern_model::{
    Digest, NodeName,
    job::{Batch, Trial, TrialOutcome},
};
use saltern_planner::{
    Action, Change, Decision, Disruption, Job, JobId, Outcome, Snapshot, Step, TaskId, Work, next,
};

use crate::{
    cluster::Cluster,
    command::{self, Command},
};

/// In ticks: how long a task may be held back for a reason that no work under way will clear.
const PATIENCE: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Violation {
    QuorumLost,
    OverBudget,
    UnprovedSpread,
    PreviewDiffers,
    NotFinished,
    Deadlock,
}

pub type Verdict<T = ()> = Result<T, (Violation, String)>;

pub struct Run {
    pub job: Job,
    /// Each with the tick at which it ends.
    running: Vec<(Step, u32)>,
    held_for: u32,
    /// The tasks that got a claim, in order.
    pub admitted: Vec<TaskId>,
    pub performed: Vec<TaskId>,
    is_done: bool,
}

pub struct Master {
    pub cluster: Cluster,
    pub runs: Vec<Run>,
    pub rng: Rng,
    /// Whether the revisions that are bad do their harm.
    pub has_bad_revisions: bool,
    /// Takes a gate out, by hiding from the planner what that gate looks at.
    blind: fn(&mut Snapshot),
    pub last_refusal: String,
    now: u32,
    given: BTreeMap<Digest, BTreeSet<NodeName>>,
    proved: BTreeSet<Digest>,
}

impl Master {
    pub fn new(seed: u64, blind: fn(&mut Snapshot)) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (given, proved) = Default::default();
        let cluster = Cluster::random(&mut rng);
        Self {
            cluster,
            runs: Vec::new(),
            rng,
            has_bad_revisions: true,
            blind,
            last_refusal: String::new(),
            now: 0,
            given,
            proved,
        }
    }

    pub fn begin(&mut self, command: &Command) {
        let job = Job::new(JobId(self.runs.len() as u64), command.request(&self.cluster));
        self.runs.push(Run {
            job,
            running: Vec::new(),
            held_for: 0,
            admitted: Vec::new(),
            performed: Vec::new(),
            is_done: false,
        });
    }

    /// The nodes finish what they were doing, and nobody hears of it.
    pub fn kill(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_done = true);
        self.cluster.claims.clear();
        self.cluster.nodes.values_mut().for_each(|node| node.stopped = Disruption::empty());
    }

    pub fn is_idle(&self) -> bool {
        self.runs.iter().all(|run| run.is_done)
    }

    pub fn tick(&mut self) -> Verdict {
        self.now += 1;
        let mut is_stuck = !self.is_idle();
        for run in 0..self.runs.len() {
            if !self.runs[run].is_done {
                let has_ended = self.end_steps(run);
                is_stuck &= !self.decide(run)? && !has_ended && self.runs[run].running.is_empty();
            }
        }
        if is_stuck {
            return Err((Violation::Deadlock, format!("{:?}", self.cluster.claims)));
        }
        Ok(())
    }

    /// Says whether the job has moved, or will by itself.
    fn decide(&mut self, run: usize) -> Verdict<bool> {
        let mut snapshot = self.cluster.observe(self.runs[run].job.needs());
        (self.blind)(&mut snapshot);
        match next(&snapshot, &self.runs[run].job) {
            Decision::Done => self.runs[run].is_done = true,
            Decision::Act(steps) => steps.into_iter().try_for_each(|step| self.start(run, step))?,
            Decision::Wait(held) => {
                let Some((task, reason)) = held.iter().find(|(_, reason)| !reason.is_temporary()) else {
                    return Ok(false);
                };
                self.runs[run].held_for += 1;
                if self.runs[run].held_for > PATIENCE {
                    self.last_refusal = reason.to_string();
                    self.finish(run, *task, Outcome::Blocked);
                }
            }
        }
        Ok(true)
    }

    fn start(&mut self, run: usize, step: Step) -> Verdict {
        let ends_at = self.now + self.rng.u32(1..4);
        let Run { job, running, admitted, performed, .. } = &mut self.runs[run];
        job.start(step);
        running.push((step, ends_at));
        admitted.extend(step.claim.map(|_| step.task));
        performed.extend((step.action == Action::Perform).then_some(step.task));
        let (stage, batch, title) =
            (job.stage_of(step.task).clone(), job.request.batch, job.title(step.task));
        let Some(name) = job.tasks[step.task].node.clone() else { return Ok(()) };
        self.cluster.claims.extend(step.claim.map(|claim| (name.clone(), claim)));
        let (had_quorum, voters) = (self.cluster.has_quorum(), self.cluster.voters());
        let Some(node) = self.cluster.nodes.get_mut(&name) else { return Ok(()) };
        let (effect, was_out) = (command::effect(&stage, node), node.is_out());
        let was_serving = node.runs(Disruption::PODS);
        let is_new = effect.change == Change::Revision && !node.is_dead;
        match (step.action, stage.work) {
            (Action::Drain, _) => node.is_cordoned = true,
            (Action::Perform, Work::RemoveMember) => node.votes = false,
            (Action::Perform, Work::RevokeRoles) => node.serves_api = false,
            (Action::Perform, Work::CheckRejoin) => {}
            (Action::Perform, _) => node.stopped |= effect.disrupts,
            _ => return Ok(()),
        }
        if let Some(revision) = stage.revision.filter(|_| is_new && step.action == Action::Perform) {
            if self.has_bad_revisions {
                node.broken |= command::kills(revision);
            }
            self.give(revision, &name, had_quorum, &title)?;
        }
        // With one or two voters, every restart is a pause.
        if had_quorum && voters > 2 && !self.cluster.has_quorum() {
            return Err((Violation::QuorumLost, title));
        }
        let out = self.cluster.nodes.values().filter(|node| node.is_out()).count();
        let allowed = batch.unwrap_or(Batch::Percent(10)).size(self.cluster.workers());
        // Another job's --batch is the operator's word too.
        let widest = self.runs.iter().filter(|run| !run.is_done).filter_map(|run| run.job.request.batch);
        let widest = widest.map(|batch| batch.size(self.cluster.workers())).fold(allowed, usize::max);
        let stopped = |node: &&crate::cluster::Node| {
            node.stopped.contains(Disruption::PODS) && node.broken.is_empty() && !node.is_dead
        };
        let stopped = self.cluster.nodes.values().filter(stopped).count();
        if effect.disrupts.contains(Disruption::PODS)
            && (!was_out && out > allowed || was_serving && stopped > widest)
        {
            return Err((Violation::OverBudget, format!("{title}: {out} of {allowed}")));
        }
        Ok(())
    }

    fn give(&mut self, revision: Digest, name: &NodeName, had_quorum: bool, title: &str) -> Verdict {
        self.cluster.trials.insert(name.clone(), Trial { revision, outcome: TrialOutcome::Pending });
        let given = self.given.entry(revision).or_default();
        // A node that has been removed, or given another revision since, no longer has this one.
        given.retain(|other| self.cluster.trials.get(other).is_some_and(|trial| trial.revision == revision));
        // Without a quorum, members that are down take it together: none could work alone.
        let is_rescue = !had_quorum && self.cluster.nodes[name].is_member;
        if given.insert(name.clone()) && given.len() > 1 && !self.proved.contains(&revision) && !is_rescue {
            return Err((Violation::UnprovedSpread, format!("{title}: {given:?}")));
        }
        Ok(())
    }

    fn end_steps(&mut self, run: usize) -> bool {
        let Run { job, running, .. } = &mut self.runs[run];
        let hangs = |step: &Step| {
            let node = job.tasks[step.task].node.as_ref().and_then(|name| self.cluster.nodes.get(name));
            step.action == Action::Perform && node.is_some_and(|node| node.hangs && !node.is_dead)
        };
        let ended: Vec<_> = running.extract_if(.., |(step, at)| *at <= self.now && !hangs(step)).collect();
        for (step, _) in &ended {
            let outcome = self.outcome(run, *step);
            self.finish(run, step.task, outcome);
        }
        !ended.is_empty()
    }

    fn outcome(&mut self, run: usize, step: Step) -> Outcome {
        let job = &self.runs[run].job;
        let (stage, Some(name)) = (job.stage_of(step.task), &job.tasks[step.task].node) else {
            return Outcome::Done;
        };
        let Some(node) = self.cluster.nodes.get_mut(name) else { return Outcome::Absent };
        let effect = command::effect(stage, node);
        let needs_agent = needs_agent(stage.work);
        match step.action {
            Action::Inspect if node.is_dead && needs_agent => return Outcome::Absent,
            Action::Inspect => return Outcome::Inspected(effect),
            Action::Uncordon => node.is_cordoned = false,
            Action::Perform => node.stopped = Disruption::empty(),
            _ => {}
        }
        if step.action != Action::Perform {
            return Outcome::Done;
        }
        let revision =
            stage.revision.filter(|_| job.tasks[step.task].effect.unwrap().change == Change::Revision);
        let is_bad = self.has_bad_revisions && revision.is_some_and(|it| !command::kills(it).is_empty());
        if is_bad || (node.is_dead && needs_agent) {
            // The former plan is put back, unless the node is cut off.
            node.is_dead |= is_bad && revision.map(command::kills) == Some(Disruption::EVERYTHING);
            node.broken -= revision.map(command::kills).unwrap_or_default();
            self.cluster.trials.entry(name.clone()).and_modify(|trial| trial.outcome = TrialOutcome::Harmed);
            return if effect.is_risky() { Outcome::Harmed } else { Outcome::Absent };
        }
        node.is_cordoned &= !(effect.drains && stage.work != Work::Drain);
        match stage.work {
            Work::AddMember => (node.votes, node.broken) = (node.is_member, Disruption::empty()),
            Work::Converge
            | Work::Reboot
            | Work::Rotate(_)
            | Work::Upgrade(_)
            | Work::UpdateApiServer
            | Work::Renumber(_) => node.broken = Disruption::empty(),
            _ => {}
        }
        node.is_member &= stage.work != Work::RevokeRoles || node.votes;
        if let Some(revision) = revision {
            node.passed.push(revision);
            self.proved.insert(revision);
            self.cluster.trials.remove(name);
        }
        if matches!(stage.work, Work::RevokeRoles | Work::ForgetNode) {
            self.cluster.trials.remove(name);
        }
        if stage.work == Work::ForgetNode {
            self.cluster.nodes.remove(name);
        }
        Outcome::Done
    }

    fn finish(&mut self, run: usize, id: TaskId, outcome: Outcome) {
        let job = &mut self.runs[run].job;
        let had_claim = job.tasks[id].claim.is_some();
        job.finish(id, outcome);
        if let Some(name) = job.tasks[id].node.as_ref().filter(|_| had_claim && job.tasks[id].claim.is_none())
        {
            self.cluster.claims.remove(name);
        }
    }
}

pub fn needs_agent(work: Work) -> bool {
    use Work::{
        CheckRejoin, CheckRemoval, Drain, ForgetNode, RemoveMember, RevokeIdentity, RevokeRoles, StripNode,
    };
    !matches!(
        work,
        CheckRejoin
            | CheckRemoval
            | Drain
            | RemoveMember
            | RevokeRoles
            | StripNode
            | RevokeIdentity
            | ForgetNode
    )
}
