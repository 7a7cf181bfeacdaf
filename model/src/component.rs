//! The services that make a host a node, and what a node says of their health.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Containerd,
    Kubelet,
    KubeProxy,
    /// `saltern-proxy`, through which the node reaches the API.
    ApiProxy,
    /// `saltern-addons`
    Addons,
}

/// The components that a node is set up to run, each with what is wrong with it. `None`: it is healthy.
pub type Probes = BTreeMap<Component, Option<String>>;

impl Component {
    pub const ALL: [Self; 9] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Containerd,
        Self::Kubelet,
        Self::KubeProxy,
        Self::ApiProxy,
        Self::Addons,
    ];

    pub fn unit(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::ApiProxy => "saltern-proxy",
            Self::Addons => "saltern-addons",
        }
    }

    pub fn of_unit(unit: &str) -> Option<Self> {
        let unit = unit.strip_suffix(".service").unwrap_or(unit);
        Self::ALL.into_iter().find(|component| component.unit() == unit)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.unit())
    }
}
