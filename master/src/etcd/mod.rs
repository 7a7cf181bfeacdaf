//! The client of etcd's JSON gateway. Jobs use it, and so does the store's replication.

mod maintenance;
mod snapshot;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use saltern_model::NodeName;
use saltern_wire::https::cause;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Error,
    error::{Result, fail},
    probe::Probe,
};

pub const TIMEOUT: Duration = Duration::from_secs(3);

/// A client of the voters. A learner is never asked anything.
#[derive(Clone)]
pub struct Etcd {
    client: reqwest::Client,
    pub voters: Vec<(NodeName, String)>,
    /// The voter that answered [`Etcd::call_any`] last, which is asked first.
    preferred: Arc<AtomicUsize>,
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
    pub fn at(client: reqwest::Client, voters: Vec<(NodeName, String)>) -> Self {
        Self { client, voters, preferred: Arc::default() }
    }

    /// Whether each voter can serve a quorum read. One that is merely full can.
    pub async fn health(&self) -> Vec<(NodeName, Probe)> {
        join_all(self.voters.iter().map(|(name, url)| async move { (name.clone(), self.probe(url).await) }))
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

    /// The same client, talking to one node alone.
    pub fn only(mut self, name: &NodeName) -> Self {
        self.voters.retain(|(voter, _)| voter == name);
        self
    }

    async fn probe(&self, url: &str) -> Probe {
        let request = self.client.get(format!("{url}/health?exclude=NOSPACE"));
        match async { request.send().await?.bytes().await }.await {
            Ok(body) => read_health(&body),
            Err(error) => Probe::Unreachable(cause(&error)),
        }
    }

    /// Asks the first voter that proves to be in touch with a quorum.
    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        if self.voters.is_empty() {
            fail!("etcd has no voting member");
        }
        let probes = self.voters.iter().map(|(name, url)| {
            Box::pin(async move {
                self.probe(url).await.problem().map_or(Ok(url), |why| Err(format!("{name}: {why}")))
            })
        });
        let (url, _) = futures::future::select_ok(probes)
            .await
            .map_err(|why| Error::Failed(format!("no etcd member is healthy ({why})")))?;
        let answer = self
            .post(url, path, &body, TIMEOUT)
            .await
            .map_err(|failure| Error::Failed(format!("etcd {failure}")))?;
        serde_json::from_value(answer)
            .map_err(|error| Error::Failed(format!("etcd's answer is not understood: {error}")))
    }

    /// Tries the voters in turn, with no probe. Only for a request that may be repeated.
    pub async fn call_any(&self, path: &str, body: &Value, timeout: Duration) -> Result<Value> {
        let (first, mut trouble) = (self.preferred.load(Ordering::Relaxed), "it has no members yet".into());
        for at in (0..self.voters.len()).map(|offset| (first + offset) % self.voters.len()) {
            match self.post(&self.voters[at].1, path, body, timeout).await {
                Ok(answer) if answer["header"].is_object() || answer["result"].is_object() => {
                    self.preferred.store(at, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok(_) => trouble = "it refused".to_owned(),
                // A member that is merely behind answers with the same status code.
                Err(Failure::Refused(why)) if why.contains("space exceeded") => {
                    return Err(Error::ReadOnly("etcd is out of space".into()));
                }
                Err(Failure::Refused(why) | Failure::NoAnswer(why)) => trouble = why,
            }
        }
        fail!("etcd does not answer ({trouble})")
    }

    async fn post(
        &self,
        url: &str,
        path: &str,
        body: &Value,
        timeout: Duration,
    ) -> std::result::Result<Value, Failure> {
        let request = self.client.post(format!("{url}/v3/{path}")).json(body).timeout(timeout);
        let answer = async { request.send().await?.json::<Value>().await };
        let answer = answer.await.map_err(|error| Failure::NoAnswer(cause(&error)))?;
        match answer["message"].as_str() {
            Some(message) => Err(Failure::Refused(message.trim_start_matches("etcdserver: ").into())),
            None => Ok(answer),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("did not answer: {0}")]
    NoAnswer(String),
    #[error("refused: {0}")]
    Refused(String),
}

fn read_health(body: &[u8]) -> Probe {
    match serde_json::from_slice::<Value>(body) {
        Ok(health) if health["health"] == "true" => Probe::Healthy,
        Ok(health) => Probe::Unhealthy(health["reason"].as_str().unwrap_or("unhealthy").to_owned()),
        // A proxy or a firewall may have written it.
        Err(_) => Probe::Unreachable("the answer is not etcd's".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_etcds_own_word_makes_a_member_unhealthy() {
        assert_eq!(read_health(br#"{"health":"true","reason":""}"#), Probe::Healthy);
        let leaderless = read_health(br#"{"health":"false","reason":"RAFT NO LEADER"}"#);
        assert_eq!(leaderless, Probe::Unhealthy("RAFT NO LEADER".into()));
        assert!(matches!(read_health(b"<h1>Bad Gateway</h1>"), Probe::Unreachable(_)));
    }
}
