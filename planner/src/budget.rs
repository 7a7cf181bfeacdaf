//! The one disruption budget that all jobs share: etcd's quorum, a ready API server, and so many nodes.

use std::collections::BTreeSet;

use saltern_model::{NodeName, job::Batch};

use crate::{Change, Claim, Disruption, Effect, Health, JobId, Member, Snapshot, Unavailable};

/// How many nodes may be out of service, unless the operator says otherwise.
const DEFAULT: Batch = Batch::Percent(10);
const NAMED: usize = 5;

/// Why a step may not start now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("its turn, after the work on {0}")]
    Busy(NodeName),
    #[error("{action} on {node} would cost etcd its quorum, since {others}: repair or remove that first")]
    Quorum { action: &'static str, node: NodeName, others: String },
    #[error("{action} on {node} would cost the cluster its API, since {others}: repair or remove that first")]
    Api { action: &'static str, node: NodeName, others: String },
    #[error("{0} is etcd's only member: join another with the etcd role first")]
    OnlyMember(NodeName),
    #[error("without {node}, etcd would have no quorum, since {others}: repair or remove that first")]
    QuorumWithout { node: NodeName, others: String },
    #[error("no other API server is ready: join or repair a control-plane node before {0} goes")]
    LastApiServer(NodeName),
    #[error("every member must be up before etcd takes another, and {0}: repair or remove that first")]
    Degraded(String),
    #[error(
        "{node} cannot be spared: {allowed} may be out of service at a time, and {others}. \
         Bring that back (`kubectl uncordon` lifts a cordon) or remove it, or allow more with --batch {enough}"
    )]
    Spent { node: NodeName, allowed: usize, others: String, enough: usize },
    #[error("cannot tell which nodes are out of service, since {0}: repair the API with `saltern highstate`")]
    Blind(String),
    #[error(
        "this change was tried on {0}, which has not been seen to work under it, so it goes no further. \
         Correct the change, or bring {0} back and include it in the target, or remove that node"
    )]
    Unproved(NodeName),
    #[error(
        "an earlier change was tried on {0}, which has not answered since, and this one may have the same fault. \
         Bring {0} back or remove it. If you have corrected the states, run `saltern highstate 'not {0}'`"
    )]
    CutOff(NodeName),
}

impl Reason {
    /// Whether work under way will clear it.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

pub(crate) struct Budget<'a> {
    snapshot: &'a Snapshot,
    job: JobId,
    /// The claims of the steps that are being decided, which the snapshot lacks.
    granted: Vec<(&'a NodeName, Claim)>,
}

impl<'a> Budget<'a> {
    pub fn new(snapshot: &'a Snapshot, job: JobId) -> Self {
        Self { snapshot, job, granted: Vec::new() }
    }

    pub fn grant(&mut self, name: &'a NodeName, claim: Claim) {
        self.granted.push((name, claim));
    }

    pub fn claims(&self) -> impl Iterator<Item = (&NodeName, &Claim)> {
        self.snapshot.claims.iter().chain(self.granted.iter().map(|(name, claim)| (*name, claim)))
    }

    /// Whether the work is the repair of a member that is known to be down, and stops nothing that works.
    pub fn is_free(&self, name: &NodeName, effect: &Effect) -> bool {
        let serving = Disruption::ETCD | Disruption::API | Disruption::JOINS_ETCD | Disruption::LEAVES_ETCD;
        self.snapshot.is_member_down(name) && !self.live(name, effect.endangers()).intersects(serving)
    }

    pub fn check(&self, name: &NodeName, effect: &Effect, batch: Option<Batch>) -> Result<(), Reason> {
        if self.snapshot.claims.get(name).is_some_and(|claim| claim.job != self.job) {
            return Err(Reason::Busy(name.clone()));
        }
        if self.snapshot.members.contains_key(name) {
            self.check_other_members(name, effect)?;
            self.check_member(name, effect)?;
        }
        if effect.disrupts.contains(Disruption::GATED_UNIT) {
            self.check_turn(name, Disruption::GATED_UNIT, 1)?;
        }
        if effect.disrupts.contains(Disruption::KUBELET) && !self.is_free(name, effect) {
            let nodes = self.snapshot.workers + self.snapshot.members.len();
            self.check_turn(name, Disruption::KUBELET, nodes.div_ceil(10))?;
        }
        self.check_nodes(name, effect, batch, true)
    }

    /// For work that has its claim. It waits for no other claim, since that one may be waiting for it.
    pub fn recheck(
        &self,
        name: &NodeName,
        effect: &Effect,
        batch: Option<Batch>,
        is_drained: bool,
    ) -> Result<(), Reason> {
        if self.snapshot.members.contains_key(name) {
            self.check_member(name, effect)?;
        }
        if is_drained { Ok(()) } else { self.check_nodes(name, effect, batch, false) }
    }

    /// The control plane is worked on one node at a time.
    fn check_other_members(&self, name: &NodeName, effect: &Effect) -> Result<(), Reason> {
        let only_evicts = effect.change == Change::None && (effect.disrupts - Disruption::KUBELET).is_empty();
        if !only_evicts && !self.is_free(name, effect) {
            let mut others = self.claims().filter(|(other, _)| *other != name);
            if let Some((other, _)) = others.find(|(other, _)| self.snapshot.members.contains_key(*other)) {
                return Err(Reason::Busy(other.clone()));
            }
        }
        Ok(())
    }

    fn check_member(&self, name: &NodeName, effect: &Effect) -> Result<(), Reason> {
        let (live, node) = (self.live(name, effect.endangers()), || name.clone());
        let action = |part, restart| if effect.disrupts.contains(part) { restart } else { "a bad change" };
        let (etcd, api) = (self.group(name, Disruption::ETCD), self.group(name, Disruption::API));
        // With one or two voters no restart keeps a quorum, so it is enough that the rest are well.
        if live.contains(Disruption::ETCD) && etcd.healthy < quorum(etcd.others + 1).min(etcd.others) {
            let action = action(Disruption::ETCD, "stopping etcd");
            return Err(Reason::Quorum { action, node: node(), others: etcd.problems });
        }
        if live.contains(Disruption::API) && api.healthy < api.others.min(1) {
            let action = action(Disruption::API, "stopping kube-apiserver");
            return Err(Reason::Api { action, node: node(), others: api.problems });
        }
        // A member that is down loses nothing by leaving, though it may have to wait to come back.
        let is_spent = (effect.disrupts - live).contains(Disruption::LEAVES_ETCD);
        if effect.disrupts.contains(Disruption::JOINS_ETCD) && !is_spent && etcd.healthy < etcd.others {
            return Err(Reason::Degraded(etcd.problems));
        }
        let leaves = |part, is_in: bool| effect.disrupts.contains(part) && is_in && self.snapshot.is_founded;
        if leaves(Disruption::LEAVES_ETCD, etcd.includes_node) {
            if etcd.others == 0 {
                return Err(Reason::OnlyMember(node()));
            }
            if etcd.healthy < quorum(etcd.others) {
                return Err(Reason::QuorumWithout { node: node(), others: etcd.problems });
            }
        }
        if leaves(Disruption::LEAVES_API, api.includes_node) && api.healthy == 0 {
            return Err(Reason::LastApiServer(node()));
        }
        Ok(())
    }

    /// At most `places` nodes at a time are disrupted in this way.
    fn check_turn(&self, name: &NodeName, way: Disruption, places: usize) -> Result<(), Reason> {
        let mut ahead =
            self.claims().filter(|(other, it)| *other != name && it.effect.disrupts.contains(way));
        ahead.nth(places.max(1) - 1).map_or(Ok(()), |(other, _)| Err(Reason::Busy(other.clone())))
    }

    /// A node that is down, drained or silent spends the budget, whoever made it so.
    fn check_nodes(
        &self,
        name: &NodeName,
        effect: &Effect,
        batch: Option<Batch>,
        is_new: bool,
    ) -> Result<(), Reason> {
        if !effect.disrupts.intersects(Disruption::PODS | Disruption::GATED_UNIT) {
            return Ok(());
        }
        let allowed = batch.unwrap_or(DEFAULT).size(self.snapshot.workers);
        let unavailable = match &self.snapshot.unavailable {
            // Its place is spent already, but its pods still serve.
            Ok(unavailable) if is_new && unavailable.get(name) == Some(&Unavailable::Cordoned) => {
                return self.check_turn(name, Disruption::PODS, allowed);
            }
            Ok(unavailable) if unavailable.contains_key(name) => return Ok(()),
            Ok(unavailable) => unavailable,
            Err(_) if self.snapshot.is_member_down(name) => return Ok(()),
            Err(why) => return Err(Reason::Blind(why.clone())),
        };
        let claimed = self.claims().filter(|(other, claim)| *other != name && claim.effect.takes_node_out());
        // Of two that have their claims and now find too little room, the first by name goes ahead.
        let is_ahead = |other: &&NodeName| is_new || *other < name || unavailable.contains_key(*other);
        let claimed: BTreeSet<_> = claimed.map(|(other, _)| other).filter(is_ahead).collect();
        let others: Vec<(&NodeName, &Unavailable)> =
            unavailable.iter().filter(|(other, _)| !claimed.contains(other)).collect();
        if claimed.len() + others.len() < allowed {
            return Ok(());
        }
        if let Some(other) = claimed.first() {
            return Err(Reason::Busy((*other).clone()));
        }
        let mut named: Vec<_> =
            others.iter().take(NAMED).map(|(other, why)| format!("{other} {why}")).collect();
        named.extend((others.len() > NAMED).then(|| format!("{} more are out", others.len() - NAMED)));
        Err(Reason::Spent {
            node: name.clone(),
            allowed,
            others: named.join(" and "),
            enough: others.len() + 1,
        })
    }

    /// `disruption`, less what the node does not run or is known to have lost already.
    fn live(&self, name: &NodeName, mut disruption: Disruption) -> Disruption {
        let member = self.snapshot.members.get(name);
        for (part, with) in
            [(Disruption::ETCD, Disruption::LEAVES_ETCD), (Disruption::API, Disruption::LEAVES_API)]
        {
            if member.and_then(|member| health(member, part)).is_none_or(Health::is_down) {
                disruption -= part | with;
            }
        }
        disruption
    }

    /// The other nodes that run `part`. One that some job may stop at any moment is not counted on.
    fn group(&self, name: &NodeName, part: Disruption) -> Group {
        let leaves = if part == Disruption::ETCD { Disruption::LEAVES_ETCD } else { Disruption::LEAVES_API };
        let is_claimed = |other| {
            self.claims()
                .any(|(node, claim)| node == other && claim.effect.endangers().intersects(part | leaves))
        };
        let (mut group, mut problems) = (Group::default(), Vec::new());
        for (other, member) in &self.snapshot.members {
            let Some(health) = health(member, part) else { continue };
            if other == name {
                group.includes_node = true;
                continue;
            }
            group.others += 1;
            match health {
                Health::Healthy if is_claimed(other) => problems.push(format!("a job is working on {other}")),
                Health::Healthy => group.healthy += 1,
                Health::Down(why) => problems.push(format!("{other} is down ({why})")),
                Health::Unknown(why) => problems.push(format!("{other} may be down ({why})")),
            }
        }
        Group { problems: problems.join(" and "), ..group }
    }

    pub fn has_quorum(&self) -> bool {
        let voters = || self.snapshot.members.values().filter_map(|member| member.etcd.as_ref());
        voters().filter(|health| !health.is_down()).count() >= quorum(voters().count())
    }
}

#[derive(Default)]
struct Group {
    includes_node: bool,
    others: usize,
    healthy: usize,
    problems: String,
}

fn health(member: &Member, part: Disruption) -> Option<&Health> {
    if part == Disruption::ETCD { member.etcd.as_ref() } else { member.api.as_ref() }
}

fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}
