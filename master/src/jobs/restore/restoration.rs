//! The decision that etcd begins again, and the record of it.

use std::collections::BTreeSet;

use saltern_model::{Digest, NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::inventory::{Entry, Membership};
use saltern_wire::protocol::EtcdMembership;
use serde::{Deserialize, Serialize};

use crate::{
    clients::{Probe, etcd::Etcd},
    error::Result,
    jobs::membership,
    ledger::Ledger,
    store::Write,
};

const KEY: &str = "restoration";
/// In the master's directory, where the built-in states look for it.
pub const SNAPSHOT: &str = "restored-etcd.db";

/// The latest restore.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Restoration {
    /// The member that etcd began again from.
    pub first: NodeName,
    /// `None`: from that member's own data.
    pub backup: Option<Digest>,
    /// Former members that have yet to join again.
    pub ousted: BTreeSet<NodeName>,
    pub finished: bool,
}

impl Restoration {
    pub fn read(ledger: &Ledger) -> Result<Option<Self>> {
        ledger.store.read(KEY)
    }

    /// Raises the epoch, and leaves `first` as etcd's only member. Cut short, it can be run again.
    pub fn begin(ledger: &Ledger, first: &NodeName, backup: Option<Digest>) -> Result<()> {
        let mut writer = ledger.write();
        let others = writer.with_role(Role::Etcd).map(|(name, _)| name).filter(|name| *name != first);
        let ousted: BTreeSet<_> = others.cloned().collect();
        let (mut entry, record) =
            writer.node(first).map(|(entry, record)| (entry.clone(), record.clone()))?;
        if !entry.etcd.phase.restores() {
            // The nodes may have seen epochs that a backup has not, as from an earlier restore of it.
            // The time is above them all.
            let now = saltern_wire::now().unsigned_abs();
            writer.update_meta(|meta| meta.epoch = now.max(meta.epoch + 1))?;
            let phase = if backup.is_some() { EtcdPhase::Restorer } else { EtcdPhase::Survivor };
            entry.etcd = Membership { phase, tag: membership::new_tag(), ..Default::default() };
            let begun = Self { first: first.clone(), backup, ousted: ousted.clone(), finished: false };
            writer.put_node(first, entry, record, vec![Write::put(KEY, &begun)])?;
        }
        // Their API servers stop too: they have cached the former cluster.
        let oust = |entry: &mut Entry, _: &mut _| (entry.etcd, entry.has_served) = Default::default();
        ousted.iter().try_for_each(|name| writer.update_node(name, oust))
    }

    pub fn finish(ledger: &Ledger, state_dir: &std::path::Path) -> Result<Self> {
        let _ = std::fs::remove_file(state_dir.join(SNAPSHOT));
        Self::update(ledger, |restoration| restoration.finished = true)
    }

    pub fn update(ledger: &Ledger, change: impl FnOnce(&mut Self)) -> Result<Self> {
        let _alone = ledger.write();
        let mut restoration = ledger.store.require(KEY)?;
        change(&mut restoration);
        ledger.store.commit(&[Write::put(KEY, &restoration)]).map(|()| restoration)
    }
}

/// Whether a restore has yet to get etcd running.
pub fn is_unfinished(ledger: &Ledger) -> bool {
    ledger.read().core.nodes.values().any(|entry| entry.etcd.phase.restores())
}

/// What a node asks before its etcd starts.
pub fn standing(ledger: &Ledger, name: &NodeName) -> Result<EtcdMembership> {
    let state = ledger.read();
    Ok(EtcdMembership { epoch: state.meta.epoch, membership: state.node(name)?.0.etcd.tag.clone() })
}

/// A full etcd is unhealthy, but has lost nothing.
pub async fn has_quorum(etcd: &Etcd) -> bool {
    etcd.health().await.iter().any(|(_, probe)| *probe == Probe::Healthy)
}
