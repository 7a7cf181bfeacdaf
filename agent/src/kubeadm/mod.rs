//! A node's way back to kubeadm, for as long as its adoption is unfinished.

pub mod copy;

use std::{
    fs,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use saltern_model::{Plan, State, Version, paths};
use serde::{Deserialize, Serialize};

use crate::{
    disk, displaced,
    error::{Context, Failure, Result},
    executor::{self, Options},
    home::{Document, Home, Kept},
    host::{Host, NoMaster, WriteAccess},
    process::Tools,
    resource::etcd::directory::{MARKER, below},
};

/// Written once the copy is made. It goes when the adoption is finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adoption {
    Begun,
    PuttingBack,
    PutBack,
}

impl Document for Adoption {
    const FILE: &str = "adoption.json";
    const REMEDY: &str = "delete it, and run the command again to finish the adoption";
}

/// Stops what saltern runs in kubeadm's place, and starts kubeadm's again. No pod is stopped.
pub fn put_back(home: &Home) -> Result<()> {
    let _lock = home.lock()?;
    let Some(adoption) = home.read::<Adoption>()? else {
        return Err(Failure::Failed("this node has no unfinished adoption to undo".into()));
    };
    let kept = home.0.join(Kept::FILE);
    if kept.exists() {
        home.write(&Adoption::PuttingBack)?;
        // First, or the agent would repair what is being removed.
        fs::remove_file(&kept).and_then(|()| disk::sync_above(&kept)).context("drop the plan")?;
    } else if adoption != Adoption::PuttingBack {
        return home.write(&Adoption::PutBack);
    }
    let (tools, folder) = (Tools::default(), Path::new(paths::KUBEADM_COPY));
    let copied = copy::paths(folder)?;

    // It would start each static pod as soon as its manifest was back, and before the rest.
    tools.run("systemctl", ["stop", "kubelet"])?;
    let made = executor::made(&home.0)?;
    let data: Vec<_> =
        made.iter().filter(|it| it.module == "etcd").map(|it| PathBuf::from(&it.name)).collect();
    // The ledger forgets the data along with the rest, so its marker must go before that.
    for data in data.iter().map(|data| data.join(MARKER)).filter(|marker| marker.exists()) {
        fs::remove_file(&data).context(format_args!("remove {}", data.display()))?;
    }
    let is_spared = |state: &State| stays(state) || copied.contains(Path::new(&state.name));
    prune(home, made.into_iter().filter(is_spared).collect())?;
    for path in data.iter().flat_map(|data| below(data)) {
        lchown(&path, Some(0), Some(0)).context(format_args!("give {} to root", path.display()))?;
    }
    copy::restore(folder)?;
    displaced::discard(home, |path| copied.contains(path))?;
    displaced::give_back(home, &tools, |_| true)?;

    tools.run("systemctl", ["daemon-reload"])?;
    tools.run("systemctl", ["stop", "containerd"])?;
    end_newer_shims(&tools)?;
    tools.run("systemctl", ["start", "containerd"])?;
    tools.run("systemctl", ["restart", "kubelet"])?;
    home.write(&Adoption::PutBack)
}

/// containerd 1 cannot speak to the shims of containerd 2, and would leave their pods running beside the new
/// ones that the kubelet starts. It clears up after a shim that is dead.
fn end_newer_shims(tools: &Tools) -> Result<()> {
    let major = |program: &Path, flag| {
        let said = Command::new(program).arg(flag).output().ok()?.stdout;
        Version::find_in(&String::from_utf8_lossy(&said)).map(|it| it.series().0)
    };
    let start = tools.run("systemctl", ["show", "--value", "--property", "ExecStart", "containerd"])?;
    let program = start.split_whitespace().find_map(|word| word.strip_prefix("path="));
    let Some(kubeadms) = program.and_then(|it| major(Path::new(it), "--version")) else { return Ok(()) };
    for process in fs::read_dir("/proc").context("list the processes")?.flatten() {
        let is_ours =
            |it: &PathBuf| it.starts_with("/opt/saltern") && it.ends_with("containerd-shim-runc-v2");
        let shim = fs::read_link(process.path().join("exe")).ok().filter(is_ours);
        let id = process.file_name().to_str().and_then(|it| it.parse().ok());
        if let Some(id) = id.filter(|_| shim.and_then(|it| major(&it, "-v")) > Some(kubeadms)) {
            let _ = kill(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
    Ok(())
}

/// What kubeadm's node needs too, what a container that saltern's containerd started goes on calling, and
/// the programs that are doing this.
fn stays(state: &State) -> bool {
    let name = Path::new(&state.name).file_stem().and_then(|name| name.to_str()).unwrap_or_default();
    match (state.module.as_str(), state.function.as_str()) {
        ("etcd" | "image" | "kmod" | "swap" | "sysctl", _) | ("file", "directory") => true,
        ("bundle", _) => matches!(name, "runc" | "containerd-shim-runc-v2"),
        ("service", _) if matches!(name, "containerd" | "kubelet") => true,
        _ => matches!(name, "saltern-agent" | "saltern-master"),
    }
}

fn prune(home: &Home, spared: Vec<State>) -> Result<()> {
    let host = Host { state_dir: home.0.clone(), node: None, peers: Arc::default() };
    let (plan, writer) =
        (Plan { excluded: spared, ..Plan::default() }, WriteAccess { supplier: Arc::new(NoMaster) });
    let report =
        executor::run(&plan, &host, Some(&writer), &Options { prune: true, ..Options::default() }, &|_| {});
    let failures: Vec<_> =
        report.failures().map(|result| format!("{}: {}", result.id, result.comment)).collect();
    if failures.is_empty() { Ok(()) } else { Err(Failure::Failed(failures.join("\n"))) }
}
