//! Takes away what saltern put on this host, and nothing else. Data is moved aside.

use std::{
    fs,
    io::{IsTerminal, stdin},
    path::Path,
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use saltern_agent::{
    daemon::{DataDirs, Settings},
    executor::{self, Options},
    home::{Document, Kept},
    host::{Hands, Host, NoMaster},
    reset::{clear_runtime, remove_tree},
};
use saltern_model::Plan;

use crate::{
    admin,
    display::progress::step,
    install::{self, AGENT, MASTER},
    output::{remark, say, usage},
    paths,
};

/// Removes what saltern put on this host; etcd's data and the master's keys are moved aside
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  saltern node remove w3    # on the master, first\n  saltern reset             # on w3"
)]
pub struct Args {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    install::require_root()?;
    let home = paths::agent_home();
    let is_master = Path::new(paths::MASTER_STATE).exists();
    if !home.0.exists() && !is_master {
        say("saltern has put nothing on this host.");
        return Ok(ExitCode::SUCCESS);
    }
    if !args.yes {
        confirm(is_master)?;
    }
    // The settings go with the other files, so a reset that is run again needs its own copy.
    let settings = home.0.join("resetting.json");
    let _ = fs::copy(paths::AGENT_SETTINGS, &settings);
    // A host that never got a plan may have a runtime of its own in the usual folders.
    let had_plan = home.0.join(Kept::FILE).exists();
    let data_dirs = Settings::read(&settings).map(|it| it.data_dirs).or(had_plan.then(DataDirs::default));
    admin::block_on(async {
        step("Stop saltern", async { stop() }).await?;
        step("Remove units, keys, binaries and rules", async { prune(&home.0) }).await?;
        if let Some(data_dirs) = data_dirs {
            step("Remove pods, images and their network", async { clear(&data_dirs) }).await?;
        }
        step("Forget the cluster", async { forget(&home.0, is_master) }).await
    })?;
    say(format_args!(
        "\nThis host is reset. {} and your own files in {} are still there.",
        paths::BINARY,
        paths::CONFIG_DIR
    ));
    Ok(ExitCode::SUCCESS)
}

fn confirm(is_master: bool) -> Result<()> {
    if !stdin().is_terminal() {
        return Err(usage("reset stops every pod on this host: confirm it on a terminal, or pass --yes"));
    }
    remark("This stops every pod on this host, and removes Kubernetes from it.");
    remark(if is_master {
        "This host is the cluster's master: the other nodes will have none."
    } else {
        "If it is still in `saltern status`, run `saltern node remove` on the master first."
    });
    remark("Type yes to go on:");
    if stdin().lines().next().transpose()?.is_none_or(|answer| !answer.trim().eq_ignore_ascii_case("yes")) {
        bail!("nothing was changed");
    }
    Ok(())
}

/// First, or the agent would repair what is being removed.
fn stop() -> Result<()> {
    for service in [AGENT, MASTER].iter().filter(|service| service.unit_file().exists()) {
        install::systemctl(&["disable", "--now", service.name])?;
        fs::remove_file(service.unit_file())?;
    }
    install::systemctl(&["daemon-reload"])
}

/// An empty plan wants nothing that the built-in states ever made.
fn prune(state_dir: &Path) -> Result<()> {
    let host = Host { state_dir: state_dir.into(), node: None, peers: Arc::default() };
    let (hands, options) =
        (Hands { supplier: Arc::new(NoMaster) }, Options { prune: true, ..Options::default() });
    // Resources may start runtimes of their own, which they cannot do on this thread.
    let run = || executor::run(&Plan::default(), &host, Some(&hands), &options, &|_| {});
    let report = std::thread::scope(|scope| scope.spawn(run).join()).ok().context("the executor panicked")?;
    let moved = report.results.iter().filter_map(|result| result.changes.get("data")?.as_str());
    moved.for_each(|moved| remark(format_args!("etcd's data was {moved}")));
    unless(report.failures().map(|result| format!("{}: {}", result.id, result.comment)).collect())
}

fn clear(dirs: &DataDirs) -> Result<()> {
    let problems = std::thread::scope(|scope| scope.spawn(|| clear_runtime(dirs)).join());
    unless(problems.ok().context("clearing the runtime panicked")?)
}

fn forget(agent_state: &Path, is_master: bool) -> Result<()> {
    if is_master {
        let aside = format!("{}.former-{}", paths::MASTER_STATE, saltern_wire::now());
        fs::rename(paths::MASTER_STATE, &aside)?;
        remark(format_args!("The master's store, with the cluster's keys, was moved to {aside}"));
    }
    unless(remove_tree(agent_state).into_iter().collect())?;
    unless(remove_tree(&Path::new(paths::STATE_DIR).join("call")).into_iter().collect())?;
    let _ = fs::remove_dir(paths::STATE_DIR);
    Ok(())
}

fn unless(problems: Vec<String>) -> Result<()> {
    if !problems.is_empty() {
        bail!("{}\nMend that, then run reset again.", problems.join("\n"));
    }
    Ok(())
}
