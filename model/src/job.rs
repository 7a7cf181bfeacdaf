//! The words that the planner, the master and its clients share about jobs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Role, Roles};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Batch {
    Nodes(usize),
    Percent(usize),
}

impl Batch {
    pub fn size(self, total: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent) / 100,
        }
        .max(1)
    }
}

/// A node has been given a revision, and has not been seen to work under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub revision: Digest,
    pub outcome: TrialOutcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    /// It is under way, or its job was cut short.
    Pending,
    /// A state failed, and the node is as healthy as it was.
    Failed,
    Harmed,
    /// It has not answered since.
    CutOff,
}

/// What is upgraded together, in the order that Kubernetes' version-skew policy requires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Etcd,
    ApiServer,
    Controllers,
    /// With all that runs pods: kube-proxy, containerd, runc, the CNI plugins and the images.
    Kubelet,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::Controllers, Self::Kubelet];

    pub fn title(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "the API server",
            Self::Controllers => "the controller manager and the scheduler",
            Self::Kubelet => "the kubelet",
        }
    }

    /// The project whose version it has.
    pub fn project(self) -> &'static str {
        if self == Self::Etcd { "etcd" } else { "kubernetes" }
    }

    pub fn runs_with(self, roles: &Roles) -> bool {
        match self {
            Self::Etcd => roles.contains(&Role::Etcd),
            Self::ApiServer | Self::Controllers => roles.contains(&Role::ControlPlane),
            Self::Kubelet => true,
        }
    }

    pub fn of(binary: &str) -> Self {
        match binary {
            "etcd" | "etcdctl" | "etcdutl" => Self::Etcd,
            "kube-apiserver" => Self::ApiServer,
            "kube-controller-manager" | "kube-scheduler" | "kubectl" => Self::Controllers,
            _ => Self::Kubelet,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rotated {
    EncryptionKey,
    ServiceAccountKey,
    Ca,
}

impl fmt::Display for Rotated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::EncryptionKey => "encryption-key",
            Self::ServiceAccountKey => "service-account-key",
            Self::Ca => "ca",
        })
    }
}

/// Of a rotation. Nodes that are one phase apart work together. Two phases apart, they do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    TrustBoth,
    Switch,
    DropOld,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::TrustBoth, Self::Switch, Self::DropOld];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::TrustBoth => "Trust both",
            Self::Switch => "Switch to the new",
            Self::DropOld => "Drop the old",
        })
    }
}
