//! A Lease that exists only while one control-plane node does some work, so that an idle cluster writes nothing.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use crate::{
    api::{Api, Kind, Metadata, Object, object},
    error::{Context, Result},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "saltern-addons";
/// Counted from when the Lease was asked for. The others wait twice as long from when they saw it.
const TERM: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Lease {
    metadata: Metadata,
}
object!(Lease, Kind { api_version: "coordination.k8s.io/v1", name: "Lease", plural: "leases" });

/// Work that outlasts the term is cut short, and fails.
pub async fn exclusively(api: &Api, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut seen: Option<(String, Instant)> = None;
    loop {
        let ends = tokio::time::Instant::now() + TERM;
        let lease = json!({"metadata": {"namespace": NAMESPACE, "name": NAME}});
        if let Some(held) = api.create(Lease::KIND, lease).await? {
            let done = tokio::time::timeout_at(ends, work).await.context("finish in time").flatten();
            return done.and(api.delete(Lease::KIND, &held).await);
        }
        let other = match api.get::<Lease>(NAMESPACE, NAME).await {
            Err(error) if error.has_status(404) => continue,
            other => other?.metadata,
        };
        match &seen {
            Some((uid, since)) if *uid == other.uid && since.elapsed() > 2 * TERM => {
                api.delete(Lease::KIND, &other).await?;
            }
            Some((uid, _)) if *uid == other.uid => tokio::time::sleep(Duration::from_millis(200)).await,
            _ => seen = Some((other.uid, Instant::now())),
        }
    }
}
