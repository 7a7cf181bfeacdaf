//! `highstate --sls`: some of the operator's states, proved on one node before the others like any change.
//! Nodes keep the plan and the revision that they had.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, SomeStates, Stage};
use saltern_model::{Digest, Plan, Report};
use saltern_planner::{Change, Effect, Tolerance, Work, requests};
use saltern_wire::protocol::{Mode, Scope};

use super::{
    converge::{Asking, Converger, Node, disruption, verdict},
    services::Services,
    target,
};
use crate::{
    Error, blocking,
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Task},
    revisions::Revision,
    store,
};

const RECOVERY: Duration = Duration::from_secs(60);

pub fn start(services: &Arc<Services>, user: &str, asked: SomeStates) -> Result<Arc<Job>> {
    target::select(&services.ledger, &services.revisions, &asked.target)?;
    let title = format!("highstate {} --sls {}", asked.target, asked.sls.join(","));
    services.start(
        Spec::command(JobKind::Highstate, title, user, asked.preview),
        |services, job| async move {
            let Some(_lock) = services.executor.locks.highstate(&job).await else { return Ok(()) };
            let revision = services.revisions.on_disk()?;
            let names = target::select(&services.ledger, &services.revisions, &asked.target)?;
            let nodes = target::split(&services.ledger.read(), &names);
            let change = Digest::of(store::encode(&(revision.id.digest, &asked.sls)));
            let request =
                requests::rolling(Work::Converge, &nodes, Some(change), Tolerance::Failure, asked.batch);
            let applying = Applying { converger: Converger::new(&services), revision, sls: asked.sls };
            services.executor.execute(&job, request, &applying).await.map(drop)
        },
    )
}

struct Applying<'a> {
    converger: Converger<'a>,
    revision: Revision,
    sls: Vec<String>,
}

impl Applying<'_> {
    async fn plan(&self, node: Node<'_>) -> Result<Plan> {
        let entry = node
            .ledger
            .read()
            .node(node.name)
            .map(|(it, record)| (record.stage == Stage::Joined).then(|| it.clone()))?;
        let Some(entry) = entry else {
            fail!("{} has not finished joining: run a whole highstate", node.name)
        };
        let (revisions, facts) = (&self.converger.services.revisions, node.facts().await?);
        let (entry, facts) = (&entry, &facts);
        let render = |inquiry| async move {
            let _turn = revisions.turn_to_render(&self.revision).await?;
            let rendering =
                revisions.supposing(&self.revision, node.name, entry, facts)?.with_inquiry(inquiry);
            let sls = self.sls.clone();
            blocking(move || rendering.part(&sls)).await
        };
        self.converger.with_answers(node, Asking::Everything, render).await
    }

    async fn apply(&self, node: Node<'_>, allowed: Effect) -> Result<()> {
        let (_lock, plan) = (node.lock().await?, self.plan(node).await?);
        let found = effect(&node.preview(plan.clone(), Scope::Part, false).await?);
        if found.change > allowed.change || !allowed.disrupts.contains(found.disrupts) {
            let (change, disrupts) = (found.change.max(allowed.change), found.disrupts | allowed.disrupts);
            return Err(Error::Replan(Effect { change, disrupts, ..allowed }));
        }
        let before = if allowed.is_risky() { Some(Box::pin(node.vitals()).await?) } else { None };
        let harmed =
            |error| Error::Harmed(format!("{error}\nCorrect the states, and run `saltern highstate`"));
        let report = match node.apply(&node.agent().await?, crate::store::encode(&plan), Mode::Once).await {
            Err(silence @ Error::Unanswered(_)) => return Err(harmed(silence)),
            report => report?,
        };
        if let Some(before) = before {
            node.recover(&before, RECOVERY).await.map_err(harmed)?;
        }
        verdict(&report)
    }
}

/// A state that fails in a preview may yet change something in a run.
fn effect(preview: &Report) -> Effect {
    let is_settled = preview.succeeded() && preview.changed().next().is_none();
    Effect {
        change: if is_settled { Change::None } else { Change::Revision },
        ..Effect::disrupting(disruption(preview))
    }
}

impl Performer for Applying<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            let node = self.converger.node(task)?;
            Ok(effect(&node.preview(self.plan(node).await?, Scope::Part, task.is_preview).await?).into())
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move { self.apply(self.converger.node(task)?, task.allowed).await }.boxed()
    }
}
