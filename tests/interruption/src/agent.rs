//! The daemon's loop, with made-up facts and a confined plan. All that it calls is the real agent.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, bail};
use quinn::Connection;
use saltern_agent::{
    enroll,
    home::Kept,
    host::NoMaster,
    node::{self, RunLock},
    supplier::FromMaster,
};
use saltern_model::{Plan, Probes, Report, report::Progress};
use saltern_setup::Host as _;
use saltern_wire::{
    frame,
    protocol::{Mode, Order, OwnRun, Reply, Request, Running, Scope},
    quic,
};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::{host::Host, mark};

/// With `dies_once`, the first connection ends as a plan arrives, and the master is left in mid-job.
pub fn start(host: Host, dies_once: bool) {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    if IS_RUNNING.swap(true, Ordering::Relaxed) {
        return;
    }
    tokio::spawn(async move {
        let sessions = async {
            if dies_once {
                session(host, true).await?;
            }
            session(host, false).await
        };
        if let Err(error) = sessions.await {
            eprintln!("the agent failed: {error:#}");
            std::process::exit(1);
        }
    });
}

async fn session(host: Host, dies: bool) -> Result<()> {
    let home = host.agent_home();
    let connection = enroll::connect(&home).await?;
    let kept = home.read::<Kept>()?.map(|kept| kept.generation);
    let hello = json!({"hello": {"facts": host.facts(), "version": env!("CARGO_PKG_VERSION"), "kept": kept}});
    // Only the network's states go by the table of peers, so it is left unread.
    let _peers = quic::open(&connection, &hello).await?;
    for run in home.read::<Vec<OwnRun>>()?.unwrap_or_default() {
        quic::ask::<()>(&connection, &Request::Tell(run)).await?;
    }
    loop {
        let (mut send, mut receive) = connection.accept_bi().await?;
        match frame::read(&mut receive, frame::LIMIT).await? {
            Order::Facts => frame::write(&mut send, &Reply::Ok(host.facts())).await?,
            Order::Keep { plan, generation } => {
                RunLock::take(&home)?.keep(&Kept { generation, plan })?;
                frame::write(&mut send, &Reply::Ok(())).await?;
            }
            Order::Run { .. } if dies => {
                connection.close(0u32.into(), b"");
                return Ok(());
            }
            Order::Run { plan, mode, .. } => {
                let report = run(host, &connection, plan, mode).await?;
                frame::write(&mut send, &Reply::Ok(Running::Done(report))).await?;
            }
            Order::RunKept { .. } => frame::write(&mut send, &Reply::Ok(Running::NotKept)).await?,
            Order::Probe => frame::write(&mut send, &Reply::Ok(Probes::default())).await?,
            // Orders are taken one at a time, so nothing is running.
            Order::IsBusy => frame::write(&mut send, &Reply::Ok(false)).await?,
            Order::CrashLoops => frame::write(&mut send, &Reply::Ok(None::<String>)).await?,
            Order::Cancel => frame::write(&mut send, &Reply::Ok(())).await?,
            other => bail!("no bootstrap or join gives the order {other:?}"),
        }
    }
}

async fn run(host: Host, connection: &Connection, plan: Plan, mode: Mode) -> Result<Report> {
    let supplier = Arc::new(FromMaster::new(connection.clone()));
    let tell = |progress| match progress {
        Progress::Finished(result) if !result.changes.is_empty() => mark(&result.id),
        _ => {}
    };
    let running = spawn_blocking(move || {
        let (run_lock, confined) = (RunLock::take(&host.agent_home())?, host.confine(&plan));
        Ok(match mode {
            Mode::Preview(scope) => run_lock.run(&confined, None, &node::options(scope), &|_| {}),
            Mode::Once => run_lock.run(&confined, Some(supplier), &Default::default(), &tell),
            Mode::Apply(scope, generation) => {
                run_lock.keep(&Kept { generation, plan })?;
                run_lock.run(&confined, Some(supplier), &node::options(scope), &tell)
            }
        })
    });
    running.await?
}

/// What an agent does that has lost its master: it runs its plan to the end, and keeps the report.
pub async fn go_on_alone(host: Host) -> Result<()> {
    let running = spawn_blocking(move || {
        let home = host.agent_home();
        let Some(Kept { generation, plan }) = home.read()? else { return Ok(()) };
        let options = node::options(Scope::Everything);
        let run_lock = RunLock::take(&home)?;
        let report = run_lock.run(&host.confine(&plan), Some(Arc::new(NoMaster)), &options, &|_| {});
        Ok(run_lock.post(generation, false, &report)?)
    });
    running.await?
}
