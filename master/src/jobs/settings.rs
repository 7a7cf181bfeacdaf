//! What `apply` and `upgrade` check before there is a job: that the bundle and the settings suit each other.

use std::{path::PathBuf, sync::Arc};

use saltern_api::Proposal;
use saltern_bundle::{Arch, Bundle};
use saltern_model::{Cni, releases};
use saltern_pillar::config::Problem;

use super::{history, services::Services};
use crate::{
    Error, blocking, components,
    error::{Result, refuse},
};

/// Gives the notes. In mid-upgrade the settings must suit both versions.
pub async fn check_proposal(services: &Services, proposal: &Proposal) -> Result<Vec<Problem>> {
    let config = super::config::check(services, proposal)?;
    let running = services.bundles.in_use(&services.ledger.read().meta);
    open_admitted(proposal.bundle.as_slice(), &running, config.networks.cni)?;
    super::pool::require_free(services, &config).await?;
    check(proposal.file.clone(), proposal.text.clone(), running).await
}

/// Likewise, for the config in force and the new bundles.
pub async fn check_upgrade(services: &Services, paths: &[PathBuf]) -> Result<Vec<Problem>> {
    let text = history::adopted(&services.ledger)?;
    let cni = services.ledger.read().config.networks.cni;
    let running = services.bundles.in_use(&services.ledger.read().meta);
    let mut given = open_admitted(paths, &running, cni)?;
    // To finish an upgrade or go back from it must always be possible.
    given.retain(|bundle| !running.iter().any(|held| held.id() == bundle.id()));
    match check("cluster.yaml".into(), text, given).await {
        Err(Error::Usage(problems)) => {
            refuse!(
                "{problems}\nThe config in force does not suit the new bundle: change it, and run `saltern apply` first"
            )
        }
        checked => checked,
    }
}

fn open_admitted(paths: &[PathBuf], running: &[Arc<Bundle>], cni: Cni) -> Result<Vec<Arc<Bundle>>> {
    let running: Vec<_> = running.iter().map(|bundle| bundle.manifest()).collect();
    let open = |path: &PathBuf| {
        let bundle = Bundle::open(path).map_err(|error| Error::Usage(error.to_string()))?;
        if let Err(reason) = releases::admit(bundle.manifest(), &running, cni != Cni::None) {
            refuse!("{}: {reason}", path.display());
        }
        Ok(Arc::new(bundle))
    };
    paths.iter().map(open).collect()
}

async fn check(file: String, text: String, mut bundles: Vec<Arc<Bundle>>) -> Result<Vec<Problem>> {
    // The master is a node, so each version has a bundle for its architecture.
    bundles.retain(|bundle| bundle.manifest().arch == Arch::HOST.to_string());
    blocking(move || {
        let mut notes = Vec::new();
        for bundle in bundles {
            notes
                .extend(components::check(&file, &text, &bundle).map_err(|it| Error::Usage(it.to_string()))?);
        }
        Ok(notes)
    })
    .await
}
