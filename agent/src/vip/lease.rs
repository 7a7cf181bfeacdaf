//! The Lease object, through this node's own API server, or through any to give it up.

use std::time::{Duration, Instant, SystemTime};

use reqwest::{Method, StatusCode};
use saltern_wire::https::cause;
use serde_json::{Value, json};

use super::election::{Sighting, TERM};
use crate::proxy::client::{Credentials, LISTEN, LOCAL_API};

const NAME: &str = "saltern-vip";

pub struct Lease {
    credentials: Credentials,
    /// As last read or written; none if it was not there.
    object: Option<Value>,
    pub seen: Option<Sighting>,
    /// Whether the last request was a write that went through, so that `object` needs no reading.
    pub current: bool,
    /// This node's API server is not serving, so requests go through the proxy.
    pub detour: bool,
    timed_out: bool,
}

impl Lease {
    /// A request that was lost in an etcd election is worth sending again within the term; one to a
    /// server that is merely slow is worth waiting for. So the two limits take turns.
    const TIMEOUT: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(4)];

    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, object: None, seen: None, current: false, detour: false, timed_out: false }
    }

    pub async fn read(&mut self) -> Result<(), String> {
        match self.request(Method::GET, None).await? {
            (StatusCode::OK, object) => self.observe(Some(object)),
            (StatusCode::NOT_FOUND, _) => self.observe(None),
            (status, answer) => return Err(refusal(status, &answer)),
        }
        Ok(())
    }

    /// Names the holder, or nobody. False if another node wrote since the last reading.
    pub async fn write(&mut self, holder: &str) -> Result<bool, String> {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let old = self.object.as_ref().unwrap_or(&Value::Null);
        let transitions = old["spec"]["leaseTransitions"].as_u64().unwrap_or(0);
        let (acquired, transitions) = if old["spec"]["holderIdentity"] == holder {
            (old["spec"]["acquireTime"].clone(), transitions)
        } else {
            (json!(now), transitions + u64::from(!holder.is_empty()))
        };
        let object = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": old.get("metadata").unwrap_or(&json!({"name": NAME})),
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": TERM.as_secs(),
                "acquireTime": acquired,
                "renewTime": now,
                "leaseTransitions": transitions,
            },
        });
        let method = if self.object.is_some() { Method::PUT } else { Method::POST };
        match self.request(method, Some(object)).await? {
            (status, object) if status.is_success() => {
                self.observe(Some(object));
                self.current = true;
                Ok(true)
            }
            (StatusCode::CONFLICT | StatusCode::NOT_FOUND, _) => Ok(false),
            (status, answer) => Err(refusal(status, &answer)),
        }
    }

    fn observe(&mut self, object: Option<Value>) {
        let read = object.as_ref().map(|object| {
            let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            (text("/spec/holderIdentity"), text("/metadata/resourceVersion"))
        });
        self.seen = Sighting::updated(self.seen.take(), read, Instant::now());
        self.object = object;
    }

    async fn request(&mut self, method: Method, body: Option<Value>) -> Result<(StatusCode, Value), String> {
        self.current = false;
        let server = if self.detour { LISTEN } else { LOCAL_API };
        let mut url = format!("https://{server}/apis/coordination.k8s.io/v1/namespaces/kube-system/leases");
        if method != Method::POST {
            url = format!("{url}/{NAME}");
        }
        let is_write = body.is_some();
        let mut request = self
            .credentials
            .client()?
            .request(method, url)
            .timeout(Self::TIMEOUT[usize::from(self.timed_out)]);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let answer = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.json().await?))
        }
        .await;
        // Reads are quicker than writes, so one that succeeds says little.
        self.timed_out =
            answer.as_ref().map_or_else(reqwest::Error::is_timeout, |_| self.timed_out && !is_write);
        answer.map_err(|error| format!("cannot reach the Lease {NAME}: {}", cause(&error)))
    }
}

fn refusal(status: StatusCode, answer: &Value) -> String {
    format!(
        "the API answers {status} for the Lease {NAME}: {}",
        answer["message"].as_str().unwrap_or_default()
    )
}
