//! `saltern upgrade --bundle`: a backup, then each part on every node before the next part on any.

pub mod binary;
mod check;
mod skew;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use check::Target;
use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Revision, Upgrade};
use saltern_model::{Digest, NodeName, bundle::Manifest};
use saltern_pillar::config;
use saltern_planner::{
    Change, Disruption, Effect, Health, Tolerance, Work,
    requests::{self, Nodes},
};

use super::{
    backup::{BackingUp, Destination},
    converge::{Converger, Source},
    history,
    pods::{self, Draining},
    services::Services,
    target,
};
use crate::{
    Error, blocking,
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Step, Task, health},
    ledger::{
        State,
        upgrade::{Host, Part, Progress},
    },
    store,
};

pub async fn start(services: &Arc<Services>, user: &str, asked: Upgrade) -> Result<Arc<Job>> {
    services.ledger.read().require_adopted("an upgrade")?;
    let target = check::check(&services.ledger, &services.bundles, &asked.bundles)?;
    let notes = super::settings::check_upgrade(services, &asked.bundles).await?;
    let title = format!("upgrade to Kubernetes {}", target.manifest.kubernetes());
    services.start(Spec::command(JobKind::Upgrade, title, user, asked.preview), |services, job| async move {
        notes.iter().for_each(|note| job.note(format!("note: {note}")));
        upgrade(&services, &job, asked).await
    })
}

async fn upgrade(services: &Services, job: &Arc<Job>, asked: Upgrade) -> Result<()> {
    let Services { ledger, bundles, executor, .. } = services;
    let Some(_lock) = executor.locks.cluster(job).await else { return Ok(()) };
    // The job that this one waited for may have been another upgrade.
    let target = check::check(ledger, bundles, &asked.bundles)?;
    let described = describe(services, &ledger.read(), &target, &asked);
    let (is_there, revision) = (!described.is_begun && described.parts.is_empty(), described.revision);
    let request = if is_there { requests::upload_bundle() } else { requests::upgrade(&described) };
    let upgrading = Upgrading {
        converger: Converger::new(services),
        backup: BackingUp::new(services, Destination::before_upgrade(ledger, &services.state_dir)?),
        draining: Draining {
            seconds: asked.pace.drain_seconds,
            eviction: asked.pace.eviction,
            comes_back: true,
        },
        revision,
        target,
        asked,
    };
    // Pods that a drain would refuse are found now, not once the control plane has moved on.
    let kubelets = described.parts.iter().find(|(part, _)| *part == Part::Kubelet).map(|(_, nodes)| nodes);
    if let Some(nodes) = kubelets.filter(|_| !described.is_begun && !job.is_preview()) {
        upgrading.draining.check_all(ledger, nodes.all().collect()).await?;
    }
    let plan = executor.execute(job, request, &upgrading).await?;
    if is_there {
        job.note(format!(
            "The cluster runs this bundle already: Kubernetes {}.",
            upgrading.target.manifest.kubernetes()
        ));
    } else if !plan.succeeded() && !job.is_preview() && ledger.read().meta.upgrade.is_some() {
        job.note(
            "The upgrade is unfinished, and the cluster can stay so for a while. Run this again to go on.",
        );
    }
    Ok(())
}

fn describe(services: &Services, state: &State, target: &Target, asked: &Upgrade) -> requests::Upgrade {
    let progress = progress(state);
    let left = Part::ALL.into_iter().filter(|part| !progress.is_done(*part, &target.bundles));
    // Nodes keep the former CoreDNS image for as long as the Deployment names it.
    let coredns = |manifest: &Manifest| manifest.images.get("coredns").map(|image| image.reference.clone());
    let mut former = state.meta.bundles.values().filter_map(|id| services.bundles.get(*id).ok());
    let has_old_images = former.any(|former| coredns(former.manifest()) != coredns(&target.manifest));
    requests::Upgrade {
        revision: Digest::of(store::encode(&target.bundles)),
        is_begun: state.meta.upgrade.is_some(),
        parts: left.map(|part| (part, running(state, part))).collect(),
        with_old_images: if has_old_images { running(state, Part::Kubelet) } else { Nodes::default() },
        batch: asked.pace.batch,
    }
}

/// That of the upgrade under way, or of one that has yet to begin.
fn progress(state: &State) -> Progress {
    state
        .meta
        .upgrade
        .clone()
        .unwrap_or_else(|| Progress::new(state.meta.bundles.clone(), Default::default()))
}

fn host<'a>(state: &'a State, name: &'a NodeName) -> Result<Host<'a>> {
    let (entry, record) = state.node(name)?;
    Ok(Host { name, arch: &record.facts.arch, roles: &entry.roles })
}

/// The nodes that run the part.
fn running(state: &State, part: Part) -> Nodes {
    let runs = |name: &&NodeName| host(state, name).is_ok_and(|host| part.runs_with(host.roles));
    target::split(state, target::staying(state).filter(runs))
}

struct Upgrading<'a> {
    converger: Converger<'a>,
    backup: BackingUp<'a>,
    draining: Draining,
    revision: Digest,
    target: Target,
    asked: Upgrade,
}

impl Performer for Upgrading<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        match task.work {
            Work::CheckHealth => {
                self.require_health().map(|well| well.map(|()| Inspection::default())).boxed()
            }
            Work::Upgrade(part) => self.foresee(task, part).boxed(),
            Work::RemoveOldImages if task.is_preview => {
                async { Ok(Effect { change: Change::Plan, ..Effect::NONE }.into()) }.boxed()
            }
            Work::RemoveOldImages => self.converger.examine(task, Source::Own),
            _ => async move { task.as_declared() }.boxed(),
        }
    }

    fn drain<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move { self.draining.drain(self.converger.node(task)?).await }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        let services = self.converger.services;
        match task.work {
            Work::UploadBundle => {
                let (bundles, paths) = (services.bundles.clone(), self.asked.bundles.clone());
                blocking(move || paths.iter().try_for_each(|path| bundles.import(path).map(drop))).boxed()
            }
            Work::CheckHealth => self.require_health().boxed(),
            Work::TakeSnapshot => self.backup.perform(task),
            // An upgrade exists only once its backup does, so a second run never replaces that with a later one.
            Work::WriteBackup => async move {
                self.backup.perform(task).await?;
                let file = self.backup.file().to_owned();
                services
                    .ledger
                    .write()
                    .update_meta(|meta| meta.upgrade = Some(Progress::new(meta.bundles.clone(), file)))
            }
            .boxed(),
            Work::Upgrade(part) => self.advance(task, part).boxed(),
            Work::FinishPart(part) => self.finish_part(task.step, part).boxed(),
            Work::RecordVersion => self.record_version().boxed(),
            Work::RemoveOldImages => self.converger.apply(task, Source::Own),
            _ => self.converger.perform(task),
        }
    }
}

impl Upgrading<'_> {
    async fn require_health(&self) -> Result<()> {
        let Services { ledger, agents, .. } = self.converger.services;
        for (name, member) in health::diagnose(ledger, agents).await? {
            for (what, health) in [("etcd", member.etcd), ("the API server", member.api)] {
                if let Some(Health::Down(why) | Health::Unknown(why)) = health {
                    fail!("{what} on {name} is down ({why}): repair it with highstate, or remove the node");
                }
            }
        }
        Ok(())
    }

    /// The bundle that the node has the part from, and the one that it is to have it from.
    fn ends(&self, name: &NodeName, part: Part) -> Result<(Digest, Digest)> {
        let state = self.converger.services.ledger.read();
        let (host, begun) = (host(&state, name)?, state.meta.upgrade.as_ref());
        let from =
            begun.map_or_else(|| state.meta.bundles.get(host.arch).copied(), |it| it.source(host, part));
        match from.zip(self.target.bundles.get(host.arch).copied()) {
            Some(ends) => Ok(ends),
            None => fail!("{name} is {}: give a bundle for that too", host.arch),
        }
    }

    async fn foresee(&self, task: Task<'_>, part: Part) -> Result<Inspection> {
        let node = self.converger.node(task)?;
        node.agent().await?;
        let (from, to) = self.ends(node.name, part)?;
        if from == to {
            // It is only looked over.
            return if task.is_preview {
                Ok(Inspection::default())
            } else {
                self.converger.examine(task, Source::Own).await
            };
        }
        let drains = part == Part::Kubelet && self.draining.check(node).await?;
        let disrupts = match part {
            Part::Etcd => Disruption::ETCD,
            Part::ApiServer => Disruption::API,
            Part::Controllers => Disruption::CONTROLLERS,
            Part::Kubelet if drains => Disruption::PODS,
            Part::Kubelet => Disruption::KUBELET,
        };
        Ok(Effect { change: Change::Revision, disrupts, drains }.into())
    }

    /// Gives one node the new version of one part.
    async fn advance(&self, task: Task<'_>, part: Part) -> Result<()> {
        let node = self.converger.node(task)?;
        let (ledger, name) = (node.ledger, node.name);
        let (from, to) = self.ends(name, part)?;
        let released = || Ok::<_, Error>(ledger.read().node(name)?.1.released.map(|(_, plan)| plan));
        let shift = |to| {
            ledger.write().update_meta(|meta| meta.upgrade.iter_mut().for_each(|it| it.shift(name, part, to)))
        };
        let before = released()?;
        shift(to)?;
        if let Err(error) = self.converger.apply(task, Source::Own).await {
            // It kept its former plan, or was rolled back to it: a highstate must not try again.
            if released()? == before {
                shift(from)?;
            }
            return Err(error);
        }
        if part != Part::Kubelet {
            return Ok(());
        }
        pods::uncordon(node, |node| {
            let number = node.kubelet_version.trim_start_matches('v').split(['-', '+']).next();
            let is_old = number != Some(self.target.manifest.kubernetes());
            is_old.then(|| format!("its kubelet still reports {}", node.kubelet_version))
        })
        .await
    }

    /// Makes the new version the one that joiners get. Those that joined meanwhile got the former, and go first.
    async fn finish_part(&self, step: &Step, part: Part) -> Result<()> {
        let Services { ledger, executor, .. } = self.converger.services;
        loop {
            let left = {
                let mut ledger = ledger.write();
                let (mut progress, mut left) = (progress(&ledger), running(&ledger, part));
                let is_behind = |name: &NodeName| {
                    host(&ledger, name).is_ok_and(|it| {
                        progress.source(it, part).as_ref() != self.target.bundles.get(it.arch)
                    })
                };
                [&mut left.members, &mut left.workers].into_iter().for_each(|names| names.retain(is_behind));
                if left.all().next().is_none() {
                    progress.settle(part, &self.target.bundles);
                    return ledger.update_meta(|meta| meta.upgrade = Some(progress));
                }
                left
            };
            let revision = Some(requests::of_part(self.revision, part));
            let request = requests::rolling(
                Work::Upgrade(part),
                &left,
                revision,
                Tolerance::Nothing,
                self.asked.pace.batch,
            );
            if !executor.execute(&step.job, request, self).await?.succeeded() {
                fail!("a node that has joined meanwhile was not upgraded");
            }
        }
    }

    /// The config is restated for the new version, and stands for the one that each node had.
    async fn record_version(&self) -> Result<()> {
        let Services { ledger, bundles, revisions, .. } = self.converger.services;
        let text = history::restated(&history::adopted(ledger)?, self.target.manifest.kubernetes())?;
        let parsed =
            config::parse("the adopted cluster.yaml", &text).map_err(|e| Error::Failed(e.to_string()))?;
        let Revision { trees, commit, .. } = ledger.revision_in_force()?;
        let revision = Revision {
            text: text.clone(),
            trees,
            commit,
            source: saltern_api::Source::Upgrade,
            ..Revision::default()
        };
        let (former, number, proved) = {
            let mut ledger = ledger.write();
            if ledger.config != Arc::new(parsed.config.clone()) {
                ledger.adopt(revision, Arc::new(parsed.config), false)?;
            }
            let former = ledger.meta.bundles.clone();
            ledger.update_meta(|meta| (meta.bundles, meta.upgrade) = (self.target.bundles.clone(), None))?;
            (former, ledger.meta.config_in_force(), ledger.meta.proved)
        };
        revisions.refresh_config_file();
        let had: Vec<_> = ledger
            .read()
            .records
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.revision?)))
            .collect();
        let restate =
            |former: crate::ledger::RevisionId| revisions.identify_text(number, &text, former.trees);
        ledger.note_revisions(had.iter().map(|(name, former)| (name, restate(*former))).collect()).await?;
        let proved = proved.map(restate);
        ledger.write().update_meta(|meta| meta.proved = proved)?;
        // The backup from before the upgrade needs the former bundles.
        bundles.retain(|id| former.values().chain(self.target.bundles.values()).any(|kept| kept == id));
        Ok(())
    }
}
