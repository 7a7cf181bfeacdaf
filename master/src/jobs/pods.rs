//! Sparing a node's pods: draining it before work, giving it back afterwards, and pacing kubelet restarts.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use saltern_api::Eviction;
use saltern_model::{Cni, NodeName};
use saltern_planner::{Disruption, Effect};
use saltern_wire::{now, protocol::IDENTITY_PROFILE};

use super::{converge::Node, pool};
use crate::{
    Error,
    clients::kube::{
        Kube,
        drain::{self, Drain, Flags},
        nodes::{self, Summary},
        pods, workloads,
    },
    error::{Result, fail},
    executor::{Inspection, Step},
    ledger::Ledger,
    pki::leaves,
};

const RETURNING: Duration = Duration::from_secs(300);
/// A kubelet says that it has started just before it reports how its node and pods stand.
const STEADY: Duration = Duration::from_secs(3);
const SETTLING: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// For an API server that has just been restarted.
const CONNECTING: Duration = Duration::from_secs(20);

/// How a job drains its nodes.
#[derive(Clone, Copy)]
pub struct Draining {
    /// `None`: it does not.
    pub seconds: Option<u64>,
    pub eviction: Eviction,
    /// False for a removal.
    pub comes_back: bool,
}

impl Draining {
    /// Whether the node is to be drained. It refuses pods that would be lost, before anything is touched.
    pub async fn check(self, Node { ledger, step, name, .. }: Node<'_>) -> Result<bool> {
        // In a cluster of one node, pods have nowhere to go.
        let is_pointless = {
            let state = ledger.read();
            state.records.len() < 2 || !saltern_pillar::node::api_exists(&state.core)
        };
        if self.seconds.is_none() || is_pointless {
            return Ok(false);
        }
        let patience = if step.job.is_preview() { Duration::ZERO } else { CONNECTING };
        match step.retry_for(patience, || Kube::connect(ledger)).await {
            Ok(kube) => {
                drain::check(&kube, name, self.flags()).await?;
                if step.job.is_preview() && self.comes_back {
                    name_volumes(&kube, step, name).await?;
                }
                Ok(true)
            }
            // Only a removal does without the budget, which cannot be counted either.
            Err(error) if !self.comes_back => {
                fail!("{name} cannot be drained: {error}. Repair the API, or pass --skip-drain")
            }
            Err(error) => fail!("{name} cannot be drained: {error}. Repair the API with `saltern highstate`"),
        }
    }

    /// As [`Draining::check`], for nodes whose turn is still far off.
    pub async fn check_all(self, ledger: &Ledger, names: Vec<&NodeName>) -> Result<()> {
        if self.seconds.is_none() || ledger.read().records.len() < 2 {
            return Ok(());
        }
        // The job's own check of the control plane's health says more than this would.
        let Ok(kube) = Kube::connect(ledger).await else { return Ok(()) };
        for name in names {
            drain::check(&kube, name, self.flags()).await?;
        }
        Ok(())
    }

    pub async fn drain(self, node: Node<'_>) -> Result<()> {
        let Node { ledger, step, name, .. } = node;
        let kube = step.retry_for(CONNECTING, || Kube::connect(ledger)).await?;
        if self.comes_back {
            name_volumes(&kube, step, name).await?;
        }
        let drain = Drain::begin(&kube, name, self.flags()).await?;
        pool::await_handover(node).await;
        let attempt = || async { drain.attempt(&Kube::connect(ledger).await?).await };
        match step.retry_for(Duration::from_secs(self.seconds.unwrap_or_default()), attempt).await {
            Ok(()) => {
                // With `externalTrafficPolicy: Local`, an address may have had to wait for its pod.
                pool::await_handover(node).await;
                Ok(())
            }
            Err(Error::Cancelled) => {
                drain::uncordon(&Kube::connect(ledger).await?, name).await.and(Err(Error::Cancelled))
            }
            Err(error) => fail!(
                "{error}\nNothing but the cordon has changed on {name}. Run this again with a longer \
                 --drain-timeout or with --skip-drain, or give the node back with `kubectl uncordon {name}`"
            ),
        }
    }

    pub fn flags(self) -> Flags {
        Flags { force: self.eviction.force, delete_emptydir_data: self.eviction.delete_emptydir_data }
    }
}

async fn name_volumes(kube: &Kube, step: &Step, name: &NodeName) -> Result<()> {
    let volumes = workloads::volumes(kube, Some(name)).await?;
    if !volumes.is_empty() {
        let volumes = volumes.join("\n  ");
        step.job.note(format!(
            "The pods of these local volumes cannot move, and wait until {name} is back:\n  {volumes}"
        ));
    }
    Ok(())
}

/// Waits until the Node is Ready, then lifts saltern's own cordon. `is_stale` says why what the Node
/// reports still dates from before the work, if it does.
pub async fn uncordon(
    Node { ledger, step, name, .. }: Node<'_>,
    is_stale: impl Fn(&Summary) -> Option<String>,
) -> Result<()> {
    let awaits_cni = ledger.read().config.networks.cni == Cni::None;
    let attempt = || async {
        let kube = Kube::connect(ledger).await?;
        let Some(node) = nodes::summary(&kube, name).await? else {
            fail!("{name} has no Node: run highstate")
        };
        if let Some(reason) = is_stale(&node).or(node.unready.filter(|_| !(awaits_cni && node.lacks_network)))
        {
            fail!("{name} is not Ready: {reason}");
        }
        drain::uncordon(&kube, name).await
    };
    step.committed().retry_for(RETURNING, attempt).await.map_err(|error| Error::Harmed(error.to_string()))
}

/// Adds a restart of the kubelet to `effect`, unless there is no ready pod to spare or no API to ask: a
/// repair is never held up. Nor does the wait last so long that a certificate that is due would expire.
pub async fn with_kubelet_restart(node: Node<'_>, effect: Effect) -> Inspection {
    match running(node, true).await {
        Ok(ready) if !ready.is_empty() => Inspection {
            effect: Effect { disrupts: effect.disrupts | Disruption::KUBELET, ..effect },
            hurry_after: time_to_spare(node),
        },
        _ => effect.into(),
    }
}

/// Does work that may restart the kubelet, and says whether it did. If so, waits until the pods that were
/// ready are so again. One that stays unready stops nothing.
pub async fn sparing(node: Node<'_>, work: impl Future<Output = Result<bool>>) -> Result<()> {
    let ready = running(node, true).await.unwrap_or_default();
    if !work.await? || ready.is_empty() {
        return Ok(());
    }
    let (began, patience) = (Instant::now(), time_to_spare(node).unwrap_or(SETTLING));
    let mut troubled = began;
    while troubled.elapsed() < STEADY.min(patience) {
        let trouble = match running(node, false).await {
            Ok(unready) => {
                unready.intersection(&ready).next().map(|pod| format!("the pod {pod} is not ready again"))
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(trouble) = trouble {
            if began.elapsed() > SETTLING.min(patience) {
                node.step.job.note(format!("Going on after {}, though {trouble}.", node.name));
                break;
            }
            node.step.waiting(trouble);
            troubled = Instant::now();
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}

/// Half of what is left of the node's first certificate to expire.
fn time_to_spare(Node { ledger, name, .. }: Node<'_>) -> Option<Duration> {
    let state = ledger.read();
    let held =
        leaves::present(&state.records.get(name)?.issued).filter(|leaf| leaf.profile != IDENTITY_PROFILE);
    let expiry = held.map(|leaf| leaf.not_after).min()?;
    Some(Duration::from_secs((expiry - now()).max(0).unsigned_abs()) / 2)
}

/// The node's running pods that are `ready`, or that are not. It fails unless the Node is Ready.
async fn running(Node { ledger, name, .. }: Node<'_>, ready: bool) -> Result<BTreeSet<String>> {
    let kube = Kube::connect(ledger).await?;
    if let Some(reason) =
        nodes::summary(&kube, name).await?.map_or(Some("it is missing".into()), |it| it.unready)
    {
        fail!("the Node is not Ready: {reason}");
    }
    let all = pods::on_node(&kube, name).await?.into_iter();
    Ok(all.filter(|pod| pod.is_running && pod.is_ready == ready).map(|pod| pod.name).collect())
}
