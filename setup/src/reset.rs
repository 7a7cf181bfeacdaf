//! Takes away what saltern put on this host, and nothing else. Data is moved aside.

use std::{fs, path::Path, sync::Arc};

use saltern_agent::{
    addons, displaced, enroll,
    executor::{self, Options},
    home::{Document, Enrollment, Home, Kept},
    host::{Host, NoMaster, WriteAccess},
    kubeadm::{self, Adoption},
    process::Tools,
    reset::{clear_runtime, remove_tree},
    settings::{DataDirs, Settings},
};
use saltern_model::Plan;
use saltern_wire::{
    protocol::{EtcdMembership, Request},
    quic,
};

use crate::{
    Error, Host as _, Operator, Result, ThisHost,
    error::{Context, fail},
    install::{self, Service},
    join, paths,
};

/// It takes no [`crate::Host`]: pods, mounts and rules are those of the running kernel.
pub async fn run(operator: &impl Operator) -> Result<()> {
    install::require_root()?;
    let home = paths::agent_home();
    let is_master = Path::new(paths::MASTER_STATE).exists();
    if !home.0.exists() && !is_master {
        operator.say("saltern has put nothing on this host.");
        return Ok(());
    }
    if home.read::<Adoption>()?.is_some() {
        operator.confirm(&[
            "This undoes the adoption of this host, and puts it back as kubeadm had it. No pod is stopped.",
        ])?;
        put_back(operator, &home).await?;
        leave_to_kubeadm(operator)?;
        operator.say("\nThis host is kubeadm's again.");
        return Ok(());
    }
    let volumes = stranded_volumes();
    let consequences = [
        "This stops every pod on this host, and removes Kubernetes from it.",
        match is_master {
            true => "This host is the cluster's master: the other nodes will have none.",
            false => "If it is still in `saltern status`, run `saltern node remove` on the master first.",
        },
    ];
    operator.confirm(&Vec::from_iter(consequences.into_iter().chain(volumes.as_deref())))?;
    // The settings go with the other files, so a reset that is run again needs its own copy.
    let settings = home.0.join("resetting.json");
    let _ = fs::copy(paths::AGENT_SETTINGS, &settings);
    // A host that never got a plan may have a runtime of its own in the usual folders.
    let had_plan = home.0.join(Kept::FILE).exists();
    let data_dirs = Settings::read(&settings).map(|it| it.data_dirs).or(had_plan.then(DataDirs::default));

    operator.step("Stop saltern", async { stop() }).await?;
    operator.step("Remove units, keys, binaries and rules", async { prune(operator, &home.0) }).await?;
    if let Some(data_dirs) = data_dirs {
        operator.step("Remove pods, images and their network", async { clear(&data_dirs) }).await?;
    }
    operator.step("Give back what was kept aside", async { give_back(operator, &home) }).await?;
    operator.step("Forget the cluster", async { forget(operator, &home.0, is_master) }).await?;
    operator.say(format_args!(
        "\nThis host is reset. {} and your own files in {} are still there.",
        paths::BINARY,
        paths::CONFIG_DIR
    ));
    volumes.into_iter().for_each(|volumes| operator.say(volumes));
    Ok(())
}

/// By way of the master if that answers, since only it can bring kubeadm's kube-proxy back.
async fn put_back(operator: &impl Operator, home: &Home) -> Result<()> {
    let is_back = || Ok::<_, Error>(home.read()? == Some(Adoption::PutBack));
    if home.read::<Enrollment>()?.is_none() {
        return Ok(());
    }
    let is_known = async {
        quic::ask::<EtcdMembership>(&enroll::connect(home).await?, &Request::EtcdMembership)
            .await
            .map_err(Error::from)
    };
    let Err(error) = is_known.await else {
        ThisHost.start(Service::Agent, false)?;
        if !join::follow_job(&ThisHost, operator, &Request::PutBack).await? && !is_back()? {
            fail!("this host has not been put back: mend the cause above, then run reset again");
        }
        return Ok(());
    };
    operator.remark(format_args!("Going on without the master, since {error}"));
    install::systemctl(&["stop", Service::Agent.unit()])?;
    let restore = || std::thread::scope(|scope| scope.spawn(|| kubeadm::put_back(home)).join());
    let restored = async { Ok(restore().map_err(|_| Error::Failed("the executor panicked".into()))??) };
    operator.step("Put this host back as kubeadm had it", restored).await?;
    operator.remark(
        "If kube-proxy has no pod here, add this node to its DaemonSet's node affinity, or remove the affinity:\n  \
         kubectl -n kube-system edit daemonset kube-proxy",
    );
    Ok(())
}

/// For a host that has been put back, or that its adoption never touched.
pub(crate) fn leave_to_kubeadm(operator: &impl Operator) -> Result<()> {
    stop()?;
    forget(operator, &paths::agent_home().0, Path::new(paths::MASTER_STATE).exists())
}

fn stranded_volumes() -> Option<String> {
    let lines: String = addons::volumes().iter().map(|path| format!("\n  {}", path.display())).collect();
    (!lines.is_empty()).then(|| {
        format!("These local volumes keep their data. No pod can use them unless this host joins again under its name:{lines}")
    })
}

/// First, or the agent would repair what is being removed.
fn stop() -> Result<()> {
    for service in [Service::Agent, Service::Master] {
        let file = service.unit_file(&ThisHost);
        if !service.in_the_way(&ThisHost).is_empty() {
            // The host's own unit, which a reset that was cut short has given back.
            install::systemctl(&["stop", service.unit()])?;
        } else if file.exists() {
            install::systemctl(&["disable", "--now", service.unit()])?;
            fs::remove_file(&file).context(format_args!("remove {}", file.display()))?;
        }
    }
    install::systemctl(&["daemon-reload"])
}

/// An empty plan wants nothing that the built-in states ever made.
fn prune(operator: &impl Operator, state_dir: &Path) -> Result<()> {
    let host = Host { state_dir: state_dir.into(), node: None, peers: Arc::default() };
    let (writer, options) =
        (WriteAccess { supplier: Arc::new(NoMaster) }, Options { prune: true, ..Options::default() });
    // Resources may start runtimes of their own, which they cannot do on this thread.
    let run = || executor::run(&Plan::default(), &host, Some(&writer), &options, &|_| {});
    let Ok(report) = std::thread::scope(|scope| scope.spawn(run).join()) else {
        fail!("the executor panicked")
    };
    let moved = report.results.iter().filter_map(|result| result.changes.get("data")?.as_str());
    moved.for_each(|moved| operator.remark(format_args!("etcd's data was {moved}")));
    unless(report.failures().map(|result| format!("{}: {}", result.id, result.comment)).collect())
}

fn clear(dirs: &DataDirs) -> Result<()> {
    let problems = std::thread::scope(|scope| scope.spawn(|| clear_runtime(dirs)).join());
    unless(problems.unwrap_or_else(|_| vec!["clearing the runtime panicked".into()]))
}

fn give_back(operator: &impl Operator, home: &Home) -> Result<()> {
    let said = displaced::give_back(home, &Tools::default(), |_| true)?;
    said.iter().for_each(|line| operator.remark(line));
    if said.is_empty() { Ok(()) } else { install::systemctl(&["daemon-reload"]) }
}

fn forget(operator: &impl Operator, agent_state: &Path, is_master: bool) -> Result<()> {
    if is_master {
        let aside = format!("{}.former-{}", paths::MASTER_STATE, saltern_wire::now());
        fs::rename(paths::MASTER_STATE, &aside).context(format_args!("move the store to {aside}"))?;
        operator.remark(format_args!("The master's store, with the cluster's keys, was moved to {aside}"));
    }
    // At once: a ledger that outlasted the mark of an adoption would have kubeadm's node pruned.
    let forgotten = agent_state.with_extension("forgotten");
    unless(remove_tree(&forgotten).into_iter().collect())?;
    let _ = fs::rename(agent_state, &forgotten);
    unless([&forgotten, agent_state].into_iter().filter_map(remove_tree).collect())?;
    unless(remove_tree(&Path::new(paths::STATE_DIR).join("call")).into_iter().collect())?;
    let _ = fs::remove_dir(paths::STATE_DIR);
    Ok(())
}

fn unless(problems: Vec<String>) -> Result<()> {
    if !problems.is_empty() {
        fail!("{}\nMend that, then run reset again.", problems.join("\n"));
    }
    Ok(())
}
