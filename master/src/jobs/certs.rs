//! Renewing leaf certificates: `certs renew`, and the same unattended. It uses the plan last released.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Renewal};
use saltern_model::{Component, NodeName, Role};
use saltern_planner::{Disruption, Effect, Work, requests};
use saltern_wire::protocol::{Mode, Order, Scope};

use super::{
    converge::{Converger, Node, Source, verdict},
    pods,
    services::Services,
    target,
};
use crate::{
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Task},
};

/// For an agent that has just booted, and must first renew its identity.
const ARRIVAL: Duration = Duration::from_secs(15);
const RECOVERY: Duration = Duration::from_secs(90);

pub fn start(services: &Arc<Services>, user: &str, Renewal { target, preview }: Renewal) -> Result<Arc<Job>> {
    let names = target::select(&services.ledger, &services.revisions, &target)?;
    let spec = Spec::command(JobKind::Certs, format!("certs renew {target}"), user, preview);
    services.start(spec, |services, job| async move {
        let Some(_lock) = services.executor.locks.cluster(&job).await else { return Ok(()) };
        if job.is_preview() {
            job.note("Each node's identity would be renewed too.");
        }
        renew(&services, &job, &names, true).await
    })
}

/// Renews what is due on one node.
pub fn unattended(services: &Arc<Services>, name: &NodeName) -> Result<Arc<Job>> {
    let (title, names) = (format!("renew the certificates of {name}"), [name.clone()]);
    let spec = Spec::unattended(JobKind::Renew, title, target::machine(&services.ledger, name)?);
    services.start(spec, |services, job| async move { renew(&services, &job, &names, false).await })
}

async fn renew(services: &Services, job: &Arc<Job>, names: &[NodeName], all: bool) -> Result<()> {
    let request = requests::renew(&target::split(&services.ledger.read(), names));
    services
        .executor
        .execute(job, request, &Renewing { converger: Converger::new(services), all })
        .await
        .map(drop)
}

struct Renewing<'a> {
    converger: Converger<'a>,
    /// Also those that are not due, and each node's identity.
    all: bool,
}

impl Performer for Renewing<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            let node = self.converger.node(task)?;
            match task.work {
                Work::Renew => {
                    node.agents.wait_for(node.name, ARRIVAL).await?;
                    if task.is_preview {
                        node.preview(node.released()?.plan, Scope::Renewal { all: self.all }, true).await?;
                    }
                    Ok(pods::with_kubelet_restart(node, Effect::NONE).await)
                }
                _ if task.is_preview => {
                    let serves = node.ledger.read().node(node.name)?.0.roles.contains(&Role::ControlPlane);
                    let restarts = Disruption::API | Disruption::CONTROLLERS;
                    Ok(Effect::disrupting(if serves { restarts } else { Disruption::empty() }).into())
                }
                _ => self.converger.examine(task, Source::Released(Scope::Certificates)).await,
            }
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let node = self.converger.node(task)?;
            if task.work == Work::Renew {
                return pods::sparing(node, self.write(node)).await;
            }
            self.converger.apply(task, Source::Released(Scope::Certificates)).await?;
            if self.all { task.step.retry_for(RECOVERY, || serves(node)).await } else { Ok(()) }
        }
        .boxed()
    }
}

impl Renewing<'_> {
    /// The control plane's restarts stay pending. Says whether the kubelet restarted.
    async fn write(&self, node: Node<'_>) -> Result<bool> {
        let _lock = node.lock().await?;
        let (agent, mut draft) = (node.agent().await?, node.released()?.draft());
        let plan = std::mem::take(&mut draft.plan);
        if self.all {
            agent.ask::<()>(&Order::RenewIdentity).await?;
        }
        let mode =
            Mode::Apply(Scope::Renewal { all: self.all }, node.ledger.publish(node.name, draft).await?);
        let report = node.apply(&agent, plan, mode).await?;
        verdict(&report)?;
        Ok(report.restarts().any(|restart| restart.component() == Some(Component::Kubelet)))
    }
}

async fn serves(node: Node<'_>) -> Result<()> {
    match node.vitals().await?.control_plane_problem() {
        Some((component, problem)) => fail!("{component} on {} is not healthy: {problem}", node.name),
        None => Ok(()),
    }
}
