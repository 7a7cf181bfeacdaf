//! Former members that come back after a restore. Each is made to join afresh, unasked, since its
//! data is of a cluster that is no more.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use saltern_api::Stage;
use saltern_model::{NodeName, Role, action::cluster::EtcdPhase};

use crate::{
    error::Result,
    jobs::{
        Services, rejoin,
        restore::{is_unfinished, restoration::Restoration},
    },
};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(300);

/// Never returns.
pub async fn run(services: Arc<Services>) {
    let mut tried = BTreeMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        if let Err(error) = look(&services, &mut tried) {
            tracing::error!("cannot take former etcd members back: {error}");
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn look(services: &Arc<Services>, tried: &mut BTreeMap<NodeName, Instant>) -> Result<()> {
    if is_unfinished(&services.ledger) {
        tried.clear();
        return Ok(());
    }
    for name in Restoration::read(&services.ledger)?.into_iter().flat_map(|restoration| restoration.ousted) {
        let is_pending = services.ledger.read().node(&name).is_ok_and(|(entry, record)| {
            entry.roles.contains(&Role::Etcd)
                && entry.etcd.phase != EtcdPhase::Voter
                && record.stage == Stage::Joined
        });
        if !is_pending {
            Restoration::update(&services.ledger, |restoration| _ = restoration.ousted.remove(&name))?;
        } else if services.agents.get(&name).is_some()
            && tried.get(&name).is_none_or(|at| at.elapsed() > RETRY)
        {
            tried.insert(name.clone(), Instant::now());
            rejoin::unattended(services, &name)?;
        }
    }
    Ok(())
}
