//! Applying a plan within what the planner allowed, verifying the node, and putting the former plan back.

use std::{collections::BTreeSet, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{Condition, Stage};
use saltern_model::{Report, StateResult};
use saltern_pillar::inventory::Entry;
use saltern_planner::{Change, Effect, Work};
use saltern_wire::protocol::{Mode, Scope};

use super::{
    Converger, FRESH, Source, disruption,
    node::{Node, verdict},
    placing,
};
use crate::{
    Error, blocking,
    error::{Result, fail},
    executor::{Task, health::Vitals},
    images,
    jobs::{membership, target},
    ledger::{Draft, Release},
    lock,
    revisions::Revision,
    store,
};

const RECOVERY: Duration = Duration::from_secs(60);
/// A unit that is bound to fail may take a moment to.
const STEADY: Duration = Duration::from_secs(1);

/// A report, and which of its failures are of built-in states or gated units.
struct Applied {
    report: Report,
    vital_failure: Option<String>,
}

/// What a node had before a change.
struct Former {
    entry: Entry,
    /// Its release, as the store has it.
    packed: Vec<u8>,
}

impl Converger<'_> {
    /// Converges the node, doing no more than the task allows.
    pub fn apply<'b>(&'b self, task: Task<'b>, source: Source<'b>) -> BoxFuture<'b, Result<()>> {
        async move {
            let node = self.node(task)?;
            let _lock = node.lock().await?;
            if !target::is_staying(&node.ledger.read(), node.name) {
                return Ok(());
            }
            let result = self.apply_locked(node, task, source).await;
            node.note_failure(&result).await?;
            result
        }
        .boxed()
    }

    /// For a node that has nothing left to protect, or whose caller has seen to that. It holds the lock.
    pub fn force<'b>(&'b self, node: Node<'b>, source: Source<'b>) -> BoxFuture<'b, Result<()>> {
        async move {
            let work = async {
                let (revision, due) = (self.revision_for(node.name, source)?, due(node)?);
                node.place(source).await?;
                let applied = run(node, self.render(node, &revision, None).await?.1, Scope::Everything).await;
                self.conclude(node, source, due, applied.and_then(|it| verdict(&it.report))).await
            };
            let result = work.await;
            node.note_failure(&result).await?;
            result
        }
        .boxed()
    }

    async fn apply_locked(&self, node: Node<'_>, task: Task<'_>, source: Source<'_>) -> Result<()> {
        let (Node { ledger, name, .. }, allowed) = (node, task.allowed);
        node.agent().await?;
        let inspected = lock(&self.inspected).remove(name);
        let (is_placed, previewed, packed) =
            inspected.map_or((false, None, None), |it| (it.is_placed, it.previewed, it.packed));
        let before = if allowed.is_risky() { Some(Box::pin(node.vitals()).await?) } else { None };
        let (entry, due) = (ledger.read().node(name)?.0.clone(), due(node)?);

        let (new, has_gated_units, scope) = match source {
            Source::Released(scope) => {
                let release = node.released()?;
                (release.draft(), release.plan.has_gated_units(), scope)
            }
            _ if placing::is_moving(&ledger.read(), source, name)? => {
                return Box::pin(self.relocate(node, source, allowed, before)).await;
            }
            _ => {
                if !is_placed {
                    Box::pin(node.place(source)).await?;
                }
                Box::pin(membership::settle(node)).await?;
                let revision = self.revision_for(name, source)?;
                if !allowed.is_risky()
                    && let Some(ran) = self.run_kept(node, &revision).await.transpose()
                {
                    return self.conclude(node, source, due, ran.and_then(|it| judge(task.work, &it))).await;
                }
                let (rendered, draft) = self.render(node, &revision, packed).await?;
                (draft, rendered.has_gated_units, Scope::Everything)
            }
        };
        let (is_same, has_plan, is_joining) = {
            let state = ledger.read();
            let record = state.node(name)?.1;
            (state.is_released(name, &new), record.released.is_some(), record.stage == Stage::Joining)
        };
        let mut found = allowed;
        if !is_same && !is_joining {
            found.change = found.change.max(Change::Plan);
        }
        let is_previewed = previewed.is_some_and(|(plan, at)| plan == new.digest && at.elapsed() < FRESH);
        if has_plan && !is_previewed && has_gated_units {
            found.disrupts |= disruption(&node.preview(new.release()?.plan, scope, false).await?);
        }
        if found != allowed {
            return Err(Error::Replan(found));
        }

        let ran = match before {
            None => run(node, new, scope).await,
            Some(before) => {
                // The plan of a member that has left etcd is no way back.
                let former = match is_same || task.work == Work::StopEtcd {
                    true => None,
                    false => {
                        let (ledger, name) = (ledger.clone(), name.clone());
                        blocking(move || ledger.packed_release(&name))
                            .await?
                            .map(|packed| Former { entry, packed })
                    }
                };
                Box::pin(run_and_verify(node, task, new, scope, &before, former)).await
            }
        };
        if ran.as_ref().is_ok_and(|applied| applied.report.changed().next().is_some())
            && let Err(error) = Box::pin(self.ask_again(node, source)).await
        {
            node.step
                .job
                .note(format!("note: {name}'s plan keeps the answers from before this run: {error}"));
        }
        let outcome = ran.and_then(|applied| judge(task.work, &applied));
        match source {
            Source::Released(_) => outcome,
            _ => self.conclude(node, source, due, outcome).await,
        }
    }

    /// Has the node run its own copy of a plan that is unchanged, and restarts nothing that is gated.
    /// `None`: the plan must be sent.
    async fn run_kept(&self, node: Node<'_>, revision: &Revision) -> Result<Option<Applied>> {
        let known = self.services.revisions.recall(revision, node.name)?;
        let Some(known) = known.filter(|it| !it.has_gated_units && !node.defers_crash_check) else {
            return Ok(None);
        };
        let Some(generation) = node.ledger.read().generation_of(node.name, known.digest) else {
            return Ok(None);
        };
        let agent = node.agent().await?;
        match node.apply_kept(&agent, known.plan, generation).await {
            Ok(Some(report)) => record(node, report, Scope::Everything).await.map(Some),
            Err(Error::Wire(saltern_wire::Error::Refused(it))) if it.is_of_unknown_order() => Ok(None),
            Err(Error::Unanswered(_)) if node.has_reconnected(&agent).await.is_some() => {
                note_repeat(node);
                Ok(None)
            }
            other => other.map(|_| None),
        }
    }

    /// Records the revision that the node now has. Whatever else failed, etcd must not be told to start a
    /// new cluster for longer than it takes.
    async fn conclude(
        &self,
        node: Node<'_>,
        source: Source<'_>,
        Due { refreshes, images }: Due,
        mut outcome: Result<()>,
    ) -> Result<()> {
        let revision = self.revision_for(node.name, source)?;
        if Box::pin(membership::record_founding(node)).await? {
            let again =
                Box::pin(run(node, self.render(node, &revision, None).await?.1, Scope::Everything)).await;
            outcome = outcome.and(again.and_then(|applied| verdict(&applied.report)));
        }
        outcome?;
        if refreshes > 0 {
            node.ledger
                .write()
                .update_node(node.name, |_, record| record.refreshes -= refreshes.min(record.refreshes))?;
        }
        node.ledger.note_images(node.name, images).await
    }

    /// Gives a member its new address. Once that is pinned, the former plan is no way back.
    async fn relocate(
        &self,
        node: Node<'_>,
        source: Source<'_>,
        allowed: Effect,
        before: Option<Vitals>,
    ) -> Result<()> {
        let needed = placing::MOVING | allowed.disrupts;
        let Some(before) = before.filter(|_| allowed.disrupts == needed) else {
            return Err(Error::Replan(Effect {
                disrupts: needed,
                change: allowed.change.max(Change::Plan),
                ..allowed
            }));
        };
        node.place(source).await?;
        // Where the others have no quorum without it, etcd can only be told afterwards.
        let _ = membership::announce_address(node).await;
        let (_, new) = self.render(node, &*self.revision_for(node.name, source)?, None).await?;
        let moving = async {
            let applied = run(node, new, Scope::Everything).await?;
            node.step
                .committed()
                .retry_for(membership::AGREEMENT, || membership::announce_address(node))
                .await?;
            node.ledger.write().update_node(node.name, |_, record| record.has_moved = false)?;
            verify(node, &applied, &before, allowed).await.map(|()| applied)
        };
        verdict(&moving.await.map_err(|error| Error::Harmed(error.to_string()))?.report)
    }
}

/// What a plan that is rendered after this catches up with.
#[derive(Clone, Copy)]
struct Due {
    /// How many times the node's plan has gone out of date.
    refreshes: u32,
    images: u64,
}

fn due(node: Node<'_>) -> Result<Due> {
    let state = node.ledger.read();
    let record = state.node(node.name)?.1;
    let images = if record.facts.lacks_addons { record.images } else { state.images.serial };
    Ok(Due { refreshes: record.refreshes, images })
}

/// If the new plan leaves something down that was healthy, the former one is put back.
async fn run_and_verify(
    node: Node<'_>,
    task: Task<'_>,
    new: Draft,
    scope: Scope,
    before: &Vitals,
    former: Option<Former>,
) -> Result<Applied> {
    let name = node.name;
    let cut_off = || {
        Error::Harmed(format!(
            "{name} fell silent while it took its plan, which may have cut it off. Undo that at its console, \
             correct the change, and run `saltern highstate`"
        ))
    };
    let applied = match run(node, new, scope).await {
        Err(Error::Unanswered(_)) => return Err(cut_off()),
        applied => applied?,
    };
    let harm = match verify(node, &applied, before, task.allowed).await {
        Ok(()) => return Ok(applied),
        Err(Error::Unanswered(_)) => return Err(cut_off()),
        Err(harm) => harm,
    };
    let Some(former) = former else { return Err(Error::Harmed(harm.to_string())) };

    let step = node.step.committed();
    let node = node.with_step(&step);
    step.waiting("putting the former plan back");
    let restored = async { verify(node, &roll_back(node, former, scope).await?, before, Effect::NONE).await };
    let outcome = match restored.await {
        Ok(()) => format!("{name} was rolled back to its former plan, and is serving again"),
        Err(again) => format!("rolling {name} back failed too: {again}"),
    };
    Err(Error::Harmed(format!("{harm}\n{outcome}")))
}

async fn verify(node: Node<'_>, applied: &Applied, before: &Vitals, effect: Effect) -> Result<()> {
    if let Some(failure) = applied.vital_failure.as_ref().filter(|_| before.is_healthy()) {
        fail!("{failure}");
    }
    if effect.change == Change::Revision && applied.report.restarts().next().is_some() {
        tokio::time::sleep(STEADY).await;
    }
    node.recover(before, RECOVERY).await
}

/// Work that only passes on a change of the inventory is not held up by the operator's own states.
fn judge(work: Work, applied: &Applied) -> Result<()> {
    match verdict(&applied.report) {
        Err(Error::Failed(_)) if work == Work::UpdateApiServer && applied.vital_failure.is_none() => Ok(()),
        verdict => verdict,
    }
}

/// Several masters keep their store in etcd. If that is what the plan took down, the release can only be
/// recorded afterwards.
async fn roll_back(node: Node<'_>, Former { entry, packed }: Former, scope: Scope) -> Result<Applied> {
    let release: Release = store::decode("plan", &packed)?;
    let attempt = || async {
        node.ledger
            .write()
            .update_node(node.name, |now, _| *now = Entry { etcd: now.etcd.clone(), ..entry.clone() })?;
        run(node, release.draft(), scope).await
    };
    let error = match attempt().await {
        Err(error @ Error::ReadOnly(_)) => error,
        other => return other,
    };
    let (generation, _) = node.ledger.read().node(node.name)?.1.released.ok_or(error)?;
    node.apply(&node.agent().await?, release.draft().plan, Mode::Apply(scope, generation)).await?;
    node.step.retry_for(membership::AGREEMENT, attempt).await
}

/// Releases the plan and has it applied. An agent that is restarted meanwhile is given it again.
async fn run(node: Node<'_>, mut draft: Draft, scope: Scope) -> Result<Applied> {
    let (agent, plan) = (node.agent().await?, std::mem::take(&mut draft.plan));
    let mode = Mode::Apply(scope, node.ledger.publish(node.name, draft).await?);
    let report = match node.apply(&agent, plan, mode).await {
        Err(silence @ Error::Unanswered(_)) => {
            let new = node.has_reconnected(&agent).await.ok_or(silence)?;
            note_repeat(node);
            Box::pin(node.apply(&new, node.released()?.draft().plan, mode)).await?
        }
        report => report?,
    };
    record(node, report, scope).await
}

fn note_repeat(Node { name, step, .. }: Node<'_>) {
    step.job.note(format!(
        "note: {name}'s agent reconnected, so its run begins again. What it changed before is not \
         listed, and an onchanges command that was cut short is not repeated."
    ));
}

async fn record(node: Node<'_>, report: Report, scope: Scope) -> Result<Applied> {
    if report.succeeded() && scope == Scope::Everything {
        node.ledger.note_condition(node.name, Condition::Converged).await?;
    }
    // The plan is not held while thousands of nodes run theirs, so it is read again.
    let states = if report.failures().next().is_some() { node.released()?.plan.states } else { Vec::new() };
    let vital: BTreeSet<_> = states
        .iter()
        .filter(|it| it.origin.builtin && !images::is_added(it) || it.is_gated())
        .map(|it| it.key())
        .collect();
    let failure = report.failures().find(|result| vital.contains(&result.key));
    let vital_failure = failure.map(StateResult::summary);
    Ok(Applied { report, vital_failure })
}
