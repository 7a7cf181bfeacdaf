//! The master's client of the Kubernetes API. The API is only ever an output of the inventory.

mod collection;
pub mod diagnostics;
pub mod drain;
mod exec;
pub mod kubeadm;
#[cfg(test)]
mod mock;
pub mod nodes;
pub mod objects;
pub mod pods;
pub mod registration;
pub mod renumber;
pub mod secrets;
mod servers;
pub mod test_pods;
pub mod workloads;

use std::time::{Duration, Instant};

use kube::{Client, core::ObjectMeta};
use saltern_wire::https::cause;
use serde::de::DeserializeOwned;
pub use servers::Servers;
use tracing::{Dispatch, instrument::WithSubscriber};

use crate::{
    error::{Error, Result, fail},
    ledger::Ledger,
};

const TIMEOUT: Duration = Duration::from_secs(15);
/// Enough for an API server that has just been restarted.
pub const API_PATIENCE: Duration = Duration::from_secs(20);
/// The name under which the API records the fields that saltern sets.
const FIELD_MANAGER: &str = "saltern";

type Request = hyper::Request<Vec<u8>>;

/// One API server that was ready a moment ago.
pub struct Kube {
    client: Client,
    timeout: Duration,
    /// Until then, a request that times out is sent again for as long as the server says that it is ready.
    repeats_until: Instant,
}

impl Kube {
    /// Takes the first API server that proves to be ready.
    pub async fn connect(ledger: &Ledger) -> Result<Self> {
        let servers = Servers::new(&ledger.read())?;
        servers.connect().await
    }

    fn new(client: Client) -> Self {
        Self { client, timeout: TIMEOUT, repeats_until: Instant::now() }
    }

    /// Repeats requests that time out, for this long. An API server dials etcd for each kind of object
    /// apart, so after an outage it may be ready and not yet serve them all.
    pub fn repeating_for(self, patience: Duration) -> Self {
        Self { repeats_until: Instant::now() + patience, ..self }
    }

    async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let text = loop {
            let may_repeat = Instant::now() < self.repeats_until;
            match exchange(&self.client, request.clone(), self.timeout).await {
                Some(answer) => break answer.map_err(explain)?,
                None if may_repeat && servers::readiness(&self.client).await.is_ok() => {}
                None => fail!("the API did not answer: {TIMED_OUT}"),
            }
        };
        // Neither kube nor serde may report this: both would quote the answer, which may be a Secret.
        serde_json::from_str(&text).map_err(|error| {
            let path = request.uri().path();
            Error::Failed(format!("the API's answer for {path} is unreadable at byte {}", error.column()))
        })
    }
}

const TIMED_OUT: &str = "operation timed out";

/// `None` if it times out. kube's own log is off, as it takes every probe of a stopped server for an error.
async fn exchange(client: &Client, request: Request, timeout: Duration) -> Option<kube::Result<String>> {
    tokio::time::timeout(timeout, client.request_text(request).with_subscriber(Dispatch::none())).await.ok()
}

fn explain(error: kube::Error) -> Error {
    let kube::Error::Api(status) = error else {
        return Error::Failed(format!("the API did not answer: {}", cause(&error)));
    };
    // Only the details of a refused eviction name the budget.
    let detail = status.details.as_ref().and_then(|details| details.causes.first());
    let message = match detail.filter(|detail| !status.message.contains(&detail.message)) {
        Some(detail) => format!("{} {}", status.message, detail.message),
        None => status.message.clone(),
    };
    Error::Api { status: status.code, message }
}

/// `None` where the API says that there is no such object.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Api { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// `namespace/name`
fn full_name(metadata: &ObjectMeta) -> String {
    [&metadata.namespace, &metadata.name].map(|part| part.as_deref().unwrap_or_default()).join("/")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    /// A server that answers `/readyz` with `readiness`, and leaves the first other request unanswered.
    async fn slow_at_first(readiness: u16, patience: Duration) -> Result<Option<u32>> {
        let mut has_stalled = false;
        let kube = mock::serve(move |request| match request.path.as_str() {
            "/readyz" => Some((readiness, json!({}))),
            _ => std::mem::replace(&mut has_stalled, true).then(|| (200, json!(7))),
        });
        let kube = Kube { timeout: Duration::from_secs(1), ..kube.await }.repeating_for(patience);
        kube.within::<Secret>("default").get("x").await
    }

    #[tokio::test]
    async fn a_request_that_times_out_is_repeated_only_on_request_and_to_a_ready_server() {
        let long = Duration::from_secs(60);
        assert_eq!(slow_at_first(200, long).await.unwrap(), Some(7));
        for (readiness, patience) in [(500, long), (200, Duration::ZERO)] {
            let error = slow_at_first(readiness, patience).await.unwrap_err();
            assert!(error.to_string().contains("the API did not answer"), "{error}");
        }
    }

    #[tokio::test]
    async fn an_answer_that_cannot_be_read_is_not_quoted() {
        let kube = mock::serve(|_| Some((200, json!({"data": "hunter2"})))).await;
        let error = kube.within::<Secret>("default").get::<Secret>("x").await.unwrap_err().to_string();
        assert!(error.contains("secrets/x is unreadable") && !error.contains("hunter2"), "{error}");
    }
}
