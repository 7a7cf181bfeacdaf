//! The backups that `cluster.yaml` asks for.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use saltern_pillar::config::Config;
use saltern_wire::now;

use super::retention::Series;
use crate::{
    Master, blocking,
    error::{Context, Result},
    executor::Job,
    jobs::{
        backup::{Destination, save},
        restore,
    },
};

const TICK: Duration = Duration::from_secs(2);
/// How long after a backup that failed the next is tried, unless the interval is shorter.
const RETRY: Duration = Duration::from_secs(15 * 60);

/// Never returns. The directory says when the last backup was made, so a restart neither skips nor adds one.
pub async fn run(master: Arc<Master>) {
    let mut tried: Option<(Instant, Arc<Config>)> = None;
    loop {
        tokio::time::sleep(TICK).await;
        let config = master.ledger.read().config.clone();
        let Some(interval) = config.backup.interval else { continue };
        if tried
            .as_ref()
            .is_some_and(|(at, same)| same.backup == config.backup && at.elapsed() < interval.min(RETRY))
        {
            continue;
        }
        match back_up_if_due(&master, &config, interval).await {
            Ok(false) => continue,
            Ok(true) => {}
            Err(error) => tracing::error!("cannot make the scheduled backup: {error}"),
        }
        tried = Some((Instant::now(), config));
    }
}

async fn back_up_if_due(master: &Arc<Master>, config: &Arc<Config>, interval: Duration) -> Result<bool> {
    // A cluster that is half built or half restored must not push good backups out.
    if master.ledger.read().meta.etcd_cluster_id.is_none() || restore::is_unfinished(master) {
        return Ok(false);
    }
    let (directory, tag) = (config.backup.directory.clone(), cluster_tag(master)?);
    let series = blocking(move || Ok(Series::open(directory.into(), &tag))).await?;
    if !series.is_due(now(), interval) {
        return Ok(false);
    }
    let config = config.clone();
    let job = master.ensure_job("scheduled backup".into(), "the master", |master, job| async move {
        scheduled(&master, &job, &config, series).await
    })?;
    let mut events = job.follow();
    while events.next().await.is_some() {}
    Ok(true)
}

async fn scheduled(master: &Master, job: &Arc<Job>, config: &Config, mut series: Series) -> Result<()> {
    let (settings, began) = (&config.backup, now());
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&settings.directory);
    created.context(format_args!("create {}", settings.directory))?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let suffix = if settings.encrypt { ".age" } else { "" };
    let name = format!("{}-{}-{time}.backup{suffix}", config.name, cluster_tag(master)?);

    let to = Destination::automatic(&master.ledger, series.path(&name))?;
    let Some(digest) = save(master, job, to).await else { return Ok(()) };
    let keep = settings.keep as usize;
    let retain = |_| blocking(move || series.add(name, began, digest, keep));
    for deleted in job.alone("Delete the oldest scheduled backups", retain).await.unwrap_or_default() {
        job.note(format!("{deleted} was deleted."));
    }
    Ok(())
}

/// Tells this cluster's files from those of another that shares a directory.
fn cluster_tag(master: &Master) -> Result<String> {
    Ok(master.ledger.read().keys.fingerprint()?.short())
}
