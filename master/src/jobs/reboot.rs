//! `saltern node reboot`: drain, reboot, wait for a new boot, uncordon.
//!
//! The boot that each node is to leave is kept in the store. So a second run reboots no node twice,
//! and the master can finish the job after rebooting its own node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Reboot};
use saltern_model::{NodeName, Role};
use saltern_planner::{Disruption, Effect, requests};
use saltern_wire::{now, protocol::Order};

use super::{
    converge::Node,
    pods::{self, Draining},
    services::Services,
    target,
};
use crate::{
    Error,
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Task},
    ledger::{Ledger, reboot::Unfinished},
};

/// Servers can take many minutes to get through their firmware.
const BOOTING: Duration = Duration::from_secs(20 * 60);
const RECOVERY: Duration = Duration::from_secs(300);

pub fn start(services: &Arc<Services>, user: &str, asked: Reboot) -> Result<Arc<Job>> {
    let names = target::select(&services.ledger, &services.revisions, &asked.target)?;
    let spec = Spec::command(JobKind::Reboot, format!("reboot {}", asked.target), user, asked.preview);
    let left = names.into_iter().map(|name| (name, None)).collect();
    let work = Unfinished { asked, user: user.into(), began_at: now(), left };
    services.start(spec, |services, job| async move { reboot(&services, &job, work).await })
}

/// Goes on with a reboot that took the master's own node down.
pub fn resume(services: &Arc<Services>) {
    let Some(work) = services.ledger.read().meta.reboot.clone() else { return };
    let this_boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let took_master_down = |(name, boot): (&NodeName, &Option<String>)| {
        let is_master =
            services.ledger.read().node(name).is_ok_and(|(entry, _)| entry.roles.contains(&Role::Master));
        is_master && boot.as_ref().is_some_and(|boot| boot != this_boot.trim())
    };
    // Any other was cut short by something else, and is for an operator to take up.
    if work.left.len() == 1
        && work.left.iter().all(took_master_down)
        && let Err(error) = start(services, &work.user, work.asked)
    {
        tracing::error!("cannot finish the reboot: {error}");
    }
}

async fn reboot(services: &Services, job: &Arc<Job>, mut work: Unfinished) -> Result<()> {
    let Services { ledger, executor, .. } = services;
    let Some(_lock) = executor.locks.cluster(job).await else { return Ok(()) };
    if let Some(earlier) = ledger.read().meta.reboot.clone().filter(|earlier| work.continues(earlier)) {
        job.note("This goes on with an earlier reboot, and leaves out the nodes that it finished.");
        (work.began_at, work.left) = (earlier.began_at, earlier.left);
    }
    work.left.keys().try_for_each(|name| ledger.read().refuse_while_moving(name))?;
    let leader = executor.leader().filter(|leader| work.left.contains_key(leader));
    let others =
        target::split(&ledger.read(), work.left.keys().filter(|name| Some(*name) != leader.as_ref()));
    let (pace, left) = (work.asked.pace, work.left.clone());
    if !job.is_preview() {
        ledger.write().update_meta(|meta| meta.reboot = Some(work))?;
    }
    let draining = Draining { seconds: pace.drain_seconds, eviction: pace.eviction, comes_back: true };
    let request = requests::reboot(&others, leader.as_ref(), pace.batch);
    if executor.execute(job, request, &Rebooting { services, draining, left }).await?.succeeded()
        && !job.is_preview()
    {
        ledger.write().update_meta(|meta| meta.reboot = None)?;
    }
    Ok(())
}

struct Rebooting<'a> {
    services: &'a Services,
    draining: Draining,
    /// As it was when the job began.
    left: BTreeMap<NodeName, Option<String>>,
}

impl Performer for Rebooting<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            let node = Node::of(self.services, task)?;
            let recorded = self.left.get(node.name).cloned().flatten();
            let present = match recorded {
                Some(_) if !task.is_preview => node
                    .step
                    .retry_for(BOOTING, || boot(node))
                    .await
                    .map_err(|error| not_back(node.name, &error))?,
                _ => boot(node).await?,
            };
            if recorded.is_some_and(|recorded| recorded != present) {
                return Ok(Inspection::default());
            }
            let is_member = node.ledger.read().core.nodes.contains_key(node.name);
            let effect =
                Effect::disrupting(if is_member { Disruption::EVERYTHING } else { Disruption::PODS });
            Ok(Effect { drains: self.draining.check(node).await?, ..effect }.into())
        }
        .boxed()
    }

    fn drain<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move { self.draining.drain(Node::of(self.services, task)?).await }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let node = Node::of(self.services, task)?;
            let _lock = node.lock().await?;
            let present =
                if task.allowed.is_risky() { self.restart(node).await? } else { boot(node).await? };
            if saltern_pillar::node::api_exists(&node.ledger.read().core) {
                pods::uncordon(node, |it| {
                    (it.boot_id != present).then(|| "its kubelet has not reported yet".into())
                })
                .await?;
            }
            record(node.ledger, |left| drop(left.remove(node.name)))
        }
        .boxed()
    }
}

impl Rebooting<'_> {
    /// Returns the new boot's id.
    async fn restart(&self, node: Node<'_>) -> Result<String> {
        let Node { ledger, step, name, .. } = node;
        let (present, before) = (boot(node).await?, node.vitals().await?);
        record(ledger, |left| drop(left.insert(name.clone(), Some(present.clone()))))?;
        if self.services.executor.leader().as_ref() == Some(name) {
            step.job.note(format!(
                "{name} runs the master, which finishes this once it is back: see `saltern jobs`."
            ));
        }
        match node.agent().await?.ask_within::<()>(&Order::Reboot, BOOTING).await {
            Ok(()) | Err(Error::Unanswered(_)) => {}
            Err(error) => return Err(error),
        }
        let is_new = || async {
            match boot(node).await {
                Ok(now) if now != present => Ok(now),
                Ok(_) => fail!("{name} has not gone down yet"),
                Err(_) => fail!("{name} is down"),
            }
        };
        // A node that is down is at as safe a point as it will be: the next run takes it up from here.
        let committed = step.committed();
        let new = step
            .unless_cancelled(committed.retry_for(BOOTING, is_new))
            .await
            .map_err(|error| not_back(name, &error))?;
        node.recover(&before, RECOVERY).await.map_err(|error| Error::Harmed(error.to_string()))?;
        Ok(new)
    }
}

async fn boot(node: Node<'_>) -> Result<String> {
    node.agent().await?.ask(&Order::Boot).await
}

fn not_back(name: &NodeName, cause: &Error) -> Error {
    Error::Harmed(format!("{cause}\n{name} is not back yet. Look at its console, then run this again"))
}

fn record(ledger: &Ledger, change: impl FnOnce(&mut BTreeMap<NodeName, Option<String>>)) -> Result<()> {
    ledger.write().update_meta(|meta| {
        if let Some(work) = &mut meta.reboot {
            change(&mut work.left);
        }
    })
}
