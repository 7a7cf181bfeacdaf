//! Moving a node's pods away before work on it, and letting pods back afterwards.

use std::time::Duration;

use saltern_api::Pace;
use saltern_model::Cni;
use serde_json::Value;

use crate::{
    Error,
    clients::kube::{Kube, drain, nodes},
    error::{Result, fail},
    jobs::converge::Converge,
};

const RETURNING: Duration = Duration::from_secs(300);

pub async fn vacate(Converge { master, step, name }: Converge<'_>, pace: Pace) -> Result<()> {
    // In a cluster of one node, pods have nowhere to go.
    let Some(seconds) = pace.drain_seconds.filter(|_| master.ledger.read().records.len() > 1) else {
        return Ok(());
    };
    step.patiently(Duration::from_secs(seconds), || drain::attempt(master, name)).await.map_err(|error| {
        Error::Failed(format!(
            "{error}\nNothing but the cordon has changed on {name}. Run this again with a longer --drain-timeout or \
             with --skip-drain, or give the node back with `kubectl uncordon {name}`"
        ))
    })
}

/// Waits until the Node is Ready, then lifts saltern's own cordon. `is_stale` is given the Node's
/// `nodeInfo`, and says why that still dates from before the work, if it does.
pub async fn reopen(
    Converge { master, step, name }: Converge<'_>,
    is_stale: impl Fn(&Value) -> Option<String>,
) -> Result<()> {
    let may_lack_network = master.ledger.read().config.networks.cni == Cni::None;
    let attempt = || async {
        let kube = Kube::connect(master).await?;
        let node = kube.get(&nodes::path(name)).await?.unwrap_or_default();
        let unready =
            nodes::unready(&node).filter(|why| !(may_lack_network && why.contains("NetworkPluginNotReady")));
        if let Some(reason) = is_stale(&node["status"]["nodeInfo"]).or(unready) {
            fail!("{name} is not Ready: {reason}");
        }
        drain::uncordon(&kube, name, &node).await
    };
    step.committed().patiently(RETURNING, attempt).await
}
