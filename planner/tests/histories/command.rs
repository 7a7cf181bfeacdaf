//! The operator's commands, each as the real request that it makes.

use fastrand::Rng;
use saltern_model::{
    Digest, Handover, NodeName, Role,
    job::{Batch, Part, Rotated},
};
use saltern_planner::{
    Change, Disruption, Effect, Request, Stage, Work,
    renumber::{self, Step},
    requests,
};

use crate::cluster::{Cluster, Node};

#[derive(Debug, Clone)]
pub enum Kind {
    Highstate { skips: Option<NodeName> },
    Apply { demotes: Option<NodeName> },
    Reboot,
    Upgrade,
    UpgradeBinary,
    Rotate(Rotated),
    Renew,
    Defragment,
    Remove(NodeName),
    Rejoin(NodeName),
    Adopt(NodeName),
    Join(NodeName),
    Backup,
    Run,
    Renumber { moves_services: bool, adds_family: bool },
}

#[derive(Debug, Clone)]
pub struct Command {
    pub kind: Kind,
    pub revision: Digest,
    pub batch: Option<Batch>,
}

/// What a revision restarts, and what it kills if it is a bad one. Both follow from its digest, so that
/// two commands may carry the same.
pub fn restarts(revision: Digest) -> Disruption {
    [Disruption::empty(), Disruption::ETCD, Disruption::API, Disruption::GATED_UNIT]
        [usize::from(revision.0[0] % 4)]
}

pub fn kills(revision: Digest) -> Disruption {
    match revision.0[1] % 8 {
        0 => Disruption::EVERYTHING,
        1 => Disruption::ETCD,
        2 => Disruption::PODS,
        _ => Disruption::empty(),
    }
}

impl Command {
    /// `salt` tells the revisions of one history from those of another.
    pub fn random(rng: &mut Rng, cluster: &Cluster, salt: u64) -> Self {
        let others: Vec<_> = cluster.nodes.keys().skip(1).cloned().collect();
        let members = &cluster.select(|name, _| name != cluster.leader()).members;
        let (other, member) = (rng.choice(&others).cloned(), rng.choice(members).cloned());
        let kind = match (rng.u8(..19), other, member) {
            (0, skips, _) => Kind::Highstate { skips },
            (1, ..) => Kind::Apply { demotes: None },
            (2, _, demotes) => Kind::Apply { demotes },
            (3 | 4, ..) => Kind::Reboot,
            (5, ..) => Kind::Upgrade,
            (6, ..) => Kind::UpgradeBinary,
            (7, ..) => Kind::Rotate(
                [Rotated::Ca, Rotated::ServiceAccountKey, Rotated::EncryptionKey][rng.usize(..3)],
            ),
            (8, ..) => Kind::Renew,
            (9, ..) => Kind::Defragment,
            (10, Some(name), _) => Kind::Remove(name),
            (11, _, Some(name)) => Kind::Rejoin(name),
            (12, _, Some(name)) | (12, Some(name), _) => Kind::Adopt(name),
            (13, Some(name), _) => Kind::Join(name),
            (14, ..) => Kind::Backup,
            (15, ..) => Kind::Run,
            (16, ..) => Kind::Renumber { moves_services: rng.bool(), adds_family: rng.bool() },
            _ => Kind::Highstate { skips: None },
        };
        let carries = match &kind {
            Kind::Apply { demotes: Some(name) } => format!("a config that demotes {name}"),
            Kind::UpgradeBinary => "a binary".into(),
            _ => "trees".into(),
        };
        let batch = [None, None, Some(Batch::Nodes(2)), Some(Batch::Percent(25))][rng.usize(..4)];
        Self { kind, revision: Digest::of(format!("{salt} {carries} {}", rng.u8(..2))), batch }
    }

    pub fn request(&self, cluster: &Cluster) -> Request {
        let (all, revision, batch) = (cluster.select(|_, _| true), self.revision, self.batch);
        let exists = |name: &NodeName| cluster.nodes.contains_key(name);
        let can_ask = |name: &NodeName| cluster.nodes.get(name).is_some_and(|node| !node.is_dead);
        let etcd_clients = cluster.select(|_, node| node.serves_api).members;
        match &self.kind {
            Kind::Highstate { skips } => {
                let nodes = cluster.select(|name, _| Some(name) != skips.as_ref());
                requests::rollout(&requests::Rollout {
                    revision,
                    batch,
                    nodes,
                    has_objects: true,
                    ..Default::default()
                })
            }
            Kind::Apply { demotes } => {
                let demoted = cluster.select(|name, _| Some(name) == demotes.as_ref()).members;
                requests::rollout(&requests::Rollout {
                    revision,
                    is_strict: true,
                    batch,
                    nodes: cluster.select(|name, _| !demoted.contains(name)),
                    entering: cluster.select(|name, node| !node.votes && !demoted.contains(name)).members,
                    leaving: cluster.select(|name, node| node.votes && demoted.contains(name)).members,
                    demoted,
                    etcd_clients,
                    ..Default::default()
                })
            }
            Kind::Reboot => requests::reboot(
                &cluster.select(|name, _| name != cluster.leader()),
                Some(cluster.leader()),
                batch,
            ),
            Kind::Upgrade => {
                let of = |part| (part, cluster.select(|_, node| node.is_member || part == Part::Kubelet));
                let parts = Part::ALL.map(of).into();
                requests::upgrade(&requests::Upgrade { revision, parts, batch, ..Default::default() })
            }
            Kind::UpgradeBinary => requests::upgrade_binary(revision, None, &all, batch),
            Kind::Rotate(what) => {
                let holders = cluster.select(|_, node| node.is_member || *what == Rotated::Ca);
                requests::rotate(*what, None, &holders, &all.all().cloned().collect::<Vec<_>>())
            }
            Kind::Renew => requests::renew(&all),
            &Kind::Renumber { moves_services, adds_family } => renumber::request(&renumber::Asked {
                moves_services,
                adds_family,
                moving: all.clone(),
                everyone: all,
                publishes_name: false,
                batch,
            }),
            Kind::Defragment => {
                requests::defragment(&cluster.select(|_, node| node.votes && !node.is_dead).members, true)
            }
            Kind::Remove(name) if exists(name) => {
                let api_servers = cluster.select(|other, node| other != name && node.serves_api).members;
                let is_in_etcd = cluster.nodes[name].votes;
                requests::remove(
                    name,
                    &requests::Removal { drains: true, is_in_etcd, api_servers, ..Default::default() },
                )
            }
            Kind::Rejoin(name) if cluster.nodes.get(name).is_some_and(|node| node.is_member) => {
                requests::rejoin(name, cluster.nodes[name].votes, &etcd_clients)
            }
            Kind::Adopt(name) if can_ask(name) => {
                let roles = [Role::Worker, Role::ControlPlane, Role::Etcd];
                let count = if cluster.nodes[name].is_member { 3 } else { 1 };
                requests::adopt(name, &roles.into_iter().take(count).collect(), Handover::Waiting)
            }
            Kind::Join(name) if can_ask(name) => {
                let Node { is_member, votes, serves_api, .. } = cluster.nodes[name];
                let joins_etcd = is_member && !votes;
                let asked = requests::Join {
                    is_new: true,
                    joins_etcd,
                    etcd_clients,
                    serves_api,
                    has_api: true,
                    ..Default::default()
                };
                requests::join(name, &asked)
            }
            Kind::Backup => requests::backup(true),
            Kind::Run => requests::run(&all.all().cloned().collect::<Vec<_>>(), batch),
            Kind::Remove(_) | Kind::Rejoin(_) | Kind::Adopt(_) | Kind::Join(_) => Request::default(),
        }
    }
}

/// What the stage's work really does to the node.
pub fn effect(stage: &Stage, node: &Node) -> Effect {
    let of_member = Disruption::ETCD | Disruption::API | Disruption::CONTROLLERS;
    let changing = |change, disrupts: Disruption| {
        let disrupts = if node.is_member { disrupts } else { disrupts - of_member };
        Effect { change, disrupts, drains: disrupts.contains(Disruption::PODS) }
    };
    match (stage.work, stage.revision) {
        (_, Some(revision)) if node.passed.contains(&revision) => Effect::NONE,
        (Work::Converge, Some(revision)) => changing(Change::Revision, restarts(revision)),
        (Work::Upgrade(part), _) if part != Part::Kubelet && !node.is_member => Effect::NONE,
        (Work::Upgrade(Part::Etcd), _) => changing(Change::Revision, Disruption::ETCD),
        (Work::Upgrade(Part::ApiServer), _) => changing(Change::Revision, Disruption::API),
        (Work::Upgrade(Part::Controllers), _) => changing(Change::Revision, Disruption::CONTROLLERS),
        (Work::Upgrade(Part::Kubelet), _) => changing(Change::Revision, Disruption::PODS),
        (Work::UpgradeBinary, _) => changing(Change::Revision, Disruption::empty()),
        (Work::Converge | Work::UpdateApiServer | Work::StopEtcd, _) => {
            changing(Change::Plan, Disruption::empty())
        }
        (Work::Rotate(_), _) => changing(Change::Plan, Disruption::API | Disruption::KUBELET),
        (Work::Renumber(Step::MoveNode), _) => changing(Change::Plan, Disruption::PODS | Disruption::KUBELET),
        (Work::Renumber(Step::FinishNode), _) => changing(Change::Plan, Disruption::ETCD | Disruption::API),
        (Work::Reboot, _) => changing(Change::None, Disruption::EVERYTHING),
        (Work::Renew | Work::ReplaceTokens, _) => Effect::disrupting(Disruption::KUBELET),
        (Work::RestartForCertificates, _) => changing(Change::None, Disruption::API),
        (Work::RevokeRoles, _) => Effect::disrupting(Disruption::LEAVES_API),
        (Work::Drain, _) => Effect { drains: true, ..Effect::NONE },
        (work, _) => work.effect().unwrap_or_default(),
    }
}
