//! The master's client of the Kubernetes API. The API is only ever an output of the inventory.

pub mod drain;
pub mod nodes;
pub mod objects;

use std::time::{Duration, Instant};

use futures::future::{join_all, select_ok};
use reqwest::{Method, RequestBuilder, Response, header::CONTENT_TYPE};
use saltern_model::{NodeName, action::cluster::Issuer, ports};
use saltern_pillar::node;
use saltern_wire::https::cause;
use serde_json::Value;

use crate::{
    Error, Master,
    clients::etcd::Etcd,
    error::{Result, fail},
    executor::Step,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Enough for an API server that has just been restarted.
pub const API_PATIENCE: Duration = Duration::from_secs(20);
/// After a long outage of etcd, an API server dials it only every two minutes or so.
const REDIALLING: Duration = Duration::from_secs(150);
const NO_ETCD: &str = "it cannot reach etcd";

/// All the API servers that are meant to be running.
pub struct Servers {
    client: reqwest::Client,
    urls: Vec<(NodeName, String)>,
}

/// One API server that was ready a moment ago.
pub struct Kube {
    client: reqwest::Client,
    url: String,
    /// Until then, a request that times out is sent again for as long as the server says that it is ready.
    patient_until: Instant,
}

impl Servers {
    pub fn new(master: &Master) -> Result<Self> {
        let state = master.ledger.read();
        let serving = state.core.nodes.iter().filter(|(_, entry)| node::serves_api(&state.core, entry));
        let urls =
            serving.filter_map(|(name, entry)| Some((name.clone(), node::url(entry, ports::API)?))).collect();
        Ok(Self { client: state.keys.client(Issuer::Kubernetes, TIMEOUT)?, urls })
    }

    /// Each server, and why it is not ready if it is not.
    pub async fn health(&self) -> Vec<(NodeName, Option<String>)> {
        join_all(self.urls.iter().map(|(name, url)| async move { (name.clone(), self.ailment(url).await) }))
            .await
    }

    pub async fn ailment(&self, url: &str) -> Option<String> {
        ailment(&self.client, url).await
    }
}

impl Kube {
    /// Takes the first API server that proves to be ready.
    pub async fn connect(master: &Master) -> Result<Self> {
        let servers = &Servers::new(master)?;
        if servers.urls.is_empty() {
            fail!("no node runs an API server yet");
        }
        let probes = servers.urls.iter().map(|(name, url)| {
            Box::pin(async move {
                servers.ailment(url).await.map_or(Ok(url), |why| Err(format!("{name}: {why}")))
            })
        });
        match select_ok(probes).await {
            Ok((url, _)) => {
                Ok(Self { client: servers.client.clone(), url: url.clone(), patient_until: Instant::now() })
            }
            Err(why) => fail!("no API server is ready ({why})"),
        }
    }

    /// Waits for an API server that is starting, or that has yet to find that etcd is back.
    pub async fn connect_patiently(master: &Master, step: &Step) -> Result<Self> {
        let kube = match step.patiently(API_PATIENCE, || Self::connect(master)).await {
            Err(error)
                if error.to_string().contains(NO_ETCD) && Etcd::new(master)?.members().await.is_ok() =>
            {
                let attempt = || async {
                    let explain = |error| Error::Failed(format!("{error}, though etcd is back"));
                    Self::connect(master).await.map_err(explain)
                };
                step.patiently(REDIALLING, attempt).await
            }
            other => other,
        };
        // It dials etcd for each kind of object apart, so it may be ready and not yet serve them all.
        Ok(Self { patient_until: Instant::now() + REDIALLING, ..kube? })
    }

    /// Nothing, if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        found(self.send(self.request(Method::GET, path)).await)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        match self.send(self.request(Method::GET, path)).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// One page of a long list: the first, or the one that an earlier page's `continue` names.
    pub async fn page(&self, path: &str, token: &str) -> Result<Value> {
        self.send(self.request(Method::GET, path).query(&[("limit", "250"), ("continue", token)])).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(self.request(Method::POST, path).json(object)).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.patch(path, "application/merge-patch+json", patch).await
    }

    /// Server-side apply, taking over any field that someone else has changed.
    pub async fn apply(&self, path: &str, object: &Value, dry_run: bool) -> Result<Value> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{path}?fieldManager=saltern&force=true{dry_run}");
        self.patch(&path, "application/apply-patch+yaml", object).await
    }

    /// Whether there was such an object.
    pub async fn delete(&self, path: &str) -> Result<bool> {
        let path = format!("{path}?propagationPolicy=Background");
        Ok(found(self.send(self.request(Method::DELETE, &path)).await)?.is_some())
    }

    async fn patch(&self, path: &str, kind: &str, body: &Value) -> Result<Value> {
        self.send(self.request(Method::PATCH, path).header(CONTENT_TYPE, kind).body(body.to_string())).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    async fn insist(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        while let Some(attempt) = request.try_clone().filter(|_| Instant::now() < self.patient_until) {
            match attempt.send().await {
                Err(error) if error.is_timeout() && ailment(&self.client, &self.url).await.is_none() => {}
                answer => return answer,
            }
        }
        request.send().await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let lost =
            |error: reqwest::Error| Error::Failed(format!("the API did not answer: {}", cause(&error)));
        let answer = self.insist(request).await.map_err(lost)?;
        let status = answer.status();
        let body: Value = serde_json::from_slice(&answer.bytes().await.map_err(lost)?).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let mut message =
            body["message"].as_str().or(status.canonical_reason()).unwrap_or_default().to_owned();
        // Only the details of a refused eviction name the budget.
        if let Some(detail) =
            body["details"]["causes"][0]["message"].as_str().filter(|detail| !message.contains(detail))
        {
            message = format!("{message} {detail}");
        }
        Err(Error::Api { status: status.as_u16(), message })
    }
}

async fn ailment(client: &reqwest::Client, url: &str) -> Option<String> {
    match client.get(format!("{url}/readyz")).timeout(PROBE_TIMEOUT).send().await {
        Ok(answer) if answer.status().is_success() => None,
        Ok(answer) => {
            let checks = answer.text().await.unwrap_or_default();
            let is_etcd = checks.lines().any(|check| check.starts_with("[-]etcd"));
            Some(if is_etcd { NO_ETCD } else { "it is starting or stopping" }.to_owned())
        }
        Err(error) => Some(cause(&error)),
    }
}

fn found(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(Error::Api { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The elements of an array, or none.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    /// A server that answers `/readyz` with `readiness`, and leaves the first other request unanswered.
    async fn slow_at_first(readiness: &'static str, patience: Duration) -> Kube {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut unanswered = None;
            loop {
                let (mut caller, mut head) =
                    (BufReader::new(listener.accept().await.unwrap().0), String::new());
                while caller.read_line(&mut head).await.unwrap() > 2 {}
                let status = if head.contains("/readyz") { readiness } else { "200 OK" };
                if unanswered.is_none() {
                    unanswered = Some(caller);
                    continue;
                }
                let answer = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 1\r\n\r\n7");
                caller.write_all(answer.as_bytes()).await.unwrap();
            }
        });
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(1));
        Kube { client: client.build().unwrap(), url, patient_until: Instant::now() + patience }
    }

    #[tokio::test]
    async fn a_request_that_times_out_is_repeated_only_patiently_and_to_a_ready_server() {
        assert_eq!(slow_at_first("200 OK", REDIALLING).await.get("/x").await.unwrap(), Some(7.into()));
        for (readiness, patience) in [("500 No", REDIALLING), ("200 OK", Duration::ZERO)] {
            let error = slow_at_first(readiness, patience).await.get("/x").await.unwrap_err();
            assert!(error.to_string().contains("the API did not answer"), "{error}");
        }
    }
}
