//! Local volumes. A node makes and deletes directories, and says so. The control plane then makes and deletes
//! the PersistentVolumes, so that no node needs the right to.

mod directories;
mod objects;
mod provision;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use saltern_model::{
    NodeName,
    volumes::{NODE_LABEL, node_label},
};
use serde_json::json;
use tokio::{sync::Notify, task::JoinHandle};

use self::{
    objects::{ANSWERS, Answer, Answers, Claim, Class, Volume, answers},
    provision::{Objects, Step},
};
use crate::{
    api::{Api, Filter, Node, Object},
    error::{LastProblem, Result},
    watch::{Freshness, Watched, next_round},
};

const SUBJECT: &str = "local volumes";

/// Runs on every node.
pub async fn keep_directories(api: &Api, name: &NodeName, root: &Path) -> Result<()> {
    let changed = Arc::new(Notify::new());
    let own =
        Filter { labels: Some(format!("{NODE_LABEL}={}", node_label(name.as_str()))), ..Filter::default() };
    let volumes = Watched::<Volume>::start(api, own, &changed);
    let claims = Watched::<Claim>::start(api, Filter::default(), &changed);
    let nodes = Watched::<Node>::start(api, Filter::field("metadata.name", name), &changed);
    let (mut disk, mut problem) =
        (Disk { changed: changed.clone(), ..Disk::default() }, LastProblem::default());
    loop {
        let is_current = [volumes.read().freshness, claims.read().freshness] == [Freshness::Current; 2];
        let node = nodes.read().all().next().cloned().filter(|_| is_current);
        let mut done = Ok(());
        if let Some(node) = node {
            let is_own =
                |it: &&Claim| it.is_pending() && it.node() == Some(name.as_str()) && it.obstacle().is_none();
            let make =
                |it: &Claim| (it.volume_name(), Work::Make { root: root.into(), size: it.size().into() });
            let delete = |it: &Volume| (it.metadata.name.clone(), Work::Delete(it.spec.local.path.clone()));
            let mut wanted: BTreeMap<_, _> = claims.read().all().filter(is_own).map(make).collect();
            wanted.extend(volumes.read().all().filter(|it| it.is_to_be_deleted()).map(delete));
            let found = disk.answer(wanted).await;
            if found != answers(&node) {
                let text = (!found.is_empty()).then(|| json!(found).to_string());
                done = api.patch(&node, json!({"metadata": {"annotations": {ANSWERS: text}}})).await;
            }
        }
        next_round(&changed, problem.note(SUBJECT, done)).await;
    }
}

#[derive(Clone, PartialEq)]
enum Work {
    Make { root: std::path::PathBuf, size: String },
    Delete(std::path::PathBuf),
}

/// Does each piece of work once, on a thread: deleting a large volume holds nothing else up.
#[derive(Default)]
struct Disk {
    changed: Arc<Notify>,
    running: BTreeMap<String, (Work, JoinHandle<Answer>)>,
    done: BTreeMap<String, (Work, Answer, std::time::Instant)>,
}

impl Disk {
    /// The operator may have mended the cause of a refusal.
    const RETRY: Duration = Duration::from_secs(30);

    async fn answer(&mut self, wanted: BTreeMap<String, Work>) -> Answers {
        for (name, (work, task)) in
            Vec::from_iter(self.running.extract_if(.., |_, (_, task)| task.is_finished()))
        {
            let answer = task.await.unwrap_or_else(|error| Answer::Refused(error.to_string()));
            self.done.insert(name, (work, answer, std::time::Instant::now()));
        }
        self.done.retain(|name, (work, ..)| wanted.get(name) == Some(work));
        for (name, work) in wanted {
            let is_due = self.done.get(&name).is_none_or(|(_, answer, at)| {
                matches!(answer, Answer::Refused(_)) && at.elapsed() >= Self::RETRY
            });
            if is_due && !self.running.contains_key(&name) {
                self.running.insert(name.clone(), (work.clone(), self.begin(name, work)));
            }
        }
        self.done.iter().map(|(name, (_, answer, _))| (name.clone(), answer.clone())).collect()
    }

    fn begin(&self, name: String, work: Work) -> JoinHandle<Answer> {
        let changed = self.changed.clone();
        tokio::spawn(async move {
            let working = tokio::task::spawn_blocking(move || match work {
                Work::Make { root, size } => match directories::remember(&root) {
                    Ok(()) => directories::make(&root, &name, &size),
                    Err(error) => Answer::Refused(format!("in {}: {error}", saltern_agent::addons::STATE)),
                },
                Work::Delete(path) => {
                    tracing::info!("deleting {}, since its claim was deleted", path.display());
                    directories::delete(&name, &path)
                }
            });
            let answer = working.await.unwrap_or_else(|error| Answer::Refused(error.to_string()));
            changed.notify_one();
            if matches!(answer, Answer::Refused(_)) {
                tokio::spawn(async move {
                    tokio::time::sleep(Self::RETRY + Duration::from_secs(1)).await;
                    changed.notify_one();
                });
            }
            answer
        })
    }
}

/// Runs on each control-plane node.
pub async fn provision(api: &Api) -> Result<()> {
    let changed = Arc::new(Notify::new());
    let volumes = Watched::<Volume>::start(
        api,
        Filter { labels: Some(NODE_LABEL.into()), ..Filter::default() },
        &changed,
    );
    let claims = Watched::<Claim>::start(api, Filter::default(), &changed);
    let classes = Watched::<Class>::start(api, Filter::default(), &changed);
    let (mut nodes, mut problem) = (None, LastProblem::default());
    loop {
        let mut objects = Objects {
            claims: claims.read().all().filter(|it| it.is_pending()).cloned().collect(),
            volumes: volumes.read().all().cloned().collect(),
            classes: classes.read().all().cloned().collect(),
            nodes: Vec::new(),
        };
        let is_waiting = objects.claims.iter().any(|it| it.node().is_some())
            || objects.volumes.iter().any(Volume::is_to_be_deleted);
        let start = || Watched::<Node>::start(api, Filter::default(), &changed);
        nodes = is_waiting.then(|| nodes.take().unwrap_or_else(start));
        if let Some(nodes) = &nodes {
            objects.nodes.extend(
                nodes.read().all().filter(|it| it.metadata.annotations.volume_answers.is_some()).cloned(),
            );
        }
        let mut done = Ok(());
        for step in provision::steps(&objects) {
            done = done.and(take(api, step).await);
        }
        next_round(&changed, problem.note(SUBJECT, done)).await;
    }
}

async fn take(api: &Api, step: Step<'_>) -> Result<()> {
    let annotate = |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {key: value}}});
    match step {
        Step::Create(volume) => api.create(Volume::KIND, volume).await.map(drop),
        Step::Refuse(claim, warning) => api.warn(claim, &warning).await,
        Step::Reschedule(claim) => {
            api.patch(claim, annotate("volume.kubernetes.io/selected-node", None)).await
        }
        Step::Delete(volume) => api.delete(Volume::KIND, &volume.metadata).await,
        Step::Warn(volume, warning) => api.warn(volume, &warning).await,
        Step::SetDefault(class, is_default) => {
            let value = is_default.then_some("true");
            api.patch(class, annotate("storageclass.kubernetes.io/is-default-class", value)).await
        }
    }
}
