//! How far a request has got.

use std::{collections::BTreeMap, ops::Range};

use saltern_model::NodeName;

use crate::{Claim, Disruption, Effect, JobId, Request, Stage, StageId, Tolerance};

pub type TaskId = usize;

/// The parts of a task, in their order. Only `Perform` is never left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Finds the work's effect on the node. It changes nothing.
    Inspect,
    /// Waits for the operator's gates.
    CheckGates,
    Drain,
    /// Does the work, and verifies that the node is no worse for it.
    Perform,
    /// Waits for the gates again, since another node is to follow.
    RecheckGates,
    /// Ends a task that has been performed, and gives up its claim.
    Release,
    /// Gives back a node that was drained for work that will not be done.
    Uncordon,
    /// Ends the task untried, because of that task. `None`: the job was cancelled.
    Skip(Option<TaskId>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub task: TaskId,
    pub action: Action,
    /// To hold on the task's node, until the task is over or has to be decided again.
    pub claim: Option<Claim>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// What an inspection found. From `Perform`: the work would now do more than it was allowed to, and
    /// nothing was done.
    Inspected(Effect),
    /// The node did not answer, and was not touched.
    Absent,
    /// The budget did not allow it in time.
    Blocked,
    Failed,
    /// The node fell silent under the work, or lost something that was healthy.
    Harmed,
    Skipped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// It waits for its next action, and has been through this one.
    Waiting(Option<Action>),
    Running(Action),
    Over(Outcome),
}

/// One stage's work on one node.
#[derive(Debug, Clone)]
pub struct Task {
    pub stage: StageId,
    pub node: Option<NodeName>,
    /// `None` until it has been inspected.
    pub effect: Option<Effect>,
    pub claim: Option<Claim>,
    pub(crate) state: State,
}

impl Task {
    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            State::Over(outcome) => Some(outcome),
            State::Waiting(_) | State::Running(_) => None,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn is_over(&self) -> bool {
        self.outcome().is_some()
    }

    /// Whether it has yet to be let in, or has been inspected at most.
    pub(crate) fn is_queued(&self) -> bool {
        matches!(self.state, State::Waiting(None | Some(Action::Inspect)))
    }

    pub(crate) fn is_risky(&self) -> bool {
        self.effect.is_some_and(|effect| effect.is_risky())
    }
}

/// What the next decision could depend on, besides claims and trials. The rest need not be observed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    /// The members' health, as of any time in this job. It only sets the order of repairs.
    pub order: bool,
    /// The members' health as it is now.
    pub health: bool,
    /// Which nodes are out of service now.
    pub availability: bool,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub request: Request,
    pub tasks: Vec<Task>,
    stages: Vec<Range<TaskId>>,
    /// Why nothing more may start: that task's failure, or `None` for a cancellation.
    pub(crate) halt: Option<Option<TaskId>>,
    /// For each node, the first of its tasks that did not succeed.
    pub(crate) lost: BTreeMap<NodeName, TaskId>,
}

impl Job {
    pub fn new(id: JobId, request: Request) -> Self {
        let (mut tasks, mut stages) = (Vec::new(), Vec::new());
        for (stage, Stage { work, nodes, .. }) in request.stages.iter().enumerate() {
            let task =
                |node| Task { stage, node, effect: work.effect(), claim: None, state: State::Waiting(None) };
            let first = tasks.len();
            match nodes {
                Some(nodes) => tasks.extend(nodes.iter().cloned().map(Some).map(task)),
                None => tasks.push(Task { effect: Some(Effect::NONE), ..task(None) }),
            }
            stages.push(first..tasks.len());
        }
        Self { id, request, tasks, stages, halt: None, lost: BTreeMap::new() }
    }

    pub fn stage_of(&self, task: TaskId) -> &Stage {
        &self.request.stages[self.tasks[task].stage]
    }

    pub fn title(&self, task: TaskId) -> String {
        self.stage_of(task).work.title(self.tasks[task].node.as_ref())
    }

    pub(crate) fn tasks_of(&self, stage: StageId) -> impl Iterator<Item = (TaskId, &Task)> + Clone {
        self.stages[stage].clone().map(|id| (id, &self.tasks[id]))
    }

    pub fn start(&mut self, step: Step) {
        let task = &mut self.tasks[step.task];
        task.state = State::Running(step.action);
        if let Some(claim) = step.claim {
            (task.claim, task.effect) = (Some(claim), Some(claim.effect));
        }
    }

    /// Records how the task's action went, or that it was blocked. The task's `claim` then says
    /// whether it still has one.
    pub fn finish(&mut self, id: TaskId, outcome: Outcome) {
        let action = match self.tasks[id].state {
            State::Running(action) => Some(action),
            State::Waiting(_) | State::Over(_) => None,
        };
        let task = &mut self.tasks[id];
        let outcome = match (action, outcome) {
            (Some(Action::Skip(_) | Action::Uncordon), _) => Outcome::Skipped,
            (_, Outcome::Inspected(effect)) => {
                (task.effect, task.claim) = (Some(effect), None);
                task.state = State::Waiting(Some(Action::Inspect));
                return;
            }
            (Some(Action::CheckGates | Action::Drain), Outcome::Done) => {
                task.state = State::Waiting(action);
                return;
            }
            // The claim stays until it is known whether the gates must be checked again.
            (Some(Action::Perform), Outcome::Done) if task.claim.is_some() => {
                task.state = State::Waiting(action);
                return;
            }
            (_, outcome) => outcome,
        };
        let was_touched = task.claim.is_some_and(|claim| claim.effect.drains);
        self.end(id, outcome, was_touched);
    }

    fn end(&mut self, id: TaskId, outcome: Outcome, was_touched: bool) {
        let (tolerates, is_optional) = (self.request.tolerates, self.stage_of(id).work.is_optional());
        let task = &mut self.tasks[id];
        let halts = match outcome {
            Outcome::Done | Outcome::Inspected(_) | Outcome::Skipped => false,
            Outcome::Absent => was_touched || (tolerates < Tolerance::Absence && !is_optional),
            Outcome::Failed => tolerates < Tolerance::Failure || task.effect.is_some_and(Effect::could_harm),
            Outcome::Blocked | Outcome::Harmed => true,
        };
        (task.state, task.claim) = (State::Over(outcome), None);
        if let Some(node) = task.node.as_ref().filter(|_| outcome != Outcome::Done) {
            self.lost.entry(node.clone()).or_insert(id);
        }
        if halts {
            self.halt.get_or_insert(Some(id));
        }
    }

    /// Nothing more starts. What is under way is left to end.
    pub fn cancel(&mut self) {
        self.halt.get_or_insert(None);
    }

    /// Lets queued work go ahead unpaced, where waiting any longer would do more harm.
    pub fn hurry(&mut self, id: TaskId) {
        let task = &mut self.tasks[id];
        if let Some(effect) = task.effect.as_mut().filter(|_| matches!(task.state, State::Waiting(_))) {
            effect.disrupts -= Disruption::KUBELET;
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    /// Whether the task went well, or was not needed since its node is away.
    pub fn is_excused(&self, id: TaskId) -> bool {
        let was_away = |id: TaskId| {
            self.tasks[id].outcome() == Some(Outcome::Absent) && self.stage_of(id).work.is_optional()
        };
        match self.tasks[id].outcome() {
            Some(Outcome::Done) => true,
            Some(Outcome::Skipped) => self.tasks[id]
                .node
                .as_ref()
                .and_then(|node| self.lost.get(node))
                .is_some_and(|it| was_away(*it)),
            _ => was_away(id),
        }
    }

    pub fn succeeded(&self) -> bool {
        (0..self.tasks.len()).all(|id| self.is_excused(id))
    }

    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        let open = self.open_stages();
        for (id, stage) in self.request.stages.iter().enumerate().filter(|(id, _)| open[*id] != Open::No) {
            let waiting = self.tasks_of(id).filter(|(_, task)| matches!(task.state, State::Waiting(_)));
            for (task, effect) in waiting.filter_map(|(id, task)| Some((id, task.effect?))) {
                needs.order |= stage.is_serial && self.stages[id].len() > 1;
                // A node on trial is risked again, even if its inspection found nothing to change.
                needs.health |= stage.is_serial && stage.revision.is_some();
                needs.health |= effect.is_risky() && self.minds_health(task);
                needs.availability |= effect.takes_node_out();
            }
        }
        needs
    }

    /// Whether the members' health bears on the task. What any worker could undergo is decided without it.
    pub(crate) fn minds_health(&self, id: TaskId) -> bool {
        let disrupts = self.tasks[id].effect.unwrap_or_default().disrupts;
        self.stage_of(id).is_serial || !Disruption::OF_WORKERS.contains(disrupts)
    }

    /// How far each stage may go, by the stages that it follows. Those always come earlier.
    pub(crate) fn open_stages(&self) -> Vec<Open> {
        let (mut open, mut is_over) = (Vec::<Open>::new(), Vec::<bool>::new());
        // A stage with no nodes hands on the failure of one that it needs.
        let mut failure = Vec::<Option<TaskId>>::new();
        for (id, stage) in self.request.stages.iter().enumerate() {
            let is_ready = stage.after.iter().chain(&stage.needs).all(|earlier| is_over[*earlier]);
            let lacks = stage.needs.iter().find_map(|earlier| failure[*earlier]);
            open.push(match (lacks, stage.beside.map(|other| open[other])) {
                (Some(cause), _) => Open::Never(cause),
                _ if is_ready => Open::Yes,
                (_, Some(Open::Yes)) => Open::ToRepairs,
                _ => Open::No,
            });
            is_over.push(is_ready && self.tasks_of(id).all(|(_, task)| task.is_over()));
            let own = || self.stages[id].clone().find(|task| !self.is_excused(*task));
            failure.push(is_over[id].then(|| lacks.or_else(own)).flatten());
        }
        open
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Open {
    No,
    ToRepairs,
    Yes,
    /// A stage that it needs has failed, in that task.
    Never(TaskId),
}
