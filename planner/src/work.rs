//! The kinds of work that jobs are made of.

use saltern_model::{
    Handover, NodeName,
    job::{Part, Phase},
};

use crate::{Change, Disruption, Effect, renumber};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Gives the node the job's revision.
    Converge,
    /// Runs the plan last released to it.
    Repair,
    /// Gives it a plan that follows the inventory, from the revision that it has.
    Refresh,
    /// As `Refresh`, for a change of etcd's members or of the blocked certificates.
    UpdateApiServer,
    RunCommand,
    /// Gives it the images that operators have added, and changes nothing else.
    SyncImages,
    RegisterNodes,
    ApplyObjects,
    PublishName,

    PlaceNode,
    AwaitStandby,
    AwaitApiServer,
    ReachApi,
    AwaitReady,
    AwaitDns,
    SmokeTest,

    /// Takes one part of the node over from kubeadm.
    Adopt(Handover),
    /// Gives the node back to kubeadm.
    PutBack,
    /// Keeps kubeadm's kube-proxy to the nodes that still need it.
    ConfineKubeProxy,

    AddMember,
    RemoveMember,
    StopEtcd,
    /// Changes nothing: it only asks the budget.
    CheckRemoval,
    /// Likewise.
    CheckRejoin,
    /// On the master alone, so that it never waits for the node.
    RevokeRoles,
    Drain,
    StripNode,
    RevokeIdentity,
    ForgetNode,

    Renumber(renumber::Step),

    Reboot,
    CompactEtcd,
    Defragment,
    DisarmAlarm,

    TakeSnapshot,
    WriteBackup,
    PruneBackups,
    ChooseSurvivor,
    RestoreEtcd,
    /// Converges a node after a restore.
    Reconnect,

    Renew,
    RestartForCertificates,
    MakeKey,
    Rotate(Phase),
    RewriteSecrets,
    ReissueTokenSecrets,
    ReplaceTokens,
    AwaitTokens,
    WithdrawOldCa,
    FinishPhase(Phase),

    UploadBundle,
    CheckHealth,
    Upgrade(Part),
    FinishPart(Part),
    RecordVersion,
    RemoveOldImages,
    UploadBinary,
    UpgradeMaster,
    UpgradeBinary,
}

impl Work {
    pub fn title(self, node: Option<&NodeName>) -> String {
        let node = node.map_or("", NodeName::as_str);
        match self {
            Self::Converge | Self::Repair | Self::Refresh => format!("Converge {node}"),
            Self::UpdateApiServer => format!("Update the API server on {node}"),
            Self::RunCommand => format!("Run on {node}"),
            Self::SyncImages => format!("Update the images on {node}"),
            Self::RegisterNodes => "Check the Node objects".into(),
            Self::ApplyObjects => "Check the cluster's objects".into(),
            Self::PublishName => "Check the API's DNS records".into(),
            Self::PlaceNode => "Choose addresses and pod ranges".into(),
            Self::AwaitStandby => format!("Wait for {node} to stand by"),
            Self::AwaitApiServer => format!("Wait for the API server on {node}"),
            Self::ReachApi => "Reach the API".into(),
            Self::AwaitReady => format!("Wait for {node} to be Ready"),
            Self::AwaitDns => "Wait for cluster DNS to answer".into(),
            Self::SmokeTest => format!("Try a pod on {node}"),
            Self::Adopt(part) => format!("Take over {} on {node}", part.title()),
            Self::PutBack => format!("Put {node} back as kubeadm had it"),
            Self::ConfineKubeProxy => "Update kubeadm's kube-proxy DaemonSet".into(),
            Self::AddMember => format!("Add {node} to etcd"),
            Self::RemoveMember => format!("Take {node} out of etcd"),
            Self::StopEtcd => format!("Stop the former etcd on {node}"),
            Self::CheckRejoin => format!("Check that {node} can leave etcd and come back"),
            Self::CheckRemoval => format!("Check that the cluster can spare {node}"),
            Self::RevokeRoles => format!("Take roles from {node}"),
            Self::Drain => format!("Drain {node}"),
            Self::StripNode => format!("Take roles and shared keys from {node}"),
            Self::RevokeIdentity => format!("Revoke the identity of {node}"),
            Self::ForgetNode => format!("Delete the Node {node} and free its ranges"),
            Self::Renumber(step) => step.title(node),
            Self::Reboot => format!("Reboot {node}"),
            Self::CompactEtcd => "Drop etcd's history".into(),
            Self::Defragment => format!("Defragment etcd on {node}"),
            Self::DisarmAlarm => "Lift the NOSPACE alarm".into(),
            Self::TakeSnapshot => "Take a snapshot of etcd".into(),
            Self::WriteBackup => "Write the backup and read it back".into(),
            Self::PruneBackups => "Delete the oldest scheduled backups".into(),
            Self::ChooseSurvivor => format!("Check that etcd needs {node}'s data"),
            Self::RestoreEtcd => format!("Restore etcd on {node}"),
            Self::Reconnect => format!("Converge {node}, if it answers"),
            Self::Renew => format!("Renew on {node}"),
            Self::RestartForCertificates => format!("Bring the new certificates into use on {node}"),
            Self::MakeKey => "Make the new key".into(),
            Self::Rotate(phase) => format!("{phase} on {node}"),
            Self::RewriteSecrets => "Encrypt every Secret with the new key".into(),
            Self::ReissueTokenSecrets => "Check the Secrets that hold tokens".into(),
            Self::ReplaceTokens => format!("Give the pods on {node} tokens of the new key"),
            Self::AwaitTokens => "Give pods time to read their new tokens".into(),
            Self::WithdrawOldCa => "Withdraw the old CA from aggregated API servers".into(),
            Self::FinishPhase(phase) => format!("Record that \"{phase}\" is done"),
            Self::UploadBundle => "Upload the bundle".into(),
            Self::CheckHealth => "Check that the control plane is healthy".into(),
            Self::Upgrade(part) => format!("Upgrade {} on {node}", part.title()),
            Self::FinishPart(part) => format!("Record the upgrade of {}", part.title()),
            Self::RecordVersion => "Record the new version".into(),
            Self::RemoveOldImages => format!("Remove the former images from {node}"),
            Self::UploadBinary => "Upload the binary".into(),
            Self::UpgradeMaster => format!("Upgrade the master on {node}"),
            Self::UpgradeBinary => format!("Upgrade saltern on {node}"),
        }
    }

    /// Its effect on any node. `None`: that depends on the node, which is inspected first.
    pub fn effect(self) -> Option<Effect> {
        Some(match self {
            Self::Converge
            | Self::Repair
            | Self::Refresh
            | Self::UpdateApiServer
            | Self::StopEtcd
            | Self::Reconnect
            | Self::RevokeRoles
            | Self::Drain
            | Self::Reboot
            | Self::Renew
            | Self::RestartForCertificates
            | Self::Rotate(_)
            | Self::ReplaceTokens
            | Self::Upgrade(_)
            | Self::RemoveOldImages
            | Self::UpgradeBinary => return None,
            Self::Adopt(part) => {
                let disrupts = match part {
                    Handover::Node => Disruption::KUBELET,
                    // The API server beside a member uses that one alone.
                    Handover::Etcd => Disruption::ETCD | Disruption::API,
                    Handover::ApiServer => Disruption::API,
                    Handover::ControllerManager | Handover::Scheduler => Disruption::CONTROLLERS,
                    _ => Disruption::empty(),
                };
                Effect { change: Change::Revision, disrupts, drains: false }
            }
            Self::PutBack => Effect::disrupting(Disruption::ETCD | Disruption::API | Disruption::KUBELET),
            Self::Renumber(step) => return step.effect(),
            Self::AddMember => Effect::disrupting(Disruption::JOINS_ETCD),
            Self::RemoveMember => Effect::disrupting(Disruption::LEAVES_ETCD),
            Self::CheckRejoin => Effect::disrupting(Disruption::LEAVES_ETCD | Disruption::JOINS_ETCD),
            Self::CheckRemoval => Effect::disrupting(Disruption::LEAVES_ETCD | Disruption::LEAVES_API),
            // A member serves nothing while it is defragmented.
            Self::Defragment => Effect::disrupting(Disruption::ETCD),
            _ => Effect::NONE,
        })
    }

    /// Whether the job succeeds even if the node does not answer.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::UpdateApiServer | Self::Reconnect | Self::RemoveOldImages | Self::SyncImages)
    }

    /// Whether it runs a whole plan, and so starts what is down.
    pub(crate) fn converges(self) -> bool {
        matches!(
            self,
            Self::Converge
                | Self::Repair
                | Self::Refresh
                | Self::UpdateApiServer
                | Self::RestoreEtcd
                | Self::Reconnect
                | Self::Rotate(_)
                | Self::Upgrade(_)
        ) || matches!(self, Self::Renumber(step) if step.converges())
    }

    /// Whether it takes privilege away, and so is done whatever became of earlier work on the node.
    pub(crate) fn revokes(self) -> bool {
        matches!(
            self,
            Self::RemoveMember
                | Self::RevokeRoles
                | Self::StripNode
                | Self::RevokeIdentity
                | Self::ForgetNode
        )
    }
}
