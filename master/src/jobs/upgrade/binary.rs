//! `saltern upgrade --binary`: saltern itself. A master works with older agents, so it goes first, in
//! a job of its own. Asked again, it takes the nodes.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Replacement};
use saltern_bundle::Linkage;
use saltern_model::{Digest, NodeName, bundle::Blob};
use saltern_planner::{Change, Effect, Work, requests};
use saltern_wire::protocol::{Order, Outdated, Service};

use super::{check::check_glibc, skew};
use crate::{
    Error, blocking,
    clients::kube::Kube,
    error::{Context, Result, fail, refuse},
    executor::{Inspection, Job, Performer, Spec, Task},
    jobs::{converge::Node, policies, services::Services, target},
    ledger::State,
    store,
};

/// For a transfer over a slow link, behind a run that the agent is finishing.
const INSTALLING: Duration = Duration::from_secs(30 * 60);
const RESTARTING: Duration = Duration::from_secs(60);

/// The contents of the given binaries, by architecture.
type Binaries = BTreeMap<&'static str, Vec<u8>>;

/// The digest of the binary that this master is running.
pub async fn running() -> Result<Digest> {
    blocking(|| fs::read("/proc/self/exe").map(Digest::of).context("read the running program")).await
}

pub async fn start(services: &Arc<Services>, user: &str, asked: Replacement) -> Result<Arc<Job>> {
    let paths = asked.binaries.clone();
    let binaries: Binaries = blocking(move || paths.iter().map(|path| examine(path)).collect()).await?;
    if binaries.len() < asked.binaries.len() {
        refuse!("two of the binaries are for the same architecture: give one for each");
    }
    check_nodes(&services.ledger.read(), &binaries)?;
    services.start(
        Spec::command(JobKind::Upgrade, "upgrade saltern", user, asked.preview),
        |services, job| async move { replace(&services, job, binaries, &asked).await },
    )
}

/// Every node must be able to run its binary, before any is given one.
pub(super) fn check_nodes(state: &State, binaries: &Binaries) -> Result<()> {
    let mut needs = BTreeMap::new();
    for (arch, bytes) in binaries {
        let parsed = arch.parse().map_err(|_| Error::Usage(format!("saltern has no bundles for {arch}")))?;
        needs.insert(*arch, Linkage::of(Path::new("the binary"), bytes, parsed)?.glibc);
    }
    for name in target::staying(state) {
        let facts = &state.node(name)?.1.facts;
        let Some(needed) = needs.get(facts.arch.as_str()) else {
            refuse!("{name} is {}, and no binary is: give --binary for each architecture", facts.arch);
        };
        check_glibc(name, facts, "the binary", needed)?;
    }
    Ok(())
}

async fn replace(services: &Services, job: Arc<Job>, binaries: Binaries, asked: &Replacement) -> Result<()> {
    let Services { ledger, executor, .. } = services;
    let Some(lock) = executor.locks.cluster(&job).await else { return Ok(()) };
    let binaries = Arc::new(binaries);
    let hashed = binaries.clone();
    let digests: BTreeMap<_, _> =
        blocking(move || Ok(hashed.iter().map(|(arch, it)| (*arch, Digest::of(it))).collect())).await?;
    let running = running().await?;
    let master = executor.leader().filter(|_| !digests.values().any(|digest| *digest == running));
    let mut nodes = {
        let state = ledger.read();
        target::split(&state, target::staying(&state))
    };
    if master.is_some() && !job.is_preview() {
        nodes = Default::default();
    }
    let request =
        requests::upgrade_binary(Digest::of(store::encode(&digests)), master.as_ref(), &nodes, asked.batch);
    let replacing = Replacing { services, binaries, digests, blobs: OnceLock::new() };
    let plan = executor.execute(&job, request, &replacing).await;
    // A preview has offered nothing, and may run beside an upgrade that has.
    if !job.is_preview() {
        services.bundles.withdraw();
    }
    let has_succeeded = plan?.succeeded() && !job.is_preview();
    let config = ledger.read().config.clone();
    let unenforced = async { policies::unenforced(ledger, &Kube::connect(ledger).await?, &config).await };
    let unenforced = unenforced.await.unwrap_or_default();
    policies::reminder(&unenforced).into_iter().for_each(|note| job.note(note));
    let Some(name) = master.filter(|_| has_succeeded) else { return Ok(()) };
    let agent = services.agents.wait_for(&name, RESTARTING).await?;
    // Only once the job is in the history, and before another can take its turn.
    tokio::spawn(async move {
        job.succeeds().await;
        if let Err(error) = agent.ask_within::<()>(&Order::Restart(Service::Master), INSTALLING).await {
            tracing::warn!("the master may not have been restarted: {error}");
        }
        drop(lock);
    });
    Ok(())
}

struct Replacing<'a> {
    services: &'a Services,
    binaries: Arc<Binaries>,
    digests: BTreeMap<&'static str, Digest>,
    blobs: OnceLock<BTreeMap<&'static str, Blob>>,
}

impl Performer for Replacing<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            if task.work != Work::UpgradeBinary {
                return task.as_declared();
            }
            let node = Node::of(self.services, task)?;
            let outdated = self.outdated(node).await?;
            let units: Vec<_> = outdated.services.iter().map(|service| service.unit()).collect();
            if task.is_preview && !units.is_empty() {
                task.step.job.note(format!(
                    "Would restart {} on {}, with the new binary.",
                    units.join(", "),
                    node.name
                ));
            }
            let change = if outdated.file || !units.is_empty() { Change::Revision } else { Change::None };
            Ok(Effect { change, ..Effect::NONE }.into())
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            if task.work == Work::UploadBinary {
                let (bundles, binaries) = (self.services.bundles.clone(), self.binaries.clone());
                let offer = move || {
                    binaries.iter().map(|(arch, bytes)| Ok((*arch, bundles.offer(arch, bytes)?))).collect()
                };
                let blobs = blocking(offer).await?;
                self.blobs.get_or_init(|| blobs);
                return Ok(());
            }
            let node = Node::of(self.services, task)?;
            // No plan is applied to the node meanwhile, so a restart cuts no run short.
            let _lock = node.lock().await?;
            let outdated = self.install(node).await?;
            if task.work == Work::UpgradeBinary && !outdated.is_empty() {
                let before = node.vitals().await?;
                self.restart(node, outdated).await?;
                node.recover(&before, RESTARTING).await.map_err(|error| Error::Harmed(error.to_string()))?;
            }
            Ok(())
        }
        .boxed()
    }
}

impl Replacing<'_> {
    fn for_node<T: Copy>(&self, name: &NodeName, by_arch: Option<&BTreeMap<&'static str, T>>) -> Result<T> {
        let arch = self.services.ledger.read().node(name)?.1.facts.arch.clone();
        match by_arch.and_then(|all| all.get(arch.as_str())) {
            Some(found) => Ok(*found),
            None => fail!("{name} is {arch}: give a binary for that too"),
        }
    }

    async fn outdated(&self, node: Node<'_>) -> Result<Outdated> {
        node.agent().await?.ask(&Order::Outdated(self.for_node(node.name, Some(&self.digests))?)).await
    }

    /// Returns the services that run another binary.
    async fn install(&self, node: Node<'_>) -> Result<Vec<Service>> {
        let outdated = self.outdated(node).await?;
        if outdated.file {
            let order = Order::Install(self.for_node(node.name, self.blobs.get())?);
            node.step.unless_cancelled(node.agent().await?.ask_within::<()>(&order, INSTALLING)).await?;
        }
        Ok(outdated.services)
    }

    async fn restart(&self, node: Node<'_>, services: Vec<Service>) -> Result<()> {
        let (name, is_leader) = (node.name, self.services.executor.leader().as_ref() == Some(node.name));
        for service in services.into_iter().filter(|service| !(is_leader && *service == Service::Master)) {
            match node.agent().await?.ask_within::<()>(&Order::Restart(service), INSTALLING).await {
                // It may be gone before its answer has left.
                Ok(()) | Err(Error::Unanswered(_)) => {}
                Err(error) => return Err(error),
            }
            let is_back = || async {
                if self.outdated(node).await?.services.contains(&service) {
                    fail!("it still runs the former binary");
                }
                Ok(())
            };
            node.step.committed().retry_for(RESTARTING, is_back).await.map_err(|error| {
                let unit = service.unit();
                Error::Harmed(format!(
                    "{unit} on {name} is not back: {error}\nLook at `journalctl -u {unit}` there. The former binary is /usr/local/bin/saltern.previous"
                ))
            })?;
        }
        Ok(())
    }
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
        if said.contains("client only") {
            refuse!(
                "{shown} was built without the feature `node`, so it cannot run one: give a whole saltern"
            );
        }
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
