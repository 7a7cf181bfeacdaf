//! What a job has to work with.

use std::{path::PathBuf, sync::Arc};

use saltern_model::NodeName;

use crate::{
    bundles::Bundles,
    clients::agents::Agents,
    error::Result,
    executor::{Executor, Job, Jobs, Spec},
    ledger::Ledger,
    revisions::Revisions,
    store::replicated::Replicated,
};

/// Says why the master on a node could not take the lead, if it could not.
pub type StandbyCheck = Box<dyn Fn(&NodeName) -> Option<String> + Send + Sync>;

pub struct Services {
    pub store: Arc<Replicated>,
    pub ledger: Arc<Ledger>,
    pub agents: Arc<Agents>,
    pub bundles: Arc<Bundles>,
    pub revisions: Revisions,
    pub jobs: Arc<Jobs>,
    pub executor: Executor,
    pub smoke: super::smoke::Registry,
    /// Held while the files of images and their record may differ.
    pub changing_images: tokio::sync::Mutex<()>,
    pub state_dir: PathBuf,
    pub config_dir: PathBuf,
    pub standby_problem: StandbyCheck,
}

impl Services {
    pub fn start<F>(
        self: &Arc<Self>,
        spec: Spec,
        work: impl FnOnce(Arc<Self>, Arc<Job>) -> F,
    ) -> Result<Arc<Job>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.jobs.start(spec, |job| work(self.clone(), job))
    }
}
