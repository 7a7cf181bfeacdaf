//! `saltern run`: a shell command on nodes. The job history has its output, and the audit trail who ran it.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{Command, JobKind};
use saltern_model::{NodeName, Redactor};
use saltern_planner::requests;
use saltern_wire::{
    job::Event,
    protocol::{CommandOutput, Order},
};

use super::{converge::Node, services::Services, target};
use crate::{
    error::{Result, fail},
    executor::{Inspection, Job, Performer, Spec, Task},
    ledger::Ledger,
};

pub fn start(services: &Arc<Services>, user: &str, asked: Command) -> Result<Arc<Job>> {
    let ledger = &services.ledger;
    let names = target::select(ledger, &services.revisions, &asked.target)?;
    let mut shown = asked.command.clone();
    Redactor::new(&ledger.read().config.secrets()).text(&mut shown);
    for name in &names {
        redactor(ledger, name)?.text(&mut shown);
    }
    let title = format!("run {} {shown}", asked.target);
    services.start(Spec::command(JobKind::Run, title, user, asked.preview), |services, job| async move {
        let request = requests::run(&names, asked.batch);
        services.executor.execute(&job, request, &Running { services: &services, asked }).await.map(drop)
    })
}

struct Running<'a> {
    services: &'a Services,
    asked: Command,
}

impl Performer for Running<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move { Node::of(self.services, task)?.agent().await.map(|_| Inspection::default()) }.boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let node = Node::of(self.services, task)?;
            let (agent, timeout_seconds) = (node.agent().await?, self.asked.timeout_seconds);
            let order = Order::Command { command: self.asked.command.clone(), timeout_seconds };
            let patience = Duration::from_secs(timeout_seconds.saturating_add(10));
            let mut output: CommandOutput =
                task.step.unless_cancelled(agent.ask_within(&order, patience)).await?;
            let redactor = redactor(node.ledger, node.name)?;
            redactor.text(&mut output.stdout);
            redactor.text(&mut output.stderr);
            let retcode = output.retcode;
            task.step.job.emit(Event::Output { node: node.name.clone(), output });
            if retcode != 0 {
                fail!("the command exited with {retcode}");
            }
            Ok(())
        }
        .boxed()
    }
}

fn redactor(ledger: &Ledger, name: &NodeName) -> Result<Redactor> {
    Ok(ledger.release(name)?.map(|release| Redactor::new(&release.plan.secrets)).unwrap_or_default())
}
