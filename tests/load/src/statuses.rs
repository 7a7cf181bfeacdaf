//! Gives the simulated Nodes the status that a kubelet would, which is most of a Node's size.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use saltern_model::{Digest, Facts};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::master::PATIENCE;

const NODES: &str = "http://127.0.0.1:8001/api/v1/nodes";
/// As many as a kubelet lists by default.
const IMAGES: u32 = 50;
const AT_ONCE: usize = 16;

/// Each gets a copy of the status of the real node. Returns the size of a Node in bytes.
pub async fn report(real: &str, fleet: Vec<Facts>) -> Result<usize> {
    let mut proxy = Command::new("kubectl");
    let _proxy =
        proxy.arg("proxy").stdout(Stdio::null()).kill_on_drop(true).spawn().context("run kubectl")?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let reported = async {
        loop {
            let node = async { client.get(format!("{NODES}/{real}")).send().await?.json::<Value>().await };
            match node.await {
                Ok(mut node) if node["status"]["conditions"].is_array() => return node["status"].take(),
                _ => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    };
    let mut status = tokio::time::timeout(PATIENCE, reported).await.context("read the real Node")?;
    status["images"] = (0..IMAGES).map(image).collect();

    let patch = async |facts: Facts| {
        let mut status = status.clone();
        status["nodeInfo"]["machineID"] = facts.machine_id.into();
        let request = client.patch(format!("{NODES}/{}/status?fieldManager=kubelet", facts.hostname));
        let request = request.header("content-type", "application/merge-patch+json");
        let answer = request.body(json!({"status": status}).to_string()).send().await?;
        anyhow::Ok(answer.error_for_status()?.bytes().await?.len())
    };
    let sizes: Vec<_> = stream::iter(fleet).map(patch).buffer_unordered(AT_ONCE).try_collect().await?;
    sizes.into_iter().max().context("there are no agents")
}

fn image(number: u32) -> Value {
    let name = format!("registry.example/team/service-{number}");
    let names = [format!("{name}@sha256:{}", Digest::of(&name)), format!("{name}:1.{number}.0")];
    json!({"names": names, "sizeBytes": 50_000_000 + number})
}
