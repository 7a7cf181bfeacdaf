//! The master's figures for Prometheus. They come from its own memory: a scrape asks nobody anything.

mod server;

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use saltern_api::{Condition, Summary};
use saltern_wire::job::Status;
pub use server::serve;

use crate::{Master, error::Result, lock, pki, rollback, store::decide::Duty};

/// In seconds: from an empty highstate to the upgrade of a large cluster.
const BUCKETS: [f64; 8] = [0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0];

/// The jobs that have ended since the master started, by kind.
pub struct Tally(Mutex<BTreeMap<String, Counts>>);

/// The usual kinds start at zero, or `increase` would miss their first failure.
impl Default for Tally {
    fn default() -> Self {
        let kinds = ["apply", "backup", "highstate", "join", "renew", "upgrade"];
        Self(Mutex::new(kinds.map(|kind| (kind.into(), Counts::default())).into()))
    }
}

#[derive(Default)]
struct Counts {
    done: u64,
    failed: u64,
    seconds: f64,
    within: [u64; BUCKETS.len()],
    last_success: Option<i64>,
}

impl Tally {
    pub fn count(&self, job: &Summary) {
        let mut kinds = lock(&self.0);
        let counts = kinds.entry(kind(&job.title).into()).or_default();
        let seconds = std::time::Duration::from_millis(job.took_ms).as_secs_f64();
        if job.status == Status::Done {
            (counts.done, counts.last_success) = (counts.done + 1, Some(saltern_wire::now()));
        } else {
            counts.failed += 1;
        }
        counts.seconds += seconds;
        counts
            .within
            .iter_mut()
            .zip(BUCKETS)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    }

    fn write(&self, page: &mut Page) {
        let kinds = lock(&self.0);
        page.family("jobs_total", "counter", "Jobs that have ended.");
        for (kind, counts) in &*kinds {
            page.sample("", &[("kind", kind), ("status", &"done")], counts.done);
            page.sample("", &[("kind", kind), ("status", &"failed")], counts.failed);
        }
        page.family("job_duration_seconds", "histogram", "How long they took.");
        for (kind, counts) in &*kinds {
            let all = counts.done + counts.failed;
            for (bound, count) in BUCKETS.iter().zip(counts.within) {
                page.sample("_bucket", &[("kind", kind), ("le", bound)], count);
            }
            page.sample("_bucket", &[("kind", kind), ("le", &"+Inf")], all);
            page.sample("_sum", &[("kind", kind)], counts.seconds);
            page.sample("_count", &[("kind", kind)], all);
        }
        page.family("job_last_success_timestamp_seconds", "gauge", "When a job of this kind last succeeded.");
        for (kind, counts) in &*kinds {
            counts.last_success.into_iter().for_each(|at| page.sample("", &[("kind", kind)], at));
        }
    }
}

/// A title's first word is saltern's own, so there are few kinds, and none holds an operator's text.
fn kind(title: &str) -> &str {
    match title.split(' ').next().unwrap_or_default() {
        "run" => "run",
        _ if title.ends_with(" --test") => "preview",
        "scheduled" => "backup",
        word => word,
    }
}

fn render(master: &Master) -> Result<String> {
    let mut page = Page::default();
    page.family("build_info", "gauge", "The master's release.");
    page.sample("", &[("version", &env!("CARGO_PKG_VERSION"))], 1);
    page.family("store_writable", "gauge", "0 while several masters are without etcd.");
    page.sample("", &[], u8::from(master.store.duty() != Duty::ReadOnly));
    page.family("store_rolled_back", "gauge", "1 while the store seems to have gone back in time.");
    page.sample("", &[], u8::from(rollback::evidence(&master.ledger)?.is_some()));

    let nodes: Vec<_> =
        master.ledger.read().records.iter().map(|(name, it)| (name.clone(), it.condition.clone())).collect();
    page.family("node_connected", "gauge", "Whether the node's agent is connected.");
    for (name, _) in &nodes {
        page.sample("", &[("node", name)], u8::from(master.agents.get(name).is_some()));
    }
    page.family("node_drifted", "gauge", "Whether the node differed from its plan when it last looked.");
    for (name, condition) in &nodes {
        page.sample("", &[("node", name)], u8::from(matches!(condition, Condition::Drifted(_))));
    }
    page.family("node_failed", "gauge", "Whether the node's last run failed.");
    for (name, condition) in &nodes {
        page.sample("", &[("node", name)], u8::from(matches!(condition, Condition::Failed(_))));
    }
    page.family(
        "certificate_expiry_timestamp_seconds",
        "gauge",
        "When a certificate expires. A CA has no node.",
    );
    let expiries = pki::expiries::list(&master.ledger.read())?;
    for certificate in expiries.certificates {
        let node = certificate.node.map(|node| node.to_string()).unwrap_or_default();
        page.sample("", &[("node", &node), ("name", &certificate.name)], certificate.not_after);
    }
    master.jobs.tally.write(&mut page);
    Ok(page.text)
}

/// Prometheus' text format. Label values are names and numbers, which need no escaping.
#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        self.text += &format!("# HELP saltern_{name} {help}\n# TYPE saltern_{name} {kind}\n");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("saltern_{}{suffix}{labels} {value}\n", self.family);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn jobs_are_counted_by_kind_and_none_of_an_operators_text_is_a_label() {
        let (tally, mut page) = (Tally::default(), Page::default());
        for (title, status, took_ms) in [
            ("highstate *", "done", 200),
            ("highstate w1", "failed", 3000),
            ("highstate * --test", "done", 100),
            ("run * echo \"hush\" --test", "done", 100),
        ] {
            let job = json!({"id": 1, "title": title, "user": "", "began_at": 0, "took_ms": took_ms,
                "status": status, "steps": [], "critical_path": []});
            tally.count(&serde_json::from_value(job).unwrap());
        }
        tally.write(&mut page);
        for line in [
            r#"saltern_jobs_total{kind="highstate",status="failed"} 1"#,
            r#"saltern_jobs_total{kind="preview",status="done"} 1"#,
            r#"saltern_jobs_total{kind="run",status="done"} 1"#,
            r#"saltern_job_duration_seconds_bucket{kind="highstate",le="1"} 1"#,
            r#"saltern_job_duration_seconds_bucket{kind="highstate",le="5"} 2"#,
            r#"saltern_job_duration_seconds_sum{kind="highstate"} 3.2"#,
        ] {
            assert!(page.text.lines().any(|held| held == line), "{line}\n{}", page.text);
        }
        assert!(!page.text.contains("hush"));
    }
}
