//! Keeps etcd from starting on data that the cluster has left behind.
//!
//! After a restore, two former members that come back would make a quorum of the former cluster, with
//! API servers of its own. So each asks the masters first. If none answers, etcd starts: it must not
//! depend on a master.

use std::{collections::BTreeSet, net::SocketAddr, path::Path, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use saltern_model::{Peers, Role, ports};
use saltern_wire::{
    Error,
    protocol::{EtcdMembership, Request},
    quic::{self, Credentials},
};
use tokio::time::{Instant, timeout_at};

use crate::{
    enroll,
    error::Result,
    home::{Home, Kept},
    resource::etcd::directory::membership_in,
};

const TIMEOUT: Duration = Duration::from_secs(3);
/// How long the other masters get once one has answered.
const GRACE: Duration = Duration::from_millis(300);

/// Why etcd must not start from `data_dir`, if it must not.
pub async fn objection(home: &Home, data_dir: &Path) -> Result<Option<&'static str>> {
    let Some(held) = membership_in(data_dir) else { return Ok(None) };
    let epoch = home.read::<Kept>().ok().flatten().map_or(0, |kept| kept.generation.epoch);
    Ok(judge(&held, epoch, &ask_masters(home).await?))
}

/// An entry for each master that answered: `None` if it does not know this machine.
async fn ask_masters(home: &Home) -> Result<Vec<Option<EtcdMembership>>> {
    let (enrollment, key) = &enroll::identity(home)?;
    let peers = home.read::<Peers>().ok().flatten().unwrap_or_default();
    let masters = peers.values().filter(|peer| peer.roles.contains(&Role::Master));
    let addresses = masters.flat_map(|peer| &peer.addresses).map(|ip| SocketAddr::new(*ip, ports::MASTER));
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
        return (!answers.is_empty()).then_some(
            "the master does not know this machine: run `saltern reset` here, then join it again",
        );
    };
    let is_member = memberships().any(|answer| answer.epoch == latest && answer.membership == held);
    (!is_member && latest >= own_epoch.max(1))
        .then_some("the cluster was restored without this member's data: the master will have it join again")
}

#[cfg(test)]
mod tests {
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
}
