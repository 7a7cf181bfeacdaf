//! How far saltern has got in taking a node over from kubeadm.

use serde::{Deserialize, Serialize};

use crate::{Component, Role, Roles};

/// In the order of an adoption. A part counts as reached from just before work on it begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handover {
    /// The node is being put back as kubeadm had it.
    Undoing,
    /// Nothing on the node has been touched.
    Waiting,
    /// containerd and the kubelet, and the files of all the parts that follow.
    Node,
    KubeProxy,
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    /// There is no way back from here.
    Done,
}

impl Handover {
    /// The parts that kubeadm runs as pods.
    pub const PODS: [(Self, Component); 5] = [
        (Self::KubeProxy, Component::KubeProxy),
        (Self::Etcd, Component::Etcd),
        (Self::ApiServer, Component::ApiServer),
        (Self::ControllerManager, Component::ControllerManager),
        (Self::Scheduler, Component::Scheduler),
    ];

    pub fn runs_with(self, roles: &Roles) -> bool {
        match self {
            Self::Etcd => roles.contains(&Role::Etcd),
            Self::ApiServer | Self::ControllerManager | Self::Scheduler => {
                roles.contains(&Role::ControlPlane)
            }
            Self::Undoing | Self::Waiting | Self::Node | Self::KubeProxy | Self::Done => true,
        }
    }

    /// What is taken over in this part.
    pub fn title(self) -> &'static str {
        match Self::PODS.iter().find(|(part, _)| *part == self) {
            Some((_, component)) => component.unit(),
            None if self == Self::Done => "the CA's keys",
            None => "containerd and the kubelet",
        }
    }
}
