//! `saltern node remove`. It waits for no other job, and asks nothing of the node that it could not do without.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Removal, Stage};
use saltern_model::{NodeName, Role};
use saltern_planner::{Effect, Request, Work, requests};
use saltern_wire::protocol::Order;

use super::{
    converge::{Converger, Node, Source},
    pods::Draining,
    roles,
    services::Services,
    target,
};
use crate::{
    clients::kube::{API_PATIENCE, Kube, nodes, workloads},
    error::{Result, fail, refuse},
    executor::{Inspection, Job, Performer, Spec, Task},
    ledger::Ledger,
};

/// Each API server takes up a changed admission policy within a second, and does not say when it has.
const POLICY_DELAY: Duration = Duration::from_secs(2);
/// How long the node gets to take shared keys off its disk.
const STRIPPING: Duration = Duration::from_secs(60);

pub fn start(services: &Arc<Services>, user: &str, asked: Removal) -> Result<Arc<Job>> {
    let name = &asked.name;
    services.ledger.read().node(name)?;
    if services.executor.leader().as_ref() == Some(name) {
        refuse!(
            "{name} runs the master, which cannot remove itself: run `saltern takeover` on another master first"
        );
    }
    let spec = Spec::command(JobKind::Remove, format!("remove {name}"), user, asked.preview);
    services.start(spec, |services, job| async move {
        remove(&services, &job, &asked).await?;
        // An unfinished renumbering has copies of endpoints, which may name this node.
        if !job.is_preview() {
            super::renumber::resume(&services);
        }
        Ok(())
    })
}

async fn remove(services: &Services, job: &Arc<Job>, asked: &Removal) -> Result<()> {
    let (Services { ledger, executor, .. }, name) = (services, &asked.name);
    let (request, drains, held) = {
        let state = ledger.read();
        let (entry, record) = state.node(name)?;
        let is_worker = entry.roles == [Role::Worker].into();
        let removal = requests::Removal {
            drains: asked.drain_seconds.is_some() && record.stage != Stage::Revoked,
            is_in_etcd: entry.etcd != Default::default(),
            api_servers: target::api_servers(&state, name),
            publishes_name: !is_worker && state.config.api.dns.is_some(),
        };
        (requests::remove(name, &removal), removal.drains, entry.granted.clone())
    };
    // A removal that is going to be refused disturbs no other job.
    let check = Request { stages: request.stages[..1].to_vec(), ..request.clone() };
    let draining = Draining { seconds: asked.drain_seconds, eviction: asked.eviction, comes_back: false };
    name_volumes(ledger, job, name).await;
    if !asked.preview
        && executor.would_allow(check).await?
        && (!drains || draining.check_all(ledger, vec![name]).await.is_ok())
    {
        executor.locks.evict(name, job);
    }
    let plan =
        executor.execute(job, request, &Removing { converger: Converger::new(services), draining }).await?;
    if plan.succeeded() {
        if !asked.preview {
            job.note(format!(
                "{name} is out of the cluster. Run `saltern reset` on the machine to clear it."
            ));
        }
        roles::exposure(name, &held).into_iter().for_each(|note| job.note(note));
    }
    Ok(())
}

/// A removal does not wait for the API.
async fn name_volumes(ledger: &Ledger, job: &Job, name: &NodeName) {
    let volumes = async { workloads::volumes(&Kube::connect(ledger).await?, Some(name)).await };
    if let Some(volumes) = volumes.await.ok().filter(|it| !it.is_empty()) {
        job.note(format!(
            "These local volumes stay on {name}'s disk, and their pods stay Pending until it joins again or you \
             delete their claims:\n  {}",
            volumes.join("\n  ")
        ));
    }
}

struct Removing<'a> {
    converger: Converger<'a>,
    draining: Draining,
}

impl Performer for Removing<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        match task.work {
            Work::Drain => async move {
                Ok(Effect { drains: self.draining.check(self.converger.node(task)?).await?, ..Effect::NONE }
                    .into())
            }
            .boxed(),
            _ => self.converger.inspect(task),
        }
    }

    fn drain<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move { self.draining.drain(self.converger.node(task)?).await }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        match task.work {
            // The drain came before, as for any work that needs one.
            Work::Drain => async { Ok(()) }.boxed(),
            Work::StripNode => async move { self.strip(self.converger.node(task)?).await }.boxed(),
            Work::RevokeIdentity => async move { revoke(self.converger.node(task)?) }.boxed(),
            Work::ApplyObjects => async move {
                self.converger.perform(task).await?;
                tokio::time::sleep(POLICY_DELAY).await;
                Ok(())
            }
            .boxed(),
            Work::ForgetNode => async move {
                let (node, services) = (self.converger.node(task)?, self.converger.services);
                let was_kubeadms = node.ledger.read().node(node.name)?.0.is_kubeadms();
                forget(node).await?;
                if was_kubeadms {
                    super::adopt::confine_kube_proxy(services, task.step).await
                } else {
                    Ok(())
                }
            }
            .boxed(),
            _ => self.converger.perform(task),
        }
    }
}

impl Removing<'_> {
    async fn strip(&self, node: Node<'_>) -> Result<()> {
        let Node { ledger, step, name, .. } = node;
        let had_keys = {
            let mut ledger = ledger.write();
            let (entry, record) = ledger.node(name)?;
            if record.stage == Stage::Revoked {
                return Ok(());
            }
            if entry.etcd != Default::default() {
                fail!("{name} has joined etcd in the meantime: run this again");
            }
            let had_keys =
                record.released.is_some() && entry.granted.iter().any(|role| *role != Role::Worker);
            ledger.update_node(name, |entry, record| {
                (entry.roles, record.stage) = (Default::default(), Stage::Leaving)
            })?;
            had_keys
        };
        self.converger.services.executor.locks.evict(name, &step.job);
        let stripping = async {
            // Whatever it is running would hold the new plan up. An older agent cannot be told.
            let _ = node.agent().await?.ask::<()>(&Order::Cancel).await;
            let _lock = node.lock().await?;
            self.converger.force(node, Source::Own).await
        };
        if had_keys {
            let stripped = tokio::time::timeout(STRIPPING, stripping).await;
            if let Some(why) =
                stripped.map_or(Some("it took too long".into()), |it| it.err().map(|it| it.to_string()))
            {
                step.job.note(format!(
                    "Shared keys may still be on {name}'s disk, so reset or wipe it. The reason: {why}"
                ));
            }
        }
        Ok(())
    }
}

fn revoke(Node { ledger, agents, name, .. }: Node<'_>) -> Result<()> {
    {
        let mut ledger = ledger.write();
        ledger.update_node(name, |_, record| record.stage = Stage::Revoked)?;
        ledger.block_kubelet(name)?;
    }
    agents.shut_out(name, "this node has been removed from the cluster");
    Ok(())
}

async fn forget(Node { ledger, step, name, .. }: Node<'_>) -> Result<()> {
    if saltern_pillar::node::api_exists(&ledger.read().core) {
        step.retry_for(API_PATIENCE, || async { delete(&Kube::connect(ledger).await?, name).await }).await?;
    }
    ledger.write().forget_node(name)
}

async fn delete(kube: &Kube, name: &NodeName) -> Result<()> {
    nodes::delete(kube, name).await.map(drop)
}
