//! Who is in etcd. It is founded once; everyone else comes in as a learner, one at a time.

use std::time::Duration;

use saltern_model::{Digest, NodeName, Role, action::cluster::EtcdPhase, ports};
use saltern_pillar::{inventory::Membership, node};

use super::{converge::Converge, gate::Health, placing::is_leaving_address};
use crate::{
    Error, Master, Renderer,
    clients::etcd::Member,
    error::{Result, fail},
    executor::Step,
};

/// etcd takes no change of membership until all its members have been in touch for five seconds.
pub const AGREEMENT: Duration = Duration::from_secs(30);
const CATCHING_UP: Duration = Duration::from_secs(120);

fn membership(master: &Master, name: &NodeName) -> Result<Membership> {
    Ok(master.ledger.read().node(name)?.0.etcd.clone())
}

fn record(master: &Master, name: &NodeName, etcd: Membership) -> Result<()> {
    master.ledger.write().update_node(name, |entry, _| entry.etcd = etcd)
}

pub fn new_tag() -> String {
    Digest(saltern_wire::random()).short()
}

/// Before rendering: picks the founder, and looks again at a learner whose job was cut short.
pub async fn settle(node: Converge<'_>) -> Result<()> {
    let Converge { master, step, name } = node;
    if master.ledger.read().node(name)?.0.roles.contains(&Role::Etcd) {
        let mut ledger = master.ledger.write();
        let is_unfounded =
            ledger.meta.etcd_cluster_id.is_none() && !ledger.inventory.nodes.values().any(node::votes);
        if is_unfounded && ledger.node(name)?.0.roles.contains(&Role::Etcd) {
            let founder = Membership { phase: EtcdPhase::Founder, tag: new_tag(), ..Default::default() };
            return ledger.update_node(name, |entry, _| entry.etcd = founder);
        }
    }
    if membership(master, name)?.phase == EtcdPhase::Learner {
        let _turn = master.locks.control_plane.take(step).await;
        step.patiently(AGREEMENT, || conclude(master, name)).await?;
    }
    Ok(())
}

/// Records a learner that etcd has promoted as a voter, and evicts one that it has not.
async fn conclude(master: &Master, name: &NodeName) -> Result<EtcdPhase> {
    let (own, etcd) = (membership(master, name)?, master.etcd()?);
    let concluded = match etcd.members().await?.members.into_iter().find(|member| Some(member.id) == own.id) {
        Some(Member { is_learner: false, .. }) => Membership { phase: EtcdPhase::Voter, ..own },
        Some(learner) => etcd.remove(learner.id).await.map(|()| Membership::default())?,
        None => Membership::default(),
    };
    let phase = concluded.phase;
    record(master, name, concluded).map(|()| phase)
}

/// Once the founder's etcd answers, it is a voter like any other. Says whether that happened now.
pub async fn record_founding(Converge { master, name, .. }: Converge<'_>) -> Result<bool> {
    if !membership(master, name)?.phase.founds() {
        return Ok(false);
    }
    let Ok(list) = master.etcd()?.members().await else { return Ok(false) };
    let id = list.members.first().map(|member| member.id);
    let mut ledger = master.ledger.write();
    ledger.update_meta(|meta| meta.etcd_cluster_id = Some(list.header.cluster_id))?;
    ledger.update_node(name, |entry, _| (entry.etcd.phase, entry.etcd.id) = (EtcdPhase::Voter, id))?;
    Ok(true)
}

/// Makes the node a voter. It has no vote until it has caught up, so a failure never costs quorum.
pub async fn admit(node: Converge<'_>, renderer: &Renderer) -> Result<()> {
    let Converge { master, step, name } = node;
    let _node = master.locks.node(name).take(step).await;
    if !master.ledger.read().node(name)?.0.roles.contains(&Role::Etcd) {
        fail!("{name} no longer has the etcd role");
    }
    match membership(master, name)?.phase {
        EtcdPhase::Voter => return Ok(()),
        EtcdPhase::Founder | EtcdPhase::Restorer | EtcdPhase::Survivor => {
            fail!("etcd on {name} does not answer: look at `journalctl -u etcd` there, then run highstate")
        }
        EtcdPhase::Outside | EtcdPhase::Learner => {}
    }
    let _turn = master.locks.control_plane.take(step).await;
    let added = step.patiently(AGREEMENT, || add_learner(master, name)).await;
    let id = added.map_err(|error| {
        Error::Failed(format!(
            "{error}: every member must be up, so repair or remove those that `saltern status` shows down"
        ))
    })?;

    let caught_up = async {
        node.apply_fresh(renderer).await?;
        step.patiently(CATCHING_UP, || promote(master, id)).await
    };
    let caught_up = caught_up.await;
    if step.patiently(AGREEMENT, || conclude(master, name)).await? == EtcdPhase::Voter {
        return node.apply_fresh(renderer).await;
    }
    // Stops its etcd, if the node can still be reached.
    let _ = node.apply_fresh(renderer).await;
    let cause = caught_up.err().map_or_else(|| "it left etcd".to_owned(), |error| error.to_string());
    fail!(
        "{cause}\n{name} was evicted as a learner, and the cluster is as it was. Check that it reaches the other \
         etcd members on TCP port {}, and they it; then run this again",
        ports::ETCD_PEER
    )
}

async fn add_learner(master: &Master, name: &NodeName) -> Result<u64> {
    let etcd = master.etcd()?;
    let former = membership(master, name)?.id;
    let Some(url) = node::url(master.ledger.read().node(name)?.0, ports::ETCD_PEER) else {
        fail!("{name} has no address yet");
    };
    // Learners are added only under the lock that we hold, so any other is left from a job that died.
    for stale in
        etcd.members().await?.members.iter().filter(|member| member.is_learner || Some(member.id) == former)
    {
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
        master,
        name,
        Membership { phase: EtcdPhase::Learner, tag: new_tag(), id: Some(id), initial_cluster },
    )?;
    Ok(id)
}

async fn promote(master: &Master, id: u64) -> Result<()> {
    let etcd = master.etcd()?;
    if etcd.members().await?.members.iter().any(|member| member.id == id && member.is_learner) {
        etcd.promote(id).await?;
    }
    Ok(())
}

/// Takes the node out of etcd, unless that would cost quorum. The node itself may be dead.
pub async fn dismiss(master: &Master, step: &Step, name: &NodeName) -> Result<()> {
    let _node = master.locks.node(name).take(step).await;
    let _turn = master.locks.control_plane.take(step).await;
    if let Some(reason) = Health::probe(master).await?.blocks_departure(name) {
        fail!("{reason}");
    }
    if let Some(id) = membership(master, name)?.id {
        step.patiently(AGREEMENT, || async { master.etcd()?.without(name).remove(id).await }).await?;
    }
    record(master, name, Membership::default())
}

/// Gives etcd the peer URL that a voter has now.
pub async fn announce_address(Converge { master, name, .. }: Converge<'_>) -> Result<()> {
    let url = node::url(master.ledger.read().node(name)?.0, ports::ETCD_PEER);
    match (membership(master, name)?, url) {
        (Membership { phase: EtcdPhase::Voter, id: Some(id), .. }, Some(url)) => {
            master.etcd()?.relocate(id, &url).await
        }
        _ => Ok(()),
    }
}

/// Whether a rollout will change a voter's address that an API server on another node lists.
pub fn expects_move(master: &Master) -> bool {
    let has_clients = !remote_clients(master).is_empty();
    let state = master.ledger.read();
    has_clients && state.with_role(Role::Etcd).any(|(name, entry)| is_leaving_address(&state, name, entry))
}

/// The API servers that list etcd's voters, and so must hear of a change among them.
pub fn remote_clients(master: &Master) -> Vec<NodeName> {
    let state = master.ledger.read();
    let remote = state.with_role(Role::ControlPlane).filter(|(name, entry)| {
        !entry.roles.contains(&Role::Etcd)
            && state.records.get(name).is_some_and(|record| record.released.is_some())
    });
    remote.map(|(name, _)| name.clone()).collect()
}

pub const REPOINT: &str = "Tell the API servers of etcd's members";

/// Gives those API servers the present voters, one at a time.
pub async fn repoint(master: &Master, step: &Step, renderer: &Renderer) -> Result<()> {
    for name in &remote_clients(master) {
        match (Converge { master, step, name }).run(super::converge::Source::Fresh(renderer)).await {
            Err(Error::Unanswered(_)) => {
                step.job.note(format!("{name} is away: run highstate once it is back."))
            }
            other => other?,
        }
    }
    Ok(())
}
