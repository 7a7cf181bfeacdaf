//! `helm.release_present` and `helm.release_absent`. A revision's description has a digest of what it was made
//! from, so a chart that renders differently each time still changes nothing at a second run.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use saltern_model::{
    Changes, State,
    action::{
        Action,
        helm::{Absent, Present},
    },
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    super::Kube,
    caller::Caller,
    diff,
    discovery::Discovery,
    manifest::{self, HOLD_DATA, Manifest, Objects},
    statefulsets::{self, Stuck},
};
use crate::{
    clients::helm::{Chart, Helm, History, QUICK, Release},
    error::{Error, Result, fail},
    store::{Store, Write},
};

/// A state's word beats a change by hand, as with `kubernetes.applied`.
const FORCED: [&str; 2] = ["--server-side=true", "--force-conflicts"];
/// These may end and be deleted.
const SHORT_LIVED: [&str; 2] = ["Job", "Pod"];

#[derive(Deserialize)]
struct Rendered {
    #[serde(default)]
    manifest: String,
}

pub struct Releases<'a> {
    pub helm: &'a Helm,
    pub kube: &'a Kube,
    pub caller: &'a dyn Caller,
    pub store: &'a dyn Store,
    pub discovery: &'a mut Discovery,
    pub preview: bool,
}

impl Releases<'_> {
    pub async fn apply(&mut self, state: &State, changes: &mut Changes) -> Result<()> {
        // Highstates may overlap, and one must not take the other's helm for one that was killed.
        static RUNNING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _running = if self.preview { None } else { Some(RUNNING.lock().await) };
        match Action::parse(state).map_err(|error| Error::Failed(error.0))? {
            Action::HelmReleasePresent(wanted) => self.present(state, &wanted, changes).await,
            Action::HelmReleaseAbsent(unwanted) => self.absent(state, &unwanted, changes).await,
            _ => fail!("this is no state of Helm's"),
        }
    }

    async fn present(&mut self, state: &State, wanted: &Present, changes: &mut Changes) -> Result<()> {
        let (helm, release) = (self.helm, Release { namespace: &wanted.namespace, name: &wanted.name });
        let mut history = helm.history(&release).await?;
        if history.last().is_none() {
            self.require_meant(state, &release).await?;
        }
        if history.is_pending() {
            if self.store.get(&mark(&release))?.is_none() {
                fail!(
                    "someone else's helm is at work on {release}, or was cut short. If none runs, end that with \
                     `helm rollback -n {} {}`",
                    release.namespace,
                    release.name
                );
            }
            changes.insert(format!("release {release}"), "taken up again where it was cut short".into());
            if self.preview {
                return Ok(());
            }
            self.abandon(&release, &history, None).await?;
            history = helm.history(&release).await?;
        }

        let mut chart = Chart::new(helm, wanted, &state.content)?;
        let description = format!("saltern {}", chart.digest().await?);
        let before = self.objects_of(&release, &history).await?;
        let missing = self.missing(&before).await?;
        if history.runs(&description) && missing.is_empty() {
            return Ok(());
        }

        // An upgrade would skip the hooks of an install that has never succeeded.
        let verb =
            if history.has_worked() { ["upgrade", "--reset-values"] } else { ["install", "--replace"] };
        let options =
            [format!("--description={description}"), format!("--timeout={}s", wanted.timeout.0.as_secs())];
        let command = [&verb[..], &FORCED, &["--create-namespace", &options[0], &options[1]]].concat();
        let arguments = chart.arguments().await?;
        let tried: Rendered =
            helm.json(&[&command[..], &["--dry-run=server"]].concat(), &arguments, QUICK).await?;
        let after = self.read(&tried.manifest, &release).await?;
        self.require_no_data_lost(&before, &after).await?;
        if !self.preview {
            let command = [&command[..], wanted.wait.then_some("--wait").as_slice()].concat();
            self.run(&release, wanted, &history, &after, (&command, &arguments)).await?;
        }
        let summary =
            history.deployed().map_or("installed".into(), |it| format!("upgraded, from {}", it.chart));
        changes.insert(format!("release {release}"), summary.into());
        changes.extend(differences(&before, &after, &missing));
        Ok(())
    }

    async fn run(
        &mut self,
        release: &Release<'_>,
        wanted: &Present,
        before: &History,
        objects: &Objects,
        (command, arguments): (&[&str], &[String]),
    ) -> Result<()> {
        self.caller.running(format!("helm {} {release}", command[0]));
        self.store.commit(&[Write::put(mark(release), &true)])?;
        let mut wait = wanted.wait.then_some(wanted.timeout.0);
        let stuck = if before.has_worked() { Stuck::IfAbandoned } else { Stuck::Always };
        let ended = tokio::select! {
            // Hooks before, the wait, and hooks after each get the whole timeout.
            ended = self.helm.run(command, arguments, 3 * wanted.timeout.0 + QUICK) => ended.map(drop),
            never = statefulsets::keep_replacing_stuck_pods(self.kube, objects, stuck) => never,
            () = self.caller.cancelled() => {
                wait = None;
                Err(Error::Cancelled)
            }
        };
        let fate = match &ended {
            Ok(()) => String::new(),
            Err(_) => self.recover(release, before, wait).await?,
        };
        self.store.commit(&[Write::delete(mark(release))])?;
        ended.map_err(|error| {
            Error::Failed(format!(
                "{error}
{fate}"
            ))
        })
    }

    /// For a release that is not there. A state that names no namespace may mean one that is elsewhere.
    async fn require_meant(&self, state: &State, release: &Release<'_>) -> Result<()> {
        if state.args.get("namespace").is_some_and(|it| !it.is_null()) {
            return Ok(());
        }
        match self.helm.namespaces_with(release.name).await?.first() {
            Some(other) => fail!(
                "the release {} is in the namespace {other}: give `namespace: {other}`, or `namespace: default`",
                release.name
            ),
            None => Ok(()),
        }
    }

    /// Helm deletes what a chart has dropped before it knows whether the upgrade works.
    async fn require_no_data_lost(&mut self, before: &Objects, after: &Objects) -> Result<()> {
        for (label, object) in
            before.iter().filter(|(label, it)| HOLD_DATA.contains(&&*it.kind) && !after.contains_key(*label))
        {
            if self.live(object).await?.is_some_and(|live| !is_kept(&live)) {
                fail!(
                    "this would delete {label}, and its data with it. Nothing was changed. If that is meant, delete \
                     it with kubectl first; to keep it, annotate it with helm.sh/resource-policy=keep"
                );
            }
        }
        Ok(())
    }

    async fn absent(&mut self, state: &State, unwanted: &Absent, changes: &mut Changes) -> Result<()> {
        let release = Release { namespace: &unwanted.namespace, name: &unwanted.name };
        let history = self.helm.history(&release).await?;
        if history.last().is_none() {
            return self.require_meant(state, &release).await;
        }
        let before = self.objects_of(&release, &history).await?;
        if !self.preview {
            let timeout = format!("--timeout={}s", unwanted.timeout.0.as_secs());
            let patience = 3 * unwanted.timeout.0 + QUICK;
            self.helm.run(&["uninstall", "--wait", &timeout], &release.arguments(), patience).await?;
        }
        changes.insert(format!("release {release}"), "uninstalled".into());
        changes.extend(differences(&before, &Objects::new(), &[]));
        Ok(())
    }

    /// Says what has become of a release whose upgrade has failed. It never uninstalls.
    async fn recover(
        &mut self,
        release: &Release<'_>,
        before: &History,
        wait: Option<Duration>,
    ) -> Result<String> {
        let (now, number) =
            (self.helm.history(release).await?, |history: &History| history.last().map(|it| it.revision));
        if number(&now) == number(before) {
            return Ok("Nothing was changed.".into());
        }
        Ok(match (self.abandon(release, &now, wait).await, now.deployed()) {
            (Ok(()), Some(former)) => {
                format!("It was rolled back to revision {}, {}.", former.revision, former.chart)
            }
            (Ok(()), None) => {
                "No earlier revision works, so its objects stay as they are, for you to look at.".into()
            }
            (Err(error), _) => format!("Rolling back failed too: {error}"),
        })
    }

    /// Gives up the last revision, which has failed or was cut short.
    async fn abandon(
        &mut self,
        release: &Release<'_>,
        history: &History,
        wait: Option<Duration>,
    ) -> Result<()> {
        let Some(former) = history.deployed() else {
            // Helm has no command that ends a first install. Its objects stay, and the next one adopts them.
            let Some(pending) = history.last().filter(|_| history.is_pending()) else { return Ok(()) };
            let name = format!("sh.helm.release.v1.{}.v{}", release.name, pending.revision);
            return self.kube.within::<Secret>(release.namespace).delete(&name, None).await;
        };
        self.caller.running(format!("helm rollback {release}"));
        let objects = self.read(&self.helm.manifest(release, former.revision).await?, release).await?;
        let (patience, arguments) =
            (wait.unwrap_or(QUICK), [release.arguments(), vec![former.revision.to_string()]].concat());
        let timeout = format!("--timeout={}s", patience.as_secs());
        let command = [&["rollback", &timeout][..], &FORCED, wait.map(|_| "--wait").as_slice()].concat();
        tokio::select! {
            done = self.helm.run(&command, &arguments, 3 * patience + QUICK) => done.map(drop)?,
            never = statefulsets::keep_replacing_stuck_pods(self.kube, &objects, Stuck::IfAbandoned) => never,
        };
        if wait.is_none() {
            let replacing =
                statefulsets::keep_replacing_stuck_pods::<()>(self.kube, &objects, Stuck::IfAbandoned);
            let _ = tokio::time::timeout(Duration::from_secs(3), replacing).await;
        }
        Ok(())
    }

    async fn objects_of(&mut self, release: &Release<'_>, history: &History) -> Result<Objects> {
        match history.last() {
            Some(last) => self.read(&self.helm.manifest(release, last.revision).await?, release).await,
            None => Ok(Objects::new()),
        }
    }

    async fn read(&mut self, text: &str, release: &Release<'_>) -> Result<Objects> {
        let mut objects = Objects::new();
        // Helm's parser takes some YAML that this one does not. Such an object is only missing from the diff.
        let documents = text.split("\n---\n").flat_map(saltern_states::parse_manifest).flatten();
        for object in documents.flat_map(|it| manifest::read(it, release.namespace)) {
            let served = self.discovery.find(self.kube, &object.api_version, &object.kind).await?;
            objects.insert(object.label(served.is_none_or(|it| it.namespaced)), object);
        }
        Ok(objects)
    }

    /// The labels of those that someone has deleted.
    async fn missing(&mut self, objects: &Objects) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for (label, object) in objects.iter().filter(|(_, it)| !SHORT_LIVED.contains(&it.kind.as_str())) {
            if self.live(object).await?.is_none() {
                missing.push(label.clone());
            }
        }
        Ok(missing)
    }

    async fn live(&mut self, object: &Manifest) -> Result<Option<Value>> {
        let Some(served) = self.discovery.find(self.kube, &object.api_version, &object.kind).await? else {
            return Ok(None);
        };
        self.kube
            .discovered(&served.resource, served.namespaced.then_some(&object.namespace))
            .get(&object.name)
            .await
    }
}

/// The key that is in the store while helm runs. With it, a pending revision is one that a killed master left.
fn mark(release: &Release) -> String {
    format!("helm/{release}")
}

fn is_kept(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
}

fn differences(before: &Objects, after: &Objects, missing: &[String]) -> Vec<(String, Value)> {
    let change = |(label, new): (&String, &Manifest)| {
        let Some(old) = before.get(label).filter(|_| !missing.contains(label)) else {
            return Some((label.clone(), "created".into()));
        };
        let mut lines = Vec::new();
        diff::compare("", &old.object, &new.object, new.kind == "Secret", &mut lines);
        (!lines.is_empty()).then(|| (label.clone(), lines.join("\n").into()))
    };
    let fate = |(label, old): (&String, &Manifest)| {
        (label.clone(), if is_kept(&old.object) { "left as it is" } else { "deleted" }.into())
    };
    after
        .iter()
        .filter_map(change)
        .chain(before.iter().filter(|(label, _)| !after.contains_key(*label)).map(fate))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_diff_names_each_object_and_no_secrets_value() {
        let objects = |all: &[(&str, &str)]| -> Objects {
            let object = |(kind, value): &(&str, &str)| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "data": {"key": value}});
            all.iter().map(|it| (it.0.to_owned(), manifest::read(object(it), "default").unwrap())).collect()
        };
        let before =
            objects(&[("ConfigMap", "1"), ("Secret", "old"), ("Service", ""), ("Role", ""), ("Pod", "")]);
        let after = objects(&[("ConfigMap", "2"), ("Secret", "new"), ("Service", ""), ("Role", "")]);
        let expected = json!({
            "ConfigMap": "-.data.key: \"1\"\n+.data.key: \"2\"", "Secret": " .data.key changes", "Service": "created", "Pod": "deleted",
        });
        assert_eq!(Value::from_iter(differences(&before, &after, &["Service".into()])), expected);
    }
}
