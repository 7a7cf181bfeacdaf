//! The cluster-wide plan: server-side apply of its objects, and pruning of those it no longer has.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use saltern_model::{
    Changes, Outcome, Plan, Redactor, Report, State, StateResult, action::cluster::KubernetesApplied,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kube, items};
use crate::{
    Error,
    error::{Context, Result, fail},
    store::{Store, Write},
};

const OWNED: &str = "objects";
/// Present once the whole plan, the operator's part included, has been applied.
const COMPLETED: &str = "objects-completed";
/// How long a kind, a namespace or a service range that has only just been made may take to work.
const SETTLING: Duration = Duration::from_secs(10);
/// Deleting these would delete data, so they are left behind.
const HOLD_DATA: [&str; 4] =
    ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "CustomResourceDefinition"];

/// The objects that saltern has applied, by an identity that is the same in every version of their API.
type Owned = BTreeMap<String, Object>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Object {
    kind: String,
    label: String,
    path: String,
    /// The id of the state that applied it.
    state: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Preview,
    /// With pruning.
    Everything,
    /// Leaves the operator's objects as the last highstate left them.
    BuiltIn,
}

pub fn ever_applied(store: &dyn Store) -> Result<bool> {
    Ok(store.get(COMPLETED)?.is_some())
}

pub async fn apply(
    kube: &Kube,
    store: &(dyn Store + 'static),
    plan: &Plan,
    extent: Extent,
) -> Result<Report> {
    let owned = store.read(OWNED)?.unwrap_or_default();
    let preview = extent == Extent::Preview;
    let mut run = Run { kube, store, preview, owned, wanted: BTreeMap::new(), discovered: BTreeMap::new() };
    let mut report = Report::default();
    let mut failed = vec![false; plan.states.len()];
    for (index, state) in plan.states.iter().enumerate() {
        if extent == Extent::BuiltIn && !state.origin.builtin {
            continue;
        }
        let began = Instant::now();
        let mut changes = Changes::new();
        let blocker = state.requisites.iter().find(|requisite| {
            requisite.kind != saltern_model::plan::RequisiteKind::After && failed[requisite.target]
        });
        let (outcome, comment) = match blocker {
            Some(blocker) => (Outcome::Blocked, format!("{} failed", plan.states[blocker.target].id)),
            None => {
                let result = run_state(&mut run, state, &mut changes).await;
                run.judge(result, &changes)
            }
        };
        failed[index] = outcome.is_failure();
        report.results.push(StateResult::of(state, outcome, changes, comment, began.elapsed()));
    }
    if extent != Extent::BuiltIn && report.succeeded() {
        report.results.extend(run.prune(&plan.excluded).await);
        if !preview && !ever_applied(store)? {
            store.commit(&[Write::put(COMPLETED, &true)])?;
        }
    }
    let redactor = Redactor::new(&plan.secrets);
    for result in &mut report.results {
        redactor.map(&mut result.changes);
        [&mut result.comment, &mut result.id, &mut result.name, &mut result.key]
            .into_iter()
            .for_each(|text| redactor.text(text));
    }
    Ok(report)
}

struct Run<'a> {
    kube: &'a Kube,
    store: &'a dyn Store,
    preview: bool,
    owned: Owned,
    /// The state that wants each object.
    wanted: BTreeMap<String, String>,
    /// Each API version's resources.
    discovered: BTreeMap<String, Value>,
}

async fn run_state(run: &mut Run<'_>, state: &State, changes: &mut Changes) -> Result<()> {
    if let saltern_model::plan::Content::Missing(reason) = &state.content {
        fail!("{reason}");
    }
    let mut args = state.args.clone();
    args.insert("name".into(), state.name.clone().into());
    let args: KubernetesApplied =
        serde_json::from_value(args.into()).context("read the state's arguments")?;
    for object in &args.objects {
        let began = Instant::now();
        let change = loop {
            match run.object(state, object.clone(), args.namespace.as_deref()).await {
                Err(Error::Api { status: 404 | 500..=504, .. }) if began.elapsed() < SETTLING => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                other => break other?,
            }
        };
        changes.extend(change);
    }
    Ok(())
}

impl Run<'_> {
    async fn object(
        &mut self,
        state: &State,
        mut object: Value,
        namespace: Option<&str>,
    ) -> Result<Option<(String, Value)>> {
        let field = |pointer| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let (Some(version), Some(kind), Some(name)) =
            (field("/apiVersion"), field("/kind"), field("/metadata/name"))
        else {
            fail!("an object lacks apiVersion, kind or metadata.name");
        };
        let namespace =
            field("/metadata/namespace").unwrap_or_else(|| namespace.unwrap_or("default").to_owned());
        if [&version.replacen('/', "", 1), &name, &namespace]
            .iter()
            .any(|part| part.contains(['/', '?', '#', '%']))
        {
            fail!("{kind} {name:?} has a name, namespace or apiVersion that Kubernetes does not allow");
        }
        let root = if version.contains('/') { format!("/apis/{version}") } else { format!("/api/{version}") };
        let Some(resource) = self.resource(&root, &kind).await? else {
            if self.preview {
                return Ok(Some((format!("{kind} {name}"), "created, once the API has this kind".into())));
            }
            return Err(Error::Api { status: 404, message: format!("there is no kind {kind} in {version}") });
        };
        let plural = resource["name"].as_str().unwrap_or_default();
        let (label, path) = if resource["namespaced"] == true {
            object["metadata"]["namespace"] = namespace.clone().into();
            (format!("{kind} {namespace}/{name}"), format!("{root}/namespaces/{namespace}/{plural}/{name}"))
        } else {
            (format!("{kind} {name}"), format!("{root}/{plural}/{name}"))
        };
        let id = format!("{} {label}", version.split_once('/').map_or("core", |(group, _)| group));
        let owner = format!("{} ({})", state.id, state.origin);
        if let Some(other) = self.wanted.insert(id.clone(), owner.clone()).filter(|other| *other != owner) {
            fail!("{label} is managed by both {other} and {owner}: keep one, or exclude the other");
        }
        self.own(
            id,
            Object { kind: kind.clone(), label: label.clone(), path: path.clone(), state: state.id.clone() },
        )?;

        let before = self.kube.get(&path).await?;
        let after = match self.kube.apply(&path, &object, self.preview).await {
            // Its namespace may be one that the same plan makes.
            Err(Error::Api { status: 404, .. }) if self.preview => Value::Null,
            other => other?,
        };
        let Some(before) = before else { return Ok(Some((label, "created".into()))) };
        let mut lines = Vec::new();
        compare("", &before, &after, kind == "Secret", &mut lines);
        Ok((!lines.is_empty()).then(|| (label, lines.join("\n").into())))
    }

    async fn resource(&mut self, root: &str, kind: &str) -> Result<Option<Value>> {
        let find = |list: &Value| {
            let is_it = |resource: &&Value| {
                resource["kind"] == kind && !resource["name"].as_str().unwrap_or("/").contains('/')
            };
            items(&list["resources"]).iter().find(is_it).cloned()
        };
        if let Some(resource) = self.discovered.get(root).and_then(find) {
            return Ok(Some(resource));
        }
        let list = self.kube.get(root).await?.unwrap_or_default();
        let resource = find(&list);
        self.discovered.insert(root.into(), list);
        Ok(resource)
    }

    /// Ownership is recorded before the object is made, so that no crash leaves one unaccounted for.
    fn own(&mut self, id: String, object: Object) -> Result<()> {
        if self.preview || self.owned.get(&id) == Some(&object) {
            return Ok(());
        }
        self.owned.insert(id, object);
        self.store.commit(&[Write::put(OWNED, &self.owned)])
    }

    async fn prune(&mut self, excluded: &[State]) -> Option<StateResult> {
        let began = Instant::now();
        let mut changes = Changes::new();
        let unwanted: Vec<_> =
            self.owned.clone().into_iter().filter(|(id, _)| !self.wanted.contains_key(id)).collect();
        if unwanted.is_empty() {
            return None;
        }
        let result = async {
            for (id, object) in unwanted {
                let is_excluded = excluded.iter().any(|state| state.id == object.state);
                let keep = is_excluded || HOLD_DATA.contains(&object.kind.as_str());
                if !self.preview {
                    if !keep {
                        self.kube.delete(&object.path).await?;
                    }
                    self.owned.remove(&id);
                    self.store.commit(&[Write::put(OWNED, &self.owned)])?;
                }
                let fate = if keep { "no longer managed, and left as it is" } else { "deleted" };
                changes.insert(object.label, json!(fate));
            }
            Ok(())
        };
        let result = result.await;
        let (outcome, comment) = self.judge(result, &changes);
        let state = State::implied("kubernetes", "absent", "Objects that are no longer wanted are gone");
        Some(StateResult::of(&state, outcome, changes, comment, began.elapsed()))
    }

    fn judge(&self, result: Result<()>, changes: &Changes) -> (Outcome, String) {
        match result {
            Err(error) => (Outcome::Failed, error.to_string()),
            Ok(()) if self.preview && !changes.is_empty() => (Outcome::Pending, String::new()),
            Ok(()) => (Outcome::Done, String::new()),
        }
    }
}

/// Lists the fields that differ, leaving out those that the API server keeps for itself.
fn compare(path: &str, before: &Value, after: &Value, secret: bool, lines: &mut Vec<String>) {
    const ITS_OWN: [&str; 5] = [
        ".status",
        ".metadata.managedFields",
        ".metadata.resourceVersion",
        ".metadata.generation",
        ".metadata.annotations.deployment.kubernetes.io/revision",
    ];
    if before == after || ITS_OWN.contains(&path) {
        return;
    }
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                compare(&format!("{path}.{key}"), &before[key], &after[key], secret, lines);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&format!("{path}[{index}]"), old, new, secret, lines);
            }
        }
        _ if secret => lines.push(format!(" {path} changes")),
        _ => lines.extend([format!("-{path}: {before}"), format!("+{path}: {after}")]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_the_field_and_never_a_secrets_value() {
        let object =
            |version, value| json!({"metadata": {"resourceVersion": version}, "data": {"key": value}});
        let differences = |secret| {
            let mut lines = Vec::new();
            compare("", &object("1", "old"), &object("2", "new"), secret, &mut lines);
            lines
        };
        assert_eq!(differences(false), ["-.data.key: \"old\"", "+.data.key: \"new\""]);
        assert_eq!(differences(true), [" .data.key changes"]);
    }
}
