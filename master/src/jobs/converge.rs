//! The step that every job is made of: give one node its plan, and have it applied safely.

use std::{sync::Arc, time::Duration};

use saltern_api::{Condition, Stage};
use saltern_model::{NodeName, Outcome, Plan, Report, State, StateResult, report::Progress};
use saltern_pillar::{config::Config, place::Unplaced};
use saltern_wire::{
    job::Event,
    protocol::{Mode, Order, Scope},
};

use super::{
    gate::{Gate, MEMBER_UNITS},
    membership,
    placing::{facts, is_leaving_address, placed},
    verdict,
};
use crate::{
    Error, Master, Renderer, blocking,
    clients::agents::Agent,
    error::{Result, fail},
    executor::Step,
    ledger::{Draft, Release},
};

/// How long a node that is not connected is waited for.
const ARRIVAL: Duration = Duration::from_secs(3);

/// A release, and the same as the store takes it.
type Drafted = (Release, Draft);

/// Where a node's plan comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Rendered now, and released.
    Fresh(&'a Renderer),
    /// The plan last released to it, so that no rollout is bypassed.
    Released(Scope),
}

#[derive(Clone, Copy)]
pub struct Converge<'a> {
    pub master: &'a Master,
    pub step: &'a Step,
    pub name: &'a NodeName,
}

impl Converge<'_> {
    pub async fn run(self, source: Source<'_>) -> Result<()> {
        let _node = self.master.locks.node(self.name).take(self.step).await;
        let before = self.master.agents.get(self.name).map(|agent| agent.connection.stable_id());
        let released = || self.master.ledger.read().node(self.name).ok()?.1.released;
        let (had, mut result) = (released(), self.run_locked(source).await);
        // An agent that was restarted under the step looks again, and goes on from there.
        if matches!(result, Err(Error::Unanswered(_)))
            && before.is_some()
            && self.agent().await.is_ok_and(|agent| Some(agent.connection.stable_id()) != before)
        {
            result = Box::pin(self.run_locked(source)).await;
        }
        // It may be the plan that silenced it, so a rollout must not go on to the next node.
        if let Err(silence @ Error::Unanswered(_)) = &result
            && released() != had
        {
            result = Err(Error::Failed(format!("{silence}. It fell silent while taking a new plan")));
        }
        if let Err(error) = &result
            && !matches!(error, Error::Unanswered(_))
        {
            self.record(Condition::Failed(error.to_string().lines().next().unwrap_or_default().into()))
                .await?;
        }
        result
    }

    async fn run_locked(self, source: Source<'_>) -> Result<()> {
        let agent = self.agent().await?;
        let renderer = match source {
            Source::Fresh(renderer) => renderer,
            Source::Released(scope) => {
                let Some(release) = self.master.ledger.release(self.name)? else {
                    fail!("{} has never been given a plan: run highstate", self.name);
                };
                return self.apply_gated(&agent, release.drafted(), scope).await;
            }
        };
        if self.is_moving()? {
            return Box::pin(self.relocate(&agent, renderer)).await;
        }
        self.place(&agent).await?;
        Box::pin(membership::settle(self)).await?;
        let applied = self.apply_gated(&agent, self.render(renderer).await?, Scope::Everything).await;
        // Whatever else failed, etcd must not be told to start a new cluster for longer than it takes.
        if Box::pin(membership::record_founding(self)).await? {
            return applied.and(Box::pin(self.apply_fresh(renderer)).await);
        }
        applied
    }

    fn is_moving(self) -> Result<bool> {
        let state = self.master.ledger.read();
        let (entry, record) = state.node(self.name)?;
        Ok(record.stage == Stage::Joined
            && (record.has_moved || is_leaving_address(&state, self.name, entry)))
    }

    /// Gives a member its new address. The gate comes first: once that address is pinned, the member is
    /// looked for there, and would pass for one that is down. The former plan is no way back either.
    async fn relocate(self, agent: &Agent, renderer: &Renderer) -> Result<()> {
        let gate = Gate::open(self, &MEMBER_UNITS).await?;
        self.place(agent).await?;
        // Where the others have no quorum without it, etcd can only be told afterwards.
        let _ = membership::announce_address(self).await;
        let report = self.apply(agent, self.render(renderer).await?, Scope::Everything).await?;
        self.step.patiently(membership::AGREEMENT, || membership::announce_address(self)).await?;
        self.master.ledger.write().update_node(self.name, |_, record| record.has_moved = false)?;
        if let Some(gate) = gate {
            gate.leave(self, &report).await.map_err(|error| Error::Harmed(error.to_string()))?;
        }
        verdict(&report)
    }

    /// Renders and applies, with no lock and no gate: the caller has seen to both.
    pub async fn apply_fresh(self, renderer: &Renderer) -> Result<()> {
        let release = self.render(renderer).await?;
        verdict(&self.apply(&self.agent().await?, release, Scope::Everything).await?)
    }

    /// Reports what converging would change, under `config`. It writes nothing, here or on the node.
    pub async fn preview(self, renderer: &Renderer, config: &Arc<Config>) -> Result<()> {
        let agent = self.agent().await?;
        let facts = facts(&agent).await?;
        let entry = placed(&self.master.ledger.read(), config, self.name, &facts);
        let report = match entry {
            Ok(entry) => {
                let prepare = || {
                    renderer.supposing(
                        self.master,
                        &self.master.ledger.read(),
                        config,
                        self.name,
                        &entry,
                        &facts,
                    )
                };
                let plan = renderer.release(self.master, prepare).await?.0.plan;
                self.look(&agent, plan, Scope::Everything).await?
            }
            Err(Unplaced::Refused(reason)) => return Err(Error::Failed(reason)),
            Err(Unplaced::NotYet(reason)) => {
                let state = State::implied("network", "address", "The node has its address");
                let comment = format!("The address, and so the plan, is not yet known: {reason}");
                Report {
                    results: vec![StateResult::of(
                        &state,
                        Outcome::Pending,
                        Default::default(),
                        comment,
                        Duration::ZERO,
                    )],
                }
            }
        };
        self.step.job.emit(Event::Report { of: self.name.to_string(), report: report.clone() });
        verdict(&report)
    }

    pub async fn agent(self) -> Result<Agent> {
        let is_joining = self.master.ledger.read().node(self.name)?.1.stage == Stage::Joining;
        self.master.agents.wait_for(self.name, if is_joining { ARRIVAL * 5 } else { ARRIVAL }).await
    }

    async fn render(self, renderer: &Renderer) -> Result<Drafted> {
        renderer.release(self.master, || renderer.current(self.master, self.name)).await
    }

    /// Applies behind the health gate, if the node has been given units that one guards.
    async fn apply_gated(self, agent: &Agent, new: Drafted, scope: Scope) -> Result<()> {
        let is_same = self.master.ledger.read().is_released(self.name, &new.1);
        let former = if is_same {
            None
        } else {
            let (ledger, name) = (self.master.ledger.clone(), self.name.clone());
            blocking(move || Ok(ledger.release(&name)?.filter(has_gated_units))).await?
        };
        if former.is_some() || is_same && has_gated_units(&new.0) {
            return Box::pin(self.apply_behind_gate(agent, new, former, scope)).await;
        }
        verdict(&self.apply(agent, new, scope).await?)
    }

    /// If the new plan leaves a healthy member down, the former one is put back.
    async fn apply_behind_gate(
        self,
        agent: &Agent,
        new: Drafted,
        former: Option<Release>,
        scope: Scope,
    ) -> Result<()> {
        let foreseen = self.look(agent, new.0.plan.clone(), scope).await?;
        let gate = Gate::enter(self, &foreseen).await?;
        let former = former.filter(|former| former.plan != new.0.plan);
        let report = self.apply(agent, new, scope).await?;
        let Some(gate) = gate else { return verdict(&report) };
        let Err(error) = gate.leave(self, &report).await else { return verdict(&report) };
        let Some(former) = former else { return Err(Error::Harmed(error.to_string())) };

        self.step.waiting("putting the former plan back");
        let restored = self.roll_back(agent, former, scope).await?;
        let outcome = match gate.leave(self, &restored).await {
            Ok(()) => format!("{} was rolled back to its former plan, and is serving again", self.name),
            Err(again) => format!("rolling {} back failed too: {again}", self.name),
        };
        Err(Error::Harmed(format!("{error}\n{outcome}")))
    }

    /// Several masters keep their store in etcd. If that is what the plan took down, the release
    /// can only be recorded afterwards.
    async fn roll_back(self, agent: &Agent, former: Release, scope: Scope) -> Result<Report> {
        let error = match self.apply(agent, former.clone().drafted(), scope).await {
            Err(error @ Error::ReadOnly(_)) => error,
            other => return other,
        };
        let (peers, released) = {
            let state = self.master.ledger.read();
            (state.peers_serial, state.node(self.name)?.1.released)
        };
        let mode = Mode::Apply(scope, released.ok_or(error)?.0);
        agent.run(Order::Run { plan: former.plan.clone(), mode, peers }, drop).await?;
        self.step
            .patiently(membership::AGREEMENT, || self.apply(agent, former.clone().drafted(), scope))
            .await
    }

    async fn look(self, agent: &Agent, plan: Plan, scope: Scope) -> Result<Report> {
        let peers = self.master.ledger.read().peers_serial;
        agent.run(Order::Run { plan, mode: Mode::Preview(scope), peers }, drop).await
    }

    async fn apply(self, agent: &Agent, (release, draft): Drafted, scope: Scope) -> Result<Report> {
        let generation = self.master.ledger.publish(self.name, draft).await?;
        let peers = self.master.ledger.read().peers_serial;
        let order = Order::Run { plan: release.plan, mode: Mode::Apply(scope, generation), peers };
        let mut waiting = Vec::new();
        let progress = |progress: Progress| {
            match &progress {
                Progress::Waiting { id, reason } => waiting.push((id.clone(), reason.clone())),
                Progress::Finished(result) => waiting.retain(|(id, _)| *id != result.id),
                Progress::Started { .. } => return,
            }
            match waiting.last() {
                Some((_, reason)) => self.step.waiting(reason.clone()),
                None => self.step.resume(),
            }
            if matches!(&progress, Progress::Finished(result) if !result.changes.is_empty()) {
                self.step.job.emit(Event::State { node: self.name.clone(), progress });
            }
        };
        let report = agent.run(order, progress).await?;
        if report.succeeded() && scope == Scope::Everything {
            self.record(Condition::Converged).await?;
        }
        self.step.job.emit(Event::Report { of: self.name.to_string(), report: report.clone() });
        Ok(report)
    }

    async fn record(self, condition: Condition) -> Result<()> {
        self.master.ledger.note_condition(self.name, condition).await
    }
}

fn has_gated_units(release: &Release) -> bool {
    release.plan.states.iter().any(|state| state.args.get("gated").is_some_and(|gated| gated == true))
}
