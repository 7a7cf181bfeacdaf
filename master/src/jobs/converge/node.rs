//! One step's dealings with one node's agent.

use std::time::Duration;

use saltern_api::{Condition, Stage};
use saltern_model::{Digest, Facts, Generation, NodeName, Plan, Report, StateResult, report::Progress};
use saltern_wire::{
    frame,
    job::Event,
    protocol::{Mode, Order, Scope},
};

use crate::{
    Error,
    clients::agents::{Agent, Agents},
    error::{Result, fail},
    executor::{
        Step, Task,
        health::Vitals,
        locks::{Held, Locks},
    },
    jobs::services::Services,
    ledger::{Ledger, Release},
};

/// How long a node that is not connected is waited for.
const ARRIVAL: Duration = Duration::from_secs(3);
/// How long a cancelled run may take to reach a safe point, before the job ends without its report.
const STOPPING: Duration = Duration::from_secs(120);
const CRASH_CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long an agent may take to tell whether a component keeps exiting.
const CRASH_CHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub ledger: &'a std::sync::Arc<Ledger>,
    pub agents: &'a Agents,
    locks: &'a Locks,
    pub step: &'a Step,
    pub name: &'a NodeName,
    pub(super) defers_crash_check: bool,
}

impl<'a> Node<'a> {
    pub fn of(services: &'a Services, task: Task<'a>) -> Result<Self> {
        let Services { ledger, agents, executor, .. } = services;
        Ok(Self {
            ledger,
            agents,
            locks: &executor.locks,
            step: task.step,
            name: task.name()?,
            defers_crash_check: false,
        })
    }

    pub fn with_step(self, step: &'a Step) -> Self {
        Self { step, ..self }
    }

    pub async fn lock(self) -> Result<Held> {
        self.locks.node(self.name).take(self.step).await
    }

    pub async fn agent(self) -> Result<Agent> {
        let is_joining = self.ledger.read().node(self.name)?.1.stage == Stage::Joining;
        self.agents.wait_for(self.name, if is_joining { ARRIVAL * 5 } else { ARRIVAL }).await
    }

    /// For an agent that fell silent: it may have restarted without a goodbye, and just come back.
    pub async fn has_reconnected(self, silent: &Agent) -> Option<Agent> {
        self.agent().await.ok().filter(|new| new.connection.stable_id() != silent.connection.stable_id())
    }

    pub async fn facts(self) -> Result<Facts> {
        let agent = self.agent().await?;
        let facts: Facts = match agent.ask(&Order::Facts).await {
            Err(silence @ Error::Unanswered(_)) => {
                self.has_reconnected(&agent).await.ok_or(silence)?.ask(&Order::Facts).await?
            }
            facts => facts?,
        };
        facts.check().map_err(|error| Error::Failed(error.0))?;
        Ok(facts)
    }

    pub async fn vitals(self) -> Result<Vitals> {
        Vitals::of(self.ledger, self.agents, self.name).await
    }

    /// Waits until all that was healthy on the node is so again.
    pub async fn recover(self, before: &Vitals, patience: Duration) -> Result<()> {
        let is_back = || async {
            match self.vitals().await?.loss_since(&before.baseline(), self.name) {
                Some(loss) => Err(Error::Failed(loss)),
                None => Ok(()),
            }
        };
        self.unless_crashing(self.step.committed().retry_for(patience, is_back)).await
    }

    /// Ends a wait for the node with the error of a component of its that keeps exiting.
    pub async fn unless_crashing<T>(self, waiting: impl Future<Output = Result<T>>) -> Result<T> {
        let crashing = async {
            loop {
                tokio::time::sleep(CRASH_CHECK_EVERY).await;
                // An agent that is silent leaves the wait to run its course.
                if let Ok(Some(crash)) = self.crash_loop().await {
                    fail!("{crash}");
                }
            }
        };
        tokio::select! { result = waiting => result, error = Box::pin(crashing) => error }
    }

    pub async fn await_steady(self) -> Result<()> {
        let steady = self.crash_loop().await?.map_or(Ok(()), |crash| Err(Error::Failed(crash)));
        self.note_failure(&steady).await.and(steady)
    }

    /// The error of a component that keeps exiting. An agent of an earlier release cannot tell.
    async fn crash_loop(self) -> Result<Option<String>> {
        match self.agent().await?.ask_within::<Option<String>>(&Order::CrashLoops, CRASH_CHECK).await {
            Err(Error::Wire(saltern_wire::Error::Refused(_))) => Ok(None),
            answer => Ok(answer?.map(|error| format!("on {}, {error}", self.name))),
        }
    }

    pub fn released(self) -> Result<Release> {
        match self.ledger.release(self.name)? {
            Some(release) => Ok(release),
            None => fail!("{} has never been given a plan: run highstate", self.name),
        }
    }

    /// Writes nothing, here or on the node. What `is_shown` also fails if a state would.
    pub async fn preview(self, plan: Plan, scope: Scope, is_shown: bool) -> Result<Report> {
        let (agent, peers) = (self.agent().await?, self.ledger.read().peers_serial);
        let mode = Mode::Preview(scope);
        let order = frame::encode(&Order::Run { plan, mode, peers, defers_crash_check: false })?;
        let report = self.step.unless_cancelled(agent.run(order, mode, self.progress(false))).await?;
        let report = self.reported(report)?;
        if is_shown {
            self.show(&report);
            verdict(&report)?;
        }
        Ok(report)
    }

    /// Has the JSON of a released plan applied.
    pub async fn apply(self, agent: &Agent, plan: Vec<u8>, mode: Mode) -> Result<Report> {
        let order = Order::frame_run(&plan, mode, self.ledger.read().peers_serial, self.defers_crash_check)?;
        // An agent that is slow to take its plan keeps only the frame in memory.
        drop(plan);
        self.reported(self.run(agent, order, mode).await?)
    }

    /// `None` if the plan that the node keeps is not this one.
    pub async fn apply_kept(
        self,
        agent: &Agent,
        digest: Digest,
        generation: Generation,
    ) -> Result<Option<Report>> {
        let (scope, peers) = (Scope::Everything, self.ledger.read().peers_serial);
        let order = frame::encode(&Order::RunKept { digest, scope, generation, peers })?;
        self.run(agent, order, Mode::Apply(scope, generation)).await
    }

    fn reported(self, report: Option<Report>) -> Result<Report> {
        report.ok_or_else(|| {
            Error::Failed(format!("{} says that it lacks the plan that it was sent", self.name))
        })
    }

    /// If the job is cancelled, the agent stops at a safe point and reports.
    async fn run(self, agent: &Agent, order: Vec<u8>, mode: Mode) -> Result<Option<Report>> {
        let cancelling = async {
            self.step.cancelled().await;
            // An agent that cannot be told is left to finish.
            let _ = agent.ask::<()>(&Order::Cancel).await;
            tokio::time::sleep(STOPPING).await;
        };
        let report = tokio::select! {
            report = agent.run(order, mode, self.progress(true)) => report?,
            () = Box::pin(cancelling) => {
                return Err(Error::Harmed(format!("{} is still running its plan: see `journalctl -u saltern-agent` there", self.name)));
            }
        };
        Ok(report.inspect(|report| self.show(report)))
    }

    pub fn show(self, report: &Report) {
        self.step.job.emit(Event::Report { of: self.name.to_string(), report: report.clone() });
    }

    /// Shows what the run waits for, or else its oldest slow state.
    fn progress(self, shows_changes: bool) -> impl FnMut(Progress) {
        const REMEMBERED: usize = 64;
        let mut slow = Vec::<(String, Option<String>)>::new();
        move |progress| {
            match &progress {
                _ if slow.len() > REMEMBERED => slow.clear(),
                Progress::Started { id } => slow.push((id.clone(), None)),
                Progress::Waiting { id, reason } => slow.push((id.clone(), Some(reason.clone()))),
                Progress::Finished(result) => slow.retain(|(id, _)| *id != result.id),
            }
            match (slow.iter().rev().find_map(|(_, reason)| reason.as_ref()), slow.first()) {
                (Some(reason), _) => self.step.waiting(reason.clone()),
                (None, Some((id, _))) => self.step.running(format!("the state \"{id}\"")),
                (None, None) => self.step.resume(),
            }
            if shows_changes && matches!(&progress, Progress::Finished(result) if !result.changes.is_empty())
            {
                self.step.job.emit(Event::State { node: self.name.clone(), progress });
            }
        }
    }

    /// For `saltern status`.
    pub async fn note_failure<T>(self, result: &Result<T>) -> Result<()> {
        let summary = match result {
            Ok(_)
            | Err(Error::Unanswered(_) | Error::Replan(_) | Error::Cancelled | Error::UnknownNode(_)) => {
                return Ok(());
            }
            Err(error) => error.to_string().lines().next().unwrap_or_default().into(),
        };
        self.ledger.note_condition(self.name, Condition::Failed(summary)).await
    }
}

/// A report's failures as an error.
pub fn verdict(report: &Report) -> Result<()> {
    let failures: Vec<_> = report.failures().map(StateResult::summary).collect();
    match report.succeeded() {
        true => Ok(()),
        // States are left out with no failure to blame only when a run is cancelled.
        false if failures.is_empty() => Err(Error::Cancelled),
        false => fail!("{}", failures.join("\n")),
    }
}
