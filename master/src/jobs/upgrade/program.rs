//! `saltern upgrade --binary`: saltern itself. A master works with older agents, so it goes first, in
//! a job of its own. Asked again, it takes the control plane one node at a time, then the workers.

use std::{collections::BTreeMap, fs, path::Path, process::Command, sync::Arc, time::Duration};

use saltern_api::{Pace, Replacement};
use saltern_model::{Digest, NodeName, bundle::Blob};
use saltern_wire::protocol::{Order, Outdated, Service};

use super::{hosts, queue, skew};
use crate::{
    Error, Master, blocking,
    error::{Context, Result, fail, refuse},
    executor::{Job, locks::Held},
    jobs::{converge::Converge, gate::Health, take_turn},
    ledger::upgrade::Part,
};

/// For a transfer over a slow link, behind a run that the agent is finishing.
const INSTALLING: Duration = Duration::from_secs(30 * 60);
const RESTARTING: Duration = Duration::from_secs(60);

/// The contents of the given programs, by architecture.
type Programs = BTreeMap<&'static str, Vec<u8>>;
type Blobs = BTreeMap<&'static str, Blob>;

/// The digest of the program that this master is running.
pub async fn running() -> Result<Digest> {
    blocking(|| fs::read("/proc/self/exe").map(Digest::of).context("read the running program")).await
}

pub async fn start(master: &Arc<Master>, user: &str, asked: Replacement) -> Result<Arc<Job>> {
    let paths = asked.binaries.clone();
    let programs: Programs = blocking(move || paths.iter().map(|path| examine(path)).collect()).await?;
    if programs.len() < asked.binaries.len() {
        refuse!("two of the binaries are for the same architecture: give one for each");
    }
    if let Some(host) = hosts(&master.ledger.read(), Part::Kubelet).find(|it| !programs.contains_key(it.arch))
    {
        refuse!("{} is {}, and no binary is: give --binary for each architecture", host.name, host.arch);
    }
    let title = if asked.preview { "upgrade saltern --test" } else { "upgrade saltern" };
    master.start_job(title.into(), user, |master, job| async move {
        if asked.preview {
            preview(&master, &job, &programs, &asked).await
        } else {
            replace(master, job, programs, &asked).await
        }
    })
}

async fn replace(master: Arc<Master>, job: Arc<Job>, programs: Programs, asked: &Replacement) -> Result<()> {
    let Some(turn) = take_turn(&master, &job).await else { return Ok(()) };
    let packer = master.clone();
    let pack = move || {
        programs.iter().map(|(arch, bytes)| Ok((*arch, packer.bundles.offer(arch, bytes)?))).collect()
    };
    let Some(blobs) = job.alone("Take the program in", |_| blocking::<Blobs>(pack)).await else {
        return Ok(());
    };

    let running = running().await?;
    let done = if blobs.values().any(|blob| blob.digest == running) {
        renew_nodes(&master, &job, &blobs, asked).await
    } else {
        renew_master(&master, &job, &blobs, turn).await
    };
    master.bundles.withdraw();
    done
}

async fn renew_master(master: &Master, job: &Arc<Job>, blobs: &Blobs, turn: Held) -> Result<()> {
    let Some(name) = &master.name() else { fail!("bootstrap has not begun") };
    let install = |step| async move {
        let node = Converge { master, step: &step, name };
        let _node = master.locks.node(name).take(&step).await;
        install(node, blob_for(master, name, blobs)?).await?;
        node.agent().await
    };
    let Some(agent) = job.alone(&format!("Upgrade the master on {name}"), install).await else {
        return Ok(());
    };
    let job = job.clone();
    // Only once the job is in the history, and before another can take its turn.
    tokio::spawn(async move {
        let mut events = job.follow();
        while events.next().await.is_some() {}
        if let Err(error) = agent.ask_within::<()>(&Order::Restart(Service::Master), INSTALLING).await {
            tracing::warn!("the master may not have been restarted: {error}");
        }
        drop(turn);
    });
    Ok(())
}

async fn renew_nodes(master: &Master, job: &Arc<Job>, blobs: &Blobs, asked: &Replacement) -> Result<()> {
    let (own, health) = (&master.name(), Health::probe(master).await?);
    let queue = queue(&master.ledger.read(), &health, Part::Kubelet);
    let graph = queue.graph(pace(asked), "Upgrade saltern on", |step, name| async move {
        let node = Converge { master, step: &step, name };
        renew(node, blob_for(master, name, blobs)?, own.as_ref() == Some(name)).await
    });
    job.run(graph).await.map(drop)
}

fn blob_for(master: &Master, name: &NodeName, blobs: &Blobs) -> Result<Blob> {
    let arch = master.ledger.read().node(name)?.1.facts.arch.clone();
    match blobs.get(arch.as_str()) {
        Some(blob) => Ok(*blob),
        None => fail!("{name} is {arch}: give a binary for that too"),
    }
}

/// Returns the services that run another program.
async fn install(node: Converge<'_>, blob: Blob) -> Result<Vec<Service>> {
    let outdated: Outdated = node.agent().await?.ask(&Order::Outdated(blob.digest)).await?;
    if outdated.file {
        node.agent().await?.ask_within::<()>(&Order::Install(blob), INSTALLING).await?;
    }
    Ok(outdated.services)
}

/// Installs the program, and restarts each service that runs another.
async fn renew(node: Converge<'_>, blob: Blob, is_own: bool) -> Result<()> {
    let Converge { master, step, name } = node;
    // No plan is applied to the node meanwhile, so a restart cuts no run short.
    let _node = master.locks.node(name).take(step).await;
    let look = || async { node.agent().await?.ask::<Outdated>(&Order::Outdated(blob.digest)).await };
    let outdated = install(node, blob).await?;
    for service in outdated.into_iter().filter(|service| !(is_own && *service == Service::Master)) {
        match node.agent().await?.ask_within::<()>(&Order::Restart(service), INSTALLING).await {
            // It may be gone before its answer has left.
            Err(Error::Unanswered(_)) if service == Service::Agent => {}
            other => other?,
        }
        let is_back = || async {
            if look().await?.services.contains(&service) {
                fail!("it still runs the former program");
            }
            Ok(())
        };
        // Not `Unanswered`, which would let the job go on to break the next node.
        step.committed().patiently(RESTARTING, is_back).await.map_err(|error| {
            let unit = service.unit();
            Error::Failed(format!(
                "{unit} on {name} is not back: {error}\nLook at `journalctl -u {unit}` there. The former program is /usr/local/bin/saltern.previous"
            ))
        })?;
    }
    Ok(())
}

async fn preview(master: &Master, job: &Arc<Job>, programs: &Programs, asked: &Replacement) -> Result<()> {
    let health = Health::probe(master).await?;
    let queue = queue(&master.ledger.read(), &health, Part::Kubelet);
    let digests =
        &programs.iter().map(|(arch, bytes)| (*arch, Digest::of(bytes))).collect::<BTreeMap<_, _>>();
    let graph = queue.graph(pace(asked), "Look at", |step, name| async move {
        let arch = master.ledger.read().node(name)?.1.facts.arch.clone();
        let order = Order::Outdated(digests.get(arch.as_str()).copied().unwrap_or_default());
        let outdated: Outdated = Converge { master, step: &step, name }.agent().await?.ask(&order).await?;
        let units: Vec<_> = outdated.services.iter().map(|service| service.unit()).collect();
        if !units.is_empty() {
            step.job.note(format!("Would restart {} on {name}, with the new program.", units.join(", ")));
        }
        Ok(())
    });
    job.run(graph).await.map(drop)
}

fn pace(asked: &Replacement) -> Pace {
    Pace { batch: asked.batch, drain_seconds: None }
}

/// Reads a program, and if this host can run it, sees that it is a saltern that may follow this one.
fn examine(path: &Path) -> Result<(&'static str, Vec<u8>)> {
    let shown = path.display();
    let bytes = fs::read(path).map_err(|error| Error::Usage(format!("cannot read {shown}: {error}")))?;
    let Some((arch, rust_arch)) = architecture(&bytes) else {
        refuse!("{shown} is not a Linux program for amd64 or arm64: give the saltern binary itself");
    };
    if rust_arch == std::env::consts::ARCH {
        let said = Command::new(path).arg("--version").output().map_err(|error| {
            Error::Usage(format!(
                "cannot run {shown}: {error}: make it executable, on a filesystem that allows that"
            ))
        })?;
        let said = String::from_utf8_lossy(&said.stdout);
        let Some(version) = said.strip_prefix("saltern ").and_then(|rest| rest.split_whitespace().next())
        else {
            refuse!("{shown} is not saltern, or does not run on this host: try `{shown} --version`");
        };
        let number = |version: &'_ str| version.split(['-', '+']).next().unwrap_or_default().to_owned();
        skew::check("saltern", &number(env!("CARGO_PKG_VERSION")), &number(version))?;
    }
    Ok((arch, bytes))
}

/// From the ELF header's `e_machine`: as bundles name it, and as Rust does.
fn architecture(program: &[u8]) -> Option<(&'static str, &'static str)> {
    match program.strip_prefix(b"\x7fELF")?.get(14..16)? {
        [62, 0] => Some(("amd64", "x86_64")),
        [183, 0] => Some(("arm64", "aarch64")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_saltern_is_refused() {
        let text = tempfile::NamedTempFile::new().unwrap();
        assert!(examine(text.path()).unwrap_err().to_string().contains("not a Linux program"));
        assert!(examine(Path::new("/bin/true")).unwrap_err().to_string().contains("is not saltern"));
    }
}
