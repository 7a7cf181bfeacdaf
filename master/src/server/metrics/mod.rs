//! The master's figures for Prometheus. They come from its own memory: a scrape asks nobody anything.

mod server;

use std::fmt::Display;

use saltern_api::Condition;
pub use server::serve;

use crate::{
    Master,
    controllers::uploads::Uploads,
    error::Result,
    executor::{BUCKETS, Tally},
    pki, rollback,
    store::decide::Duty,
};

fn write_jobs(tally: &Tally, page: &mut Page) {
    let kinds = tally.counts();
    page.family("jobs_total", "counter", "Jobs that have ended.");
    for (kind, counts) in &kinds {
        page.sample("", &[("kind", kind), ("status", &"done")], counts.done);
        page.sample("", &[("kind", kind), ("status", &"failed")], counts.failed);
    }
    page.family("job_duration_seconds", "histogram", "How long they took.");
    for (kind, counts) in &kinds {
        let all = counts.done + counts.failed;
        for (bound, count) in BUCKETS.iter().zip(counts.within) {
            page.sample("_bucket", &[("kind", kind), ("le", bound)], count);
        }
        page.sample("_bucket", &[("kind", kind), ("le", &"+Inf")], all);
        page.sample("_sum", &[("kind", kind)], counts.seconds);
        page.sample("_count", &[("kind", kind)], all);
    }
    page.family("job_last_success_timestamp_seconds", "gauge", "When a job of this kind last succeeded.");
    for (kind, counts) in &kinds {
        counts.last_success.into_iter().for_each(|at| page.sample("", &[("kind", kind)], at));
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
    if let Some(uploads) = Uploads::read(&master.ledger)? {
        page.family(
            "backup_upload_failed",
            "gauge",
            "1 while the latest scheduled backup cannot be sent to S3.",
        );
        page.sample("", &[], u8::from(uploads.failure.is_some()));
        page.family(
            "backup_upload_last_success_timestamp_seconds",
            "gauge",
            "When this master last sent one.",
        );
        uploads.succeeded_at.into_iter().for_each(|at| page.sample("", &[], at));
    }
    write_jobs(&master.services.jobs.tally, &mut page);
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
    use saltern_api::JobKind;
    use serde_json::json;

    use super::*;

    #[test]
    fn jobs_are_counted_by_kind() {
        let (tally, mut page) = (Tally::default(), Page::default());
        for (kind, status, took_ms) in [
            (JobKind::Highstate, "done", 200),
            (JobKind::Highstate, "failed", 3000),
            (JobKind::Preview, "done", 100),
            (JobKind::Run, "done", 100),
        ] {
            let job = json!({"id": 1, "title": "hush", "user": "", "began_at": 0, "took_ms": took_ms,
                "status": status, "steps": [], "critical_path": []});
            tally.count(kind, &serde_json::from_value(job).unwrap());
        }
        write_jobs(&tally, &mut page);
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
