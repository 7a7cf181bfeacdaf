//! `saltern takeover`: this master leads from now on, with etcd if it answers and otherwise without.

use saltern_api::Takeover;

use crate::{
    Master,
    audit::Trail,
    error::{Result, fail},
    ledger::Ledger,
    rollback,
    store::decide::{Duty, MasterStatus},
};

pub fn audit(takeover: Takeover, trail: &Trail, user: &str, preview: bool) {
    match takeover {
        Takeover::ThroughEtcd if !preview => trail.done(user, "takeover"),
        Takeover::WithoutEtcd if !preview => trail.done(user, "takeover, without etcd"),
        Takeover::AfterRollback if !preview => {
            trail.done(user, "takeover, after the store went back in time")
        }
        _ => {}
    }
}

/// On the master that serves.
pub async fn in_place(master: &Master, preview: bool) -> Result<Takeover> {
    let takeover = match master.store.settled_duty().await {
        _ if rollback::evidence(&master.ledger)?.is_some() => Takeover::AfterRollback,
        Duty::ReadOnly => Takeover::WithoutEtcd,
        Duty::Leading | Duty::Alone => return Ok(Takeover::Needless),
    };
    if !preview {
        raise_epoch(&master.ledger)?;
    }
    Ok(takeover)
}

/// Refuses what would throw away the decisions of a master that is there to be asked.
pub(super) fn check(own: &MasterStatus, rivals: &[MasterStatus]) -> Result<()> {
    for rival @ MasterStatus { name, duty, .. } in rivals {
        if *duty != Duty::ReadOnly {
            fail!("{name} leads and can change things: use it, or stop saltern-master there first");
        }
        if rival.is_newer_than(own) {
            fail!("{name} has a newer copy of the store: run `saltern takeover` there");
        }
    }
    Ok(())
}

/// The time, so that of two takeovers that never heard of each other the later wins.
pub(super) fn raise_epoch(ledger: &Ledger) -> Result<()> {
    ledger.write().update_meta(|meta| meta.epoch = saltern_wire::now().unsigned_abs().max(meta.epoch + 1))?;
    tracing::warn!("this master has raised the epoch, and its copy of the store is the one that counts");
    Ok(())
}
