//! What a rollout would do to the workloads that are there, which the operator is asked about first.

use saltern_api::Rollout;
use saltern_model::Role;

use super::{config, policies, renumber, services::Services, target};
use crate::{
    clients::kube::{Kube, workloads},
    error::Result,
};

pub async fn of(services: &Services, asked: &Rollout) -> Result<Vec<String>> {
    Ok([renumber::consequences(services, asked).await?, of_settings(services, asked).await?].concat())
}

/// With the API down there are none, since the rollout may be what repairs it.
async fn of_settings(services: &Services, asked: &Rollout) -> Result<Vec<String>> {
    let Services { ledger, revisions, .. } = services;
    let old = ledger.read().config.clone();
    let new = asked.proposal.as_ref().map_or(Ok(old.clone()), |it| config::check(services, it))?;
    let enforces = policies::would_begin(ledger, &new)?;
    let changes_pool = old.networks.load_balancers != new.networks.load_balancers;
    let ends_volumes = old.volumes.enabled && !new.volumes.enabled;
    if !(enforces || changes_pool || ends_volumes) {
        return Ok(Vec::new());
    }
    let names = target::select(ledger, revisions, &asked.target)?;
    let has_objects = ledger.read().with_role(Role::Master).any(|(name, _)| names.contains(name));
    let Some(kube) = Kube::connect(ledger).await.ok().filter(|_| has_objects) else { return Ok(Vec::new()) };

    let mut all = Vec::new();
    let mut add = |what: &str, items: Vec<String>, remedy: &str| {
        all.extend((!items.is_empty()).then(|| format!("{what}:\n  {}\n{remedy}", items.join("\n  "))));
    };
    if enforces {
        add(
            "These NetworkPolicies have had no effect so far, and will now be enforced",
            workloads::policies(&kube).await?,
            "To keep that off, set networks.policy to false and run `saltern apply`.",
        );
    }
    if changes_pool {
        let is_lost =
            |address| old.networks.pool_with(address).is_some() && new.networks.pool_with(address).is_none();
        let lost =
            workloads::load_balancers(&kube).await?.into_iter().filter(|(_, address)| is_lost(*address));
        add(
            "These Services will lose their addresses, and get others if the pool has any",
            lost.map(|(name, address)| format!("{name}, at {address}")).collect(),
            "To spare them, keep those addresses in networks.loadBalancers.",
        );
    }
    if ends_volumes {
        add(
            "These local volumes will go on working, but deleting a claim will no longer delete its data",
            workloads::volumes(&kube, None).await?,
            "For saltern to look after them, keep storage.local.enabled.",
        );
    }
    Ok(all)
}
