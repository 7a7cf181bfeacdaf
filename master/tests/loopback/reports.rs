//! What a node tells of the runs that no job heard of.

use std::time::Duration;

use saltern_api::Condition;
use saltern_model::{Changes, Generation, Outcome, Report, State, StateResult};
use saltern_wire::{
    now,
    protocol::{OwnRun, Request},
    quic,
};

use crate::fixture::Cluster;

#[tokio::test]
async fn a_failure_counts_only_if_no_job_has_run_since() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let connection = machine.join(&cluster, &identity).await;
    let after_failure = async |overtaken| {
        let state = State::implied("file", "managed", "/a");
        let failure =
            StateResult::of(&state, Outcome::Failed, Changes::new(), "cut off".into(), Duration::ZERO);
        let (generation, report) = (Generation { epoch: 0, serial: 1 }, Report { results: vec![failure] });
        let run = OwnRun { generation, at: now(), preview: false, overtaken, report };
        quic::ask::<()>(&connection, &Request::Tell(run)).await.unwrap();
        cluster.node("w1").await.unwrap().condition
    };
    assert_eq!(after_failure(true).await, Condition::Converged);
    assert_eq!(after_failure(false).await, Condition::Failed("/a: cut off".into()));
}
