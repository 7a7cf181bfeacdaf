//! What a master that serves does about the others: keep the lead, or find that it has lost it.

use std::{
    sync::{Arc, Weak},
    thread::sleep,
};

use saltern_model::Role;

use super::{Identity, WarnOnce, ask, roster::Roster};
use crate::{
    Master,
    error::Result,
    mirror, render,
    store::{
        LEASE, TICK,
        decide::{Comparison, Duty},
        replicated::Replicated,
    },
};

/// Returns once another master has the right to serve. A cluster's only master never asks etcd.
pub async fn until_deposed(master: Arc<Master>) {
    while master.store.duty() == Duty::Alone && master.ledger.read().with_role(Role::Master).count() < 2 {
        tokio::time::sleep(TICK).await;
    }
    let (deposed, heard) = tokio::sync::oneshot::channel();
    let (store, weak) = (Arc::downgrade(&master.store), Arc::downgrade(&master));
    std::thread::spawn(move || renew(&store));
    std::thread::spawn(move || deposed.send(keep_lead(&weak)));
    if let Ok(reason) = heard.await {
        tracing::warn!("{reason}: restarting as a standby");
    }
}

/// On a thread of its own, so that no slow commit or copy costs the lease.
fn renew(store: &Weak<Replicated>) {
    while let Some(store) = store.upgrade() {
        // Whether it worked shows in who holds the leader's key.
        let _ = store.renew();
        sleep(LEASE / 10);
    }
}

fn keep_lead(master: &Weak<Master>) -> String {
    let (mut leader, mut warning, mut duty) = (LeaderLoop::default(), WarnOnce::default(), None);
    while let Some(master) = master.upgrade() {
        if let Some(reason) = warning.check(leader.round(&master)).flatten() {
            return reason;
        }
        let now = master.store.duty();
        if duty.replace(now) != Some(now) {
            match now {
                Duty::Leading => tracing::info!("this master leads"),
                Duty::Alone => tracing::info!("this master decides alone"),
                Duty::ReadOnly => tracing::warn!("without etcd, this master serves released plans only"),
            }
        }
        sleep(TICK);
    }
    "the master has stopped".into()
}

fn is_unopposed(store: &Replicated, identity: &Identity, roster: &Roster) -> Result<bool> {
    let head = roster.log.look()?.head.map(|head| head.at);
    Ok(store.own()?.against(head.as_ref(), &identity.name) == Comparison::Current
        && ask::rivals(identity, roster)?.is_empty())
}

#[derive(Default)]
struct LeaderLoop {
    roster: Option<Roster>,
    has_recorded_trees: bool,
    files: WarnOnce,
}

impl LeaderLoop {
    /// Says why this master must stop serving, if it must.
    fn round(&mut self, master: &Master) -> Result<Option<String>> {
        let (store, identity) = (&master.store, Identity::of(&master.settings)?);
        let roster = match &mut self.roster {
            Some(roster) => roster.refresh(store).map(|()| roster)?,
            none => none.insert(Roster::read(store, master.settings.listen.port())?),
        };
        if roster.has_only(&identity.name) {
            store.go_alone();
            self.has_recorded_trees = false;
            return Ok(None);
        }
        let was_read_only = store.duty() == Duty::ReadOnly;
        let trouble = match store.lead(&roster.log, &identity.name, false) {
            Ok(true) => return master.ledger.save_notes().map(|()| self.keep_files(master)).map(|()| None),
            // An etcd that comes back still shows the last leader, until its lease runs out.
            Ok(false) if was_read_only && is_unopposed(store, &identity, roster)? => return Ok(None),
            Ok(false) => {
                store.give_way()?;
                return Ok(Some("etcd shows that another master leads, or has led since".into()));
            }
            Err(trouble) => trouble,
        };
        if store.duty() != Duty::Leading {
            let rivals = ask::rivals(&identity, roster)?;
            let own = store.status(&identity.name)?;
            if let Some(rival) = rivals.iter().find(|rival| rival.outranks(&own)) {
                store.give_way()?;
                return Ok(Some(format!("{} serves, and has the better right to", rival.name)));
            }
        }
        Err(trouble)
    }

    fn keep_files(&mut self, master: &Master) {
        let config_dir = &master.settings.config_dir;
        let mut keep = || {
            mirror::mirror_config(&*master.store.local, config_dir, false)?;
            // From then on each job records them.
            if !self.has_recorded_trees {
                mirror::record_trees(&master.store, &render::trees(config_dir)?)?;
                self.has_recorded_trees = true;
            }
            Ok(())
        };
        self.files.check(keep());
    }
}
