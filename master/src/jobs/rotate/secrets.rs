//! Writing Secrets again until etcd itself shows none under an old key.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Error,
    clients::kube::{API_PATIENCE, Kube, secrets},
    error::{Context, Result, fail},
    executor::Step,
    ledger::Ledger,
};

const FIRST: &str = "/registry/secrets/";
/// The first key after all that begin with [`FIRST`].
const END: &str = "/registry/secrets0";
/// A Secret may hold a megabyte.
const PAGE: usize = 32;
const AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    kvs: Vec<Stored>,
    #[serde(default)]
    more: bool,
}

/// Both in base64.
#[derive(Deserialize)]
struct Stored {
    key: String,
    value: String,
}

pub async fn rewrite(ledger: &Ledger, step: &Step) -> Result<()> {
    let attempt = || async {
        let kube = &Kube::connect(ledger).await?;
        let writes = stream::iter(stale(ledger).await?).map(|name| touch(kube, name));
        // One that is refused must not keep the others from being written.
        let outcomes: Vec<_> = writes.buffer_unordered(AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<()>>()?;
        match stale(ledger).await?.first() {
            Some(name) => fail!("the Secret {name} is still stored under the old key"),
            None => Ok(()),
        }
    };
    step.retry_for(API_PATIENCE * 3, attempt).await
}

async fn touch(kube: &Kube, name: String) -> Result<()> {
    let explain = |error| Error::Failed(format!("the Secret {name} cannot be written again: {error}"));
    secrets::store_again(kube, &name).await.map_err(explain)
}

/// The Secrets, as `namespace/name`, that are not under the key in use.
async fn stale(ledger: &Ledger) -> Result<Vec<String>> {
    let Some(key) = ledger.read().keys.encryption.first().map(|key| key.name.clone()) else {
        fail!("the store has no encryption key: put back a good copy of it");
    };
    let (etcd, mark) = (crate::jobs::membership::etcd(ledger)?, format!("k8s:enc:secretbox:v1:{key}:"));
    let (mut from, mut names) = (FIRST.as_bytes().to_vec(), Vec::new());
    loop {
        let range = json!({"key": BASE64_STANDARD.encode(&from), "range_end": BASE64_STANDARD.encode(END), "limit": PAGE});
        let page: Page = etcd.call("kv/range", range).await?;
        for Stored { key, value } in page.kvs {
            from = BASE64_STANDARD.decode(key).context("read etcd's answer")?;
            if !BASE64_STANDARD.decode(value).context("read etcd's answer")?.starts_with(mark.as_bytes()) {
                names.push(String::from_utf8_lossy(&from).replacen(FIRST, "", 1));
            }
        }
        if !page.more {
            return Ok(names);
        }
        from.push(0);
    }
}
