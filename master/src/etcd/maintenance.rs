//! Requests to one member, whatever its health.

use std::time::Duration;

use saltern_model::NodeName;
use serde_json::{Value, json};

use super::{Etcd, TIMEOUT};
use crate::{
    Error,
    error::{Result, fail},
};

/// For rewriting the largest database on a slow disk.
const REWRITING: Duration = Duration::from_secs(15 * 60);
/// Longer than etcd itself waits for a quorum.
const AGREEING: Duration = Duration::from_secs(10);

pub struct Status {
    pub size: u64,
    pub used: u64,
    pub is_leader: bool,
    pub is_full: bool,
    revision: u64,
}

impl Etcd {
    pub async fn status(&self, name: &NodeName) -> Result<Status> {
        let status = self.ask(name, "maintenance/status", json!({}), TIMEOUT).await?;
        let number = |text: &Value| text.as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        Ok(Status {
            size: number(&status["dbSize"]),
            used: number(&status["dbSizeInUse"]),
            is_leader: status["leader"] == status["header"]["member_id"],
            is_full: status["errors"].to_string().contains("NOSPACE"),
            revision: number(&status["header"]["revision"]),
        })
    }

    /// Drops every revision but the present one, on all members.
    pub async fn compact(&self, through: &NodeName) -> Result<()> {
        let request = json!({"revision": self.status(through).await?.revision.to_string(), "physical": true});
        match self.ask(through, "kv/compaction", request, REWRITING).await {
            Err(Error::Failed(message)) if message.contains("has been compacted") => Ok(()),
            other => other.map(drop),
        }
    }

    pub async fn defragment(&self, name: &NodeName) -> Result<()> {
        self.ask(name, "maintenance/defragment", json!({}), REWRITING).await.map(drop)
    }

    /// Lifts every NOSPACE alarm, and leaves any other.
    pub async fn disarm(&self, through: &NodeName) -> Result<()> {
        let raised = self.ask(through, "maintenance/alarm", json!({"action": "GET"}), AGREEING).await?;
        for alarm in raised["alarms"].as_array().into_iter().flatten().filter(|it| it["alarm"] == "NOSPACE") {
            let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
            self.ask(through, "maintenance/alarm", request, AGREEING).await?;
        }
        Ok(())
    }

    /// Succeeds once the member has caught up with a quorum.
    pub async fn read_through(&self, name: &NodeName) -> Result<()> {
        self.ask(name, "kv/range", json!({"key": "AA==", "count_only": true}), AGREEING).await.map(drop)
    }

    /// The smallest write that counts against the quota: a lease, which soon expires.
    pub async fn write_through(&self, name: &NodeName) -> Result<()> {
        self.ask(name, "lease/grant", json!({"TTL": "5"}), AGREEING).await.map(drop)
    }

    /// Tells etcd where a member is now.
    pub async fn relocate(&self, id: u64, peer_url: &str) -> Result<()> {
        let request = json!({"ID": id.to_string(), "peerURLs": [peer_url]});
        self.call::<Value>("cluster/member/update", request).await.map(drop)
    }

    async fn ask(&self, name: &NodeName, path: &str, body: Value, patience: Duration) -> Result<Value> {
        let Some((_, url)) = self.voters.iter().find(|(voter, _)| voter == name) else {
            fail!("{name} is not a member of etcd");
        };
        self.post(url, path, &body, patience)
            .await
            .map_err(|failure| Error::Failed(format!("etcd on {name} {failure}")))
    }
}
