//! What a join and an adoption share.

use std::time::Duration;

use futures::future::BoxFuture;

use super::converge::Node;
use crate::{
    Error,
    clients::{
        agents::Agent,
        kube::{Kube, nodes},
    },
    error::{Result, fail},
};

/// Generous, for slow machines. A unit that fails ends the wait at once.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// Of the agent, within one step. More would be a plan that keeps killing it.
const MAX_RESTARTS: u32 = 5;

/// Does the work again if it fails and the agent has since connected anew. That agent found this job
/// running and started none, so a failure here would leave the node half joined.
pub async fn despite_restarts<'a, T>(
    node: Node<'_>,
    work: impl Fn(bool) -> BoxFuture<'a, Result<T>>,
) -> Result<T> {
    let mut restarts = 0;
    loop {
        let before = node.agent().await?.connection;
        let result = work(restarts > 0).await;
        let is_final = matches!(result, Ok(_) | Err(Error::Replan(_))) || node.step.job.is_cancelled();
        let is_new = |agent: Agent| agent.connection.stable_id() != before.stable_id();
        if is_final || restarts == MAX_RESTARTS || !node.agent().await.is_ok_and(is_new) {
            return result;
        }
        restarts += 1;
    }
}

pub async fn is_ready(Node { ledger, name, .. }: Node<'_>) -> Result<()> {
    match nodes::summary(&Kube::connect(ledger).await?, name).await?.map(|node| node.unready) {
        Some(None) => Ok(()),
        Some(Some(reason)) => fail!("{name} is not Ready: {reason}"),
        None => fail!("{name} has no Node yet"),
    }
}
