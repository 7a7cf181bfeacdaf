//! `saltern upgrade --bundle`: a backup, then each part on every node before the next part on any.

pub mod program;
mod skew;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, sync::Arc};

use futures::{StreamExt, stream};
use saltern_api::{Pace, Stage, Upgrade};
use saltern_bundle::Bundle;
use saltern_model::{Digest, NodeName, bundle::Manifest};
use saltern_pillar::config;

use super::{
    backup,
    cluster::Cluster,
    converge::{Converge, Source},
    gate::Health,
    history,
    maintain::{Queue, pods},
    take_turn,
};
use crate::{
    Error, Master, Renderer, blocking,
    clients::kube::objects::Extent,
    error::{Result, fail, refuse},
    executor::{Graph, Job, Step},
    ledger::{
        State,
        upgrade::{Host, Part, Progress, Set},
    },
};

/// How many nodes at a time drop the former CoreDNS image.
const TIDYING: usize = 16;

/// Where the upgrade leads.
struct Target {
    bundles: Set,
    manifest: Manifest,
}

pub fn start(master: &Arc<Master>, user: &str, asked: Upgrade) -> Result<Arc<Job>> {
    let target = check(master, &asked.bundles)?;
    let test = if asked.preview { " --test" } else { "" };
    let title = format!("upgrade to Kubernetes {}{test}", target.manifest.kubernetes());
    master.start_job(title, user, |master, job| async move {
        if asked.preview {
            return preview(&master, &job, &target, asked.pace).await;
        }
        let Some(_turn) = take_turn(&master, &job).await else { return Ok(()) };
        // The job that this one waited for may have been another upgrade.
        let target = check(&master, &asked.bundles)?;
        if !upgrade(&master, &job, &target, &asked).await? && master.ledger.read().meta.upgrade.is_some() {
            job.note("The upgrade is unfinished, and the cluster can stay so for a while. Run this again to go on.");
        }
        Ok(())
    })
}

async fn upgrade(master: &Arc<Master>, job: &Arc<Job>, target: &Target, asked: &Upgrade) -> Result<bool> {
    let renderer = &Renderer::of(master)?;
    if job.alone("Take the bundle in", |_| import(master, &asked.bundles)).await.is_none() {
        return Ok(false);
    }
    if master.ledger.read().meta.upgrade.is_none() {
        if master.ledger.read().meta.bundles == target.bundles {
            job.note(format!(
                "The cluster runs this bundle already: Kubernetes {}.",
                target.manifest.kubernetes()
            ));
            return Ok(true);
        }
        if !begin(master, job).await? {
            return Ok(false);
        }
    }

    for part in Part::ALL {
        // A node that joins meanwhile gets the former version, and is taken in another round.
        while !progress(&master.ledger.read()).is_done(part, &target.bundles) {
            let health = Health::probe(master).await?;
            let queue = queue(&master.ledger.read(), &health, part);
            let graph =
                queue.graph(asked.pace, &format!("Upgrade {} on", part.title()), |step, name| async move {
                    advance(Converge { master, step: &step, name }, renderer, part, target, asked.pace).await
                });
            if !job.run(graph).await? {
                return Ok(false);
            }
            settle(master, part, target)?;
        }
    }

    let mut graph = Graph::halting();
    let apply =
        |step| async move { Cluster::new(master, &step).apply_objects(renderer, Extent::Everything).await };
    let applied = graph.step("Upgrade the cluster's objects", apply).id;
    graph.step("Record the new version", |step| finish(master, step, renderer, target)).needs([applied]);
    job.run(graph).await
}

/// What the bundles lead to, if the cluster may go there from where it stands.
fn check(master: &Master, paths: &[PathBuf]) -> Result<Target> {
    let given = paths.iter().map(|path| Bundle::open(path).map_err(|error| Error::Usage(error.to_string())));
    let given = given.collect::<Result<Vec<_>>>()?;
    let Some(manifest) = given.first().map(Bundle::manifest) else { refuse!("give a bundle with --bundle") };
    let bundles: Set = given.iter().map(|bundle| (bundle.manifest().arch.clone(), bundle.id())).collect();
    let differs = |other: &Bundle| {
        Part::ALL.iter().any(|part| version(other.manifest(), *part) != version(manifest, *part))
    };
    if bundles.len() < given.len() || given.iter().any(differs) {
        refuse!("give one bundle for each architecture, all with the same versions of Kubernetes and etcd");
    }
    let state = master.ledger.read();
    if !saltern_pillar::node::api_exists(&state.inventory) {
        refuse!("there is no API to upgrade yet: finish bootstrap, and join the control plane");
    }
    if let Some((name, record)) = state.records.iter().find(|(_, it)| !bundles.contains_key(&it.facts.arch)) {
        refuse!(
            "{name} is {0}, and no bundle is: build one with `--arch {0}`, and give --bundle for each",
            record.facts.arch
        );
    }
    if state.meta.is_rolling_out && state.meta.upgrade.is_none() {
        refuse!(
            "the last `saltern apply` did not reach every node, and an upgrade would roll its config out: \
             finish it, or apply an earlier revision"
        );
    }
    // A master that took the lead in mid-upgrade may not have copied the new bundle yet.
    check_skew(&progress(&state), manifest, |id| match given.iter().find(|bundle| bundle.id() == id) {
        Some(bundle) => Ok(bundle.manifest().clone()),
        None => Ok(master.bundles.get(id)?.manifest().clone()),
    })?;
    history::restated(&history::adopted(master, &state)?, manifest.kubernetes())?;
    Ok(Target { bundles, manifest: manifest.clone() })
}

fn check_skew(progress: &Progress, to: &Manifest, read: impl Fn(Digest) -> Result<Manifest>) -> Result<()> {
    // Kubernetes first: a bundle that is wrong for it is usually wrong for etcd only as a result.
    for part in Part::ALL.into_iter().rev() {
        for id in progress.in_use(part) {
            skew::check(part.project(), version(&read(id)?, part), version(to, part))?;
        }
    }
    Ok(())
}

fn version(manifest: &Manifest, part: Part) -> &str {
    manifest.versions.get(part.project()).map_or("", String::as_str)
}

/// That of the upgrade under way, or of one that has yet to begin.
fn progress(state: &State) -> Progress {
    state.meta.upgrade.clone().unwrap_or_else(|| Progress::new(state.meta.bundles.clone(), PathBuf::new()))
}

fn hosts(state: &State, part: Part) -> impl Iterator<Item = Host<'_>> {
    let all = state.inventory.nodes.iter().zip(state.records.values());
    all.filter(|(_, record)| matches!(record.stage, Stage::Joining | Stage::Joined))
        .map(|((name, entry), record)| Host { name, arch: &record.facts.arch, roles: &entry.roles })
        .filter(move |host| part.runs_with(host.roles))
}

fn queue(state: &State, health: &Health, part: Part) -> Queue {
    Queue::new(hosts(state, part).map(|host| (host.name, host.roles)), health)
}

async fn import(master: &Arc<Master>, paths: &[PathBuf]) -> Result<()> {
    let (master, paths) = (master.clone(), paths.to_vec());
    blocking(move || paths.iter().try_for_each(|path| master.bundles.import(path).map(drop))).await
}

async fn require_health(master: &Master) -> Result<()> {
    let health = Health::diagnose(master).await?;
    for (what, members) in [("etcd", health.etcd), ("the API server", health.api)] {
        if let Some((name, Some(ailment))) = members.into_iter().find(|(_, ailment)| ailment.is_some()) {
            fail!("{what} on {name} is down ({ailment}): repair it with highstate, or remove the node");
        }
    }
    Ok(())
}

/// An upgrade exists only once its backup does, so a second run never replaces that with a later one.
async fn begin(master: &Master, job: &Arc<Job>) -> Result<bool> {
    let to = backup::Destination::before_upgrade(&master.ledger, &master.settings.state_dir)?;
    let file = to.file.clone();
    if job.alone("Check that the control plane is healthy", |_| require_health(master)).await.is_none()
        || backup::save(master, job, to).await.is_none()
    {
        return Ok(false);
    }
    master
        .ledger
        .write()
        .update_meta(|meta| meta.upgrade = Some(Progress::new(meta.bundles.clone(), file)))?;
    Ok(true)
}

/// Gives one node the new version of one part. A node that has it already is only looked over.
async fn advance(
    node: Converge<'_>,
    renderer: &Renderer,
    part: Part,
    target: &Target,
    pace: Pace,
) -> Result<()> {
    let Converge { master, name, .. } = node;
    node.agent().await?;
    let released = || Ok::<_, Error>(master.ledger.read().node(name)?.1.released.map(|(_, plan)| plan));
    let (from, to) = {
        let state = master.ledger.read();
        let Some(host) = hosts(&state, part).find(|host| host.name == name) else { return Ok(()) };
        let ends = progress(&state).source(host, part).zip(target.bundles.get(host.arch).copied());
        let Some(ends) = ends else { fail!("{name} is {}: give a bundle for that too", host.arch) };
        ends
    };
    let shift = |to| {
        master
            .ledger
            .write()
            .update_meta(|meta| meta.upgrade.iter_mut().for_each(|it| it.shift(name, part, to)))
    };

    if part == Part::Kubelet && from != to {
        pods::vacate(node, pace).await?;
    }
    let before = released()?;
    shift(to)?;
    if let Err(error) = node.run(Source::Fresh(renderer)).await {
        // A gate that stayed shut, or rolled back, left the former plan: a highstate must not try again.
        if released()? == before {
            shift(from)?;
        }
        return Err(error);
    }
    if part != Part::Kubelet {
        return Ok(());
    }
    let wanted = target.manifest.kubernetes();
    pods::reopen(node, |info| {
        let reported = &info.kubelet_version;
        let number = reported.trim_start_matches('v').split(['-', '+']).next();
        (number != Some(wanted)).then(|| format!("its kubelet still reports {reported}"))
    })
    .await
}

/// Makes the new version of a part the one that joiners get, if no node is left without it.
fn settle(master: &Master, part: Part, target: &Target) -> Result<()> {
    let mut ledger = master.ledger.write();
    let mut progress = progress(&ledger);
    if hosts(&ledger, part).all(|host| progress.source(host, part).as_ref() == target.bundles.get(host.arch))
    {
        progress.settle(part, &target.bundles);
    }
    ledger.update_meta(|meta| meta.upgrade = Some(progress))
}

async fn finish(master: &Master, step: Step, renderer: &Renderer, target: &Target) -> Result<()> {
    let (former, names) = {
        let mut ledger = master.ledger.write();
        let text = history::restated(&history::adopted(master, &ledger)?, target.manifest.kubernetes())?;
        let parsed =
            config::parse("the adopted cluster.yaml", &text).map_err(|e| Error::Failed(e.to_string()))?;
        ledger.adopt(&text, Arc::new(parsed.config))?;
        let former = ledger.meta.bundles.clone();
        ledger.update_meta(|meta| (meta.bundles, meta.upgrade) = (target.bundles.clone(), None))?;
        (former, hosts(&ledger, Part::Kubelet).map(|host| host.name.clone()).collect::<Vec<NodeName>>())
    };
    // Nodes kept the former CoreDNS image for as long as the Deployment named it.
    let coredns = |manifest: &Manifest| manifest.images.get("coredns").map(|image| image.reference.clone());
    let mut opened = former.values().filter_map(|id| master.bundles.get(*id).ok());
    if opened.any(|former| coredns(former.manifest()) != coredns(&target.manifest)) {
        let step = &step;
        let tidy = |name: NodeName| async move {
            if let Err(error) = (Converge { master, step, name: &name }).run(Source::Fresh(renderer)).await {
                step.job
                    .note(format!("{name} keeps the former CoreDNS image until its next highstate: {error}"));
            }
        };
        stream::iter(names).for_each_concurrent(TIDYING, tidy).await;
    }
    // The backup from before the upgrade needs the former bundles.
    master.bundles.retain(|id| former.values().chain(target.bundles.values()).any(|kept| kept == id));
    Ok(())
}

async fn preview(master: &Master, job: &Arc<Job>, target: &Target, pace: Pace) -> Result<()> {
    let (progress, is_begun) = {
        let state = master.ledger.read();
        (progress(&state), state.meta.upgrade.is_some())
    };
    let parts: Vec<_> =
        Part::ALL.into_iter().filter(|part| !progress.is_done(*part, &target.bundles)).collect();
    if !is_begun && parts.is_empty() {
        job.note(format!(
            "The cluster runs this bundle already: Kubernetes {}.",
            target.manifest.kubernetes()
        ));
        return Ok(());
    }
    if !is_begun {
        job.alone("Check that the control plane is healthy", |_| require_health(master)).await;
        job.note("Would take a backup, with a snapshot of etcd.");
    }
    let health = Health::probe(master).await?;
    for part in parts {
        let queue = queue(&master.ledger.read(), &health, part);
        let to = version(&target.manifest, part);
        let drain =
            if part == Part::Kubelet && pace.drain_seconds.is_some() { ", draining each," } else { "" };
        job.note(format!("Would bring {} to {to}{drain} on {}.", part.title(), queue.describe(pace)));
    }
    job.note("Would upgrade the cluster's objects.");
    Ok(())
}
