//! What cannot wait for the operator, if the master was killed between two writes: a Service that has no
//! address, and a Node that is missing.

use std::{sync::Arc, time::Duration};

use saltern_api::JobKind;
use saltern_pillar::renumber::Progress;

use super::services::change;
use crate::{
    clients::kube::{
        Kube,
        renumber::{addresses::Service, aliases, node},
    },
    error::Result,
    executor::{Spec, Step},
    jobs::services::Services,
};

/// The API may be starting too.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn resume(services: &Arc<Services>) {
    let progress = services.ledger.read().meta.renumbering.as_ref().map(|it| it.progress);
    if !matches!(progress, Some(Progress::MovingServices | Progress::MovingNodes)) {
        return;
    }
    let spec = Spec::unattended(JobKind::Repair, "repair after a renumbering was cut short", None);
    let started = services.start(spec, |services, job| async move {
        let services = &services;
        job.alone("Finish any Service or Node that was being changed", |step| async move {
            step.retry_for(PATIENCE, || repair(services, &step)).await
        })
        .await;
        Ok(())
    });
    if let Err(error) = started {
        tracing::error!("cannot look after the unfinished renumbering: {error}");
    }
}

async fn repair(services: &Services, step: &Step) -> Result<()> {
    let (ledger, store) = (&services.ledger, &*services.ledger.store);
    // In this order, so that a highstate that would repair the API is not kept waiting.
    let kube = Kube::connect(ledger).await?;
    let Some(_lock) = services.executor.locks.cluster(&step.job).await else { return Ok(()) };
    let Some(renumbering) = ledger.read().meta.renumbering.clone() else { return Ok(()) };
    for name in node::unfinished(store)? {
        let is_member = ledger.read().records.contains_key(&name);
        match renumbering.nodes.get(&name).filter(|it| it.is_begun && is_member) {
            Some(wanted) => node::remake(&kube, store, &name, &wanted.pod_cidrs).await?,
            None => node::forget(store, &name)?,
        }
    }
    if renumbering.moves_services() && renumbering.progress != Progress::Preparing {
        change(services, step, &renumbering, Service::is_parked).await?;
    }
    aliases::refresh(&kube).await
}
