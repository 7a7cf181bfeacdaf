//! A preview that asks no node: each node's plan beside the one that a folder would give it.
//!
//! It is for operators who are not trusted to write states. A preview on a node would run their guards and
//! show its files, and a template can print any secret that it is given, so these are given none.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use saltern_api::{JobKind, Proposal};
use saltern_model::{
    Changes, Digest, NodeName, Outcome, Plan, Report, State, StateResult,
    plan::{Body, Content, RequisiteKind},
};
use saltern_pillar::{
    config::{Config, components},
    place::{Unplaced, place},
};
use saltern_states::to_yaml;
use saltern_wire::job::{CLUSTER, Event};
use serde_json::json;
use similar::TextDiff;

use super::{config, lineage, proposal, services::Services, target};
use crate::{
    Error, blocking,
    error::{Result, fail},
    executor::{Job, Spec, Step},
    revisions::Revision,
};

/// After that, a diff is right but may not be the shortest.
const DIFFING: Duration = Duration::from_millis(200);

/// The proposal must bring its trees, and no bundle.
pub fn start(services: &Arc<Services>, user: &str, proposal: &Proposal) -> Result<Arc<Job>> {
    let config = config::check(services, proposal)?;
    let notes =
        components::check(&proposal.file, &proposal.text, None).map_err(|it| Error::Usage(it.to_string()))?;
    let mut new = proposal::trees(services, Some(proposal))?.without_secrets();
    let changes = proposal::changes(services, user, proposal, &new)?;
    new.config = config;
    services.start(Spec::command(JobKind::Apply, "apply", user, true), |services, job| async move {
        job.note(
            "This login is read-only, so the plans are compared on the master, without secrets. No node is asked, \
             so drift and restarts do not show.",
        );
        notes.iter().for_each(|note| job.note(format!("note: {note}")));
        show_sources(&job, &changes, &services.ledger.read().config, &new.config);
        job.alone("Compare the plans", |step| compare(&services, step, &new)).await;
        Ok(())
    })
}

/// A change counts even if no node has a part in it, as with the schedule of backups.
pub fn show_sources(job: &Job, files: &BTreeSet<String>, old: &Config, new: &Config) {
    if files.is_empty() {
        return;
    }
    let mut changes = Changes::from_iter([("files".into(), lineage::describe(files).into())]);
    let settings = diff(&to_yaml(&old.resolved()), &to_yaml(&new.resolved()));
    changes.extend((!settings.is_empty()).then(|| ("settings".into(), settings.into())));
    let state = State::implied("saltern", "revision", "The revision");
    let results = vec![StateResult::of(&state, Outcome::Pending, changes, String::new(), Duration::ZERO)];
    job.emit(Event::Report { of: CLUSTER.into(), report: Report { results } });
}

async fn compare(services: &Services, step: Step, new: &Revision) -> Result<()> {
    let Services { ledger, revisions, .. } = services;
    let names: Vec<_> = target::staying(&ledger.read()).cloned().collect();
    let (mut loaded, mut failed) = (BTreeMap::new(), 0);
    let mut show = |of: &str, plans: Result<(Plan, Plan)>| {
        let report =
            plans.map(|(old, new)| differences(&old.masked(), &new.masked())).unwrap_or_else(|error| {
                failed += 1;
                let state = State::implied("saltern", "render", "The plan can be rendered");
                let result = StateResult::of(
                    &state,
                    Outcome::Failed,
                    Changes::new(),
                    error.to_string(),
                    Duration::ZERO,
                );
                Report { results: vec![result] }
            });
        step.job.emit(Event::Report { of: of.into(), report });
    };
    for name in &names {
        let id = revisions.of(name)?;
        let old = match loaded.remove(&(id.config, id.trees)) {
            Some(old) => old,
            None => revisions.load(id)?.without_secrets(),
        };
        match step.unless_cancelled(plans(services, name, &old, new)).await {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            plans => show(name.as_str(), plans),
        }
        loaded.insert((id.config, id.trees), old);
    }
    let old = revisions.load(revisions.proved()?)?.without_secrets();
    show(
        CLUSTER,
        async { Ok((revisions.cluster_plan(&old).await?, revisions.cluster_plan(new).await?)) }.await,
    );
    if failed > 0 {
        fail!("{failed} of the plans cannot be rendered");
    }
    Ok(())
}

async fn plans(services: &Services, name: &NodeName, old: &Revision, new: &Revision) -> Result<(Plan, Plan)> {
    let (entry, facts) = {
        let state = services.ledger.read();
        let (entry, record) = state.node(name)?;
        match place(&new.config, &state.inventory, name, &entry.granted, &record.facts) {
            Ok(placed) => (placed, record.facts.clone()),
            Err(Unplaced::NotYet(_)) => (entry.clone(), record.facts.clone()),
            Err(Unplaced::Refused(reason)) => fail!("{reason}"),
        }
    };
    let (old, new) =
        (services.revisions.current(old, name)?, services.revisions.supposing(new, name, &entry, &facts)?);
    blocking(move || Ok((old.plan()?, new.plan()?))).await
}

/// A result for each state of either plan, which is pending if the state differs.
fn differences(old: &Plan, new: &Plan) -> Report {
    let mut former: BTreeMap<_, _> = old.states.iter().map(|state| (state.key(), state)).collect();
    let result = |state: &State, what: &str, before: String, after: String| {
        let changes =
            Changes::from_iter((before != after).then(|| (what.into(), diff(&before, &after).into())));
        let outcome = if changes.is_empty() { Outcome::Done } else { Outcome::Pending };
        StateResult::of(state, outcome, changes, String::new(), Duration::ZERO)
    };
    let compare = |state: &State| match former.remove(&state.key()) {
        Some(was) => result(state, "diff", text(old, was), text(new, state)),
        None => result(state, "new in the plan", String::new(), text(new, state)),
    };
    let mut results: Vec<_> = new.states.iter().map(compare).collect();
    results.extend(
        former.into_values().map(|was| result(was, "no longer in the plan", text(old, was), String::new())),
    );
    Report { results }
}

/// All that the state says, but for its place in the order.
fn text(plan: &Plan, state: &State) -> String {
    let requisites = state.requisites.iter().filter(|it| it.kind != RequisiteKind::After);
    let requisites: Vec<_> = requisites.map(|it| json!([it.kind, plan.states[it.target].id])).collect();
    let mut fields = state.args.clone();
    let guards = json!(state.guards).as_object().cloned().unwrap_or_default();
    let more = [
        ("requisites", json!(requisites)),
        ("retry", json!(state.retry)),
        ("failhard", json!(state.failhard)),
    ];
    let more = guards.into_iter().chain(more.map(|(name, value)| (name.to_owned(), value)));
    fields.extend(more.filter(|(_, value)| ![json!([]), json!(null), json!(false)].contains(value)));
    let body = |Body(bytes): &Body| match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => format!("({} bytes, {})\n", bytes.len(), Digest::of(bytes).short()),
    };
    let content = match &state.content {
        Content::None => String::new(),
        Content::File(file) => format!("contents:\n{}", body(file)),
        Content::Tree(files) => {
            files.iter().map(|(path, file)| format!("{path}:\n{}\n", body(file))).collect()
        }
        Content::Missing(reason) => format!("will fail: {reason}\n"),
    };
    let fields =
        if fields.is_empty() { String::new() } else { format!("{}\n", to_yaml(&fields.into()).trim_end()) };
    format!("{}.{}\n{fields}{content}", state.module, state.function)
}

fn diff(old: &str, new: &str) -> String {
    let diff = TextDiff::configure().timeout(DIFFING).diff_lines(old, new);
    diff.unified_diff().missing_newline_hint(false).to_string()
}
