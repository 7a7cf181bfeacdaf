//! Carrying out the master's orders.

use std::{process::Command, sync::Arc, time::Duration};

use quinn::{Connection, RecvStream, SendStream};
use saltern_model::{Redactor, State, action::unit_name};
use saltern_wire::{
    frame,
    protocol::{CommandOutput, Mode, Order, Refusal, Reply, Running},
};

use super::{Daemon, blocking, probe, program, renumber, reply, resolve, run::Work, test_pod};
use crate::{
    cancel::Cancellation,
    error::{Context, Failure, Result},
    facts,
    home::{Home, Kept},
    node, process,
    resource::service::crash_loop,
    supplier::FromMaster,
    sync::lock,
    vip,
};

impl Daemon {
    pub(super) async fn handle_order(
        self: Arc<Self>,
        connection: Connection,
        cancellation: Cancellation,
        mut send: SendStream,
        mut receive: RecvStream,
    ) {
        let done = async {
            let order = Order::decode(&frame::read_body(&mut receive, frame::LIMIT).await?);
            self.carry_out(order.map_err(saltern_wire::Error::from)?, connection, cancellation, &mut send)
                .await
        };
        if let Err(failure) = done.await {
            let _ = frame::write(&mut send, &Reply::<()>::Err(Refusal::new(failure))).await;
        }
    }

    async fn carry_out(
        &self,
        order: Order,
        connection: Connection,
        cancellation: Cancellation,
        send: &mut SendStream,
    ) -> Result<()> {
        let home = self.home.clone();
        match order {
            Order::Facts => reply(send, blocking(|| Ok(facts::gather())).await?).await,
            Order::Questions(questions) => {
                let answer = move |question| facts::answer(&question, &cancellation);
                reply(send, blocking(|| Ok(Vec::from_iter(questions.into_iter().map(answer)))).await?).await
            }
            Order::Run { plan, mode, peers, defers_crash_check } => {
                self.await_peers_unless(peers, &cancellation).await?;
                let work = Work { plan, mode, defers_crash_check, is_kept: false };
                self.run_plan(work, connection, cancellation, send).await
            }
            Order::RunKept { digest, scope, generation, peers } => {
                let Some(plan) = blocking(move || Ok(node::kept(&home, generation, digest))).await? else {
                    return reply(send, Running::NotKept).await;
                };
                self.await_peers_unless(peers, &cancellation).await?;
                let work = Work {
                    plan,
                    mode: Mode::Apply(scope, generation),
                    defers_crash_check: false,
                    is_kept: true,
                };
                self.run_plan(work, connection, cancellation, send).await
            }
            Order::Keep { plan, generation } => {
                blocking(move || node::keep(&home, &Kept { generation, plan })).await?;
                self.peers_changed.notify_one();
                reply(send, ()).await
            }
            Order::Command { command, timeout_seconds } => {
                let output = run_command(command, timeout_seconds, send).await?;
                reply(send, output).await
            }
            Order::RenewIdentity => reply(send, self.renew_identity(&connection).await?).await,
            Order::TokenHolders { key_id } => reply(send, self.token_holders(key_id).await?).await,
            Order::Resolve { name, server: Some(server), ipv6 } => {
                reply(send, resolve::at(server, &name, ipv6).await?).await
            }
            Order::Resolve { name, server: None, .. } => reply(send, resolve::on_host(&name).await?).await,
            Order::Listen { pod } => reply(send, test_pod::listen(pod).await?).await,
            Order::Dial { pod, dials, timeout_ms } => {
                reply(send, test_pod::dial(pod, dials, Duration::from_millis(timeout_ms)).await?).await
            }
            Order::Holders(addresses) => {
                let holders =
                    blocking(move || vip::probe::taken(&addresses).context("ask the network")).await?;
                let shown = |it: &vip::probe::Taken| (it.address, it.by.map(|mac| mac.to_string()));
                reply(send, Vec::from_iter(holders.iter().map(shown))).await
            }
            Order::Floating => reply(send, vip::floating().context("list the addresses")?).await,
            Order::Outdated(wanted) => reply(send, blocking(move || program::outdated(wanted)).await?).await,
            Order::Install(blob) => {
                let supplier = Arc::new(FromMaster::new(connection).until(&cancellation));
                reply(send, blocking(move || program::install(&home, supplier, &blob, &cancellation)).await?)
                    .await
            }
            Order::Restart(service) => {
                reply(send, blocking(move || program::restart(&home, service, &cancellation)).await?).await
            }
            Order::Support { since_seconds } => {
                reply(send, blocking(move || Ok(crate::support::collect(&home, since_seconds))).await?).await
            }
            Order::Departures => {
                // The nodes that this master's table lacks are among them.
                self.await_peers(0).await?;
                reply(send, crate::departures::remembered(&home)).await
            }
            Order::PutBack => reply(send, blocking(move || crate::kubeadm::put_back(&home)).await?).await,
            Order::CheckRanges { pods, services } => {
                reply(send, blocking(move || Ok(crate::preflight::check_ranges(pods, services))).await?).await
            }
            Order::RestartPods => {
                reply(send, blocking(move || renumber::restart_pods(&home, &cancellation)).await?).await
            }
            Order::IsBusy => reply(send, home.try_lock()?.is_none()).await,
            Order::Boot => reply(send, program::boot_id()?).await,
            Order::Reboot => {
                reply(send, blocking(move || program::reboot(&home, &cancellation)).await?).await
            }
            Order::Probe => {
                let targets =
                    blocking(move || Ok(home.read::<Kept>()?.map(|kept| probe::targets(&kept.plan))));
                reply(send, probe::probe(targets.await?.unwrap_or_default()).await).await
            }
            Order::CrashLoops => {
                reply(send, blocking(move || crash_loops(&home, &cancellation)).await?).await
            }
            Order::Cancel => {
                std::mem::replace(&mut *lock(&self.cancellation), Cancellation::root()).cancel();
                reply(send, ()).await
            }
        }
    }
}

fn crash_loops(home: &Home, cancellation: &Cancellation) -> Result<Option<String>> {
    let Some(Kept { plan, .. }) = home.read()? else { return Ok(None) };
    let units = plan.states.iter().filter_map(State::running_component).map(|it| unit_name(it.unit()));
    let found = crash_loop::find(&process::Tools::default(), units.collect(), cancellation);
    let mut errors = Vec::from_iter(found.iter().map(|(_, failure)| failure.to_string())).join("\n");
    Redactor::new(&plan.secrets).text(&mut errors);
    Ok(Some(errors).filter(|errors| !errors.is_empty()))
}

/// The command is killed if the master stops the stream. It outlives a connection that is merely lost.
async fn run_command(command: String, timeout_seconds: u64, send: &SendStream) -> Result<CommandOutput> {
    let cancellation = Cancellation::root();
    let running = blocking({
        let (timeout, cancellation) = (Some(Duration::from_secs(timeout_seconds)), cancellation.clone());
        move || {
            process::capture_unless(
                Command::new("/bin/sh").args(["-c", &command]),
                None,
                timeout,
                &cancellation,
            )
        }
    });
    let kill_when_stopped = async {
        if let Ok(Some(_)) = send.stopped().await {
            cancellation.cancel();
        }
        std::future::pending().await
    };
    let output = tokio::select! { output = running => output?, never = kill_when_stopped => never };
    if output.timed_out {
        return Err(Failure::Failed(format!(
            "the command was killed after {timeout_seconds} s: raise --timeout"
        )));
    }
    Ok(CommandOutput { retcode: output.code, stdout: output.stdout, stderr: output.stderr })
}
