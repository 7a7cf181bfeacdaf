//! `helm.release_present` and `helm.release_absent`. A revision's description has a digest of what it was made
//! from, so a chart that renders differently each time still changes nothing at a second run.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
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
    super::{Kube, pods},
    diff,
    discovery::Discovery,
    manifest::{self, Manifest},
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

/// By label.
type Objects = BTreeMap<String, Manifest>;

#[derive(Deserialize)]
struct Rendered {
    #[serde(default)]
    manifest: String,
}

pub struct Releases<'a> {
    pub helm: &'a Helm,
    pub kube: &'a Kube,
    pub store: &'a dyn Store,
    pub discovery: &'a mut Discovery,
    pub preview: bool,
}

impl Releases<'_> {
    pub async fn apply(&mut self, state: &State, changes: &mut Changes) -> Result<()> {
        match Action::parse(state).map_err(|error| Error::Failed(error.0))? {
            Action::HelmReleasePresent(wanted) => self.present(state, &wanted, changes).await,
            Action::HelmReleaseAbsent(unwanted) => self.absent(&unwanted, changes).await,
            _ => fail!("this is no state of Helm's"),
        }
    }

    async fn present(&mut self, state: &State, wanted: &Present, changes: &mut Changes) -> Result<()> {
        let (helm, release) = (self.helm, Release { namespace: &wanted.namespace, name: &wanted.name });
        let mut history = helm.history(&release).await?;
        // While it is there, a pending revision is one that a killed master left.
        let mark = format!("helm/{release}");
        if history.is_pending() {
            if self.store.get(&mark)?.is_none() {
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
            let last = history.deployed().or(history.last()).map_or(1, |it| it.revision);
            self.roll_back(&release, last, None).await?;
            history = helm.history(&release).await?;
        }

        let mut chart = Chart::new(helm, wanted, &state.content)?;
        let description = format!("saltern {}", chart.digest().await?);
        let before = self.objects_of(&release, &history).await?;
        let missing = self.missing(&before).await?;
        if history.runs(&description) && missing.is_empty() {
            return Ok(());
        }

        let mut command =
            [&["upgrade", "--install", "--create-namespace", "--reset-values"][..], &FORCED].concat();
        let options =
            [format!("--description={description}"), format!("--timeout={}s", wanted.timeout.0.as_secs())];
        command.extend(options.iter().map(String::as_str));
        let arguments = chart.arguments().await?;
        let rendered: Rendered = if self.preview {
            command.push("--dry-run=server");
            helm.json(&command, &arguments, QUICK).await?
        } else {
            command.extend(wanted.wait.then_some("--wait"));
            self.store.commit(&[Write::put(&mark, &true)])?;
            // Hooks before, the wait, and hooks after each get the whole timeout.
            match helm.json(&command, &arguments, 3 * wanted.timeout.0 + QUICK).await {
                Ok(rendered) => self.store.commit(&[Write::delete(&mark)]).map(|()| rendered)?,
                Err(error) => fail!("{error}\n{}", self.recover(&release, &history, wanted).await),
            }
        };
        let summary = history.last().map_or("installed".into(), |it| format!("upgraded, from {}", it.chart));
        changes.insert(format!("release {release}"), summary.into());
        changes.extend(differences(&before, &self.read(&rendered.manifest, &release).await?, &missing));
        Ok(())
    }

    async fn absent(&mut self, unwanted: &Absent, changes: &mut Changes) -> Result<()> {
        let release = Release { namespace: &unwanted.namespace, name: &unwanted.name };
        let history = self.helm.history(&release).await?;
        if history.last().is_none() {
            return Ok(());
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
    async fn recover(&mut self, release: &Release<'_>, before: &History, wanted: &Present) -> String {
        let number = |history: &History| history.last().map(|it| it.revision);
        let is_untouched = self.helm.history(release).await.is_ok_and(|now| number(&now) == number(before));
        let Some(former) = before.deployed().filter(|_| !is_untouched) else {
            return match is_untouched {
                true => "Nothing was changed.".into(),
                false => {
                    "No earlier revision works, so its objects stay as they are, for you to look at.".into()
                }
            };
        };
        match self.roll_back(release, former.revision, wanted.wait.then_some(wanted.timeout.0)).await {
            Ok(()) => format!("It was rolled back to revision {}, {}.", former.revision, former.chart),
            Err(error) => format!("Rolling back to revision {} failed too: {error}", former.revision),
        }
    }

    async fn roll_back(
        &mut self,
        release: &Release<'_>,
        revision: u64,
        wait: Option<Duration>,
    ) -> Result<()> {
        let objects = self.read(&self.helm.manifest(release, revision).await?, release).await?;
        let (patience, arguments) =
            (wait.unwrap_or(QUICK), [release.arguments(), vec![revision.to_string()]].concat());
        let timeout = format!("--timeout={}s", patience.as_secs());
        let mut command = [&["rollback", &timeout][..], &FORCED].concat();
        command.extend(wait.map(|_| "--wait"));
        tokio::select! {
            done = self.helm.run(&command, &arguments, 3 * patience + QUICK) => done.map(drop),
            never = keep_replacing_stuck_pods(self.kube, &objects) => never,
        }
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
            let Some(served) = self.discovery.find(self.kube, &object.api_version, &object.kind).await?
            else {
                continue;
            };
            let all = self.kube.discovered(&served.resource, served.namespaced.then_some(&object.namespace));
            if all.get::<serde::de::IgnoredAny>(&object.name).await?.is_none() {
                missing.push(label.clone());
            }
        }
        Ok(missing)
    }
}

/// A StatefulSet never replaces a pod that is not ready, even once its template has been put back.
async fn keep_replacing_stuck_pods(kube: &Kube, objects: &Objects) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for set in objects.values().filter(|it| it.kind == "StatefulSet") {
            // Helm reports what stays wrong.
            let _ = replace_stuck_pods(kube, set).await;
        }
    }
}

async fn replace_stuck_pods(kube: &Kube, Manifest { namespace, name, .. }: &Manifest) -> Result<()> {
    let Some(set) = kube.within::<StatefulSet>(namespace).get::<StatefulSet>(name).await? else {
        return Ok(());
    };
    let status = set.status.unwrap_or_default();
    // Only once the controller has gone back to the revision that the set's other pods have.
    let is_back = status.observed_generation == set.metadata.generation
        && status.update_revision == status.current_revision;
    let Some(wanted) = status.update_revision.filter(|_| is_back) else { return Ok(()) };
    let all = kube.within::<Pod>(namespace);
    for pod in
        all.labelled::<Pod>(&format!("controller-revision-hash,controller-revision-hash!={wanted}")).await?
    {
        let is_its = pod
            .metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| Some(&it.uid) == set.metadata.uid.as_ref());
        if is_its && !pods::is_ready(&pod) {
            all.delete(pod.metadata.name.as_deref().unwrap_or_default(), pod.metadata.uid.clone()).await?;
        }
    }
    Ok(())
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
        let is_kept = old.object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep";
        (label.clone(), if is_kept { "left as it is" } else { "deleted" }.into())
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
