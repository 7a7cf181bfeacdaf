//! Who is in etcd. It is founded once; everyone else comes in as a learner. The planner lets only one
//! change of membership run at a time.

use std::time::Duration;

use saltern_model::{Digest, NodeName, Role, action::cluster::EtcdPhase, ports};
use saltern_pillar::{inventory::Membership, node};

use super::converge::Node;
use crate::{
    clients::etcd::{Etcd, Member},
    error::{Result, fail},
    executor::Step,
    ledger::Ledger,
};

/// etcd takes no change of membership until all its members have been in touch for five seconds.
pub const AGREEMENT: Duration = Duration::from_secs(30);
const CATCHING_UP: Duration = Duration::from_secs(120);

fn membership(ledger: &Ledger, name: &NodeName) -> Result<Membership> {
    Ok(ledger.read().node(name)?.0.etcd.clone())
}

fn record(ledger: &Ledger, name: &NodeName, etcd: Membership) -> Result<()> {
    ledger.write().update_node(name, |entry, _| entry.etcd = etcd)
}

pub fn etcd(ledger: &Ledger) -> Result<Etcd> {
    Etcd::new(&ledger.read())
}

pub fn new_tag() -> String {
    Digest(saltern_wire::random()).short()
}

/// Before rendering: picks the founder, and looks again at a learner whose job was cut short.
pub async fn settle(Node { ledger, step, name, .. }: Node<'_>) -> Result<()> {
    if ledger.read().node(name)?.0.roles.contains(&Role::Etcd) {
        let mut ledger = ledger.write();
        let is_unfounded =
            ledger.meta.etcd_cluster_id.is_none() && !ledger.core.nodes.values().any(node::votes);
        if is_unfounded && ledger.node(name)?.0.roles.contains(&Role::Etcd) {
            let founder = Membership { phase: EtcdPhase::Founder, tag: new_tag(), ..Default::default() };
            return ledger.update_node(name, |entry, _| entry.etcd = founder);
        }
    }
    if membership(ledger, name)?.phase == EtcdPhase::Learner {
        step.retry_for(AGREEMENT, || conclude(ledger, name)).await?;
    }
    Ok(())
}

/// Records a learner that etcd has promoted as a voter, and evicts one that it has not.
async fn conclude(ledger: &Ledger, name: &NodeName) -> Result<EtcdPhase> {
    let (own, etcd) = (membership(ledger, name)?, etcd(ledger)?);
    let concluded = match etcd.members().await?.members.into_iter().find(|member| Some(member.id) == own.id) {
        Some(Member { is_learner: false, .. }) => Membership { phase: EtcdPhase::Voter, ..own },
        Some(learner) => etcd.remove(learner.id).await.map(|()| Membership::default())?,
        None => Membership::default(),
    };
    let phase = concluded.phase;
    record(ledger, name, concluded).map(|()| phase)
}

/// Once the founder's etcd answers, it is a voter like any other. Says whether that happened now.
pub async fn record_founding(Node { ledger, name, .. }: Node<'_>) -> Result<bool> {
    if !membership(ledger, name)?.phase.founds() {
        return Ok(false);
    }
    let Ok(list) = etcd(ledger)?.members().await else { return Ok(false) };
    let id = list.members.first().map(|member| member.id);
    let mut ledger = ledger.write();
    ledger.update_meta(|meta| meta.etcd_cluster_id = Some(list.header.cluster_id))?;
    ledger.update_node(name, |entry, _| (entry.etcd.phase, entry.etcd.id) = (EtcdPhase::Voter, id))?;
    Ok(true)
}

/// Makes the node a voter. It has no vote until it has caught up, so a failure never costs quorum.
/// `converge` gives the node the plan that goes with its membership as that then is.
pub async fn add_member<'a, F>(node: Node<'a>, converge: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + 'a,
{
    let Node { ledger, step, name, .. } = node;
    let _lock = node.lock().await?;
    if !ledger.read().node(name)?.0.roles.contains(&Role::Etcd) {
        fail!("{name} no longer has the etcd role");
    }
    match membership(ledger, name)?.phase {
        EtcdPhase::Voter => return Ok(()),
        EtcdPhase::Founder | EtcdPhase::Restorer | EtcdPhase::Survivor => {
            fail!("etcd on {name} does not answer: look at `journalctl -u etcd` there, then run highstate")
        }
        EtcdPhase::Outside | EtcdPhase::Learner => {}
    }
    node.agent().await?;
    let id = match step.retry_for(AGREEMENT, || add_learner(ledger, name)).await {
        Ok(id) => id,
        Err(error) => {
            fail!(
                "{error}: every member must be up, so repair or remove those that `saltern status` shows down"
            )
        }
    };

    let caught_up = async {
        converge().await?;
        step.retry_for(CATCHING_UP, || promote(ledger, id)).await
    };
    let caught_up = caught_up.await;
    if step.committed().retry_for(AGREEMENT, || conclude(ledger, name)).await? == EtcdPhase::Voter {
        return converge().await;
    }
    // Stops its etcd, if the node can still be reached.
    let _ = converge().await;
    let cause = caught_up.err().map_or_else(|| "it left etcd".to_owned(), |error| error.to_string());
    fail!(
        "{cause}\n{name} was evicted as a learner, and the cluster is as it was. Check that it reaches the other \
         etcd members on TCP port {}, and they it; then run this again",
        ports::ETCD_PEER
    )
}

async fn add_learner(ledger: &Ledger, name: &NodeName) -> Result<u64> {
    let (etcd, former) = (etcd(ledger)?, membership(ledger, name)?.id);
    let Some(url) = node::url(ledger.read().node(name)?.0, ports::ETCD_PEER) else {
        fail!("{name} has no address yet");
    };
    // Only one learner is added at a time, so any other is left from a job that died.
    for stale in etcd.members().await?.members.iter().filter(|it| it.is_learner || Some(it.id) == former) {
        etcd.remove(stale.id).await?;
    }
    let members = etcd.add_learner(&url).await?.members;
    let Some(id) = members.iter().find(|member| member.peer_urls.contains(&url)).map(|member| member.id)
    else {
        fail!("etcd does not list the member that it added");
    };
    let entry = |member: &Member| {
        let label = if member.id == id { name.as_str() } else { &member.name };
        member.peer_urls.iter().map(|url| format!("{label}={url}")).collect::<Vec<_>>()
    };
    let initial_cluster = members.iter().flat_map(entry).collect::<Vec<_>>().join(",");
    record(
        ledger,
        name,
        Membership { phase: EtcdPhase::Learner, tag: new_tag(), id: Some(id), initial_cluster },
    )?;
    Ok(id)
}

async fn promote(ledger: &Ledger, id: u64) -> Result<()> {
    let etcd = etcd(ledger)?;
    if etcd.members().await?.members.iter().any(|member| member.id == id && member.is_learner) {
        etcd.promote(id).await?;
    }
    Ok(())
}

/// Takes the node out of etcd. It asks nothing of the node, which may be dead.
pub async fn remove_member(ledger: &Ledger, step: &Step, name: &NodeName) -> Result<()> {
    if let Some(id) = membership(ledger, name)?.id {
        step.retry_for(AGREEMENT, || async { etcd(ledger)?.without(name).remove(id).await }).await?;
    }
    record(ledger, name, Membership::default())
}

/// Gives etcd the peer URL that a voter has now.
pub async fn announce_address(Node { ledger, name, .. }: Node<'_>) -> Result<()> {
    let url = node::url(ledger.read().node(name)?.0, ports::ETCD_PEER);
    match (membership(ledger, name)?, url) {
        (Membership { phase: EtcdPhase::Voter, id: Some(id), .. }, Some(url)) => {
            etcd(ledger)?.relocate(id, &url).await
        }
        _ => Ok(()),
    }
}
