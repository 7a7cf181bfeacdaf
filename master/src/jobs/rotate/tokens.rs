//! Replacing the tokens of the old service account key, without restarting a pod.

use std::time::Duration;

use futures::{StreamExt, stream};
use saltern_model::NodeName;
use saltern_wire::protocol::{CommandOutput, Order};

use crate::{
    Master,
    clients::kube::{API_PATIENCE, Kube, pods, secrets},
    error::{Result, fail},
    executor::Step,
    jobs::{converge::Converge, kubelets::Turn},
};

/// The kubelet looks at each pod's volumes as it starts, and then every minute and a half at most.
const PROJECTION: Duration = Duration::from_secs(180);
const RESTART: Duration = Duration::from_secs(90);

pub async fn replace(master: &Master, step: &Step, reissue: bool, grace: Duration) -> Result<()> {
    let key_id = &master.ledger.read().keys.outgoing_key_id()?;
    check_secrets(master, step, reissue).await?;
    step.patiently(PROJECTION, || reissue_secrets(master, key_id)).await?;

    let names: Vec<_> = master.ledger.read().records.keys().cloned().collect();
    let at_once = names.len().div_ceil(10).max(5);
    let nodes = stream::iter(names).map(|name| replace_on(master, step, name, key_id));
    let outcomes: Vec<_> = nodes.buffer_unordered(at_once).collect().await;
    outcomes.into_iter().collect::<Result<()>>()?;

    step.waiting(format!("{}, for pods to read their new tokens", humantime::format_duration(grace)));
    tokio::time::sleep(grace).await;
    Ok(())
}

/// Tokens in Secrets never expire, and are made to be copied. Only the operator knows where to.
pub async fn check_secrets(master: &Master, step: &Step, reissue: bool) -> Result<()> {
    let key_id = &master.ledger.read().keys.outgoing_key_id()?;
    let list = || async { secrets::tokens(&Kube::connect(&master.ledger).await?).await };
    let secrets = step.patiently(API_PATIENCE, list).await?;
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
async fn reissue_secrets(master: &Master, key_id: &str) -> Result<()> {
    let kube = Kube::connect(&master.ledger).await?;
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

/// The kubelet keeps tokens for most of an hour, but only in memory: restarted, it fetches new ones.
async fn replace_on(master: &Master, step: &Step, name: NodeName, key_id: &str) -> Result<()> {
    if step.patiently(API_PATIENCE, || holders(master, &name, key_id)).await?.is_empty() {
        return Ok(());
    }
    let turn = Turn::take(Converge { master, step, name: &name }).await;
    {
        let _node = master.locks.node(&name).take(step).await;
        let agent = master.agents.wait_for(&name, Duration::ZERO).await?;
        let order = Order::Command {
            command: "systemctl restart kubelet".into(),
            timeout_seconds: RESTART.as_secs(),
        };
        let output: CommandOutput = agent.ask_within(&order, RESTART).await?;
        if output.retcode != 0 {
            fail!("the kubelet on {name} did not restart: {}", output.stderr.trim_end());
        }
    }
    if let Some(turn) = turn {
        turn.settle().await;
    }
    let is_replaced = || async {
        match &holders(master, &name, key_id).await?[..] {
            [] => Ok(()),
            pods => fail!(
                "pods on {name} still have an old token: {}. If that lasts, delete them",
                pods.join(", ")
            ),
        }
    };
    step.patiently(PROJECTION, is_replaced).await
}

/// The live pods on the node that have a token of the key.
async fn holders(master: &Master, name: &NodeName, key_id: &str) -> Result<Vec<String>> {
    let pods = pods::on_node(&Kube::connect(&master.ledger).await?, name).await?;
    if pods.is_empty() {
        return Ok(Vec::new());
    }
    let agent = master.agents.wait_for(name, Duration::ZERO).await?;
    let uids: Vec<String> = agent.ask(&Order::TokenHolders { key_id: key_id.into() }).await?;
    Ok(pods.into_iter().filter(|pod| uids.contains(&pod.uid)).map(|pod| pod.name).collect())
}
