//! The table of peers, in parts that can be compared. Two sides find what differs from the table's
//! content alone, so it works the same after a restart, a takeover or a restore.

use std::sync::Arc;

use saltern_model::{Digest, NodeName, Peers};

use crate::protocol::PeerUpdate;

/// At Kubernetes' limit of 5,000 nodes, a part holds about forty.
pub const PARTS: usize = 128;

/// Clones share the parts that they have in common.
#[derive(Debug, Clone, PartialEq)]
pub struct Table(Vec<Arc<Part>>);

#[derive(Debug, Default, PartialEq)]
struct Part {
    peers: Peers,
    sum: u64,
}

impl Part {
    fn new(peers: Peers) -> Arc<Self> {
        let sum = match serde_json::to_vec(&peers) {
            Ok(text) if !peers.is_empty() => fold(Digest::of(text)),
            _ => 0,
        };
        Arc::new(Self { peers, sum })
    }
}

pub fn part_of(name: &NodeName) -> usize {
    (fold(Digest::of(name.as_str())) % PARTS as u64) as usize
}

fn fold(digest: Digest) -> u64 {
    digest.0[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

impl Table {
    pub fn new(peers: Peers) -> Self {
        let mut parts = vec![Peers::new(); PARTS];
        for (name, peer) in peers {
            parts[part_of(&name)].insert(name, peer);
        }
        Self(parts.into_iter().map(Part::new).collect())
    }

    pub fn peers(&self) -> Peers {
        self.0.iter().flat_map(|part| part.peers.clone()).collect()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|part| part.peers.len()).sum()
    }

    /// A checksum of each part.
    pub fn sums(&self) -> Vec<u64> {
        self.0.iter().map(|part| part.sum).collect()
    }

    /// The parts in which a table with these sums differs. No sums stand for an empty table.
    pub fn differing(&self, sums: &[u64]) -> impl Iterator<Item = usize> {
        (0..PARTS).filter(|&number| self.0[number].sum != sums.get(number).copied().unwrap_or(0))
    }

    /// The update that gives another table this one's part.
    pub fn part(&self, number: usize) -> PeerUpdate {
        PeerUpdate::Part { number, peers: self.0[number].peers.clone() }
    }

    pub fn apply(&mut self, update: PeerUpdate) {
        match update {
            PeerUpdate::Part { number, peers } => {
                if let Some(part) = self.0.get_mut(number) {
                    *part = Part::new(peers);
                }
            }
            PeerUpdate::Peer { name, peer } => {
                let part = &mut self.0[part_of(&name)];
                let mut peers = part.peers.clone();
                match peer {
                    Some(peer) => peers.insert(name, peer),
                    None => peers.remove(&name),
                };
                *part = Part::new(peers);
            }
            PeerUpdate::Complete { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use saltern_model::Peer;

    use super::*;

    fn table(nodes: std::ops::Range<u32>) -> Table {
        Table::new(nodes.map(|number| (format!("w{number}").parse().unwrap(), Peer::default())).collect())
    }

    #[test]
    fn a_table_that_is_a_little_behind_needs_only_a_few_parts() {
        let (mut behind, mut ahead) = (table(0..1000), table(1..1001));
        let moved = Peer { addresses: vec![[192, 0, 2, 1].into()], ..Peer::default() };
        ahead.apply(PeerUpdate::Peer { name: "w7".parse().unwrap(), peer: Some(moved) });
        let lacking: Vec<_> = ahead.differing(&behind.sums()).collect();
        assert!((1..=3).contains(&lacking.len()), "{lacking:?}");
        lacking.into_iter().for_each(|number| behind.apply(ahead.part(number)));
        assert_eq!(behind, ahead);
        assert_eq!(ahead.differing(&Table::new(behind.peers()).sums()).count(), 0);
    }

    #[test]
    fn a_part_that_has_emptied_is_emptied_on_the_other_side_too() {
        let (mut one, mut none) = (table(0..1), table(0..1));
        none.apply(PeerUpdate::Peer { name: "w0".parse().unwrap(), peer: None });
        assert_eq!(none.differing(&[]).count(), 0);
        none.differing(&one.sums()).for_each(|number| one.apply(none.part(number)));
        assert_eq!(one.size(), 0);
    }
}
