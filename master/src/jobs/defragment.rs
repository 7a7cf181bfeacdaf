//! `saltern etcd`: giving the free space in etcd's files back, and lifting its NOSPACE alarm.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{Defragmentation, JobKind};
use saltern_model::NodeName;
use saltern_planner::{Work, requests};

use super::services::Services;
use crate::{
    Error,
    clients::etcd::Etcd,
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Step, Task},
};

const SETTLING: Duration = Duration::from_secs(30);

pub fn start(services: &Arc<Services>, user: &str, asked: Defragmentation) -> Result<Arc<Job>> {
    let title = if asked.reclaim { "etcd reclaim" } else { "etcd defrag" };
    services.start(Spec::command(JobKind::Etcd, title, user, asked.preview), |services, job| async move {
        let Some(_lock) = services.executor.locks.cluster(&job).await else { return Ok(()) };
        let etcd = Etcd::new(&services.ledger.read())?;
        let members = order(&etcd, &job).await?;
        let request = requests::defragment(&members, asked.reclaim);
        services.executor.execute(&job, request, &Defragmenting { etcd, members, asked }).await.map(drop)
    })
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

struct Defragmenting {
    etcd: Etcd,
    members: Vec<NodeName>,
    asked: Defragmentation,
}

impl Performer for Defragmenting {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            if let Some(name) = task.node {
                let status = self.etcd.status(name).await?;
                let alarm = if status.is_full { ", under the NOSPACE alarm" } else { "" };
                task.step.job.note(format!(
                    "{name}: {} of {} in use{alarm}.",
                    mib(status.used),
                    mib(status.size)
                ));
            }
            task.as_declared()
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            match task.work {
                Work::CompactEtcd => self.etcd.compact(&self.members[0]).await,
                Work::Defragment => self.defragment(task.step, task.name()?).await,
                Work::DisarmAlarm => self.disarm().await,
                _ => task.unknown(),
            }
        }
        .boxed()
    }
}

impl Defragmenting {
    async fn defragment(&self, step: &Step, name: &NodeName) -> Result<()> {
        let before = self.etcd.status(name).await?;
        self.etcd.defragment(name).await?;
        step.committed().retry_for(SETTLING, || self.etcd.read_through(name)).await?;
        let after = self.etcd.status(name).await?;
        step.job.note(format!("{name}: from {} to {}.", mib(before.size), mib(after.size)));
        if !self.asked.reclaim && after.is_full {
            step.job.note("etcd still refuses writes, under its NOSPACE alarm: run `saltern etcd reclaim`.");
        }
        Ok(())
    }

    async fn disarm(&self) -> Result<()> {
        self.etcd.disarm(&self.members[0]).await?;
        // Each member checks its own quota, and only when it is asked to write.
        for name in &self.members {
            self.etcd.write_through(name).await.map_err(|error| {
                Error::Failed(format!(
                    "{error}\nIf what is left is still over the quota, raise quota-backend-bytes under \
                     kubernetes.etcd.extraArgs, apply that, and run this again"
                ))
            })?;
        }
        Ok(())
    }
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
