use std::{
    fs,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use saltern_api::{Batch, Eviction, Pace, Replacement, Request, Upgrade};
use saltern_bundle::Bundle;
use saltern_model::Digest;
use saltern_pillar::config::with_version;

use super::highstate::parse_batch;
use crate::{
    admin,
    config_file::ConfigFile,
    display::{job, progress::step},
    output::{self, Out, remark},
    paths,
};

const MASTER_RESTART: Duration = Duration::from_secs(60);

/// Upgrades Kubernetes to a bundle, or saltern to a binary, without taking the cluster down
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").args(["bundle", "binary"]).required(true),
    after_help = "Examples:\n  saltern upgrade --bundle 1.34.3.tar --test\n  saltern upgrade --bundle 1.34.3.tar --batch 5\n  \
                  saltern upgrade --binary ./saltern"
)]
pub struct Args {
    /// The bundle to move to; give one for each architecture
    #[arg(long, value_name = "FILE")]
    bundle: Vec<PathBuf>,
    /// The saltern to move to; give one for each architecture
    #[arg(long, value_name = "FILE", conflicts_with_all = ["drain_timeout", "skip_drain", "force", "delete_emptydir_data"])]
    binary: Vec<PathBuf>,
    #[command(flatten)]
    pace: PaceArgs,
    /// Check the upgrade and show its steps, and change nothing
    #[arg(long)]
    test: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

#[derive(clap::Args)]
pub struct PaceArgs {
    /// How many nodes may be out of service at a time, as a number or a percentage of the workers [default: 10%]
    #[arg(long, short, value_parser = parse_batch)]
    batch: Option<Batch>,
    #[command(flatten)]
    drain: DrainArgs,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// How long each node's pods get to leave
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
    /// Do not evict pods first, whatever their disruption budgets say
    #[arg(long, conflicts_with_all = ["drain_timeout", "force", "delete_emptydir_data"])]
    skip_drain: bool,
    /// Evict pods that no controller would bring back
    #[arg(long)]
    force: bool,
    /// Evict pods with emptyDir volumes, whose data is then lost
    #[arg(long)]
    delete_emptydir_data: bool,
}

impl DrainArgs {
    pub fn seconds(&self) -> Option<u64> {
        (!self.skip_drain).then_some(self.drain_timeout.as_secs())
    }

    pub fn eviction(&self) -> Eviction {
        Eviction { force: self.force, delete_emptydir_data: self.delete_emptydir_data }
    }
}

impl From<PaceArgs> for Pace {
    fn from(PaceArgs { batch, drain }: PaceArgs) -> Self {
        Self { batch, drain_seconds: drain.seconds(), eviction: drain.eviction() }
    }
}

pub fn run(Args { bundle, binary, pace, test, out }: Args) -> Result<ExitCode> {
    let absolute = |paths: &[PathBuf]| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
    let (bundles, binaries) = (absolute(&bundle)?, absolute(&binary)?);
    admin::block_on(async {
        let Some(first) = bundle.first() else {
            return replace(Replacement { binaries, batch: pace.batch, preview: test }, out)
                .await
                .map(output::exit);
        };
        let succeeded =
            follow(Request::Upgrade(Upgrade { bundles, pace: pace.into(), preview: test }), out).await?;
        if succeeded && !test {
            restate(Bundle::open(first)?.manifest().kubernetes())?;
        }
        Ok(output::exit(succeeded))
    })
}

/// The master's restart ends its job, so the nodes take a second one.
async fn replace(asked: Replacement, out: Out) -> Result<bool> {
    // The master says what is wrong with a file that cannot be read.
    let wanted: Vec<_> =
        asked.binaries.iter().filter_map(|path| fs::read(path).ok()).map(Digest::of).collect();
    if !asked.preview && !wanted.contains(&admin::ask(Request::Program).await?) {
        if !follow(Request::Replace(asked.clone()), Out::default()).await? {
            return Ok(false);
        }
        step("Wait for the master to run it", await_master(&wanted)).await?;
    }
    follow(Request::Replace(asked), out).await
}

/// Follows a job whose steps say all that there is to say.
pub async fn follow(request: Request, out: Out) -> Result<bool> {
    let account = job::follow(admin::job(request).await?, false).await?;
    if out == Out::Json {
        account.show_steps_as_json()?;
    }
    Ok(account.succeeded)
}

/// Makes the same change to the operator's file as the master has made to its own copy.
fn restate(version: &str) -> Result<()> {
    if !admin::is_local()? {
        remark(format_args!("note: if your cluster.yaml sets kubernetes.version, make that fit {version}"));
        return Ok(());
    }
    let Some(file) = ConfigFile::read(None)? else { return Ok(()) };
    match with_version(&file.text, version) {
        Some(text) if text == file.text => {}
        Some(text) => {
            ConfigFile { text, ..file }.install()?;
            remark(format_args!(
                "kubernetes.version in {} now fits {version}. Do the same in any copy.",
                paths::CONFIG
            ));
        }
        None => remark(format_args!("note: see that kubernetes.version in {} fits {version}", paths::CONFIG)),
    }
    Ok(())
}

async fn await_master(wanted: &[Digest]) -> Result<()> {
    let began = Instant::now();
    while !admin::ask::<Digest>(Request::Program).await.is_ok_and(|running| wanted.contains(&running)) {
        if began.elapsed() > MASTER_RESTART {
            bail!(
                "the master does not run the new program: look at `journalctl -u saltern-master`, then run this again. \
                 The former program is /usr/local/bin/saltern.previous"
            );
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}
