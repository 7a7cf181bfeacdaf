//! A store that has gone back in time, and nodes that say so.

use std::{fs, time::Duration};

use quinn::Connection;
use saltern_api::{self as api, Check, Rollback, Status, Takeover};
use saltern_model::Generation;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    fixture::{Cluster, Machine, PATIENCE, highstate, name, terms},
    refused,
};

async fn evidence(cluster: &Cluster) -> Option<Rollback> {
    cluster.ask::<Status>(api::Request::Status).await.unwrap().rollback
}

async fn take_over(cluster: &Cluster, preview: bool) -> Takeover {
    cluster.ask(api::Request::Takeover { preview }).await.unwrap()
}

/// After a restart of the master.
async fn reconnect(cluster: &Cluster, machine: &Machine, identity: &str) -> Connection {
    let connection = machine.attend(cluster, identity).await;
    let arrival = async {
        while !cluster.node(&machine.facts.hostname).await.unwrap().connected {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, arrival).await.unwrap();
    connection
}

#[tokio::test]
async fn a_node_that_is_ahead_gets_no_plan_until_a_takeover_and_holds_up_no_other() {
    let cluster = Cluster::new().await;
    let ((mut w1, first), (w2, second)) = (cluster.worker("w1", 21).await, cluster.worker("w2", 22).await);
    let _joined = (w1.join(&cluster, &first).await, w2.join(&cluster, &second).await);
    assert_eq!((evidence(&cluster).await, take_over(&cluster, false).await), (None, Takeover::Needless));

    let cluster = cluster.restart().await;
    w1.kept = Some(Generation { epoch: u64::MAX, serial: u64::MAX });
    let _connected = reconnect(&cluster, &w1, &first).await;
    // The claim outlasts a restart, and the node's taking it back.
    let cluster = cluster.restart().await;
    w1.kept = None;
    let _connected = (reconnect(&cluster, &w1, &first).await, reconnect(&cluster, &w2, &second).await);
    let ahead = Some(Rollback { lost_commits: 0, nodes_ahead: vec![name("w1")] });
    assert_eq!(evidence(&cluster).await, ahead);

    cluster.write(&[
        ("states/top.sls", "base: {'*': [later]}"),
        ("states/later.sls", "/later: {file.directory: []}"),
    ]);
    let events = json!(cluster.events(highstate("w1")).await).to_string();
    assert!(events.contains("saltern takeover"), "{events}");
    cluster.run_job(highstate("w2")).await;
    cluster.worker("w3", 23).await;

    assert_eq!((take_over(&cluster, true).await, evidence(&cluster).await), (Takeover::AfterRollback, ahead));
    assert_eq!((take_over(&cluster, false).await, evidence(&cluster).await), (Takeover::AfterRollback, None));
    cluster.run_job(highstate("w1")).await;
    assert!(!w1.heard().contains(&u64::MAX.to_string()));
}

#[tokio::test]
async fn a_master_that_lost_its_log_spreads_nothing_and_admits_nobody_until_a_takeover() {
    let cluster = Cluster::new().await;
    let token = cluster.token(terms()).await;
    let state = cluster.directory.path().join("state");
    let store = rusqlite::Connection::open(state.join("store.db")).unwrap();
    store.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).unwrap();
    Machine::new("w1", 21).enroll(&cluster, &token).await.unwrap();

    let crashed = TempDir::new().unwrap();
    let copy = crashed.path().join("state");
    fs::create_dir(&copy).unwrap();
    for file in ["store.db", "store.commits"] {
        fs::copy(state.join(file), copy.join(file)).unwrap();
    }
    fs::rename(state.join("bundles"), copy.join("bundles")).unwrap();
    let cluster = cluster.restart_on(|_| crashed).await;
    // Later commits even the counts out, and must not hide the loss.
    cluster.token(terms()).await;
    let cluster = cluster.restart().await;

    assert!(cluster.node("w1").await.is_none());
    assert_eq!(evidence(&cluster).await, Some(Rollback { lost_commits: 1, nodes_ahead: vec![] }));
    let checks: Vec<Check> = cluster.ask(api::Request::Validate).await.unwrap();
    assert!(checks.iter().flat_map(|check| &check.problems).any(|it| it.contains("saltern takeover")));
    let w2 = Machine::new("w2", 22);
    refused(cluster.ask::<()>(highstate("*")).await, &["back in time", "saltern takeover"]);
    refused(w2.enroll(&cluster, &token).await, &["back in time"]);

    assert_eq!((take_over(&cluster, false).await, evidence(&cluster).await), (Takeover::AfterRollback, None));
    w2.enroll(&cluster, &token).await.unwrap();
}
