//! Sends the scheduled backups to `backup.s3`, and keeps the newest there.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use saltern_api::JobKind;
use saltern_bundle::Proxies;
use saltern_pillar::{
    config::{Config, S3},
    proxy::no_proxy,
};
use serde::{Deserialize, Serialize};

use super::{backups::cluster_tag, retention::Series};
use crate::{
    archive::Name,
    blocking,
    clients::s3::Bucket,
    encrypted,
    error::Result,
    executor::{Job, Spec},
    jobs::Services,
    ledger::Ledger,
    store::Write,
};

const KEY: &str = "local/upload";
const TICK: Duration = Duration::from_secs(2);
/// The first wait after a failure. Each is twice as long, up to the last.
const RETRY: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(15 * 60)];

/// How this master's uploads have gone.
#[derive(Default, Serialize, Deserialize)]
pub struct Uploads {
    /// The last backup that was sent, and where to.
    sent: Option<String>,
    pub succeeded_at: Option<i64>,
    /// Of the last try.
    pub failure: Option<String>,
}

impl Uploads {
    /// `None` unless the config asks for them.
    pub fn read(ledger: &Ledger) -> Result<Option<Self>> {
        let config = ledger.read().config.clone();
        let is_wanted = config.backup.interval.is_some() && config.backup.s3.is_some();
        is_wanted.then(|| Ok(ledger.store.read(KEY)?.unwrap_or_default())).transpose()
    }
}

/// A try that failed. Another backup, or another setting, is tried at once.
struct Failed {
    what: (String, S3),
    at: Instant,
    wait: Duration,
}

/// Never returns.
pub async fn run(services: Arc<Services>) {
    let mut failed = None;
    loop {
        tokio::time::sleep(TICK).await;
        if let Err(error) = upload_if_due(&services, &mut failed).await {
            tracing::error!("cannot upload the scheduled backup: {error}");
            tokio::time::sleep(RETRY[0]).await;
        }
    }
}

async fn upload_if_due(services: &Arc<Services>, failed: &mut Option<Failed>) -> Result<()> {
    let config = services.ledger.read().config.clone();
    let Some((mut uploads, s3)) = Uploads::read(&services.ledger)?.zip(config.backup.s3.clone()) else {
        return Ok(());
    };
    let (directory, tag) = (config.backup.directory.clone(), cluster_tag(&services.ledger)?);
    let series = blocking(move || Ok(Series::open(directory.into(), &tag))).await?;
    let Some(newest) = series.names().last().map(str::to_owned) else { return Ok(()) };
    // One from before S3 was set up may not be encrypted. The next is.
    if !Name::read(&newest).is_some_and(|name| name.is_encrypted) {
        return Ok(());
    }
    let sent = format!("{:?} {}/{}{newest}", s3.endpoint, s3.bucket, s3.prefix);
    let what = (newest, s3);
    let former = failed.take().filter(|failed| failed.what == what);
    let is_done = uploads.sent.as_ref() == Some(&sent) && uploads.failure.is_none();
    if is_done || former.as_ref().is_some_and(|failed| failed.at.elapsed() < failed.wait) {
        *failed = former;
        return Ok(());
    }

    let s3 = what.1.clone();
    let spec = Spec::unattended(JobKind::Upload, "upload the scheduled backup", None);
    let job = services.start(spec, |services, job| async move {
        let work = |step: crate::executor::Step| {
            let (services, job) = (&services, &job);
            async move {
                let result = step.unless_cancelled(upload(services, job, &config, &s3, &series)).await;
                match &result {
                    Ok(()) => {
                        uploads = Uploads {
                            sent: Some(sent),
                            succeeded_at: Some(saltern_wire::now()),
                            failure: None,
                        }
                    }
                    Err(error) => uploads.failure = Some(error.to_string()),
                }
                services.ledger.store.commit(&[Write::put(KEY, &uploads)]).and(result)
            }
        };
        job.alone("Send it to S3", work).await;
        Ok(())
    })?;
    if !job.succeeds().await {
        let wait = former.map_or(RETRY[0], |former| RETRY[1].min(former.wait * 2));
        *failed = Some(Failed { what, at: Instant::now(), wait });
    }
    Ok(())
}

async fn upload(services: &Services, job: &Job, config: &Config, s3: &S3, series: &Series) -> Result<()> {
    let (keys, no_proxy) = {
        let state = services.ledger.read();
        (state.keys.clone(), no_proxy(config, &state.inventory))
    };
    let mut s3 = s3.clone();
    if let Some((_, secret)) = &mut s3.login {
        *secret = encrypted::open_field("backup.s3.secretAccessKey", secret, &keys)?;
    }
    let proxies =
        Proxies { http: config.proxies.http.clone(), https: config.proxies.https.clone(), no_proxy };
    let bucket = Bucket::open(&s3, &proxies, |name| std::env::var(name).ok())?;
    let local: Vec<_> = series.names().filter(|name| series.path(name).exists()).collect();
    let (remote, now) = (bucket.list().await?, Name::time(SystemTime::now()));
    let (sending, deleting) =
        plan(&local, &remote, &cluster_tag(&services.ledger)?, config.backup.keep as usize, &now);
    for name in sending {
        bucket.upload(name, &series.path(name)).await?;
        job.note(format!("{} is written.", bucket.url(name)));
    }
    for name in deleting {
        bucket.delete(name).await?;
        job.note(format!("{} was deleted.", bucket.url(name)));
    }
    Ok(())
}

/// What to send, newest first, and what to delete after that. Only this cluster's encrypted backups count.
/// One from the future was made under a wrong clock: it pushes out no other, and stays.
fn plan<'a>(
    local: &[&'a str],
    remote: &'a [String],
    tag: &str,
    keep: usize,
    now: &str,
) -> (Vec<&'a str>, Vec<&'a str>) {
    let time =
        |name: &'a str| Some((Name::read(name).filter(|it| it.tag == tag && it.is_encrypted)?.time, name));
    let is_remote = |name: &str| remote.iter().any(|held| held == name);
    let all = local.iter().copied().chain(remote.iter().map(String::as_str));
    let mut all: Vec<_> = all.filter_map(time).filter(|(time, _)| *time <= now).collect();
    all.sort_by(|a, b| b.cmp(a));
    all.dedup();
    let (kept, older) = all.split_at(keep.min(all.len()));
    let sending = kept.iter().map(|(_, name)| *name).filter(|name| !is_remote(name));
    (sending.collect(), older.iter().map(|(_, name)| *name).filter(|name| is_remote(name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(day: u8) -> String {
        format!("demo-1-ours-202601{day:02}T000000Z.backup.age")
    }

    fn days(local: &[u8], remote: &[u8], others: &[&str]) -> (Vec<String>, Vec<String>) {
        let local: Vec<_> =
            local.iter().copied().map(name).chain(others.iter().map(|it| it.to_string())).collect();
        let remote: Vec<_> =
            remote.iter().copied().map(name).chain(others.iter().map(|it| format!("x{it}"))).collect();
        let local: Vec<_> = local.iter().map(String::as_str).collect();
        let (sending, deleting) = plan(&local, &remote, "ours", 2, "20260120T000000Z");
        (sending.into_iter().map(Into::into).collect(), deleting.into_iter().map(Into::into).collect())
    }

    #[test]
    fn the_bucket_gets_the_newest_and_loses_only_this_clusters_oldest() {
        assert_eq!(days(&[2, 3], &[1, 2], &[]), (vec![name(3)], vec![name(1)]));
        assert_eq!(days(&[1, 2, 3], &[], &[]), (vec![name(3), name(2)], vec![]), "after an outage");
        assert_eq!(days(&[1, 5], &[3, 4], &[]), (vec![name(5)], vec![name(3)]), "after a failover");
        assert_eq!(days(&[3], &[2, 25, 26], &[]), (vec![name(3)], vec![]), "after a wrong clock");
        let others =
            ["demo-theirs-20250101T000000Z.backup.age", "demo-ours-20260119T000000Z.backup", "notes.txt"];
        assert_eq!(days(&[2, 3], &[2, 3], &others), (vec![], vec![]));
    }
}
