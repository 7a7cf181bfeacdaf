//! The Services' part in a renumbering.

use std::time::Duration;

use saltern_pillar::renumber::Renumbering;

use crate::{
    Error,
    clients::{
        kube::{
            Kube,
            renumber::{
                addresses::{self, Service},
                aliases, ranges,
                services::{self, Mover},
            },
        },
        lookup,
    },
    error::{Result, fail},
    executor::Step,
    jobs::services::Services,
};

/// A controller manager that has lost its lease to a restart of the API takes a while to get it back.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRYING: Duration = Duration::from_secs(30);

pub async fn move_all(services: &Services, step: &Step, renumbering: &Renumbering) -> Result<()> {
    let connect = || Kube::connect(&services.ledger);
    step.retry_for(PATIENCE, || async { ranges::open_new(&connect().await?, renumbering).await }).await?;
    let _objects = services.executor.locks.objects.take(step).await?;
    change(services, step, renumbering, |_| true).await?;
    let close = || async {
        let kube = connect().await?;
        match ranges::former(&kube, renumbering).await? {
            Some(uid) => ranges::close_former(&kube, uid).await,
            None => Ok(()),
        }
    };
    step.retry_for(RETRYING, close).await
}

/// Changes those Services that `is_meant` picks, until none is left: more may be made meanwhile. A cancellation
/// waits for the one that is under way, which would otherwise be left without an address.
pub async fn change(
    services: &Services,
    step: &Step,
    renumbering: &Renumbering,
    is_meant: fn(&Service) -> bool,
) -> Result<()> {
    let domain = services.ledger.read().config.kubernetes.cluster_domain.clone();
    let pass = || async {
        let kube = Kube::connect(&services.ledger).await?;
        let makes_aliases = ranges::former(&kube, renumbering).await?.is_some();
        let (mover, all) =
            (Mover { kube: &kube, domain: &domain, makes_aliases }, services::list(&kube).await?);
        let mut changes = addresses::changes(&all, renumbering).map_err(|it| Error::Failed(it.join("\n")))?;
        changes.retain(|(service, _)| is_meant(service));
        for (service, change) in &changes {
            if step.job.is_cancelled() && !service.is_parked() {
                return Err(Error::Cancelled);
            }
            step.running(format!("the Service {}", service.full_name()));
            match mover.change(service, change).await {
                Ok(note) => note.into_iter().for_each(|note| step.job.note(note)),
                Err(error) => fail!("the Service {} cannot be changed: {error}", service.full_name()),
            }
        }
        Ok(changes.first().map(|(service, _)| service.full_name()))
    };
    // One pass does the work, and the next finds none. More are needed only where something undoes it.
    let (committed, mut last) = (step.committed(), String::new());
    for _ in 0..10 {
        match committed.retry_for(RETRYING, pass).await? {
            Some(changed) => last = changed,
            None => return Ok(()),
        }
    }
    fail!("Services such as {last} keep getting former addresses: stop what makes them, and run this again")
}

pub async fn await_dns(services: &Services, step: &Step) -> Result<()> {
    let config = services.ledger.read().config.clone();
    match services.executor.leader().filter(|_| lookup::expects_dns(&config)) {
        Some(name) => {
            step.retry_for(PATIENCE, || lookup::cluster_dns(&services.agents, &config, &name)).await
        }
        None => Ok(()),
    }
}

pub async fn retire(services: &Services, step: &Step, renumbering: &Renumbering) -> Result<()> {
    change(services, step, renumbering, |_| true).await?;
    let attempt = || async {
        let kube = Kube::connect(&services.ledger).await?;
        aliases::delete_all(&kube).await?;
        ranges::replace_default(&kube, renumbering).await
    };
    step.retry_for(PATIENCE, attempt).await
}

/// The API servers add the range to the default ServiceCIDR by themselves, as they start.
pub async fn add_family(services: &Services, step: &Step, renumbering: &Renumbering) -> Result<()> {
    let Some(family) = renumbering.added_family() else { return Ok(()) };
    let attempt = || async {
        let kube = Kube::connect(&services.ledger).await?;
        for service in services::list(&kube).await?.iter().filter(|it| it.prefers_second_family()) {
            if let Err(error) = services::add_family(&kube, service, family).await {
                fail!("the Service {} gets no {family} address: {error}", service.full_name());
            }
        }
        Ok(())
    };
    step.retry_for(PATIENCE, attempt).await
}
