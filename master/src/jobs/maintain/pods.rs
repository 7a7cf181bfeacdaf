//! Moving a node's pods away before work on it, and letting pods back afterwards.

use std::time::Duration;

use saltern_api::Pace;
use saltern_model::{Cni, NodeName};

use crate::{
    Error, Master,
    clients::kube::{
        API_PATIENCE, Kube,
        drain::{self, Drain, Flags},
        nodes::{self, Summary},
    },
    error::{Result, fail},
    executor::Step,
    jobs::converge::Converge,
};

const RETURNING: Duration = Duration::from_secs(300);

pub async fn vacate(Converge { master, step, name }: Converge<'_>, pace: Pace) -> Result<()> {
    // In a cluster of one node, pods have nowhere to go.
    let Some(seconds) = pace.drain_seconds.filter(|_| master.ledger.read().records.len() > 1) else {
        return Ok(());
    };
    let drain = begin_drain(master, step, name).await?;
    let attempt = || async { drain.attempt(&Kube::connect(&master.ledger).await?).await };
    step.patiently(Duration::from_secs(seconds), attempt).await.map_err(|error| {
        Error::Failed(format!(
            "{error}\nNothing but the cordon has changed on {name}. Run this again with a longer --drain-timeout or \
             with --skip-drain, or give the node back with `kubectl uncordon {name}`"
        ))
    })
}

pub async fn begin_drain(master: &Master, step: &Step, name: &NodeName) -> Result<Drain> {
    let begin =
        || async { Drain::begin(&Kube::connect(&master.ledger).await?, name, Flags::default()).await };
    step.patiently(API_PATIENCE, begin).await
}

/// Waits until the Node is Ready, then lifts saltern's own cordon. `is_stale` is given the Node's
/// summary, and says why that still dates from before the work, if it does.
pub async fn reopen(
    Converge { master, step, name }: Converge<'_>,
    is_stale: impl Fn(&Summary) -> Option<String>,
) -> Result<()> {
    let may_lack_network = master.ledger.read().config.networks.cni == Cni::None;
    let attempt = || async {
        let kube = Kube::connect(&master.ledger).await?;
        let node = nodes::summary(&kube, name).await?.unwrap_or_default();
        let unready = node.unready.clone().filter(|_| !(may_lack_network && node.lacks_network));
        if let Some(reason) = is_stale(&node).or(unready) {
            fail!("{name} is not Ready: {reason}");
        }
        drain::uncordon(&kube, name).await
    };
    step.committed().patiently(RETURNING, attempt).await
}
