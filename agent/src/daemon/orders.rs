//! Carrying out the master's orders.

use std::{collections::BTreeSet, process::Command, sync::Arc, time::Duration};

use quinn::{Connection, RecvStream, SendStream};
use saltern_model::{Plan, report::Progress};
use saltern_wire::{
    frame,
    protocol::{CommandOutput, Mode, Order, Refusal, Reply, Running, Scope},
};
use serde::Serialize;
use tokio::sync::mpsc;

use super::{Daemon, blocking, program, resolve};
use crate::{
    facts,
    home::Kept,
    node::{self, Turn},
    resource::{Context, Failure, Result, process},
    supplier::FromMaster,
};

/// How long a table of peers may lag behind an order that was sent after it.
const PEERS_PATIENCE: Duration = Duration::from_secs(30);

impl Daemon {
    pub(super) async fn obey(
        self: Arc<Self>,
        connection: Connection,
        mut send: SendStream,
        mut receive: RecvStream,
    ) {
        let done = async {
            let order = Order::decode(&frame::read_body(&mut receive, frame::LIMIT).await?);
            self.carry_out(order.map_err(saltern_wire::Error::from)?, connection, &mut send).await
        };
        if let Err(failure) = done.await {
            let _ = frame::write(&mut send, &Reply::<()>::Err(Refusal::new(failure))).await;
        }
    }

    async fn carry_out(&self, order: Order, connection: Connection, send: &mut SendStream) -> Result<()> {
        let home = self.home.clone();
        match order {
            Order::Facts => reply(send, blocking(|| Ok(facts::gather())).await?).await,
            Order::Run { plan, mode, peers } => {
                let mut serial = self.peers_serial.subscribe();
                let arrived = async { serial.wait_for(|serial| *serial >= Some(peers)).await.map(drop) };
                tokio::time::timeout(PEERS_PATIENCE, arrived)
                    .await
                    .context("get the table of peers")?
                    .context("go on")?;
                self.run_plan(plan, mode, connection, send).await
            }
            Order::Keep { plan, generation } => {
                blocking(move || Turn::take(&home)?.keep(&Kept { generation, plan })).await?;
                self.peers_changed.notify_one();
                reply(send, ()).await
            }
            Order::Command { command, timeout_seconds } => {
                reply(send, blocking(move || shell(&command, timeout_seconds)).await?).await
            }
            Order::RenewIdentity => reply(send, self.renew_identity(&connection).await?).await,
            Order::TokenHolders { key_id } => reply(send, self.token_holders(key_id).await?).await,
            Order::Resolve { name, server: Some(server), ipv6 } => {
                reply(send, resolve::at(server, &name, ipv6).await?).await
            }
            Order::Resolve { name, server: None, .. } => reply(send, resolve::on_host(&name).await?).await,
            Order::Outdated(wanted) => reply(send, blocking(move || program::outdated(wanted)).await?).await,
            Order::Install(blob) => {
                let supplier = Arc::new(FromMaster::new(connection));
                reply(send, blocking(move || program::install(&home, supplier, &blob)).await?).await
            }
            Order::Restart(service) => {
                reply(send, blocking(move || program::restart(&home, service)).await?).await
            }
            Order::Support { since_seconds } => {
                reply(send, blocking(move || Ok(crate::support::collect(&home, since_seconds))).await?).await
            }
            Order::Boot => reply(send, program::boot_id()?).await,
            Order::Reboot => reply(send, blocking(move || program::reboot(&home)).await?).await,
        }
    }

    /// A run goes on to its end if the master goes away. Its report then waits in the outbox.
    async fn run_plan(
        &self,
        plan: Plan,
        mode: Mode,
        connection: Connection,
        send: &mut SendStream,
    ) -> Result<()> {
        let (home, supplier) = (self.home.clone(), Arc::new(FromMaster::new(connection)));
        let (sender, mut progress) = mpsc::unbounded_channel();
        let running = blocking(move || {
            let turn = Turn::take(&home)?;
            let tell = |step| {
                if !matches!(step, Progress::Started { .. }) {
                    let _ = sender.send(step);
                }
            };
            let report = match mode {
                Mode::Preview(scope) => turn.run(&plan, None, &node::options(scope), &|_| {}),
                Mode::Apply(scope, generation) => {
                    let kept = Kept { generation, plan };
                    turn.keep(&kept)?;
                    if scope == Scope::Everything
                        && let Err(failure) = turn.overtake_outbox()
                    {
                        tracing::warn!("{failure}");
                    }
                    turn.run(&kept.plan, Some(supplier), &node::options(scope), &tell)
                }
            };
            Ok((turn, report))
        });
        let relaying = async {
            // The report has every result. Only a change or the end of a wait is worth telling early.
            let mut waited = BTreeSet::new();
            while let Some(step) = progress.recv().await {
                match &step {
                    Progress::Waiting { id, .. } => _ = waited.insert(id.clone()),
                    Progress::Finished(result)
                        if result.changes.is_empty() && !waited.contains(&result.id) =>
                    {
                        continue;
                    }
                    _ => {}
                }
                let _ = reply(send, Running::Progress(Box::new(step))).await;
            }
        };
        let (ran, ()) = tokio::join!(running, relaying);
        // The turn is held until the report is sent or posted, so that no later run comes before it.
        let (turn, report) = ran?;
        let delivered = reply(send, Running::Done(report.clone())).await;
        if let Mode::Apply(_, generation) = mode {
            self.job_ran.notify_waiters();
            tracing::info!(
                changed = report.changed().count(),
                failed = report.failures().count(),
                "applied plan {generation}"
            );
            if delivered.is_err() {
                turn.post(generation, false, &report)?;
            }
        }
        delivered
    }
}

fn shell(command: &str, timeout_seconds: u64) -> Result<CommandOutput> {
    let timeout = Duration::from_secs(timeout_seconds);
    let output = process::capture(Command::new("/bin/sh").args(["-c", command]), None, Some(timeout))?;
    if output.timed_out {
        return Err(Failure::Failed(format!(
            "the command was killed after {timeout_seconds} s: raise --timeout"
        )));
    }
    Ok(CommandOutput { retcode: output.code, stdout: output.stdout, stderr: output.stderr })
}

async fn reply(send: &mut SendStream, answer: impl Serialize) -> Result<()> {
    Ok(frame::write(send, &Reply::Ok(answer)).await?)
}
