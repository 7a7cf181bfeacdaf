//! Renewing leaves: `certs renew`, and the same unattended.
//!
//! New certificates are written first, behind no gate, and on all nodes at once if the API is down:
//! that is what brings a quorum back. The control-plane restarts that they call for come after, gated.
//! Both use the plan last released, so that no rollout is bypassed.

use std::{sync::Arc, time::Duration};

use saltern_api::Renewal;
use saltern_model::{NodeName, Report, Role};
use saltern_wire::{
    job::Event,
    protocol::{Mode, Order, Scope},
};

use super::{
    converge::{Converge, Source},
    gate::Health,
    kubelets::Turn,
    select, take_turn, verdict,
};
use crate::{
    Master, Renderer,
    error::{Result, fail},
    executor::{Graph, Job},
};

/// For an agent that has just booted, and must first renew its identity.
const ARRIVAL: Duration = Duration::from_secs(15);
const RECOVERY: Duration = Duration::from_secs(90);

pub fn start(master: &Arc<Master>, user: &str, Renewal { target, preview }: Renewal) -> Result<Arc<Job>> {
    let names = select(master, &Renderer::of(master)?, &target)?;
    let title = format!("certs renew {target}{}", if preview { " --test" } else { "" });
    master.start_job(title, user, |master, job| async move {
        if preview {
            return look(&master, &job, &names).await;
        }
        let Some(_turn) = take_turn(&master, &job).await else { return Ok(()) };
        renew(&master, &job, &names).await
    })
}

/// Renews what is due on one node.
pub fn unattended(master: &Arc<Master>, name: &NodeName) -> Result<Arc<Job>> {
    let name = name.clone();
    master.ensure_job(format!("renew the certificates of {name}"), "the master", |master, job| async move {
        let (master, name) = (&*master, &name);
        let mut graph = Graph::default();
        let renew = |step| async move {
            let node = Converge { master, step: &step, name };
            let report = write(node, false).await?;
            if report.restarts().any(|restart| restart.gated) {
                node.run(Source::Released(Scope::Certificates)).await?;
            }
            verdict(&report)
        };
        graph.step(format!("Renew on {name}"), renew).on(name);
        job.run(graph).await.map(drop)
    })
}

async fn renew(master: &Master, job: &Arc<Job>, names: &[NodeName]) -> Result<()> {
    let mut graph = Graph::default();
    let mut written = Vec::new();
    for name in names {
        let renew = move |step| async move {
            master.agents.wait_for(name, ARRIVAL).await?.ask::<()>(&Order::RenewIdentity).await?;
            verdict(&write(Converge { master, step: &step, name }, true).await?)
        };
        written.push(graph.step(format!("Renew on {name}"), renew).on(name).id);
    }
    let mut last = written.clone();
    for (name, &own) in names.iter().zip(&written) {
        let roles = master.ledger.read().node(name)?.0.roles.clone();
        if !roles.contains(&Role::ControlPlane) && !roles.contains(&Role::Etcd) {
            continue;
        }
        let restart = move |step| async move {
            Converge { master, step: &step, name }.run(Source::Released(Scope::Certificates)).await?;
            step.patiently(RECOVERY, || serves(master, name)).await
        };
        let title = format!("Bring them into use on {name}");
        last = vec![graph.step(title, restart).on(name).needs([own]).after(last).id];
    }
    job.run(graph).await.map(drop)
}

async fn look(master: &Master, job: &Arc<Job>, names: &[NodeName]) -> Result<()> {
    let mut graph = Graph::default();
    for name in names {
        let look = move |step| async move {
            verdict(
                &run_released(Converge { master, step: &step, name }, Scope::Renewal { all: true }, true)
                    .await?,
            )
        };
        graph.step(format!("Preview {name}"), look).on(name);
    }
    job.note("Each node's identity would be renewed too.");
    job.run(graph).await.map(drop)
}

/// Renews the leaves that are due, or `all`. Gated restarts stay owed.
async fn write(node: Converge<'_>, all: bool) -> Result<Report> {
    let turn = Turn::take(node).await;
    let report = {
        let _node = node.master.locks.node(node.name).take(node.step).await;
        run_released(node, Scope::Renewal { all }, false).await?
    };
    if let Some(turn) = turn.filter(|_| report.restarts().any(|restart| restart.unit == "kubelet")) {
        turn.settle().await;
    }
    Ok(report)
}

async fn run_released(node: Converge<'_>, scope: Scope, preview: bool) -> Result<Report> {
    let Converge { master, step, name } = node;
    let agent = node.agent().await?;
    let Some(release) = master.ledger.release(name)? else {
        fail!("{name} has never been given a plan: run highstate");
    };
    let mode = match preview {
        true => Mode::Preview(scope),
        false => Mode::Apply(scope, master.ledger.publish(name, release.draft()).await?),
    };
    let peers = master.ledger.read().peers_serial;
    let report = agent.run(Order::Run { plan: release.plan, mode, peers }, drop).await?;
    step.job.emit(Event::Report { of: name.to_string(), report: report.clone() });
    Ok(report)
}

async fn serves(master: &Master, name: &NodeName) -> Result<()> {
    let health = Health::probe(master).await?;
    for (what, members) in [("etcd", &health.etcd), ("the API server", &health.api)] {
        if let Some((_, Some(ailment))) = members.iter().find(|(member, _)| member == name) {
            fail!("{what} on {name} is not healthy: {ailment}");
        }
    }
    Ok(())
}
