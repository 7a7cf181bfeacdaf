//! Pacing kubelet restarts. Pods run on through one, but may count as unready for some seconds, so
//! restarting many at once could leave a Service with no endpoint.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use saltern_wire::{now, protocol::IDENTITY_PROFILE};
use tokio::time::{sleep, timeout};

use super::converge::Converge;
use crate::{
    clients::kube::{Kube, nodes, pods},
    error::{Result, fail},
    executor::locks::Held,
    pki::leaves,
};

/// A kubelet says that it has started just before it reports how its node and pods stand.
const STEADY: Duration = Duration::from_secs(3);
const SETTLING: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A node's turn, which a tenth of the nodes have at a time.
pub struct Turn<'a> {
    node: Converge<'a>,
    /// The pods that were ready, as `namespace/name`.
    ready: BTreeSet<String>,
    patience: Duration,
    _lane: Option<Held>,
}

impl<'a> Turn<'a> {
    /// Nothing where there is no ready pod to spare, or no API to ask: a repair is never held up.
    /// Nor does any wait last so long that a certificate that is due would expire.
    pub async fn take(node: Converge<'a>) -> Option<Self> {
        let Converge { master, step, name } = node;
        let (lane, patience) = {
            let state = master.ledger.read();
            let position = state.records.keys().position(|other| other == name)?;
            let held = leaves::present(&state.records.get(name)?.issued);
            let expiry =
                held.filter(|leaf| leaf.profile != IDENTITY_PROFILE).map(|leaf| leaf.not_after).min()?;
            let left = Duration::from_secs((expiry - now()).max(0).unsigned_abs());
            (position % state.records.len().div_ceil(10), left / 2)
        };
        let ready = pods(node, true).await.ok().filter(|ready| !ready.is_empty())?;
        let lane = timeout(patience, master.locks.lane(lane).take(step)).await.ok();
        step.resume();
        Some(Self { node, ready, patience, _lane: lane })
    }

    /// Waits until the pods that were ready are so again. One that stays unready stops nothing.
    pub async fn settle(self) {
        let (began, step) = (Instant::now(), self.node.step);
        let mut troubled = began;
        while troubled.elapsed() < STEADY.min(self.patience) {
            if let Err(reason) = self.is_settled().await {
                if began.elapsed() > SETTLING.min(self.patience) {
                    step.job.note(format!("Going on after {}, though {reason}.", self.node.name));
                    break;
                }
                step.waiting(reason.to_string());
                troubled = Instant::now();
            }
            sleep(LOOK_EVERY).await;
        }
        step.resume();
    }

    async fn is_settled(&self) -> Result<()> {
        match pods(self.node, false).await?.intersection(&self.ready).next() {
            Some(pod) => fail!("the pod {pod} is not ready again"),
            None => Ok(()),
        }
    }
}

/// The node's running pods that are `ready`, or that are not. It fails unless the Node is Ready.
async fn pods(Converge { master, name, .. }: Converge<'_>, ready: bool) -> Result<BTreeSet<String>> {
    let kube = Kube::connect(&master.ledger).await?;
    if let Some(reason) = nodes::summary(&kube, name).await?.unwrap_or_default().unready {
        fail!("the Node is not Ready: {reason}");
    }
    let pods = pods::on_node(&kube, name).await?.into_iter();
    Ok(pods.filter(|pod| pod.is_running && pod.is_ready == ready).map(|pod| pod.name).collect())
}
