//! `saltern call state.apply` on a node: its kept plan, with or without the master.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::Result;
use saltern_agent::{
    enroll,
    home::Kept,
    host::{NoMaster, Supplier},
    node::{self, RunLock},
    supplier::FromMaster,
};
use saltern_wire::protocol::Scope;
use serde_json::json;

use crate::{
    admin, display,
    output::{self, Out, remark},
    paths,
};

/// The master is needed only for lost credentials, so it is not waited for long.
const MASTER_PATIENCE: Duration = Duration::from_secs(1);

pub fn apply(test: bool, out: Out) -> Result<ExitCode> {
    saltern_setup::install::require_root()?;
    let home = paths::agent_home();
    enroll::identity(&home)?;
    let report = admin::block_on(async {
        let options = node::options(Scope::Everything);
        if test {
            let Kept { plan, .. } = home
                .read()?
                .ok_or_else(|| anyhow::anyhow!("this node has no plan yet: run highstate on the master"))?;
            return Ok(tokio::task::spawn_blocking(move || {
                RunLock::take(&home).map(|run_lock| run_lock.run(&plan, None, &options, &|_| {}))
            })
            .await??);
        }
        let supplier: Arc<dyn Supplier> = match tokio::time::timeout(MASTER_PATIENCE, enroll::connect(&home))
            .await
        {
            Ok(Ok(connection)) => Arc::new(FromMaster::new(connection)),
            _ => {
                remark("note: the master does not answer, so lost certificates and keys cannot be replaced");
                Arc::new(NoMaster)
            }
        };
        Ok(tokio::task::spawn_blocking(move || RunLock::take(&home)?.run_kept(Some(supplier), &options))
            .await??)
    })?;
    match out {
        Out::Json => output::json(&json!({"local": report.as_salt()}))?,
        Out::Text => display::report::show("local", &report, false),
    }
    Ok(output::exit(report.succeeded()))
}
