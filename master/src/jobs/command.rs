//! `saltern run`: a shell command on nodes. The job history has its output, and the audit trail who ran it.

use std::{sync::Arc, time::Duration};

use saltern_api::Command;
use saltern_model::{NodeName, Redactor};
use saltern_wire::{
    job::Event,
    protocol::{CommandOutput, Order},
};

use super::{converge::Converge, select};
use crate::{
    Master, Renderer,
    error::{Result, fail},
    executor::{Graph, Job, Step},
};

pub fn start(master: &Arc<Master>, user: &str, command: Command) -> Result<Arc<Job>> {
    let names = select(master, &Renderer::of(master)?, &command.target)?;
    let mut title = format!("run {} {}", command.target, command.command);
    Redactor::new(&master.ledger.read().config.secrets()).text(&mut title);
    for name in &names {
        redactor(master, name)?.text(&mut title);
    }
    master.start_job(title, user, |master, job| async move {
        let (master, command) = (&*master, &command);
        let size = command.batch.map_or(names.len(), |batch| batch.size(names.len()));
        let mut graph = Graph::default();
        graph.batch = Some(size);
        for name in &names {
            let work = move |step| run(master, step, name, command);
            graph.step(format!("Run on {name}"), work).on(name).batched();
        }
        job.run(graph).await.map(drop)
    })
}

async fn run(master: &Master, step: Step, name: &NodeName, command: &Command) -> Result<()> {
    let agent = Converge { master, step: &step, name }.agent().await?;
    let Command { command, timeout_seconds, .. } = command.clone();
    let patience = Duration::from_secs(timeout_seconds.saturating_add(10));
    let mut output: CommandOutput =
        agent.ask_within(&Order::Command { command, timeout_seconds }, patience).await?;
    let redactor = redactor(master, name)?;
    redactor.text(&mut output.stdout);
    redactor.text(&mut output.stderr);
    let retcode = output.retcode;
    step.job.emit(Event::Output { node: name.clone(), output });
    if retcode != 0 {
        fail!("the command exited with {retcode}");
    }
    Ok(())
}

fn redactor(master: &Master, name: &NodeName) -> Result<Redactor> {
    Ok(master.ledger.release(name)?.map(|release| Redactor::new(&release.plan.secrets)).unwrap_or_default())
}
