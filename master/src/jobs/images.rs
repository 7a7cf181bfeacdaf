//! `saltern image`. A node gets the plan that it has, with other images, and runs only those.

use std::{collections::BTreeSet, fs::File, path::PathBuf, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{Batch, Image, ImageChange, ImageJob, ImageList, JobKind, Stage};
use saltern_bundle::images::{Unpacked, full_name, unpack};
use saltern_model::{NodeName, closest};
use saltern_planner::{Tolerance, Work, requests};
use saltern_wire::protocol::{Mode, Scope};
use tempfile::NamedTempFile;

use super::{
    converge::{Node, verdict},
    services::Services,
    target,
};
use crate::{
    Error, blocking,
    clients::kube::{Kube, workloads},
    error::{Context, Result, fail, refuse},
    executor::{Inspection, Job, Performer, Spec, Task},
    images::{ImageFiles, put_into},
    ledger::{Images, Record, State},
};

/// Each is a state in every node's plan.
const MAX_IMAGES: usize = 1000;

pub fn is_behind(state: &State, record: &Record) -> bool {
    record.images != state.images.serial && record.stage == Stage::Joined && !record.facts.lacks_addons
}

pub fn list(state: &State) -> ImageList {
    let images = state.images.all.iter().flat_map(|(name, by_arch)| {
        by_arch.iter().map(|(arch, image)| {
            let size = image.layers.iter().map(|layer| layer.size).sum();
            Image { name: name.clone(), arch: arch.clone(), digest: image.digest, size }
        })
    });
    let behind = state.records.iter().filter(|(_, record)| record.images != state.images.serial);
    ImageList { images: images.collect(), behind: behind.map(|(name, _)| name.clone()).collect() }
}

pub fn start(services: &Arc<Services>, user: &str, asked: ImageJob) -> Result<Arc<Job>> {
    let ImageJob { mut change, batch, preview } = asked;
    let title = match &mut change {
        ImageChange::Add { files, .. } => {
            let names = files.iter().filter_map(|file| Some(file.file_name()?.to_string_lossy()));
            format!("image add {}", Vec::from_iter(names).join(" "))
        }
        ImageChange::Remove(names) => {
            let images = services.ledger.read().images.clone();
            *names = names.iter().map(|name| known(&images, name)).collect::<Result<_>>()?;
            format!("image remove {}", names.join(" "))
        }
    };
    services.start(Spec::command(JobKind::Image, title, user, preview), move |services, job| async move {
        {
            let _changing = services.changing_images.lock().await;
            match change {
                ImageChange::Add { files, name } => add(&services, &job, files, name).await?,
                ImageChange::Remove(names) => remove(&services, &job, &names).await?,
            }
            ImageFiles::new(&services.state_dir).retain(&services.ledger.read().images.files());
        }
        let names: Vec<_> = {
            let state = services.ledger.read();
            let has_plan = |name: &&NodeName| state.records[*name].released.is_some();
            target::staying(&state).filter(has_plan).cloned().collect()
        };
        sync(&services, &job, &names, batch).await
    })
}

pub fn unattended(services: &Arc<Services>, name: &NodeName) -> Result<Arc<Job>> {
    let (title, names) = (format!("update the images on {name}"), [name.clone()]);
    let spec = Spec::unattended(JobKind::Repair, title, target::machine(&services.ledger, name)?);
    services.start(spec, |services, job| async move { sync(&services, &job, &names, None).await })
}

fn known(images: &Images, name: &str) -> Result<String> {
    let full = full_name(name).unwrap_or_else(|| name.into());
    if images.all.contains_key(&full) {
        return Ok(full);
    }
    let untagged = |name: &str| name.rsplit_once(':').map(|(stem, _)| stem.to_owned());
    let names = || images.all.keys().map(String::as_str);
    match names().find(|it| untagged(it) == untagged(&full)).or_else(|| closest(&full, names())) {
        Some(meant) => refuse!("no image {full} was added: did you mean {meant}?"),
        None => refuse!("no image {full} was added: `saltern image list` shows those that were"),
    }
}

/// Nothing is kept unless every file can be.
async fn add(services: &Services, job: &Job, paths: Vec<PathBuf>, name: Option<String>) -> Result<()> {
    let files = ImageFiles::new(&services.state_dir);
    let scratch = files.directory().context("make a folder for images")?.to_owned();
    let mut all = Unpacked { images: Default::default(), files: Default::default() };
    for path in paths {
        let (name, scratch) = (name.clone(), scratch.clone());
        let read =
            move || unpack(&path, name.as_deref(), &scratch).map_err(|it| Error::Usage(it.to_string()));
        let unpacked = blocking(read).await?;
        for (key, image) in unpacked.images {
            if all.images.insert(key.clone(), image.clone()).is_some_and(|other| other != image) {
                refuse!("two of the files have different images named {}: give one of them", key.0);
            }
        }
        all.files.extend(unpacked.files);
    }
    review(services, &all)?.into_iter().for_each(|note| job.note(note));
    if job.is_preview() || job.is_cancelled() {
        return Ok(());
    }
    let keep = move |(packed, path)| files.keep(&packed, NamedTempFile::from_parts(File::open(&path)?, path));
    blocking(move || all.files.into_iter().try_for_each(keep).context("store the images")).await?;
    services.ledger.write().update_images(|images| {
        for ((name, arch), image) in all.images {
            images.all.entry(name).or_default().insert(arch, image);
        }
    })
}

/// What the operator is told of the new images. It refuses those that no node would get.
fn review(services: &Services, new: &Unpacked) -> Result<Vec<String>> {
    let state = services.ledger.read();
    let bundles = services.bundles.in_use(&state.meta);
    let arches: BTreeSet<_> = bundles.iter().map(|bundle| bundle.manifest().arch.as_str()).collect();
    let names: BTreeSet<_> = new.images.keys().map(|(name, _)| name).collect();
    if state.images.all.keys().filter(|name| !names.contains(name)).count() + names.len() > MAX_IMAGES {
        refuse!("that would be more than {MAX_IMAGES} images: remove some, or use a registry");
    }
    let mut notes = Vec::new();
    for name in names {
        if bundles.iter().flat_map(|it| it.manifest().images.values()).any(|it| it.reference == *name) {
            refuse!("the bundle has an image {name}: give this one another name with --name");
        }
        let own: Vec<_> =
            new.images.iter().filter(|((its, _), _)| its == name).map(|((_, arch), it)| (arch, it)).collect();
        let (held, listed) =
            (state.images.all.get(name), Vec::from_iter(own.iter().map(|it| it.0.as_str())).join(", "));
        let has =
            |arch: &&str| own.iter().any(|it| it.0 == arch) || held.is_some_and(|it| it.contains_key(*arch));
        let lacking = Vec::from_iter(arches.iter().copied().filter(|arch| !has(arch))).join(", ");
        if !arches.iter().any(has) {
            refuse!(
                "{name} is for {listed}, and the nodes are {lacking}: pull or build it with --platform linux/{lacking}"
            );
        }
        let before = |(arch, image): &(&String, _)| held.and_then(|it| it.get(*arch)).map(|it| it == *image);
        notes.push(match own.iter().map(before).min().flatten() {
            None => format!("{name} ({listed}) is new."),
            Some(true) => format!("{name} ({listed}) was added before."),
            Some(false) => format!(
                "{name} ({listed}) replaces the image of that name. Running pods keep the former one."
            ),
        });
        notes.extend(
            (!lacking.is_empty())
                .then(|| format!("The {lacking} nodes do not get it: add an archive for them too.")),
        );
        notes.extend(name.ends_with(":latest").then(|| {
            "With the tag latest, a pod asks a registry unless it has imagePullPolicy: IfNotPresent."
                .to_owned()
        }));
    }
    Ok(notes)
}

async fn remove(services: &Services, job: &Job, names: &[String]) -> Result<()> {
    let users = async { workloads::pods_with(&Kube::connect(&services.ledger).await?, names).await };
    if let Some(users) = users.await.ok().filter(|it| !it.is_empty()) {
        job.note(format!(
            "These pods use it, and cannot move to a node without it. Their own nodes keep it until the first highstate \
             after they have gone:
  {}",
            users.join("
  ")
        ));
    }
    if job.is_preview() {
        return Ok(());
    }
    services.ledger.write().update_images(|images| images.all.retain(|name, _| !names.contains(name)))
}

async fn sync(services: &Services, job: &Arc<Job>, names: &[NodeName], batch: Option<Batch>) -> Result<()> {
    // Nothing restarts, so members need not take turns.
    let nodes = requests::Nodes { members: Vec::new(), workers: names.to_vec() };
    let request = requests::rolling(Work::SyncImages, &nodes, None, Tolerance::Failure, batch);
    let plan = services.executor.execute(job, request, &Syncing(services)).await?;
    let behind = list(&services.ledger.read()).behind;
    let behind = Vec::from_iter(behind.iter().filter(|name| names.contains(name)).map(NodeName::as_str));
    if plan.succeeded() && !job.is_preview() && !behind.is_empty() {
        job.note(format!("These nodes get the change when they are back: {}", behind.join(", ")));
    }
    Ok(())
}

struct Syncing<'a>(&'a Services);

impl Performer for Syncing<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move { task.as_declared() }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let node = Node::of(self.0, task)?;
            let (Node { ledger, name, .. }, agent) = (node, node.agent().await?);
            let _lock = node.lock().await?;
            let (mut release, config) = (node.released()?, ledger.config(self.0.revisions.of(name)?.config)?);
            let (images, facts) = {
                let state = ledger.read();
                (state.images.clone(), state.node(name)?.1.facts.clone())
            };
            if facts.lacks_addons {
                fail!("{name} runs saltern 0.1: run `saltern upgrade --binary`");
            }
            put_into(&mut release.plan, &images, &facts.arch, &config.settings(name).data_dirs.containerd);
            let mut draft = release.draft();
            let plan = std::mem::take(&mut draft.plan);
            let mode = Mode::Apply(Scope::Images, ledger.publish(name, draft).await?);
            verdict(&node.apply(&agent, plan, mode).await?)?;
            ledger.note_images(name, images.serial).await
        }
        .boxed()
    }
}
