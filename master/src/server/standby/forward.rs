//! A standby's admin socket, which passes calls on to the master that serves.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use saltern_api::{Call, Request};
use saltern_wire::{frame, protocol::Reply};
use tokio::{
    io::AsyncRead,
    net::{UnixListener, UnixStream},
    sync::oneshot,
};

use super::{Identity, ask, request::PeerRequest, state::StandbyState, takeover};
use crate::{
    audit::Trail,
    error::{Context, Result, fail, refuse},
    mirror,
    server::admin,
    store::TICK,
};

/// Enough for a lease to run out, or for a standby to step in for etcd.
const LEADERLESS: Duration = Duration::from_secs(40);

pub async fn serve(standby: &Arc<StandbyState>, listener: &UnixListener) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(TICK).await;
            continue;
        };
        let standby = standby.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(&standby, &mut stream).await {
                let _ = frame::write(&mut stream, &Reply::<()>::Err(error.into())).await;
            }
        });
    }
}

async fn answer(standby: &StandbyState, stream: &mut UnixStream) -> Result<()> {
    let call = admin::receive(stream).await?;
    if let Request::Takeover { preview } = call.request {
        let (done, outcome) = oneshot::channel();
        let _ = standby.takeovers.send((preview, done));
        let Ok(outcome) = outcome.await else {
            fail!("this master has just changed its part: run this again")
        };
        let takeover = outcome?;
        takeover::audit(takeover, &Trail::new(&standby.settings.state_dir), &call.user, preview);
        return Ok(frame::write(stream, &Reply::Ok(takeover)).await?);
    }

    let began = Instant::now();
    let connection = loop {
        if standby.serves.load(Ordering::Acquire) {
            let mut own =
                UnixStream::connect(&standby.settings.admin_socket).await.context("reach the master")?;
            frame::write(&mut own, &call).await?;
            return relay(own, stream).await;
        }
        let identity = Identity::of(&standby.settings)?;
        match tokio::time::timeout(TICK * 4, identity.connect(&identity.masters)).await {
            Ok(Ok(connection)) => break connection,
            _ if began.elapsed() < LEADERLESS => tokio::time::sleep(TICK / 2).await,
            _ => fail!("no master leads, and this one cannot: look at `journalctl -u saltern-master`"),
        }
    };
    check_trees(standby, &call)?;
    relay(ask::open(&connection, &PeerRequest::Admin(Box::new(call))).await?, stream).await
}

/// Whoever has edited a tree here expects it to be used, and the leader would use its own.
fn check_trees(standby: &StandbyState, call: &Call) -> Result<()> {
    let reads_them = match &call.request {
        Request::Rollout(asked) => asked.proposal.as_ref().is_none_or(|proposal| proposal.trees.is_none()),
        request => matches!(request, Request::Render(_) | Request::RenderCluster | Request::Pillar(_)),
    };
    if let Some(store) = standby.store.get().filter(|_| reads_them)
        && let Some(tree) = mirror::edited(&*store.local, &standby.settings.config_dir)?
    {
        refuse!(
            "{} has edits, but this master stands by and plans come from the leader's trees: make them on \
             the leader that `saltern status` shows, and undo them here or run this there",
            standby.settings.config_dir.join(tree).display()
        );
    }
    Ok(())
}

/// If the leader goes, the caller sees the answers end, as it would on the leader itself.
async fn relay(mut answers: impl AsyncRead + Unpin, stream: &mut UnixStream) -> Result<()> {
    let _ = tokio::io::copy(&mut answers, stream).await;
    Ok(())
}
