//! Whether the cluster may be upgraded to some bundles, from where it stands.

use std::path::PathBuf;

use saltern_bundle::Bundle;
use saltern_model::{Digest, Facts, NodeName, bundle::Manifest};

use super::skew;
use crate::{
    Error,
    bundles::Bundles,
    error::{Result, refuse},
    jobs::history,
    ledger::{
        Ledger,
        upgrade::{Part, Progress, Set},
    },
};

/// Where the upgrade leads.
pub struct Target {
    pub bundles: Set,
    pub manifest: Manifest,
}

pub fn check(ledger: &Ledger, held: &Bundles, paths: &[PathBuf]) -> Result<Target> {
    let given = paths.iter().map(|path| Bundle::open(path).map_err(|error| Error::Usage(error.to_string())));
    let given = given.collect::<Result<Vec<_>>>()?;
    let Some(manifest) = given.first().map(Bundle::manifest) else { refuse!("give a bundle with --bundle") };
    let bundles: Set = given.iter().map(|bundle| (bundle.manifest().arch.clone(), bundle.id())).collect();
    let differs = |other: &Bundle| {
        Part::ALL.iter().any(|part| version(other.manifest(), *part) != version(manifest, *part))
    };
    if bundles.len() < given.len() || given.iter().any(differs) {
        refuse!("give one bundle for each architecture, all with the same versions of Kubernetes and etcd");
    }
    history::restated(&history::adopted(ledger)?, manifest.kubernetes())?;
    let state = ledger.read();
    if !saltern_pillar::node::api_exists(&state.inventory) {
        refuse!("there is no API to upgrade yet: finish bootstrap, and join the control plane");
    }
    if let Some((name, record)) = state.records.iter().find(|(_, it)| !bundles.contains_key(&it.facts.arch)) {
        refuse!(
            "{name} is {0}, and no bundle is: build one with `--arch {0}`, and give --bundle for each",
            record.facts.arch
        );
    }
    for manifest in given.iter().map(Bundle::manifest) {
        let needed: Vec<u32> = manifest.glibc.split('.').map_while(|number| number.parse().ok()).collect();
        for (name, record) in state.records.iter().filter(|(_, it)| it.facts.arch == manifest.arch) {
            check_glibc(name, &record.facts, "the bundle", &needed)?;
        }
    }
    state.refuse_while_renumbering("Kubernetes cannot be upgraded yet")?;
    if state.meta.is_rolling_out {
        refuse!(
            "the last `saltern apply` did not reach every node: finish it with `saltern highstate`, or apply \
             an earlier revision"
        );
    }
    let progress = state
        .meta
        .upgrade
        .clone()
        .unwrap_or_else(|| Progress::new(state.meta.bundles.clone(), PathBuf::new()));
    // A master that took the lead in mid-upgrade may not have copied the new bundle yet.
    check_skew(&progress, manifest, |id| match given.iter().find(|bundle| bundle.id() == id) {
        Some(bundle) => Ok(bundle.manifest().clone()),
        None => Ok(held.get(id)?.manifest().clone()),
    })?;
    Ok(Target { bundles, manifest: manifest.clone() })
}

pub fn check_glibc(name: &NodeName, facts: &Facts, what: &str, needed: &[u32]) -> Result<()> {
    if facts.lacks_glibc(needed) {
        refuse!(
            "{what} needs glibc {}, and {name} has {}: upgrade that host, or build for an older system",
            needed.iter().map(u32::to_string).collect::<Vec<_>>().join("."),
            facts.glibc_version
        );
    }
    Ok(())
}

pub fn check_skew(
    progress: &Progress,
    to: &Manifest,
    read: impl Fn(Digest) -> Result<Manifest>,
) -> Result<()> {
    // Kubernetes first: a bundle that is wrong for it is usually wrong for etcd only as a result.
    for part in Part::ALL.into_iter().rev() {
        for id in progress.in_use(part) {
            skew::check(part.project(), version(&read(id)?, part), version(to, part))?;
        }
    }
    Ok(())
}

fn version(manifest: &Manifest, part: Part) -> &str {
    manifest.versions.get(part.project()).map_or("", String::as_str)
}
