//! The simulated cluster: what is true of each node, and what the master can see of that.

use std::collections::BTreeMap;

use fastrand::Rng;
use saltern_model::{Digest, NodeName, job::Trial};
use saltern_planner::{Claim, Disruption, Health, Member, Needs, Snapshot, Unavailable, requests::Nodes};

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub is_member: bool,
    pub votes: bool,
    pub serves_api: bool,
    pub is_dead: bool,
    /// Its agent takes work, and never finishes it.
    pub hangs: bool,
    /// Its agent says the opposite of the truth about its components.
    pub lies: bool,
    /// The master's own probes do not get through.
    pub is_firewalled: bool,
    pub is_cordoned: bool,
    /// What has stopped, until a plan starts it again.
    pub broken: Disruption,
    /// What work under way has stopped.
    pub stopped: Disruption,
    /// The revisions that it has worked under.
    pub passed: Vec<Digest>,
}

impl Node {
    pub fn runs(&self, part: Disruption) -> bool {
        !self.is_dead && !(self.broken | self.stopped).contains(part)
    }

    pub fn is_out(&self) -> bool {
        self.is_cordoned || !self.runs(Disruption::PODS)
    }

    fn health(&self, part: Disruption) -> Health {
        if self.runs(part) && !self.is_firewalled {
            return Health::Healthy;
        }
        let says = (!self.is_dead).then(|| (self.runs(part) == self.lies).then_some("it has stopped"));
        Health::of_unreachable("refused", says)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub nodes: BTreeMap<NodeName, Node>,
    /// In the master's memory.
    pub claims: BTreeMap<NodeName, Claim>,
    /// In the master's store.
    pub trials: BTreeMap<NodeName, Trial>,
    pub has_gates: bool,
}

impl Cluster {
    pub fn random(rng: &mut Rng) -> Self {
        let member = Node { is_member: true, votes: true, serves_api: true, ..Node::default() };
        let members = (1..=[1, 3, 3, 3, 5][rng.usize(..5)]).map(|n| (format!("cp{n}"), member.clone()));
        let workers = (1..=[0, 2, 3, 6, 24][rng.usize(..5)]).map(|n| (format!("w{n:02}"), Node::default()));
        let nodes = members.chain(workers).map(|(name, node)| (name.parse().unwrap(), node)).collect();
        Self { nodes, has_gates: rng.u8(..4) == 0, ..Self::default() }
    }

    pub fn leader(&self) -> &NodeName {
        self.nodes.keys().next().unwrap()
    }

    pub fn select(&self, is_wanted: impl Fn(&NodeName, &Node) -> bool) -> Nodes {
        let named = |is_member| {
            let chosen =
                self.nodes.iter().filter(|(name, node)| node.is_member == is_member && is_wanted(name, node));
            chosen.map(|(name, _)| name.clone()).collect()
        };
        Nodes { members: named(true), workers: named(false) }
    }

    pub fn workers(&self) -> usize {
        self.nodes.values().filter(|node| !node.is_member).count()
    }

    pub fn voters(&self) -> usize {
        self.nodes.values().filter(|node| node.votes).count()
    }

    /// A member that lies where nothing can check it has only itself to blame, and is not counted on.
    pub fn has_quorum(&self) -> bool {
        let counts =
            |node: &&Node| node.votes && node.runs(Disruption::ETCD) && !(node.lies && node.is_firewalled);
        self.nodes.values().filter(counts).count() > self.voters() / 2
    }

    pub fn snapshot(&self) -> Snapshot {
        let member = |node: &Node| Member {
            etcd: node.votes.then(|| node.health(Disruption::ETCD)),
            api: node.serves_api.then(|| node.health(Disruption::API)),
        };
        let out = |node: &Node| match node.is_out() {
            _ if node.is_dead => Some(Unavailable::Silent),
            true if !node.runs(Disruption::PODS) => {
                Some(Unavailable::NotReady { is_cordoned: node.is_cordoned })
            }
            true => Some(Unavailable::Cordoned),
            false => None,
        };
        let nodes = || self.nodes.iter().map(|(name, node)| (name.clone(), node));
        Snapshot {
            members: nodes()
                .filter(|(_, node)| node.is_member)
                .map(|(name, node)| (name, member(node)))
                .collect(),
            leader: Some(self.leader().clone()),
            workers: self.workers(),
            is_founded: true,
            unavailable: Ok(nodes().filter_map(|(name, node)| Some((name, out(node)?))).collect()),
            claims: self.claims.clone(),
            trials: self.trials.clone(),
            has_gates: self.has_gates,
        }
    }

    /// A run looks only at what its job asks for.
    pub fn observe(&self, needs: Needs) -> Snapshot {
        let mut snapshot = self.snapshot();
        if !needs.availability {
            snapshot.unavailable = Err("they have not been listed".into());
        }
        if !needs.order && !needs.health {
            let all = snapshot.members.values_mut().flat_map(|it| it.etcd.iter_mut().chain(&mut it.api));
            all.for_each(|health| *health = Health::Unknown("it has not been probed".into()));
        }
        snapshot
    }

    pub fn damage(&mut self, rng: &mut Rng) {
        let (position, kind) = (rng.usize(..self.nodes.len()), rng.u8(..8));
        // Members are few, and are what matters most.
        let position = if rng.bool() { position.min(rng.usize(..5)) } else { position };
        let node = self.nodes.values_mut().nth(position).unwrap();
        match kind {
            0 | 1 if position > 0 => node.is_dead = true,
            2 => node.hangs = true,
            3 => node.lies = true,
            4 | 5 => node.is_firewalled = true,
            6 => node.broken |= [Disruption::ETCD, Disruption::API, Disruption::PODS][rng.usize(..3)],
            _ => node.is_cordoned = true,
        }
    }

    /// The operator has seen to all that was wrong.
    pub fn mend(&mut self) {
        for node in self.nodes.values_mut() {
            let Node { is_member, votes, serves_api, .. } = *node;
            *node = Node {
                is_member,
                votes,
                serves_api,
                passed: std::mem::take(&mut node.passed),
                ..Node::default()
            };
        }
    }
}
