//! `saltern etcd`: giving the free space in etcd's files back, and lifting its NOSPACE alarm.

use std::{sync::Arc, time::Duration};

use saltern_api::Defragmentation;
use saltern_model::NodeName;

use crate::{
    Error, Master,
    clients::etcd::Etcd,
    error::{Result, fail},
    executor::{Graph, Job, Step},
    jobs::{gate::Health, take_turn},
};

const SETTLING: Duration = Duration::from_secs(30);

pub fn start(master: &Arc<Master>, user: &str, asked: Defragmentation) -> Result<Arc<Job>> {
    let title = format!(
        "etcd {}{}",
        if asked.reclaim { "reclaim" } else { "defrag" },
        if asked.preview { " --test" } else { "" }
    );
    master.start_job(title, user, |master, job| async move {
        if asked.preview { preview(&master, &job, asked).await } else { run(&master, &job, asked).await }
    })
}

async fn run(master: &Master, job: &Arc<Job>, asked: Defragmentation) -> Result<()> {
    let Some(_turn) = take_turn(master, job).await else { return Ok(()) };
    let etcd = &master.etcd()?;
    let members = order(etcd, job).await?;
    let mut graph = Graph::halting();
    let mut last = None;
    if asked.reclaim {
        last = Some(graph.step("Drop etcd's history", |_| etcd.compact(&members[0])).id);
    }
    for name in &members {
        let step = graph.step(format!("Defragment etcd on {name}"), move |step| {
            defragment(master, etcd, step, name, asked)
        });
        last = Some(step.on(name).needs(last).id);
    }
    if asked.reclaim {
        graph.step("Lift the NOSPACE alarm", |_| disarm(etcd, &members)).needs(last);
    }
    job.run(graph).await.map(drop)
}

/// The members that answer. The leader comes last, since its pause may cost an election.
async fn order(etcd: &Etcd, job: &Job) -> Result<Vec<NodeName>> {
    let mut members = Vec::new();
    for (name, _) in &etcd.voters {
        match etcd.status(name).await {
            Ok(status) => members.push((status.is_leader, name.clone())),
            Err(error) => job.note(format!("{name} is left out: {error}. Run this again once it is back.")),
        }
    }
    if members.is_empty() {
        fail!("no etcd member answers: run highstate");
    }
    members.sort();
    Ok(members.into_iter().map(|(_, name)| name).collect())
}

/// A member serves nothing while it is defragmented, so that takes the same care as a restart.
async fn defragment(
    master: &Master,
    etcd: &Etcd,
    step: Step,
    name: &NodeName,
    asked: Defragmentation,
) -> Result<()> {
    let _turn = master.locks.control_plane.take(&step).await;
    let is_open = || async {
        let health = Health::probe(master).await?;
        match health.blocks_restart(name, "etcd") {
            Some(reason) => {
                fail!("{}: nothing was changed on {name}", reason.replace("restarting", "pausing"))
            }
            None => Ok(()),
        }
    };
    step.patiently(SETTLING, is_open).await?;
    let before = etcd.status(name).await?;
    etcd.defragment(name).await?;
    step.patiently(SETTLING, || etcd.read_through(name)).await?;
    let after = etcd.status(name).await?;
    step.job.note(format!("{name}: from {} to {}.", mib(before.size), mib(after.size)));
    if !asked.reclaim && after.is_full {
        step.job.note("etcd still refuses writes, under its NOSPACE alarm: run `saltern etcd reclaim`.");
    }
    Ok(())
}

async fn disarm(etcd: &Etcd, members: &[NodeName]) -> Result<()> {
    etcd.disarm(&members[0]).await?;
    // Each member checks its own quota, and only when it is asked to write.
    for name in members {
        etcd.write_through(name).await.map_err(|error| {
            Error::Failed(format!(
                "{error}\nIf what is left is still over the quota, raise quota-backend-bytes under \
                 kubernetes.etcd.extraArgs, apply that, and run this again"
            ))
        })?;
    }
    Ok(())
}

async fn preview(master: &Master, job: &Job, asked: Defragmentation) -> Result<()> {
    let etcd = master.etcd()?;
    if asked.reclaim {
        job.note("Would drop etcd's history, keeping the present value of every key.");
    }
    for name in order(&etcd, job).await? {
        let status = etcd.status(&name).await?;
        let alarm = if status.is_full { ", under the NOSPACE alarm" } else { "" };
        job.note(format!(
            "Would defragment {name}: {} of {} in use{alarm}.",
            mib(status.used),
            mib(status.size)
        ));
    }
    Ok(())
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
