//! Brings a cluster back from a backup. This host first becomes its master; the rest is the master's job.

use std::{io, net::Ipv4Addr, path::PathBuf};

use saltern_agent::{enroll::Candidate, home::Enrollment};
use saltern_api::{About, Origin, Recovery, Request};
use saltern_bundle::Bundle;
use saltern_master::{
    Rebuild,
    archive::{self, Archive, Identities},
};
use saltern_model::{Digest, Facts, NodeName, ports};
use saltern_pillar::node;

use crate::{
    Host, Operator, Result, admin, bundle,
    config::{self, Source},
    error::{Context, fail},
    install::{self, Service},
    paths,
    preflight::{self, Overrides},
    s3,
};

pub struct Restore {
    pub backup: Location,
    /// Files of age secret keys.
    pub identities: Vec<PathBuf>,
    pub bundles: Vec<PathBuf>,
    pub name: Option<NodeName>,
    pub config: Option<Replacement>,
    pub preview: bool,
    pub overrides: Overrides,
}

pub enum Location {
    File(PathBuf),
    S3(Box<s3::Object>),
}

/// A config in place of the backup's.
pub enum Replacement {
    Always(Source),
    /// Only if it gives this node other addresses. A restore gives its config to all nodes at once, unproved.
    IfMoved(Source),
}

/// Says whether the cluster is restored. If not, the operator has been shown why.
pub async fn run(host: &impl Host, operator: &impl Operator, asked: Restore) -> Result<bool> {
    let (facts, installed) = (host.facts(), Rebuild::installed(&host.path(paths::MASTER_STATE)));
    let (id, is_in_place) = match (&asked.backup, installed) {
        // The restored master may have sent a later backup there by now.
        (Location::S3(object), Some(id)) if object.is_latest() && !asked.preview => (id, true),
        _ => {
            let id = install_backup(host, operator, &asked, installed, &facts).await?;
            (id, installed == Some(id))
        }
    };
    if asked.preview {
        if is_in_place {
            operator
                .say("This backup is in place here already, and a restore would only finish what is left.");
        }
        return Ok(true);
    }

    operator.step("Start the master and the agent", start(host, operator, &facts)).await?;
    let recovery = Recovery { origin: Origin::Backup(id), preview: false };
    let succeeded = operator.follow(admin::job(host, Request::Restore(recovery)).await?).await?;
    install::name_displaced(host, operator);
    Ok(succeeded)
}

/// Gives the backup's id.
async fn install_backup(
    host: &impl Host,
    operator: &impl Operator,
    asked: &Restore,
    installed: Option<Digest>,
    facts: &Facts,
) -> Result<Digest> {
    let identities = match &asked.identities[..] {
        // A host that was a master has kept the cluster's backup key.
        [] => Identities::read(&[host.path(paths::CONFIG_DIR).join(archive::KEY_FILE)]).unwrap_or_default(),
        given => Identities::read(given)?,
    };
    let (file, _download) = match &asked.backup {
        Location::File(file) => (file.clone(), None),
        Location::S3(object) => {
            let folder = tempfile::tempdir().context("make a temporary folder")?;
            (operator.step("Fetch the backup", object.fetch(operator, folder.path())).await?, Some(folder))
        }
    };
    let read = async { Ok(archive::read(&file, &identities, &mut io::sink())?) };
    let archive = operator.step("Check the backup", read).await?;
    operator.say(&archive.contents.about);
    if installed != Some(archive.id) {
        become_master(host, operator, asked, &archive, &identities, facts).await?;
    }
    Ok(archive.id)
}

/// Every reason to refuse is found before the first write.
async fn become_master(
    host: &impl Host,
    operator: &impl Operator,
    asked: &Restore,
    archive: &Archive,
    identities: &Identities,
    facts: &Facts,
) -> Result<()> {
    host.require_root()?;
    if host.has_store() || host.agent_home().read::<Enrollment>()?.is_some() {
        fail!(
            "the backup is intact, but this host is a node already, and a restore needs a blank one. If etcd has \
             only lost its quorum, run `saltern restore --from-member NODE` on the master, which loses less. \
             Otherwise run `saltern reset` here first"
        );
    }
    let of_backup =
        Source { name: "the backup's cluster.yaml".into(), text: archive.contents.config.clone() };
    let addresses = |source: &Source| {
        let config = saltern_pillar::config::parse(&source.name, &source.text).ok()?.config;
        Some(config.nodes.get(asked.name.as_ref()?)?.addresses.clone()).filter(|it| !it.is_empty())
    };
    let source = match &asked.config {
        Some(Replacement::Always(given)) => given,
        Some(Replacement::IfMoved(given)) if addresses(given) != addresses(&of_backup) => given,
        _ => &of_backup,
    };
    let config = source.parse(operator)?;
    let rebuild = Rebuild::new(archive, &source.text, config.clone(), asked.name.clone(), facts)?;
    operator
        .step("Check that the former cluster is gone", async { Ok(rebuild.check_alone().await?) })
        .await?;

    let find = async {
        let mut wanted = config.clone();
        wanted.kubernetes.version = archive.contents.about.versions.get("kubernetes").cloned();
        let given = match &asked.bundles[..] {
            [] => vec![bundle::find(operator, None, &wanted, !asked.preview)?],
            paths => paths.iter().map(|path| Ok(Bundle::open(path)?)).collect::<Result<_>>()?,
        };
        Ok(rebuild.choose_bundles(given)?)
    };
    let bundles = operator.step("Find the bundle", find).await?;
    let check = async {
        let expected = node::expectation(&config, &rebuild.name, &rebuild.entry, bundles.manifest());
        preflight::check(host, &asked.overrides, &expected, config.access.ssh.as_deref(), Vec::new())
    };
    operator.step("Check this host", check).await?;
    rebuild.outline().iter().for_each(|line| operator.say(line));
    if asked.preview {
        return Ok(());
    }

    let install = async {
        let candidate = Candidate::new(host.agent_home(), Vec::new(), Digest::default())?;
        candidate.keep_key()?;
        config::install(host, &source.text)?;
        for moved in archive.contents.trees.install(&host.path(paths::CONFIG_DIR))? {
            operator.remark(format_args!("What this host had there was moved to {}", moved.display()));
        }
        Ok(rebuild.install(&host.path(paths::MASTER_STATE), identities, &bundles, candidate.fingerprint())?)
    };
    operator.step("Put the config, the trees and the store in place", install).await
}

/// The store holds this machine's key, so it needs no token.
async fn start(host: &impl Host, operator: &impl Operator, facts: &Facts) -> Result<()> {
    let has_new_binary = host.install_binary(operator)?;
    host.start(Service::Master, has_new_binary)?;
    let about: About = admin::ask(host, Request::About).await?;
    let own_master = vec![(Ipv4Addr::LOCALHOST, ports::MASTER).into()];
    Candidate::new(host.agent_home(), own_master, about.fingerprint)?.apply(facts).await?;
    host.start(Service::Agent, has_new_binary)
}
