//! The master and the agent as systemd services.

use std::{
    net::Ipv6Addr,
    pin::pin,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use saltern_agent::{daemon::Daemon, enroll, home::Enrollment};
use saltern_master::{Allocator, Identity, Listening, Settings, Standby};
use saltern_model::ports;

use crate::{
    paths,
    service::{log_to_journal, until_stopped},
};

pub fn master() -> Result<ExitCode> {
    serve(async {
        let settings = Settings {
            state_dir: paths::MASTER_STATE.into(),
            config_dir: paths::CONFIG_DIR.into(),
            admin_socket: paths::ADMIN_SOCKET.into(),
            listen: (Ipv6Addr::UNSPECIFIED, ports::MASTER).into(),
            identity,
        };
        let Some(standby) = Standby::open(&settings)? else {
            Listening::open(settings)?.serve(until_stopped()?).await;
            return Ok(());
        };
        let mut stop = pin!(until_stopped()?);
        if let Some(master) = standby.wait(stop.as_mut()).await? {
            master.serve(stop).await;
        }
        Ok(())
    })
}

/// Masters know each other by the identities of their agents.
fn identity() -> Option<Identity> {
    let home = paths::agent_home();
    let (enrollment, key) = enroll::identity(&home).ok()?;
    let masters = enroll::other_masters(&home, &enrollment);
    let Enrollment { name, certificate, ca, .. } = enrollment;
    Some(Identity { name, certificate, key: key.pem, ca, masters })
}

pub fn agent() -> Result<ExitCode> {
    serve(async {
        let agent = Daemon::new(paths::agent_home(), paths::AGENT_SETTINGS.into())?;
        tokio::select! {
            () = until_stopped()? => agent.hang_up(),
            () = agent.clone().run() => {}
        }
        // Lets the goodbye leave.
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok(())
    })
}

fn serve(service: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    log_to_journal();
    let threads = std::thread::available_parallelism().map_or(2, usize::from).min(4);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // A thread ends once it has had no work for that long.
    runtime.thread_keep_alive(Duration::from_secs(5)).on_thread_stop(give_back_memory);
    let runtime = runtime.worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(service);
    // Whatever is cut short is made to be run again.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

fn give_back_memory() {
    // It walks the whole heap, so one call serves all the threads that end together.
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    if IS_DUE.swap(true, Ordering::AcqRel) {
        return;
    }
    std::thread::sleep(Duration::from_secs(1));
    IS_DUE.store(false, Ordering::Release);
    Allocator::trim();
}
