//! `saltern node reboot`: drain, check the quorum, reboot, wait for a new boot, uncordon.
//!
//! The boot that each node is to leave is kept in the store. So a second run reboots no node twice,
//! and the master can finish the job after rebooting its own node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use saltern_api::{Pace, Reboot};
use saltern_model::{NodeName, Role};
use saltern_wire::{now, protocol::Order};

use super::{
    converge::Converge,
    gate::{Gate, Health, MEMBER_UNITS},
    maintain::{Queue, pods},
    select, take_turn,
};
use crate::{
    Error, Master, Renderer,
    error::{Result, fail},
    executor::Job,
    ledger::reboot::Unfinished,
};

/// Servers can take many minutes to get through their firmware.
const BOOTING: Duration = Duration::from_secs(20 * 60);

pub fn start(master: &Arc<Master>, user: &str, asked: Reboot) -> Result<Arc<Job>> {
    let names = select(master, &Renderer::of(master)?, &asked.target)?;
    let title = format!("reboot {}{}", asked.target, if asked.preview { " --test" } else { "" });
    let left = names.into_iter().map(|name| (name, None)).collect();
    let mut work = Unfinished { asked, user: user.into(), began_at: now(), left };
    master.start_job(title, user, |master, job| async move {
        let _turn = if work.asked.preview { None } else { take_turn(&master, &job).await };
        let earlier = master.ledger.read().meta.reboot.clone();
        if let Some(earlier) = earlier.filter(|earlier| work.continues(earlier)) {
            job.note("This goes on with an earlier reboot, and leaves out the nodes that it finished.");
            (work.began_at, work.left) = (earlier.began_at, earlier.left);
        }
        if work.asked.preview {
            preview(&master, &job, &work).await
        } else {
            reboot(&master, &job, work).await
        }
    })
}

/// Goes on with a reboot that took the master's own node down.
pub fn resume(master: &Arc<Master>) {
    let Some(work) = master.ledger.read().meta.reboot.clone() else { return };
    let this_boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let took_master_down = |(name, boot): (&NodeName, &Option<String>)| {
        let is_master =
            master.ledger.read().node(name).is_ok_and(|(entry, _)| entry.roles.contains(&Role::Master));
        is_master && boot.as_ref().is_some_and(|boot| boot != this_boot.trim())
    };
    // Any other was cut short by something else, and is for an operator to take up.
    if work.left.len() == 1
        && work.left.iter().all(took_master_down)
        && let Err(error) = start(master, &work.user, work.asked)
    {
        tracing::error!("cannot finish the reboot: {error}");
    }
}

async fn reboot(master: &Master, job: &Arc<Job>, work: Unfinished) -> Result<()> {
    let (queue, pace) = (queue(master, &work).await?, work.asked.pace);
    master.ledger.write().update_meta(|meta| meta.reboot = Some(work))?;
    let graph = queue.graph(pace, "Reboot", |step, name| async move {
        cycle(Converge { master, step: &step, name }, pace).await?;
        record(master, |left| drop(left.remove(name)))
    });
    if job.run(graph).await? {
        master.ledger.write().update_meta(|meta| meta.reboot = None)?;
    }
    Ok(())
}

async fn cycle(node: Converge<'_>, pace: Pace) -> Result<()> {
    let Converge { master, step, name } = node;
    let _node = master.locks.node(name).take(step).await;
    let boot = || async { node.agent().await?.ask::<String>(&Order::Boot).await };
    let recorded = master.ledger.read().meta.reboot.as_ref().and_then(|work| work.left.get(name)?.clone());
    let mut present = match recorded {
        Some(_) => step.patiently(BOOTING, boot).await.map_err(|error| not_back(name, &error))?,
        None => boot().await?,
    };
    let mut gate = None;
    if recorded.is_none_or(|recorded| recorded == present) {
        // Asked before the drain too, so that no pod is moved for nothing.
        drop(Gate::open(node, &MEMBER_UNITS).await?);
        pods::vacate(node, pace).await?;
        gate = Gate::open(node, &MEMBER_UNITS).await?;
        record(master, |left| drop(left.insert(name.clone(), Some(present.clone()))))?;
        if master.name().as_ref() == Some(name) {
            step.job.note(format!(
                "{name} runs the master, which finishes this once it is back: see `saltern jobs`."
            ));
        }
        match node.agent().await?.ask_within::<()>(&Order::Reboot, BOOTING).await {
            Ok(()) | Err(Error::Unanswered(_)) => {}
            Err(error) => return Err(error),
        }
        let is_new = || async {
            match boot().await {
                Ok(now) if now != present => Ok(now),
                Ok(_) => fail!("{name} has not gone down yet"),
                Err(_) => fail!("{name} is down"),
            }
        };
        present =
            step.committed().patiently(BOOTING, is_new).await.map_err(|error| not_back(name, &error))?;
    }
    if let Some(gate) = gate {
        gate.recover(node).await?;
    }
    if !saltern_pillar::node::api_exists(&master.ledger.read().inventory) {
        return Ok(());
    }
    pods::reopen(node, |info| (info.boot_id != *present).then(|| "its kubelet has not reported yet".into()))
        .await
}

/// Never `Unanswered`, which would let the job go on to take more nodes down.
fn not_back(name: &NodeName, cause: &Error) -> Error {
    Error::Failed(format!("{cause}\n{name} did not come back. Look at its console, then run this again"))
}

fn record(master: &Master, change: impl FnOnce(&mut BTreeMap<NodeName, Option<String>>)) -> Result<()> {
    master.ledger.write().update_meta(|meta| {
        if let Some(work) = &mut meta.reboot {
            change(&mut work.left);
        }
    })
}

async fn queue(master: &Master, work: &Unfinished) -> Result<Queue> {
    let (health, own) = (Health::probe(master).await?, master.name());
    let state = master.ledger.read();
    let nodes = state.inventory.nodes.iter().filter(|(name, _)| work.left.contains_key(*name));
    let mut queue = Queue::new(nodes.map(|(name, entry)| (name, &entry.roles)), &health);
    queue.put_last(own.as_ref());
    Ok(queue)
}

async fn preview(master: &Master, job: &Arc<Job>, work: &Unfinished) -> Result<()> {
    let (pace, health) = (work.asked.pace, &Health::probe(master).await?);
    let check = |_| async move {
        let blocked = |name| MEMBER_UNITS.iter().find_map(|unit| health.blocks_restart(name, unit));
        work.left.keys().find_map(blocked).map_or(Ok(()), |reason| Err(Error::Failed(reason)))
    };
    job.alone("Check that the cluster can spare each node", check).await;
    let verbs = if pace.drain_seconds.is_some() { "drain and reboot" } else { "reboot" };
    job.note(format!("Would {verbs} {}.", queue(master, work).await?.describe(pace)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reboot_of(target: &str, began_at: i64, left: &[&str]) -> Unfinished {
        let pace = Pace { batch: None, drain_seconds: None };
        let left = left.iter().map(|name| (name.parse().unwrap(), None)).collect();
        Unfinished {
            asked: Reboot { target: target.into(), pace, preview: false },
            user: "root".into(),
            began_at,
            left,
        }
    }

    #[test]
    fn only_a_recent_reboot_of_the_same_target_with_nodes_left_is_continued() {
        let earlier = reboot_of("*", 0, &["w9"]);
        assert!(reboot_of("*", 600, &["w1", "w9"]).continues(&earlier));
        assert!(!reboot_of("w*", 600, &["w1", "w9"]).continues(&earlier));
        assert!(!reboot_of("*", 600, &["w1"]).continues(&earlier));
        assert!(!reboot_of("*", 30 * 24 * 3600, &["w1", "w9"]).continues(&earlier));
    }
}
