//! Replacing the tokens of the old service account key, without restarting a pod.

use std::time::Duration;

use saltern_planner::Effect;
use saltern_wire::protocol::{CommandOutput, Order};

use crate::{
    clients::kube::{API_PATIENCE, Kube, pods, secrets},
    error::{Result, fail},
    executor::{Inspection, Step},
    jobs::{self, converge::Node},
    ledger::Ledger,
};

/// The kubelet looks at each pod's volumes as it starts, and then every minute and a half at most.
const PROJECTION: Duration = Duration::from_secs(180);
const RESTART: Duration = Duration::from_secs(90);

/// Puts new tokens in the Secrets that hold old ones, if the operator `has_agreed`.
pub async fn reissue(ledger: &Ledger, step: &Step, has_agreed: bool) -> Result<()> {
    let key_id = &ledger.read().keys.outgoing_key_id()?;
    check_secrets(ledger, step, has_agreed).await?;
    step.retry_for(PROJECTION, || reissue_secrets(ledger, key_id)).await
}

/// Tokens in Secrets never expire, and are made to be copied. Only the operator knows where to.
pub async fn check_secrets(ledger: &Ledger, step: &Step, reissue: bool) -> Result<()> {
    let key_id = &ledger.read().keys.outgoing_key_id()?;
    let list = || async { secrets::tokens(&Kube::connect(ledger).await?).await };
    let secrets = step.retry_for(API_PATIENCE, list).await?;
    let old: Vec<_> = secrets
        .into_iter()
        .filter(|secret| secret.signer.as_ref() == Some(key_id))
        .map(|secret| secret.name)
        .collect();
    if !old.is_empty() && !reissue {
        fail!(
            "these Secrets hold tokens that would stop working: {}. Delete them, or add --reissue-token-secrets \
             and give the new tokens to whoever has a copy",
            old.join(", ")
        );
    }
    Ok(())
}

/// The controller manager fills a token Secret that has none. This fails until it has filled them all.
async fn reissue_secrets(ledger: &Ledger, key_id: &str) -> Result<()> {
    let kube = Kube::connect(ledger).await?;
    let mut unfilled = None;
    for secret in secrets::tokens(&kube).await? {
        if secret.signer.as_deref() == Some(key_id) {
            secrets::clear_token(&kube, &secret.name).await?;
        } else if secret.has_token {
            continue;
        }
        unfilled = Some(secret.name);
    }
    match unfilled {
        Some(name) => fail!("the Secret {name} has no new token yet"),
        None => Ok(()),
    }
}

pub async fn inspect(node: Node<'_>) -> Result<Inspection> {
    if node.step.retry_for(API_PATIENCE, || holders(node)).await?.is_empty() {
        return Ok(Inspection::default());
    }
    Ok(jobs::pods::with_kubelet_restart(node, Effect::NONE).await)
}

/// The kubelet keeps tokens for most of an hour, but only in memory: restarted, it fetches new ones.
pub async fn replace(node: Node<'_>) -> Result<()> {
    let Node { step, name, .. } = node;
    if step.retry_for(API_PATIENCE, || holders(node)).await?.is_empty() {
        return Ok(());
    }
    let restart = async {
        let _lock = node.lock().await?;
        let order = Order::Command {
            command: "systemctl restart kubelet".into(),
            timeout_seconds: RESTART.as_secs(),
        };
        let output: CommandOutput = node.agent().await?.ask_within(&order, RESTART).await?;
        if output.retcode != 0 {
            fail!("the kubelet on {name} did not restart: {}", output.stderr.trim_end());
        }
        Ok(true)
    };
    jobs::pods::sparing(node, restart).await?;
    let is_replaced = || async {
        match &holders(node).await?[..] {
            [] => Ok(()),
            pods => fail!(
                "pods on {name} still have an old token: {}. If that lasts, delete them",
                pods.join(", ")
            ),
        }
    };
    step.retry_for(PROJECTION, is_replaced).await
}

/// The live pods on the node that have a token of the outgoing key.
async fn holders(node: Node<'_>) -> Result<Vec<String>> {
    let pods = pods::on_node(&Kube::connect(node.ledger).await?, node.name).await?;
    if pods.is_empty() {
        return Ok(Vec::new());
    }
    let key_id = node.ledger.read().keys.outgoing_key_id()?;
    let uids: Vec<String> = node.agent().await?.ask(&Order::TokenHolders { key_id }).await?;
    Ok(pods.into_iter().filter(|pod| uids.contains(&pod.uid)).map(|pod| pod.name).collect())
}
