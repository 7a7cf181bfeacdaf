//! Which node answers for an address. Pure. The nodes settle it on the segment itself, as VRRP's routers do,
//! so it needs no API server: the holder advertises the address, and another takes it when that stops.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use saltern_model::Digest;
use serde::{Deserialize, Serialize};

pub const ADVERTISE_EVERY: Duration = Duration::from_millis(500);
/// Three advertisements have been missed.
const SILENCE: Duration = Duration::from_millis(1700);
/// Each node waits its own share of this, so that few try at once.
const SPREAD: Duration = Duration::from_millis(800);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fitness {
    /// It cannot serve the address, and has let go of it.
    Unfit,
    /// It serves only while no other node would: it is cordoned, say.
    Reluctant,
    Willing,
}

/// The higher one wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    pub fitness: Fitness,
    /// As good as random, so that addresses spread over the nodes.
    pub rank: u32,
}

impl Priority {
    pub fn new(fitness: Fitness, node: &str, address: IpAddr) -> Self {
        let digest = Digest::of(format!("{node} {address}")).to_string();
        Self { fitness, rank: u32::from_str_radix(&digest[..8], 16).unwrap_or_default() }
    }

    fn delay(self) -> Duration {
        let share = SPREAD.mul_f64(1.0 - f64::from(self.rank) / f64::from(u32::MAX));
        if self.fitness == Fitness::Willing { share } else { share + SPREAD }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Wait,
    /// Take it unless some machine answers for it.
    Probe,
    /// Take it from a holder that is less fit, and that lets go when it hears of this.
    Take,
    Hold,
    Release,
}

/// One node's view of one address.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub priority: Priority,
    pub is_holder: bool,
    /// The last advertisement of another node, and since when its fitness has been so.
    rival: Option<(Priority, Instant)>,
    /// The last sign of another holder.
    quiet_since: Instant,
}

impl Candidate {
    pub fn new(priority: Priority, now: Instant) -> Self {
        Self { priority, is_holder: false, rival: None, quiet_since: now }
    }

    pub fn hear(&mut self, priority: Priority, now: Instant) {
        // That one lets go, whatever becomes of this node's fitness.
        if self.is_holder && priority < self.priority {
            return;
        }
        let is_news = self.rival.is_none_or(|(last, _)| last != priority) || now - self.quiet_since > SILENCE;
        let is_outbid =
            |(last, _): (Priority, Instant)| last > priority && now - self.quiet_since < ADVERTISE_EVERY;
        // A node that lets go is still heard for a moment after its successor.
        if priority.fitness == Fitness::Unfit
            && self.rival.is_some_and(|it| it.0.rank != priority.rank && is_outbid(it))
        {
            return;
        }
        self.rival = if is_news { Some((priority, now)) } else { self.rival };
        self.quiet_since = now;
    }

    /// A machine has answered that advertises nothing.
    pub fn find_taken(&mut self, now: Instant) {
        (self.rival, self.quiet_since) = (None, now);
    }

    pub fn take(&mut self) {
        (self.is_holder, self.rival) = (true, None);
    }

    pub fn decide(&self, now: Instant) -> Move {
        let (own, quiet) = (self.priority, now - self.quiet_since);
        let rival = self.rival.filter(|_| quiet < SILENCE);
        match (self.is_holder, rival) {
            (true, _) if own.fitness == Fitness::Unfit => Move::Release,
            (true, Some((rival, _))) if rival > own => Move::Release,
            (true, _) => Move::Hold,
            _ if own.fitness == Fitness::Unfit => Move::Wait,
            (false, Some((rival, since)))
                if rival.fitness < own.fitness && now - since >= own.delay() / 4 =>
            {
                Move::Take
            }
            _ if quiet >= SILENCE + own.delay() => Move::Probe,
            _ => Move::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes on one segment, in steps of 50 ms. Only those on the same side hear each other.
    struct Segment {
        nodes: Vec<Candidate>,
        sides: Vec<u8>,
        now: Instant,
        steps: u32,
    }

    impl Segment {
        fn new(size: usize, seed: u8) -> Self {
            let (now, address) = (Instant::now(), IpAddr::from([192, 0, 2, seed]));
            let node =
                |n: usize| Candidate::new(Priority::new(Fitness::Willing, &n.to_string(), address), now);
            Self { nodes: (0..size).map(node).collect(), sides: vec![0; size], now, steps: 0 }
        }

        fn holders(&self) -> Vec<usize> {
            (0..self.nodes.len()).filter(|n| self.nodes[*n].is_holder).collect()
        }

        /// Gives the holders at the end. All decide before any is heard, as in the worst case.
        fn run(&mut self, millis: u32) -> Vec<usize> {
            for _ in 0..millis / 50 {
                (self.now, self.steps) = (self.now + Duration::from_millis(50), self.steps + 1);
                let (holders, mut said) = (self.holders(), Vec::new());
                for (n, node) in self.nodes.iter_mut().enumerate() {
                    match node.decide(self.now) {
                        Move::Probe if holders.iter().any(|it| self.sides[*it] == self.sides[n]) => {
                            node.find_taken(self.now)
                        }
                        Move::Probe | Move::Take => {
                            node.take();
                            said.push((n, node.priority));
                        }
                        Move::Hold if self.steps.is_multiple_of(10) => said.push((n, node.priority)),
                        Move::Release => {
                            node.is_holder = false;
                            said.extend(
                                (node.priority.fitness == Fitness::Unfit).then_some((n, node.priority)),
                            );
                        }
                        Move::Hold | Move::Wait => {}
                    }
                }
                for (from, priority) in said {
                    let hearers =
                        (0..self.nodes.len()).filter(|n| *n != from && self.sides[*n] == self.sides[from]);
                    hearers.for_each(|n| self.nodes[n].hear(priority, self.now));
                }
            }
            self.holders()
        }
    }

    /// Each has one holder, which is given too.
    fn settled() -> impl Iterator<Item = (Segment, usize)> {
        (0..100).map(|seed| {
            let mut segment = Segment::new(2 + usize::from(seed) % 20, seed);
            let [holder] = segment.run(3000)[..] else { panic!("seed {seed}: {:?}", segment.holders()) };
            (segment, holder)
        })
    }

    #[test]
    fn a_silent_holder_is_replaced_within_three_seconds_and_one_is_left_a_second_after_the_partition() {
        for (mut segment, holder) in settled() {
            assert_eq!(segment.run(20_000), [holder]);
            segment.sides[holder] = 1;
            assert_eq!(segment.run(3000).len(), 2);
            segment.sides[holder] = 0;
            let left = segment.run(1000);
            assert!(left.len() == 1 && segment.run(10_000) == left);
        }
    }

    #[test]
    fn a_cordoned_or_unfit_holder_hands_over_within_a_second_and_does_not_take_it_back() {
        for fitness in [Fitness::Reluctant, Fitness::Unfit] {
            for (mut segment, holder) in settled() {
                segment.nodes[holder].priority.fitness = fitness;
                let next = segment.run(1000);
                assert!(next.len() == 1 && next != [holder], "{fitness:?}: {next:?}");
                segment.nodes[holder].priority.fitness = Fitness::Willing;
                assert_eq!(segment.run(10_000), next);
            }
        }
    }

    #[test]
    fn a_cordoned_node_serves_if_no_other_can_and_an_unfit_one_never_does() {
        for (mut segment, holder) in settled() {
            segment.nodes.iter_mut().for_each(|node| node.priority.fitness = Fitness::Unfit);
            assert_eq!(segment.run(5000), [0; 0]);
            segment.nodes[holder].priority.fitness = Fitness::Reluctant;
            assert_eq!(segment.run(4000), [holder]);
        }
    }
}
