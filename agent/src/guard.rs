//! Keeps etcd from running on data that the cluster has left behind.
//!
//! After a restore, two former members that come back would make a quorum of the former cluster, with
//! API servers of its own. So each asks the masters first and, if none answers, the other members.
//! If nothing answers, etcd starts: it must not depend on a master.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use saltern_model::{NodeName, Peers, Role, ports};
use saltern_wire::{
    Error, https,
    protocol::{EtcdMembership, Request},
    quic::{self, Credentials},
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{
    enroll,
    error::Result,
    home::{Enrollment, Home, Kept},
    removed,
    resource::etcd::directory::membership_in,
    tool,
};

const TIMEOUT: Duration = Duration::from_secs(3);
/// How long the other masters get once one has answered.
const GRACE: Duration = Duration::from_millis(300);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a member that has no master asks again.
const WATCH_INTERVAL: Duration = Duration::from_secs(10);
const PKI: &str = "/etc/kubernetes/pki/etcd";

const UNKNOWN: &str = "the master does not know this machine: run `saltern reset` here, then join it again";
const LEFT_BEHIND: &str =
    "the cluster was restored without this member's data: the master will have it join again";
const NOT_LISTED: &str = "the other members run an etcd cluster that does not list this one: start the \
                          master, which has it join again after a restore";

/// Why etcd must not start from `data_dir`, if it must not.
pub async fn objection(home: &Home, data_dir: &Path) -> Result<Option<&'static str>> {
    let Some(held) = membership_in(data_dir) else { return Ok(None) };
    if removed::is_removed(home) {
        return Ok(Some(removed::REMOVED));
    }
    let kept = home.read::<Kept>().ok().flatten();
    let epoch = kept.as_ref().map_or(0, |kept| kept.generation.epoch);
    let peers = home.read::<Peers>().ok().flatten().unwrap_or_default();
    let answers = ask_masters(home, &peers, kept.as_ref()).await?;
    if answers.is_empty() { ask_members(home, &peers).await } else { Ok(judge(&held, epoch, &answers)) }
}

/// Stops an etcd that was running, or started with nobody to ask, once there is proof that it was left
/// behind. A master that this agent is connected to does that itself. Never returns.
pub async fn watch(home: &Home, has_master: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        if !has_master()
            && let Ok(Some(reason)) = objection_to_running(home).await
            && tool::run("systemctl", ["is-active", "etcd"]).is_ok()
        {
            tracing::warn!("etcd is being stopped, since {reason}");
            if let Err(error) = tool::run("systemctl", ["stop", "--no-block", "etcd"]) {
                tracing::warn!("{error}");
            }
        }
    }
}

/// Stopping needs more than refusing to start: a master must be ahead of this node to be believed.
async fn objection_to_running(home: &Home) -> Result<Option<&'static str>> {
    if !Path::new(PKI).join("server.crt").exists() {
        return Ok(None);
    }
    let Some(kept) = home.read::<Kept>()? else { return Ok(None) };
    let data = kept.plan.states.iter().find(|state| state.module == "etcd");
    let Some(held) = data.and_then(|data| membership_in(Path::new(&data.name))) else { return Ok(None) };
    let peers = home.read::<Peers>()?.unwrap_or_default();
    let answers = ask_masters(home, &peers, Some(&kept)).await?;
    if answers.is_empty() {
        return ask_members(home, &peers).await;
    }
    Ok(judge(&held, kept.generation.epoch + 1, &answers).filter(|reason| *reason == LEFT_BEHIND))
}

/// An entry for each master that answered: `None` if it does not know this machine.
async fn ask_masters(home: &Home, peers: &Peers, kept: Option<&Kept>) -> Result<Vec<Option<EtcdMembership>>> {
    let (enrollment, key) = &enroll::identity(home)?;
    let masters = peers.values().filter(|peer| peer.roles.contains(&Role::Master));
    // A master that was restored at a new address holds the API's virtual one.
    let vips = kept.iter().flat_map(|kept| &kept.plan.states).filter(|state| state.function == "api_name");
    let vips = vips.filter_map(|state| state.args.get("vips")?.as_array()).flatten();
    let vips = vips.filter_map(|vip| vip.as_str()?.parse::<IpAddr>().ok());
    let addresses = masters.flat_map(|peer| peer.addresses.iter().copied()).chain(vips);
    let addresses = addresses.map(|ip| SocketAddr::new(ip, ports::MASTER));
    let addresses: BTreeSet<_> = addresses.chain(enrollment.masters.iter().copied()).collect();
    let ask = |address| async move {
        let credentials = Credentials { chain: &enrollment.certificate, key: key.pem.expose() };
        let connection = quic::connect(&[address], enrollment.ca, Some(credentials)).await?;
        let answer = quic::ask(&connection, &Request::EtcdMembership).await;
        connection.close(0u32.into(), b"");
        answer
    };
    let mut asking: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
    let (mut answers, mut deadline) = (Vec::new(), Instant::now() + TIMEOUT);
    while let Ok(Some(answer)) = timeout_at(deadline, asking.next()).await {
        match answer {
            Ok(answer) => answers.push(Some(answer)),
            Err(Error::Refused(refusal)) if refusal.stranger => answers.push(None),
            Err(_) => continue,
        }
        deadline = deadline.min(Instant::now() + GRACE);
    }
    Ok(answers)
}

/// The masters of the latest epoch decide, and only if there has been a restore or a takeover.
fn judge(held: &str, own_epoch: u64, answers: &[Option<EtcdMembership>]) -> Option<&'static str> {
    let memberships = || answers.iter().flatten();
    let Some(latest) = memberships().map(|answer| answer.epoch).max() else {
        return (!answers.is_empty()).then_some(UNKNOWN);
    };
    let is_member = memberships().any(|answer| answer.epoch == latest && answer.membership == held);
    (!is_member && latest >= own_epoch.max(1)).then_some(LEFT_BEHIND)
}

/// What another node's etcd says of its cluster.
struct View {
    revision: u64,
    has_leader: bool,
    lists_this_node: bool,
}

async fn ask_members(home: &Home, peers: &Peers) -> Result<Option<&'static str>> {
    let Some(Enrollment { name, .. }) = &home.read()? else { return Ok(None) };
    let read = |file| fs::read_to_string(Path::new(PKI).join(file)).unwrap_or_default();
    let identity = read("healthcheck-client.key") + &read("healthcheck-client.crt");
    let Ok(client) = &https::client(&read("ca.crt"), Some(&identity), MEMBER_TIMEOUT) else {
        return Ok(None);
    };
    let own = peers.get(name).map_or(&[][..], |peer| &peer.addresses);
    let ask = |address: &IpAddr| {
        let url = format!("https://{}/v3", SocketAddr::new(*address, ports::ETCD_CLIENT));
        async move {
            let post = async |path: &str| {
                client.post(format!("{url}/{path}")).body("{}").send().await.ok()?.json::<Value>().await.ok()
            };
            view(name, own, &post("maintenance/status").await?, &post("cluster/member/list").await?)
        }
    };
    let others = peers.iter().filter(|(other, peer)| *other != name && peer.roles.contains(&Role::Etcd));
    let views = join_all(others.filter_map(|(_, peer)| peer.addresses.first()).map(ask)).await;
    Ok(judge_members(views.into_iter().flatten()))
}

fn view(name: &NodeName, own: &[IpAddr], status: &Value, list: &Value) -> Option<View> {
    let urls: Vec<_> =
        own.iter().map(|ip| format!("https://{}", SocketAddr::new(*ip, ports::ETCD_PEER))).collect();
    // A member has no name until it has started.
    let is_this_node = |member: &Value| {
        member["name"] == name.as_str() || urls.iter().any(|url| member["peerURLs"][0] == *url)
    };
    Some(View {
        revision: status["header"]["revision"].as_str()?.parse().ok()?,
        has_leader: status["leader"].as_str().is_some_and(|id| id != "0"),
        lists_this_node: list["members"].as_array()?.iter().any(is_this_node),
    })
}

/// A restore raises the revision far above the former cluster's, so the highest is the latest cluster's.
/// A member with no leader may be behind, and may need this node for a quorum.
fn judge_members(views: impl Iterator<Item = View>) -> Option<&'static str> {
    let latest = views.max_by_key(|view| (view.revision, view.lists_this_node))?;
    (latest.has_leader && !latest.lists_this_node).then_some(NOT_LISTED)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_master_that_is_not_behind_can_keep_etcd_from_starting() {
        let says = |epoch, membership: &str| Some(EtcdMembership { epoch, membership: membership.into() });
        let starts = |own_epoch, answers: &[_]| judge("mine", own_epoch, answers).is_none();
        assert!(starts(0, &[]) && starts(5, &[says(5, "mine")]));
        assert!(starts(0, &[says(0, "")]) && starts(5, &[says(4, "")]));
        assert!(starts(5, &[says(5, ""), None, says(5, "mine")]));
        assert!(!starts(0, &[says(5, "")]) && !starts(5, &[says(5, "another")]));
        assert!(!starts(0, &[says(0, "mine"), says(5, "")]));
        assert!(!starts(0, &[None]));
    }

    #[test]
    fn with_no_master_only_the_latest_cluster_can_and_only_if_it_works_without_this_node() {
        let says = |revision: u64, leader: &str, member: Value| {
            let status = json!({"header": {"revision": revision.to_string()}, "leader": leader});
            let list = json!({"members": [{"name": "cp1", "peerURLs": ["https://192.0.2.11:2380"]}, member]});
            view(&"cp2".parse().unwrap(), &["2001:db8::12".parse().unwrap()], &status, &list).unwrap()
        };
        let starts = |views: Vec<View>| judge_members(views.into_iter()).is_none();
        let (started, added) = (json!({"name": "cp2"}), json!({"peerURLs": ["https://[2001:db8::12]:2380"]}));
        let (other, restored) = (json!({"name": "cp3"}), 1 << 50);
        assert!(starts(vec![]) && starts(vec![says(9, "7", started.clone())]));
        assert!(starts(vec![says(restored, "7", added), says(9, "7", other.clone())]));
        assert!(starts(vec![says(9, "0", other.clone())]));
        assert!(!starts(vec![says(restored, "7", other), says(9, "7", started)]));
    }
}
