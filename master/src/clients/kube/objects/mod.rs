//! The cluster-wide plan: server-side apply of its objects, and pruning of those it no longer has.

mod caller;
mod diff;
mod discovery;
mod manifest;
mod ports;
mod prune;
mod record;
mod releases;
mod statefulsets;
#[cfg(test)]
mod tests;
mod unchanged;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use saltern_model::{Changes, Outcome, Plan, Redactor, Report, State, StateResult, plan::RequisiteKind};
use serde_json::Value;

pub use self::caller::Caller;
use self::{
    discovery::Discovery,
    manifest::Manifest,
    prune::{Pruned, Unwanted},
    record::{Applied, Origin, Record},
    releases::Releases,
};
use super::Kube;
use crate::{
    clients::helm::Helm,
    error::{Error, Result, fail},
    store::{Store, Write},
};

/// Present once the whole plan, the operator's part included, has been applied.
const COMPLETED: &str = "objects-completed";
/// How long a kind, a namespace or a service range that has only just been made may take to work.
const SETTLING: Duration = Duration::from_secs(10);
/// An API server takes up a change of admission within a second, and does not say when it has.
const ADMISSION_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Preview,
    /// With pruning.
    Everything,
    /// For a cluster that has had no time to get images or workers.
    WithoutReleases,
    /// Leaves the operator's objects as the last highstate left them.
    BuiltIn,
    /// Only what shuts removed machines out. A new release's other objects wait for a rollout and its preview.
    Removals,
}

impl Extent {
    fn includes(self, state: &State) -> bool {
        match self {
            Self::Preview | Self::Everything => true,
            Self::WithoutReleases => state.module != "helm",
            Self::BuiltIn => state.origin.builtin,
            Self::Removals => state.origin.builtin && state.origin.sls == "saltern.objects.removed",
        }
    }
}

pub fn ever_applied(store: &dyn Store) -> Result<bool> {
    Ok(store.get(COMPLETED)?.is_some())
}

/// `id` is the group, the kind and the name, as in `apps Deployment kube-system/coredns`.
pub fn has_applied(store: &(dyn Store + 'static), id: &str) -> Result<bool> {
    Ok(Record::load(store)?.objects.contains_key(id))
}

pub async fn apply(
    kube: &Kube,
    caller: &dyn Caller,
    store: &(dyn Store + 'static),
    plan: &Plan,
    extent: Extent,
) -> Result<Report> {
    let mut run = Run {
        kube,
        caller,
        helm: None,
        store,
        preview: extent == Extent::Preview,
        record: Record::load(store)?,
        discovery: Discovery::default(),
        owners: BTreeMap::new(),
        applied_uids: BTreeSet::new(),
        results: BTreeMap::new(),
    };
    run.apply_states(plan, extent).await;
    let pruning = match manifest::declared(plan) {
        Some(declared) if matches!(extent, Extent::Preview | Extent::Everything) => {
            run.prune_all(plan, &declared).await
        }
        _ => None,
    };
    if !run.preview {
        run.record.save()?;
    }
    if matches!(extent, Extent::Everything | Extent::WithoutReleases)
        && !run.has_failed()
        && !ever_applied(store)?
    {
        store.commit(&[Write::put(COMPLETED, &true)])?;
    }
    let mut report = Report { results: run.results.into_values().chain(pruning).collect() };
    let redactor = Redactor::new(&plan.secrets);
    for result in &mut report.results {
        for change in result.changes.values_mut() {
            if let Value::String(diff) = change {
                diff::mask_former_secrets(diff, &redactor);
            }
        }
        redactor.map(&mut result.changes);
        [&mut result.comment, &mut result.id, &mut result.name, &mut result.key]
            .into_iter()
            .for_each(|text| redactor.text(text));
    }
    Ok(report)
}

struct Run<'a> {
    kube: &'a Kube,
    caller: &'a dyn Caller,
    helm: Option<Helm>,
    store: &'a (dyn Store + 'static),
    preview: bool,
    /// A preview changes it too, and never saves it.
    record: Record<'a>,
    discovery: Discovery,
    /// The state that wants each object.
    owners: BTreeMap<String, String>,
    applied_uids: BTreeSet<String>,
    /// By the state's index in the plan.
    results: BTreeMap<usize, StateResult>,
}

impl Run<'_> {
    fn has_failed(&self) -> bool {
        self.results.values().any(|result| result.outcome.is_failure())
    }

    /// Applies the states that have not succeeded yet.
    async fn apply_states(&mut self, plan: &Plan, extent: Extent) {
        for (index, state) in plan.states.iter().enumerate() {
            let failed = |index| self.results.get(&index).map(|result| result.outcome.is_failure());
            if failed(index) == Some(false) || !extent.includes(state) {
                continue;
            }
            let blocker = state.requisites.iter().find(|requisite| {
                requisite.kind != RequisiteKind::After && failed(requisite.target) == Some(true)
            });
            let began = Instant::now();
            let mut changes = self.results.remove(&index).map(|earlier| earlier.changes).unwrap_or_default();
            let (outcome, comment) = match blocker {
                Some(blocker) => (Outcome::Blocked, format!("{} failed", plan.states[blocker.target].id)),
                None => match self.apply_state(state, &mut changes).await {
                    Ok(()) => (self.success(&changes), String::new()),
                    Err(error) => (Outcome::Failed, error.to_string()),
                },
            };
            self.results.insert(index, StateResult::of(state, outcome, changes, comment, began.elapsed()));
        }
    }

    /// While a state fails, its object may be the replacement of one that is no longer wanted, so those
    /// stay. Only unwanted webhooks and admission policies go, as they may be what makes it fail.
    async fn prune_all(&mut self, plan: &Plan, declared: &BTreeSet<String>) -> Option<StateResult> {
        let (began, mut pruned) = (Instant::now(), Pruned::default());
        let (blockers, rest): (Vec<_>, Vec<_>) =
            self.unwanted(plan, declared).into_iter().partition(Unwanted::may_block_others);
        self.prune(&blockers, &mut pruned).await;
        if !pruned.changes.is_empty() && self.preview {
            for result in self.results.values_mut().filter(|result| result.outcome.is_failure()) {
                result.outcome = Outcome::Pending;
                result.comment =
                    format!("Not known until the unwanted admission rules are gone. Now: {}", result.comment);
            }
        } else if !pruned.changes.is_empty() {
            tokio::time::sleep(ADMISSION_DELAY).await;
            self.apply_states(plan, Extent::Everything).await;
        }
        if !self.has_failed() {
            self.prune(&rest, &mut pruned).await;
        }
        let Pruned { changes, errors } = pruned;
        if changes.is_empty() && errors.is_empty() {
            return None;
        }
        let outcome = if errors.is_empty() { self.success(&changes) } else { Outcome::Failed };
        let state = State::implied("kubernetes", "absent", "Objects that are no longer wanted are gone");
        Some(StateResult::of(&state, outcome, changes, errors.join("\n"), began.elapsed()))
    }

    async fn apply_state(&mut self, state: &State, changes: &mut Changes) -> Result<()> {
        if state.module == "helm" {
            return self.apply_release(state, changes).await;
        }
        for manifest in manifest::of_state(state)? {
            let began = Instant::now();
            let change = loop {
                match self.apply_object(state, &manifest).await {
                    Err(Error::Api { status: 404 | 429 | 500..=504, .. }) if began.elapsed() < SETTLING => {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    other => break other?,
                }
            };
            changes.extend(change);
        }
        Ok(())
    }

    /// Helm may wait for minutes, and joins and removals must be able to apply their objects meanwhile.
    async fn apply_release(&mut self, state: &State, changes: &mut Changes) -> Result<()> {
        let Self { kube, caller, store, preview, .. } = *self;
        let helm = match self.helm.take() {
            Some(helm) => self.helm.insert(helm),
            None => self.helm.insert(caller.helm().await?),
        };
        let mut releases = Releases { helm, kube, caller, store, discovery: &mut self.discovery, preview };
        if preview {
            return releases.apply(state, changes).await;
        }
        self.record.save()?;
        caller.unlock();
        let applied = releases.apply(state, changes).await;
        caller.lock().await?;
        self.record = Record::load(store)?;
        applied
    }

    async fn apply_object(&mut self, state: &State, manifest: &Manifest) -> Result<Option<(String, Value)>> {
        let Manifest { api_version, kind, name, namespace, .. } = manifest;
        let Some(served) = self.discovery.find(self.kube, api_version, kind).await? else {
            if self.preview {
                return Ok(Some((manifest.label(false), "created, once the API has this kind".into())));
            }
            return Err(Error::Api {
                status: 404,
                message: format!("there is no kind {kind} in {api_version}"),
            });
        };
        let (id, label) = (manifest.id(served.namespaced), manifest.label(served.namespaced));
        let owner = format!("{} ({})", state.id, state.origin);
        let first = self.owners.entry(id.clone()).or_insert_with(|| owner.clone());
        if *first != owner {
            fail!("{label} is managed by both {first} and {owner}: keep one, or exclude the other");
        }
        let mut object = manifest.object.clone();
        if served.namespaced {
            object["metadata"]["namespace"] = namespace.as_str().into();
        }
        let objects = self.kube.discovered(&served.resource, served.namespaced.then_some(namespace));
        let before: Option<Value> = objects.get(name).await?;

        let origin = match (self.record.objects.get(&id).map(|applied| applied.origin.clone()), &before) {
            (_, None) => Origin::Unknown,
            // Built-in objects are applied before anyone else can reach the cluster, or have saltern's names.
            (Some(Origin::Unknown), Some(live)) if state.origin.builtin => Origin::Created(record::uid(live)),
            (recorded, Some(live)) => recorded.unwrap_or_default().of(live),
        };
        let (path, state_id) = (objects.path(name), state.id.clone());
        let mut applied = Applied { kind: kind.clone(), label: label.clone(), path, state: state_id, origin };
        self.record.objects.insert(id.clone(), applied.clone());
        // On record before it is written, so that no crash leaves an object unaccounted for.
        if !self.preview {
            self.record.save()?;
        }

        if let Some(live) =
            before.as_ref().filter(|_| kind == "Service" && state.origin.builtin && !self.preview)
        {
            ports::await_pods(self.kube, live, &object).await?;
        }
        if let Some(live) = before.as_ref().filter(|live| unchanged::holds(&id, &object, live)) {
            self.applied_uids.insert(record::uid(live));
            return Ok(None);
        }
        let after = match objects.apply(name, &object, self.preview).await {
            // Its namespace may be one that the same plan makes.
            Err(Error::Api { status: 404, .. }) if self.preview => Value::Null,
            other => other?,
        };
        // What admission makes of an operator's object may change while the object does not.
        if state.origin.builtin && !self.preview {
            unchanged::note(&id, &object, &after);
        }
        self.applied_uids.insert(record::uid(&after));
        let Some(before) = before else {
            applied.origin = Origin::of_new(&after);
            self.record.objects.insert(id, applied);
            return Ok(Some((label, "created".into())));
        };
        let mut lines = Vec::new();
        diff::compare("", &before, &after, kind == "Secret", &mut lines);
        Ok((!lines.is_empty()).then(|| (label, lines.join("\n").into())))
    }

    fn success(&self, changes: &Changes) -> Outcome {
        if self.preview && !changes.is_empty() { Outcome::Pending } else { Outcome::Done }
    }
}
