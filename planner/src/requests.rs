//! Every command as stages of work. Each reads from top to bottom.

use saltern_model::{
    Digest, Handover, NodeName, Roles,
    job::{Batch, Part, Phase, Rotated},
};

use crate::{Request, StageId, Tolerance, Work};

/// The nodes that some work is for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Nodes {
    /// Those with any role but worker.
    pub members: Vec<NodeName>,
    pub workers: Vec<NodeName>,
}

impl Nodes {
    pub fn all(&self) -> impl Iterator<Item = &NodeName> {
        self.members.iter().chain(&self.workers)
    }
}

/// The members one at a time, then the workers. Returns those two stages.
pub(crate) fn roll(
    request: &mut Request,
    work: Work,
    nodes: &Nodes,
    revision: Option<Digest>,
    needs: &[StageId],
) -> [StageId; 2] {
    let needs = || needs.iter().copied();
    let members = request.each(work, &nodes.members).serial().proving(revision).needs(needs()).id;
    let workers = request.each(work, &nodes.workers).proving(revision).needs(needs());
    [members, workers.after([members]).beside(members).id]
}

/// One kind of work on some nodes, and nothing else.
pub fn rolling(
    work: Work,
    nodes: &Nodes,
    revision: Option<Digest>,
    tolerates: Tolerance,
    batch: Option<Batch>,
) -> Request {
    let mut request = Request::new(tolerates, batch);
    roll(&mut request, work, nodes, revision, &[]);
    request
}

#[derive(Debug, Clone, Default)]
pub struct Rollout {
    pub revision: Digest,
    /// Whether it is an `apply`, which stops at the first node that fails.
    pub is_strict: bool,
    pub batch: Option<Batch>,
    /// All the targeted nodes but the demoted.
    pub nodes: Nodes,
    /// To become voters.
    pub entering: Vec<NodeName>,
    /// To lose a role other than worker.
    pub demoted: Vec<NodeName>,
    /// Those of the demoted that are to leave etcd.
    pub leaving: Vec<NodeName>,
    /// Those of the leaving that lose their API server too, which stops serving as they leave.
    pub leaving_with_api: Vec<NodeName>,
    /// The API servers that list etcd's voters.
    pub etcd_clients: Vec<NodeName>,
    /// Whether a voter is to get another address.
    pub moves_voter: bool,
    pub has_objects: bool,
    pub publishes_name: bool,
}

/// `highstate` and `apply`.
pub fn rollout(asked: &Rollout) -> Request {
    let tolerates = if asked.is_strict { Tolerance::Absence } else { Tolerance::Failure };
    let (mut request, revision) = (Request::new(tolerates, asked.batch), Some(asked.revision));
    let clients = |is_needed: bool| asked.etcd_clients.iter().filter(move |_| is_needed);
    let members = request.each(Work::Converge, &asked.nodes.members).serial().proving(revision).id;
    let (late, early): (Vec<_>, Vec<_>) =
        asked.entering.iter().partition(|name| asked.demoted.contains(name));
    let added = request.each(Work::AddMember, early).serial().after([members]).id;
    let has_grown = asked.moves_voter || !asked.entering.is_empty();
    let grown = request.each(Work::UpdateApiServer, clients(has_grown)).serial().after([added]).id;
    // Roles are given up only once the other nodes have theirs.
    let checked = request.each(Work::CheckRemoval, &asked.leaving_with_api).serial();
    let checked = checked.needs([added]).after([grown]).id;
    let left = request.each(Work::RemoveMember, &asked.leaving).serial().needs([checked]).id;
    let revoked = request.each(Work::RevokeRoles, &asked.demoted).serial().needs([left]).id;
    let demoted = request.each(Work::Converge, &asked.demoted).serial().after([revoked]).id;
    let has_changed = !asked.leaving.is_empty() || !late.is_empty();
    let swapped = request.each(Work::AddMember, late).serial().after([demoted]).id;
    let settled = request.each(Work::UpdateApiServer, clients(has_changed)).serial().after([swapped]).id;
    let workers = request.each(Work::Converge, &asked.nodes.workers).proving(revision);
    let workers = workers.after([settled]).beside(members).id;
    // Labels follow roles, which a node's own step settles.
    request.once(Work::RegisterNodes).after([workers]);
    if asked.has_objects {
        request.once(Work::ApplyObjects).after([settled]);
        if asked.publishes_name {
            request.once(Work::PublishName).after([settled]);
        }
    }
    request
}

#[derive(Debug, Clone, Default)]
pub struct Join {
    /// Whether it has yet to finish a join. If not, it only gets the plan that it was given.
    pub is_new: bool,
    pub joins_etcd: bool,
    /// The API servers that must learn that it takes the place of another machine.
    pub to_tell: Vec<NodeName>,
    /// The API servers that list etcd's voters.
    pub etcd_clients: Vec<NodeName>,
    pub stands_by: bool,
    pub serves_api: bool,
    pub publishes_name: bool,
    /// Whether the cluster has an API once this node is in.
    pub has_api: bool,
    pub becomes_ready: bool,
    pub awaits_dns: bool,
}

/// A node's way from enrolled to Ready. The first node takes the same way as any other.
pub fn join(name: &NodeName, asked: &Join) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    let only_if = |is_needed: bool| is_needed.then_some(name);
    let clients = asked.etcd_clients.iter().filter(|_| asked.joins_etcd);
    let placed = request.each(Work::PlaceNode, only_if(asked.is_new)).id;
    // They block the former machine's certificates, and drop its address while the new one learns.
    let told = request.each(Work::UpdateApiServer, &asked.to_tell).serial().needs([placed]).id;
    let converge = if asked.is_new { Work::Refresh } else { Work::Repair };
    let converged = request.each(converge, [name]).serial().needs([placed]).id;
    let added = request.each(Work::AddMember, only_if(asked.joins_etcd)).needs([converged, told]).id;
    let settled = request.each(Work::UpdateApiServer, clients).serial().needs([added]).id;
    request.each(Work::AwaitStandby, only_if(asked.stands_by)).needs([settled]);
    let serving = request.each(Work::AwaitApiServer, only_if(asked.serves_api)).needs([settled]).id;
    if asked.publishes_name {
        request.once(Work::PublishName).needs([serving]);
    }
    if asked.has_api {
        // The Node and the objects need only the API, which is up before the rest of the node is.
        let api = request.once(Work::ReachApi).needs([placed]).id;
        let registered = request.once(Work::RegisterNodes).needs([api]).id;
        let ready =
            request.each(Work::AwaitReady, only_if(asked.becomes_ready)).needs([serving, registered]).id;
        let applied = request.once(Work::ApplyObjects).needs([api]).id;
        request.each(Work::AwaitDns, only_if(asked.awaits_dns)).needs([ready, applied]);
        request.each(Work::SmokeTest, only_if(asked.becomes_ready)).needs([ready, applied]);
    }
    request
}

/// One part at a time, from the one that was `reached`. The node is tried before each point at which going
/// back gets harder.
pub fn adopt(name: &NodeName, roles: &Roles, reached: Handover) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    // The API servers' new certificates need saltern's role bindings. Later on, there may be no API to ask.
    let mut last = (reached < Handover::Node).then(|| request.once(Work::ApplyObjects).id);
    let pods = Handover::PODS.map(|(part, _)| part).into_iter().filter(|part| part.runs_with(roles));
    let parts: Vec<_> = [Handover::Node].into_iter().chain(pods).collect();
    for part in parts.iter().copied().filter(|part| *part >= reached) {
        last = Some(request.each(Work::Adopt(part), [name]).serial().needs(last).id);
        if part == Handover::KubeProxy || Some(&part) == parts.last() {
            let ready = request.each(Work::AwaitReady, [name]).needs(last).id;
            last = Some(request.each(Work::SmokeTest, [name]).needs([ready]).id);
        }
    }
    let done = request.each(Work::Adopt(Handover::Done), [name]).serial().needs(last).id;
    request.once(Work::RegisterNodes).needs([done]);
    request.once(Work::ConfineKubeProxy).needs([done]);
    request
}

pub fn put_back(name: &NodeName) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    request.each(Work::PutBack, [name]).serial();
    request
}

#[derive(Debug, Clone, Default)]
pub struct Removal {
    pub drains: bool,
    pub is_in_etcd: bool,
    /// The other API servers.
    pub api_servers: Vec<NodeName>,
    pub publishes_name: bool,
}

pub fn remove(name: &NodeName, asked: &Removal) -> Request {
    let mut request = Request::new(Tolerance::Failure, None);
    let checked = request.each(Work::CheckRemoval, [name]).id;
    let drained = request.each(Work::Drain, asked.drains.then_some(name)).needs([checked]).id;
    let left = request.each(Work::RemoveMember, asked.is_in_etcd.then_some(name)).needs([drained]).id;
    let stripped = request.each(Work::StripNode, [name]).needs([left]).id;
    let revoked = request.each(Work::RevokeIdentity, [name]).needs([stripped]).id;
    // Either keeps its kubelet out, so neither waits for the other to succeed.
    let denied = request.once(Work::ApplyObjects).needs([revoked]).id;
    let told = request.each(Work::UpdateApiServer, &asked.api_servers).serial().needs([revoked]).id;
    let mut last = vec![denied, told];
    if asked.publishes_name {
        last.push(request.once(Work::PublishName).needs([revoked]).id);
    }
    // Last, since a node that is forgotten cannot be named to finish the job.
    request.each(Work::ForgetNode, [name]).needs(last);
    request
}

/// For a member whose data is lost, damaged or from before a restore: it comes back with a fresh copy.
pub fn rejoin(name: &NodeName, is_in_etcd: bool, etcd_clients: &[NodeName]) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    let checked = request.each(Work::CheckRejoin, is_in_etcd.then_some(name)).id;
    let left = request.each(Work::RemoveMember, is_in_etcd.then_some(name)).needs([checked]).id;
    let clients = etcd_clients.iter().filter(|_| is_in_etcd);
    let avoided = request.each(Work::UpdateApiServer, clients).serial().needs([left]).id;
    let stopped = request.each(Work::StopEtcd, [name]).serial().needs([avoided]).id;
    let added = request.each(Work::AddMember, [name]).needs([stopped]).id;
    request.each(Work::UpdateApiServer, etcd_clients).serial().needs([added]);
    request
}

#[derive(Debug, Clone, Default)]
pub struct Restore {
    /// Whether etcd begins from a member's data, not from a backup.
    pub is_from_member: bool,
    /// The other nodes with the etcd role.
    pub former_voters: Vec<NodeName>,
    /// The other control-plane nodes.
    pub api_servers: Vec<NodeName>,
    pub rest: Vec<NodeName>,
    pub publishes_name: bool,
}

/// etcd begins again on `first`, and the other nodes gather round it.
pub fn restore(first: &NodeName, asked: &Restore) -> Request {
    let mut request = Request::new(Tolerance::Failure, None);
    let chosen = request.each(Work::ChooseSurvivor, asked.is_from_member.then_some(first)).id;
    let restored = request.each(Work::RestoreEtcd, [first]).needs([chosen]).id;
    // At once, since until then their API servers may answer from the former cluster.
    let stopped = request.each(Work::Reconnect, &asked.former_voters).needs([chosen]).id;
    let added =
        request.each(Work::AddMember, &asked.former_voters).serial().needs([restored]).after([stopped]).id;
    let serving = request.each(Work::Reconnect, &asked.api_servers).needs([restored]).after([added]).id;
    request.each(Work::Reconnect, &asked.rest).needs([restored]);
    let api = request.once(Work::ReachApi).needs([restored]).after([serving]).id;
    let registered = request.once(Work::RegisterNodes).needs([api]).id;
    request.once(Work::ApplyObjects).needs([registered]);
    if asked.publishes_name {
        request.once(Work::PublishName).needs([restored]);
    }
    request
}

/// `leader` is the leading master's own node, if it is to reboot: that ends the job, so it goes last.
pub fn reboot(nodes: &Nodes, leader: Option<&NodeName>, batch: Option<Batch>) -> Request {
    let mut request = Request::new(Tolerance::Absence, batch);
    let others = roll(&mut request, Work::Reboot, nodes, None, &[]);
    request.each(Work::Reboot, leader).serial().needs(others).beside(others[0]);
    request
}

pub fn run(names: &[NodeName], batch: Option<Batch>) -> Request {
    let mut request = Request::new(Tolerance::Failure, batch);
    request.each(Work::RunCommand, names);
    request
}

/// With `reclaim`, etcd's history goes first, and its NOSPACE alarm last.
pub fn defragment(members: &[NodeName], reclaim: bool) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    let mut last = reclaim.then(|| request.once(Work::CompactEtcd).id);
    for name in members {
        last = Some(request.each(Work::Defragment, [name]).serial().needs(last).id);
    }
    if reclaim {
        request.once(Work::DisarmAlarm).needs(last);
    }
    request
}

pub fn backup(prunes: bool) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    let written = back_up(&mut request, None);
    if prunes {
        request.once(Work::PruneBackups).needs([written]);
    }
    request
}

fn back_up(request: &mut Request, needs: Option<StageId>) -> StageId {
    let taken = request.once(Work::TakeSnapshot).needs(needs).id;
    request.once(Work::WriteBackup).needs([taken]).id
}

/// New certificates are written on all nodes first, which is what brings a quorum back. The control
/// plane's restarts come after.
pub fn renew(nodes: &Nodes) -> Request {
    let mut request = Request::new(Tolerance::Failure, None);
    let written = request.each(Work::Renew, nodes.all()).id;
    request.each(Work::RestartForCertificates, &nodes.members).serial().after([written]);
    request
}

/// Three phases, none of which is left before every holder of the key has it. `reached` is the phase of
/// a rotation under way, and `everyone` the nodes that run pods.
pub fn rotate(what: Rotated, reached: Option<Phase>, holders: &Nodes, everyone: &[NodeName]) -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    let mut last: Vec<_> = reached.is_none().then(|| request.once(Work::MakeKey).id).into_iter().collect();
    for phase in Phase::ALL.into_iter().filter(|phase| Some(*phase) >= reached) {
        last = roll(&mut request, Work::Rotate(phase), holders, None, &last).into();
        let extra = match (phase, what) {
            (Phase::Switch, Rotated::EncryptionKey) => {
                Some(request.once(Work::RewriteSecrets).needs(last.clone()).id)
            }
            (Phase::Switch, Rotated::ServiceAccountKey) => {
                let reissued = request.once(Work::ReissueTokenSecrets).needs(last.clone()).id;
                let replaced = request.each(Work::ReplaceTokens, everyone).needs([reissued]).id;
                Some(request.once(Work::AwaitTokens).needs([replaced]).id)
            }
            (Phase::DropOld, Rotated::Ca) => Some(request.once(Work::WithdrawOldCa).needs(last.clone()).id),
            _ => None,
        };
        last = vec![request.once(Work::FinishPhase(phase)).needs(last).needs(extra).id];
    }
    request
}

/// What every node must have had before this step of a rotation.
pub fn presupposed_in_rotation(work: Work) -> Option<Work> {
    match work {
        Work::RewriteSecrets | Work::ReissueTokenSecrets => Some(Work::Rotate(Phase::Switch)),
        Work::AwaitTokens => Some(Work::ReplaceTokens),
        Work::WithdrawOldCa => Some(Work::Rotate(Phase::DropOld)),
        Work::FinishPhase(phase) => Some(Work::Rotate(phase)),
        _ => None,
    }
}

#[derive(Debug, Clone, Default)]
pub struct Upgrade {
    /// Of the bundles.
    pub revision: Digest,
    pub is_begun: bool,
    /// The parts that are left, in their order, each with the nodes that run it.
    pub parts: Vec<(Part, Nodes)>,
    /// The nodes that keep an image until the cluster's objects no longer name it.
    pub with_old_images: Nodes,
    pub batch: Option<Batch>,
}

/// A backup, then each part on every node before the next part on any.
pub fn upgrade(asked: &Upgrade) -> Request {
    let mut request = Request::new(Tolerance::Absence, asked.batch);
    let mut last = request.once(Work::UploadBundle).id;
    if !asked.is_begun {
        last = request.once(Work::CheckHealth).needs([last]).id;
        last = back_up(&mut request, Some(last));
    }
    for (part, nodes) in &asked.parts {
        let rolled =
            roll(&mut request, Work::Upgrade(*part), nodes, Some(of_part(asked.revision, *part)), &[last]);
        last = request.once(Work::FinishPart(*part)).needs(rolled).id;
    }
    last = request.once(Work::ApplyObjects).needs([last]).id;
    last = request.once(Work::RecordVersion).needs([last]).id;
    roll(&mut request, Work::RemoveOldImages, &asked.with_old_images, None, &[last]);
    request
}

/// For a cluster that runs the bundle already: the master may have lost its copy.
pub fn upload_bundle() -> Request {
    let mut request = Request::new(Tolerance::Nothing, None);
    request.once(Work::UploadBundle);
    request
}

/// Each part of a bundle is proved for itself.
pub fn of_part(bundles: Digest, part: Part) -> Digest {
    Digest::of(format!("{bundles} {}", part.title()))
}

/// `master` is the leading master's node, while that does not run the binary. Its restart ends the job,
/// so the nodes take a second one.
pub fn upgrade_binary(
    revision: Digest,
    master: Option<&NodeName>,
    nodes: &Nodes,
    batch: Option<Batch>,
) -> Request {
    let mut request = Request::new(Tolerance::Absence, batch);
    let uploaded = request.once(Work::UploadBinary).id;
    let restarted = request.each(Work::UpgradeMaster, master).needs([uploaded]).id;
    roll(&mut request, Work::UpgradeBinary, nodes, Some(revision), &[restarted]);
    request
}
