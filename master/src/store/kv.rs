//! etcd's keys and leases. All of it blocks.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{LEASE, apart};
use crate::{
    error::{Context, Result},
    etcd::Etcd,
};

/// A member that takes longer over a small request is passed over for the next.
const PROMPTLY: Duration = Duration::from_secs(2);
const AT_LENGTH: Duration = Duration::from_secs(20);

pub enum Change<'a> {
    Put { key: &'a str, value: &'a [u8], lease: Option<i64> },
    Delete { from: &'a str, until: &'a str },
}

/// A key and the value that it must have. `None`: it must be absent.
pub type Expected<'a> = (&'a str, Option<&'a [u8]>);

/// What replication needs of etcd.
pub trait KeyValue: Send + Sync {
    /// In order of key, as of one moment. `is_large` allows it more time.
    fn range(&self, from: &str, until: &str, is_large: bool) -> Result<Vec<(String, Vec<u8>)>>;

    /// Makes all the changes if all is as expected, and says whether it was.
    fn swap(&self, expected: &[Expected], changes: &[Change]) -> Result<bool>;

    fn grant(&self) -> Result<i64>;

    fn renew(&self, lease: i64) -> Result<()>;
}

impl KeyValue for Etcd {
    fn range(&self, from: &str, until: &str, is_large: bool) -> Result<Vec<(String, Vec<u8>)>> {
        let request = json!({"key": encode(from), "range_end": encode(until)});
        let answer = call(self, "kv/range", request, if is_large { AT_LENGTH } else { PROMPTLY })?;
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
        Ok(call(self, "kv/txn", request, PROMPTLY)?["succeeded"] == true)
    }

    fn grant(&self) -> Result<i64> {
        let answer = call(self, "lease/grant", json!({"TTL": LEASE.as_secs()}), PROMPTLY)?;
        answer["ID"].as_str().unwrap_or_default().parse().context("read the id of etcd's lease")
    }

    fn renew(&self, lease: i64) -> Result<()> {
        call(self, "lease/keepalive", json!({"ID": lease.to_string()}), PROMPTLY).map(drop)
    }
}

fn call(etcd: &Etcd, path: &'static str, body: Value, timeout: Duration) -> Result<Value> {
    let etcd = etcd.clone();
    apart(async move { etcd.call_any(path, &body, timeout).await })
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(text: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).context("read etcd's answer")
}
