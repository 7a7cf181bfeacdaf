//! Taking a `cluster.yaml` and a bundle into use.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use saltern_api::{Proposal, Source, Stage, Terms, Trees};
use saltern_bundle::Bundle;
use saltern_model::{Facts, NodeName, Role, bundle::Manifest};
use saltern_pillar::{
    change,
    config::{self, Config},
    place::{Unplaced, first_networks},
    renumber,
};
use saltern_wire::{Token, now};

use super::{proposal, services::Services};
use crate::{
    Error, blocking,
    error::{Result, fail, refuse},
    ledger::State,
    pki::tokens,
    revisions::Revision,
};

/// The config, if the cluster as it stands can change to it.
pub fn check(services: &Services, proposal: &Proposal) -> Result<Arc<Config>> {
    let config = config::parse(&proposal.file, &proposal.text)
        .map_err(|error| Error::Usage(error.to_string()))?
        .config;
    let (leader, state) = (services.executor.leader(), services.ledger.read());
    if state.records.values().any(|record| record.released.is_some()) {
        let checked = if proposal.renumber.is_some() {
            state.require_adopted("renumbering")?;
            renumber::plan(&state.config, &config, &state.inventory).map(drop)
        } else {
            state.refuse_while_renumbering("this `apply` needs --renumber")?;
            change::check(&state.config, &config, &state.inventory)
        };
        checked.map_err(|reasons| Error::Usage(reasons.join("\n")))?;
    }
    check_leader(&state, &config, leader.as_ref())?;
    let given = proposal.bundle.as_deref().map(Bundle::open).transpose()?;
    let is_foreign = |given: &Bundle| !state.meta.bundles.values().any(|id| *id == given.id());
    if state.meta.upgrade.is_some() && given.as_ref().is_some_and(is_foreign) {
        refuse!("an upgrade is unfinished: run `saltern upgrade --bundle` again before adding a bundle");
    }
    let held =
        state.meta.bundles.values().filter_map(|id| services.bundles.get(*id).ok()).collect::<Vec<_>>();
    let is_live = state.meta.etcd_cluster_id.is_some();
    let held = held.iter().map(|bundle| bundle.manifest()).filter(|_| is_live || given.is_none());
    check_versions(&config, given.iter().map(Bundle::manifest).chain(held.clone()))?;
    if let Some(given) = &given {
        held.into_iter().try_for_each(|held| check_binaries(given.manifest(), held))?;
    }
    Ok(Arc::new(config))
}

pub fn manifest(proposal: &Proposal) -> Result<Option<Manifest>> {
    Ok(proposal.bundle.as_deref().map(Bundle::open).transpose()?.map(|bundle| bundle.manifest().clone()))
}

/// Replacing what runs pods takes a drain, which only an upgrade does.
fn check_binaries(given: &Manifest, held: &Manifest) -> Result<()> {
    let differs = |name: &&String| {
        given.binaries.get(*name).map(|it| it.digest) != held.binaries.get(*name).map(|it| it.digest)
    };
    let changed: Vec<_> = held.binaries.keys().filter(differs).map(String::as_str).collect();
    if given.arch == held.arch && !changed.is_empty() {
        refuse!(
            "the given bundle has other binaries than the cluster runs ({}): give it to `saltern upgrade --bundle`, \
             which drains each node. `apply --bundle` is for more images, or another architecture",
            changed.join(", ")
        );
    }
    Ok(())
}

/// With `rolls_out`, the change counts as unfinished from here until it has reached every node.
/// `given` has its trees. Gives where edits on the master's disk were moved.
pub async fn adopt(
    services: &Services,
    user: &str,
    proposal: &Proposal,
    given: &Revision,
    rolls_out: bool,
) -> Result<Vec<PathBuf>> {
    let config = check(services, proposal)?;
    let mut imported = None;
    if let Some(path) = proposal.bundle.clone() {
        let importer = services.bundles.clone();
        let bundle = blocking(move || importer.import(&path)).await?;
        imported = Some((bundle.manifest().arch.clone(), bundle.id()));
    }
    let (source, commit) = match &proposal.trees {
        Some(Trees::Folder(folder)) => (Source::Folder, folder.commit.clone()),
        Some(Trees::OfRevision(number)) => {
            (Source::Revision(*number), services.ledger.revision(*number)?.and_then(|it| it.commit))
        }
        None => (if proposal.is_remote { Source::File } else { Source::Master }, None),
    };
    let entry = saltern_api::Revision { source, commit, ..entry(user, &proposal.text, given) };
    services.revisions.keep(given)?;
    let mut ledger = services.ledger.write();
    ledger.update_meta(|meta| {
        meta.bundles.extend(imported);
        meta.is_rolling_out |= rolls_out;
    })?;
    ledger.adopt(entry, config, proposal.trees.is_some())?;
    drop(ledger);
    install(services, proposal)
}

/// Makes the master's own files follow a proposal from elsewhere, or its withdrawal.
pub fn install(services: &Services, proposal: &Proposal) -> Result<Vec<PathBuf>> {
    match proposal.trees {
        None if proposal.is_remote => services.revisions.install_config().map(Vec::from_iter),
        _ => services.revisions.install(),
    }
}

/// Puts trees that were edited in place in the history, with the config in force.
pub fn record_edits(services: &Services, user: &str, edited: &Revision) -> Result<()> {
    let in_force = services.ledger.revision_in_force()?;
    if in_force.number == 0 || in_force.trees == Some(edited.id.trees) {
        return Ok(());
    }
    services.revisions.keep(edited)?;
    let mut ledger = services.ledger.write();
    let config = ledger.config.clone();
    ledger.adopt(entry(user, &in_force.text, edited), config, false)
}

fn entry(user: &str, text: &str, with: &Revision) -> saltern_api::Revision {
    let (trees, contents) = (Some(with.id.trees), Some(proposal::contents(text, with.trees()).digest()));
    saltern_api::Revision { text: text.into(), user: user.into(), trees, contents, ..Default::default() }
}

/// The master that runs a job cannot be the one that the job stops.
fn check_leader(state: &State, config: &Config, leader: Option<&NodeName>) -> Result<()> {
    let Some(name) = leader else { return Ok(()) };
    let granted = state.node(name).map_or_else(|_| Role::ALL.into(), |(entry, _)| entry.granted.clone());
    if !config.roles(name, &granted).contains(&Role::Master) {
        refuse!(
            "nodes.{name}.roles: {name} is the leading master, so it keeps that role until you have run \
             `saltern takeover` on another master"
        );
    }
    Ok(())
}

fn check_versions<'a>(config: &Config, manifests: impl Iterator<Item = &'a Manifest>) -> Result<()> {
    let mut first = None;
    for manifest in manifests {
        let version = manifest.kubernetes();
        if let Some(asked) =
            config.kubernetes.version.as_ref().filter(|_| !config.kubernetes.accepts(version))
        {
            refuse!(
                "cluster.yaml asks for Kubernetes {asked}, but the bundle has {version}: use one version for both. \
                 A running cluster changes version by `saltern upgrade --bundle`, which also sets the field"
            );
        }
        let given = *first.get_or_insert(manifest);
        for (project, title) in [("kubernetes", "Kubernetes"), ("etcd", "etcd")] {
            if let (Some(given), Some(version)) =
                (given.versions.get(project), manifest.versions.get(project))
                && given != version
            {
                refuse!(
                    "the given bundle has {title} {given}, but the cluster runs {version}: give a bundle of \
                     {version}, or use `saltern upgrade --bundle`"
                );
            }
        }
    }
    Ok(())
}

/// The first node's part in bootstrap: the config, the bundle, and a token like any other node's.
/// Once that node has joined this changes nothing, and a changed config is for `apply` to roll out.
pub async fn found(
    services: &Services,
    user: &str,
    port: u16,
    proposal: Proposal,
    name: NodeName,
    facts: Facts,
) -> Result<Token> {
    let (first, has_joined) = {
        let state = services.ledger.read();
        let first = state.meta.first_node.clone().filter(|first| state.records.contains_key(first));
        (first, state.records.get(&name).is_some_and(|record| record.stage == Stage::Joined))
    };
    if let Some(first) = first.filter(|first| *first != name) {
        refuse!("this host was bootstrapped as {first}, not {name}: run bootstrap with --name {first}");
    }
    if !has_joined {
        services
            .ledger
            .write()
            .update_meta(|meta| (meta.first_node, meta.proved) = (Some(name.clone()), None))?;
        adopt(services, user, &proposal, &proposal::trees(services, Some(&proposal))?, false).await?;
        let mut ledger = services.ledger.write();
        let is_unplaced = ledger.records.is_empty() || ledger.meta.control_plane.is_empty();
        if is_unplaced && ledger.config.networks.control_plane.is_empty() {
            match first_networks(&ledger.config, &name, &facts) {
                Ok(networks) => ledger.update_meta(|meta| meta.control_plane = networks)?,
                Err(Unplaced::NotYet(reason) | Unplaced::Refused(reason)) => fail!("{reason}"),
            }
        }
    }
    let is_enrolled = services.ledger.read().records.get(&name).is_some_and(|it| it.stage != Stage::Kubeadm);
    let uses_left = u32::from(!is_enrolled);
    let terms = Terms {
        roles: Role::ALL.into(),
        name: Some(name),
        expires_at: now() + 60,
        uses_left,
        replace: false,
    };
    tokens::issue(&services.ledger, terms, vec![SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_upgrade_changes_a_binary() {
        let held = saltern_pillar::node::placeholder::manifest(&Config::default());
        let mut given = Manifest { images: Default::default(), ..held.clone() };
        check_binaries(&given, &held).unwrap();
        given.binaries.get_mut("runc").unwrap().digest = saltern_model::Digest::of("another");
        assert!(check_binaries(&given, &held).unwrap_err().to_string().contains("(runc)"));
        check_binaries(&Manifest { arch: "other".into(), ..given }, &held).unwrap();
    }

    #[test]
    fn only_an_upgrade_changes_the_version_of_kubernetes_or_etcd() {
        let manifest = |versions: [&str; 3]| Manifest {
            versions: ["kubernetes", "etcd", "runc"]
                .into_iter()
                .zip(versions)
                .map(|(a, b)| (a.into(), b.into()))
                .collect(),
            ..Manifest::default()
        };
        let check = |given| {
            check_versions(
                &Config::default(),
                [manifest(given), manifest(["1.34.3", "3.6.5", "1.2.0"])].iter(),
            )
        };
        check(["1.34.3", "3.6.5", "1.3.0"]).unwrap();
        assert!(check(["1.34.4", "3.6.5", "1.2.0"]).unwrap_err().to_string().contains("Kubernetes 1.34.4"));
        assert!(check(["1.34.3", "3.5.16", "1.2.0"]).unwrap_err().to_string().contains("etcd 3.5.16"));
    }
}
