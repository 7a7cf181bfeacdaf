//! The backups that `cluster.yaml` asks for.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::JobKind;
use saltern_pillar::config::Config;
use saltern_planner::{Work, requests};
use saltern_wire::now;

use super::retention::Series;
use crate::{
    archive::Name,
    blocking,
    error::{Context, Result},
    executor::{Job, Performer, Spec, Task},
    jobs::{
        Services,
        backup::{BackingUp, Destination},
        restore,
    },
    ledger::Ledger,
    lock,
};

const TICK: Duration = Duration::from_secs(2);
/// How long after a backup that failed the next is tried, unless the interval is shorter.
const RETRY: Duration = Duration::from_secs(15 * 60);

/// Never returns. The directory says when the last backup was made, so a restart neither skips nor adds one.
pub async fn run(services: Arc<Services>) {
    let mut tried: Option<(Instant, Arc<Config>)> = None;
    loop {
        tokio::time::sleep(TICK).await;
        let config = services.ledger.read().config.clone();
        let Some(interval) = config.backup.interval else { continue };
        if tried
            .as_ref()
            .is_some_and(|(at, same)| same.backup == config.backup && at.elapsed() < interval.min(RETRY))
        {
            continue;
        }
        match back_up_if_due(&services, &config, interval).await {
            Ok(false) => continue,
            Ok(true) => {}
            Err(error) => tracing::error!("cannot make the scheduled backup: {error}"),
        }
        tried = Some((Instant::now(), config));
    }
}

async fn back_up_if_due(services: &Arc<Services>, config: &Arc<Config>, interval: Duration) -> Result<bool> {
    // A cluster that is half built or half restored must not push good backups out.
    if services.ledger.read().meta.etcd_cluster_id.is_none() || restore::is_unfinished(&services.ledger) {
        return Ok(false);
    }
    let (directory, tag) = (config.backup.directory.clone(), cluster_tag(&services.ledger)?);
    let series = blocking(move || Ok(Series::open(directory.into(), &tag))).await?;
    if !series.is_due(now(), interval) {
        return Ok(false);
    }
    let config = config.clone();
    let spec = Spec::unattended(JobKind::Backup, "scheduled backup", None);
    let job = services
        .start(spec, |services, job| async move { scheduled(&services, &job, &config, series).await })?;
    job.succeeds().await;
    Ok(true)
}

async fn scheduled(services: &Services, job: &Arc<Job>, config: &Config, series: Series) -> Result<()> {
    let (settings, began) = (&config.backup, now());
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&settings.directory);
    created.context(format_args!("create {}", settings.directory))?;
    let name =
        Name::write(&config.name, &cluster_tag(&services.ledger)?, SystemTime::now(), settings.encrypt);

    let to = Destination::automatic(&services.ledger, series.path(&name))?;
    let (backup, keep) = (BackingUp::new(services, to), settings.keep as usize);
    let scheduled = Scheduled { backup, series: Mutex::new(Some(series)), name, began, keep };
    services.executor.execute(job, requests::backup(true), &scheduled).await.map(drop)
}

struct Scheduled<'a> {
    backup: BackingUp<'a>,
    series: Mutex<Option<Series>>,
    name: String,
    began: i64,
    keep: usize,
}

impl Performer for Scheduled<'_> {
    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        if task.work != Work::PruneBackups {
            return self.backup.perform(task);
        }
        let (taken, name, began, keep) =
            (lock(&self.series).take(), self.name.clone(), self.began, self.keep);
        async move {
            let (Some(mut series), Some(&digest)) = (taken, self.backup.digest.get()) else {
                return task.unknown();
            };
            for deleted in blocking(move || series.add(name, began, digest, keep)).await? {
                task.step.job.note(format!("{deleted} was deleted."));
            }
            Ok(())
        }
        .boxed()
    }
}

/// Tells this cluster's files from those of another that shares a directory.
pub(super) fn cluster_tag(ledger: &Ledger) -> Result<String> {
    Ok(ledger.read().keys.fingerprint()?.short())
}
