//! `saltern support`: what the master knows, and what each node says of itself. It starts no job,
//! so that it needs neither a turn nor a store that takes writes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use saltern_api::{Expiries, Finding, Inquiry};
use saltern_model::{NodeName, Redactor};
use saltern_wire::{job::Event, protocol::Order};
use serde::Serialize;
use serde_json::json;

use super::{status, validate};
use crate::{
    Error, Master, audit,
    clients::kube::{Kube, diagnostics},
    error::Result,
    jobs::target::select,
    pki,
};

/// Enough for every command on the node to hang.
const COLLECTING: Duration = Duration::from_secs(360);
const AT_ONCE: usize = 16;

pub async fn collect(master: &Arc<Master>, inquiry: Inquiry) -> Result<impl Stream<Item = Finding> + use<>> {
    let names = select(&master.ledger, &master.services.revisions, &inquiry.target)?;
    let redactor = redactor(master);
    let (own, master) = (of_cluster(master).await, master.clone());
    let nodes = stream::iter(names).map(move |name| of_node(master.clone(), name, inquiry.since_seconds));
    let all = stream::iter(own).chain(nodes.buffered(AT_ONCE).flat_map(stream::iter));
    let mask = move |mut finding: Finding| {
        if let Finding::File { text, .. } = &mut finding {
            redactor.text(text);
        }
        finding
    };
    Ok(all.map(mask).chain(stream::iter([Finding::End])))
}

/// A node masks only its own secrets, and the master's log or an event may quote another's.
fn redactor(master: &Master) -> Redactor {
    let mut secrets = master.ledger.read().config.secrets();
    let names: Vec<_> = master.ledger.read().records.keys().cloned().collect();
    let releases = names.iter().filter_map(|name| master.ledger.release(name).ok().flatten());
    secrets.extend(releases.flat_map(|release| release.plan.private_values()));
    Redactor::new(&secrets)
}

async fn of_cluster(master: &Master) -> Vec<Finding> {
    let config = master.ledger.read().config.resolved();
    let (status, checks) = tokio::join!(status::status(master), validate::look(master));
    let revisions = &master.services.revisions;
    let cluster_plan = async { revisions.cluster_plan(&revisions.on_disk()?).await };
    let connect = || Kube::connect(&master.ledger);
    vec![
        file("cluster", Ok(config)),
        file("status", status),
        file("validate", checks),
        file("certificates", expiries(master)),
        file(
            "audit",
            audit::read(&master.settings.state_dir).map(|all| all[all.len().saturating_sub(2000)..].to_vec()),
        ),
        file("cluster-plan", cluster_plan.await.map(|plan| plan.for_strangers())),
        file("kubernetes/pods", async { diagnostics::system_pods(&connect().await?).await }.await),
        file("kubernetes/nodes", async { diagnostics::nodes(&connect().await?).await }.await),
        file("kubernetes/warnings", async { diagnostics::warnings(&connect().await?).await }.await),
    ]
    .into_iter()
    .chain(jobs(master).await)
    .collect()
}

/// Each with what it changed and what failed. The output of `saltern run` could be anything, and is left out.
async fn jobs(master: &Master) -> Vec<Finding> {
    let summaries = match master.services.jobs.list() {
        Ok(summaries) => summaries,
        Err(error) => return vec![file::<()>("jobs", Err(error))],
    };
    let mut files = Vec::new();
    for summary in summaries {
        let mut results = Vec::new();
        if let Some(mut events) =
            summary.status.is_over().then(|| master.services.jobs.follow(summary.id).ok()).flatten()
        {
            while let Some(event) = events.next().await {
                match event {
                    Event::Report { of, report } => {
                        results.push(Event::Report { of, report: report.for_strangers() })
                    }
                    Event::Note(_) => results.push(event),
                    _ => {}
                }
            }
        }
        files.push(file(&format!("jobs/{}", summary.id), Ok(json!({"job": summary, "results": results}))));
    }
    files
}

async fn of_node(master: Arc<Master>, name: NodeName, since_seconds: u64) -> Vec<Finding> {
    let asked = async {
        let agent = master.agents.get(&name).ok_or_else(|| Error::Unanswered(name.clone()))?;
        agent.ask_within::<BTreeMap<String, String>>(&Order::Support { since_seconds }, COLLECTING).await
    };
    let files = match asked.await {
        Ok(files) => files,
        Err(error) => {
            return vec![Finding::Missing(format!(
                "{error}. `saltern support --local` on {name} collects its part"
            ))];
        }
    };
    // A node chooses nothing outside its own folder.
    let is_plain = |part: &str| {
        !part.starts_with('.')
            && !part.is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let files = files.into_iter().filter(|(path, _)| path.len() < 100 && path.split('/').all(is_plain));
    files.map(|(path, text)| Finding::File { path: format!("nodes/{name}/{path}"), text }).collect()
}

/// That something could not be read is a finding too.
fn file<T: Serialize>(name: &str, content: Result<T>) -> Finding {
    let content = content.map_or_else(|error| json!({"error": error.to_string()}), |content| json!(content));
    Finding::File { path: format!("{name}.json"), text: format!("{content:#}\n") }
}

fn expiries(master: &Master) -> Result<Expiries> {
    pki::expiries::list(&master.ledger.read())
}
