//! What a piece of work would do to its node.

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Disruption: u16 {
        /// Its etcd stops serving for a while.
        const ETCD = 1;
        /// Its API server does.
        const API = 1 << 1;
        /// Its controller manager or scheduler does.
        const CONTROLLERS = 1 << 2;
        /// A unit of the operator's with `gated: True` does.
        const GATED_UNIT = 1 << 3;
        /// Its pods do.
        const PODS = 1 << 4;
        /// Its kubelet restarts. Pods run on, but may count as unready for some seconds.
        const KUBELET = 1 << 5;
        const JOINS_ETCD = 1 << 6;
        const LEAVES_ETCD = 1 << 7;
        /// It stops serving the API for good.
        const LEAVES_API = 1 << 8;
    }
}

impl Disruption {
    /// What a node loses while it is off.
    pub const EVERYTHING: Self = Self::ETCD.union(Self::API).union(Self::CONTROLLERS).union(Self::PODS);
    pub(crate) const OF_WORKERS: Self = Self::PODS.union(Self::KUBELET).union(Self::GATED_UNIT);
    /// What the operator's gates guard.
    pub(crate) const GUARDED: Self = Self::EVERYTHING.union(Self::GATED_UNIT);
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// The node keeps the plan that it has. That needs no proof.
    #[default]
    None,
    /// Its plan follows the inventory or the keys.
    Plan,
    /// It gets a config, trees, a bundle or a saltern that it has not run yet. That could do anything.
    Revision,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Effect {
    pub change: Change,
    pub disrupts: Disruption,
    /// Its pods are evicted first.
    pub drains: bool,
}

impl Effect {
    pub const NONE: Self = Self::disrupting(Disruption::empty());

    pub const fn disrupting(disrupts: Disruption) -> Self {
        Self { change: Change::None, disrupts, drains: false }
    }

    /// Whether the work needs a claim on its node, and so the budget's consent.
    pub fn is_risky(&self) -> bool {
        *self != Self::NONE
    }

    /// Whether it counts against how many nodes may be out of service.
    pub fn takes_node_out(&self) -> bool {
        self.drains || self.disrupts.intersects(Disruption::PODS | Disruption::GATED_UNIT)
    }

    /// Whether the operator's gates must pass first.
    pub fn is_guarded(&self) -> bool {
        self.drains || self.disrupts.intersects(Disruption::GUARDED)
    }

    /// For a preview.
    pub fn describe(self) -> impl Iterator<Item = &'static str> {
        let stops = |part| self.disrupts.contains(part);
        let phrases = [
            (self.drains, "drains it"),
            (self.change == Change::Revision, "changes it, and checks its health before the job goes on"),
            (stops(Disruption::ETCD), "interrupts etcd"),
            (stops(Disruption::API), "interrupts kube-apiserver"),
            (stops(Disruption::CONTROLLERS), "interrupts the controller manager or the scheduler"),
            (stops(Disruption::GATED_UNIT), "restarts a gated unit"),
            (stops(Disruption::KUBELET), "restarts the kubelet"),
            (stops(Disruption::PODS) && !self.drains, "interrupts its pods"),
        ];
        phrases.into_iter().filter(|(is_so, _)| *is_so).map(|(_, phrase)| phrase)
    }

    /// Whether its failure on one node is a reason to spare the next.
    pub(crate) fn could_harm(self) -> bool {
        Self { disrupts: self.disrupts - Disruption::KUBELET, ..self }.is_risky()
    }

    /// What it disrupts, and what a revision that proves bad could take down.
    pub(crate) fn endangers(&self) -> Disruption {
        match self.change {
            Change::Revision => self.disrupts | Disruption::ETCD | Disruption::API,
            Change::None | Change::Plan => self.disrupts,
        }
    }
}
