//! etcd's membership and health, through its JSON gateway.

mod maintenance;
mod snapshot;

use std::time::Duration;

use futures::future::join_all;
use saltern_model::{NodeName, action::cluster::Issuer, ports};
use saltern_pillar::node;
use saltern_wire::https::cause;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Error, Master,
    error::{Result, fail},
};

const TIMEOUT: Duration = Duration::from_secs(3);

/// A client of the voters. A learner is never asked anything.
pub struct Etcd {
    client: reqwest::Client,
    pub voters: Vec<(NodeName, String)>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Members {
    pub header: Header,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Header {
    #[serde(deserialize_with = "number_in_text")]
    pub cluster_id: u64,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID", deserialize_with = "number_in_text")]
    pub id: u64,
    /// Empty until the member has started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

/// The gateway writes 64-bit numbers as strings.
fn number_in_text<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

impl Etcd {
    pub fn new(master: &Master) -> Result<Self> {
        Self::of(&master.ledger.read())
    }

    pub fn of(state: &crate::ledger::State) -> Result<Self> {
        let voters = state.core.nodes.iter().filter(|(_, entry)| node::votes(entry));
        let voters =
            voters.filter_map(|(name, entry)| Some((name.clone(), node::url(entry, ports::ETCD_CLIENT)?)));
        Ok(Self { client: state.keys.client(Issuer::Etcd, TIMEOUT)?, voters: voters.collect() })
    }

    /// Each voter, and why it cannot serve a quorum read if it cannot. One that is merely full can.
    pub async fn health(&self) -> Vec<(NodeName, Option<String>)> {
        join_all(self.voters.iter().map(|(name, url)| async move { (name.clone(), self.ailment(url).await) }))
            .await
    }

    pub async fn members(&self) -> Result<Members> {
        self.call("cluster/member/list", json!({})).await
    }

    /// Returns the members with the newcomer among them.
    pub async fn add_learner(&self, peer_url: &str) -> Result<Members> {
        self.call("cluster/member/add", json!({"peerURLs": [peer_url], "isLearner": true})).await
    }

    /// etcd refuses until the learner has caught up.
    pub async fn promote(&self, id: u64) -> Result<()> {
        self.call::<Value>("cluster/member/promote", json!({"ID": id.to_string()})).await.map(drop)
    }

    /// A member that is already gone is no error.
    pub async fn remove(&self, id: u64) -> Result<()> {
        if self.members().await?.members.iter().any(|member| member.id == id) {
            self.call::<Value>("cluster/member/remove", json!({"ID": id.to_string()})).await?;
        }
        Ok(())
    }

    /// The same client, not talking to one node.
    pub fn without(mut self, name: &NodeName) -> Self {
        self.voters.retain(|(voter, _)| voter != name);
        self
    }

    async fn ailment(&self, url: &str) -> Option<String> {
        let answer = async {
            self.client.get(format!("{url}/health?exclude=NOSPACE")).send().await?.json::<Value>().await
        };
        match answer.await {
            Ok(health) if health["health"] == "true" => None,
            Ok(health) => Some(health["reason"].as_str().unwrap_or("unhealthy").to_owned()),
            Err(error) => Some(cause(&error)),
        }
    }

    /// Asks the first voter that proves to be in touch with a quorum.
    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        if self.voters.is_empty() {
            fail!("etcd has no voting member");
        }
        let probes = self.voters.iter().map(|(name, url)| {
            Box::pin(
                async move { self.ailment(url).await.map_or(Ok(url), |why| Err(format!("{name}: {why}"))) },
            )
        });
        let (url, _) = futures::future::select_ok(probes)
            .await
            .map_err(|why| Error::Failed(format!("no etcd member is healthy ({why})")))?;
        let answer = async {
            self.client.post(format!("{url}/v3/{path}")).json(&body).send().await?.json::<Value>().await
        };
        let answer =
            answer.await.map_err(|error| Error::Failed(format!("etcd did not answer: {}", cause(&error))))?;
        if let Some(message) = answer["message"].as_str() {
            fail!("etcd refused: {}", message.trim_start_matches("etcdserver: "));
        }
        serde_json::from_value(answer)
            .map_err(|error| Error::Failed(format!("etcd's answer is not understood: {error}")))
    }
}
