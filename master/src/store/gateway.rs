//! etcd's keys and leases, through its JSON gateway. All of it blocks.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_wire::https::cause;
use serde_json::{Value, json};

use super::{LEASE, apart};
use crate::{
    Error,
    error::{Context, Result},
};

/// A member that takes longer over a small request is passed over for the next.
const PROMPTLY: Duration = Duration::from_secs(2);
pub const AT_LENGTH: Duration = Duration::from_secs(20);
/// gRPC's status for a database that is full.
const RESOURCE_EXHAUSTED: u64 = 8;

pub enum Change<'a> {
    Put { key: &'a str, value: &'a [u8], lease: Option<i64> },
    Delete { from: &'a str, until: &'a str },
}

/// A key and the value that it must have. Nothing: it must be absent.
pub type Expected<'a> = (&'a str, Option<&'a [u8]>);

pub trait Etcd: Send + Sync {
    /// In order of key, as of one moment. `is_large` allows it more time.
    fn range(&self, from: &str, until: &str, is_large: bool) -> Result<Vec<(String, Vec<u8>)>>;

    /// Makes all the changes if all is as expected, and says whether it was.
    fn swap(&self, expected: &[Expected], changes: &[Change]) -> Result<bool>;

    fn grant(&self) -> Result<i64>;

    fn renew(&self, lease: i64) -> Result<()>;
}

pub struct Gateway {
    client: reqwest::Client,
    urls: Vec<String>,
    /// The member that answered last, which is asked first.
    favourite: AtomicUsize,
}

impl Gateway {
    pub fn new(client: reqwest::Client, urls: Vec<String>) -> Self {
        Self { client, urls, favourite: AtomicUsize::new(0) }
    }

    fn call(&self, path: &str, body: &Value, patience: Duration) -> Result<Value> {
        let (first, mut trouble) = (self.favourite.load(Ordering::Relaxed), "it has no members yet".into());
        for at in (0..self.urls.len()).map(|turn| (first + turn) % self.urls.len()) {
            let request =
                self.client.post(format!("{}/v3/{path}", self.urls[at])).timeout(patience).json(body);
            match apart(async { Ok(async { request.send().await?.json::<Value>().await }.await) })? {
                Ok(answer) if answer["code"] == RESOURCE_EXHAUSTED && is_full(&answer) => {
                    return Err(Error::ReadOnly("etcd is out of space".into()));
                }
                Ok(answer) if answer["header"].is_object() || answer["result"].is_object() => {
                    self.favourite.store(at, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok(answer) => trouble = answer["message"].as_str().unwrap_or("it refused").to_owned(),
                Err(error) => trouble = cause(&error),
            }
        }
        Err(Error::Failed(format!("etcd does not answer ({trouble})")))
    }
}

impl Etcd for Gateway {
    fn range(&self, from: &str, until: &str, is_large: bool) -> Result<Vec<(String, Vec<u8>)>> {
        let request = json!({"key": encode(from), "range_end": encode(until)});
        let answer = self.call("kv/range", &request, if is_large { AT_LENGTH } else { PROMPTLY })?;
        let pair = |pair: &Value| {
            Ok((String::from_utf8_lossy(&decode(&pair["key"])?).into_owned(), decode(&pair["value"])?))
        };
        answer["kvs"].as_array().into_iter().flatten().map(pair).collect()
    }

    fn swap(&self, expected: &[Expected], changes: &[Change]) -> Result<bool> {
        let compare = expected.iter().map(|(key, value)| match value {
            Some(value) => json!({"key": encode(key), "target": "VALUE", "value": encode(value)}),
            None => json!({"key": encode(key), "target": "CREATE", "create_revision": "0"}),
        });
        let success = changes.iter().map(|change| match change {
            Change::Put { key, value, lease } => {
                let lease = lease.unwrap_or(0).to_string();
                json!({"request_put": {"key": encode(key), "value": encode(value), "lease": lease}})
            }
            Change::Delete { from, until } => {
                json!({"request_delete_range": {"key": encode(from), "range_end": encode(until)}})
            }
        });
        let request = json!({"compare": compare.collect::<Value>(), "success": success.collect::<Value>()});
        Ok(self.call("kv/txn", &request, PROMPTLY)?["succeeded"] == true)
    }

    fn grant(&self) -> Result<i64> {
        let answer = self.call("lease/grant", &json!({"TTL": LEASE.as_secs()}), PROMPTLY)?;
        answer["ID"].as_str().unwrap_or_default().parse().context("read the id of etcd's lease")
    }

    fn renew(&self, lease: i64) -> Result<()> {
        self.call("lease/keepalive", &json!({"ID": lease.to_string()}), PROMPTLY).map(drop)
    }
}

/// A member that is merely behind answers with the same status.
fn is_full(answer: &Value) -> bool {
    answer["message"].as_str().is_some_and(|message| message.contains("space exceeded"))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(text: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).context("read etcd's answer")
}
