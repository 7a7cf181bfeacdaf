//! `saltern-addons`: NetworkPolicy, LoadBalancer addresses and local volumes. It runs on every node, and
//! speaks to the Kubernetes API alone, so all of it works while the master is down.

mod api;
mod balancer;
mod error;
mod files;
mod lock;
mod policy;
mod settings;
mod volumes;
mod watch;

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use ipnet::IpNet;
use saltern_model::{AddressRange, NodeName};
use serde::Deserialize;

pub use crate::error::{Error, Result};
use crate::{api::Api, error::Context};

/// What highstate writes.
#[derive(Debug, Clone, Deserialize)]
pub struct Config {
    pub node: NodeName,
    /// The kubelet's, which is refused once the machine is removed.
    pub kubeconfig: PathBuf,
    /// On control-plane nodes, for what is decided for the whole cluster.
    pub controller_kubeconfig: Option<PathBuf>,
    pub enforces_policy: bool,
    /// This node's.
    pub pod_ranges: Vec<IpNet>,
    pub workload_addresses: Vec<IpAddr>,
    pub load_balancers: Vec<AddressRange>,
    /// `None`: there are no local volumes.
    pub volume_directory: Option<PathBuf>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let doing = format!("read {}", path.display());
        serde_json::from_slice(&std::fs::read(path).context(&doing)?).context(doing)
    }
}

pub struct Addons {
    config: Config,
    api: Api,
    controller: Option<Api>,
    enforcer: Option<policy::Enforcer>,
}

impl Addons {
    /// Once this returns, a new pod has no network until its policies are in force. It needs no API server.
    pub async fn start(config: Config) -> Result<Self> {
        let api = Api::new(&config.kubeconfig).await?;
        let controller = match &config.controller_kubeconfig {
            Some(kubeconfig) => Some(Api::new(kubeconfig).await?),
            None => None,
        };
        let enforcer = match config.enforces_policy {
            true => Some(policy::Enforcer::start(&config)?),
            false => policy::withdraw().map(|()| None)?,
        };
        Ok(Self { config, api, controller, enforcer })
    }

    /// Rules and addresses stay when it ends, so that a restart interrupts nothing.
    pub async fn serve(self) -> Result<()> {
        let Self { config, api, controller, enforcer } = self;
        let directory = config.volume_directory.as_deref();
        let pool = Some(&config).filter(|config| !config.load_balancers.is_empty());
        let controller = controller.as_ref();
        tokio::try_join!(
            if_some(enforcer.map(|enforcer| enforcer.run(&api))),
            if_some(pool.map(|config| balancer::announce(&api, config))),
            if_some(controller.map(balancer::assign)),
            if_some(directory.map(|directory| volumes::keep_directories(&api, &config.node, directory))),
            if_some(controller.filter(|_| directory.is_some()).map(volumes::provision)),
        )
        .map(drop)
    }
}

async fn if_some(task: Option<impl Future<Output = Result<()>>>) -> Result<()> {
    match task {
        Some(task) => task.await,
        None => std::future::pending().await,
    }
}
