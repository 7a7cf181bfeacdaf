//! What agents are told of their peers. Each frame is encoded once, and all connections share its
//! bytes, so that an agent that is slow to read costs no memory.

use std::{collections::VecDeque, sync::OnceLock};

use bytes::Bytes;
use saltern_model::{NodeName, Peer, Peers};
use saltern_pillar::inventory::Entry;
use saltern_wire::{
    frame,
    peers::{PARTS, Table, part_of},
    protocol::{PeerUpdate, Reply},
};

/// How many single changes are remembered. An agent that is further behind gets whole parts.
const RECENT: usize = 256;

pub struct Feed {
    table: Table,
    parts: Vec<Part>,
    recent: VecDeque<Bytes>,
    serial: u64,
}

#[derive(Clone, Default)]
struct Part {
    changed_at: u64,
    frame: OnceLock<Bytes>,
}

/// Frames that bring an agent's table up to `serial`.
pub struct News {
    pub frames: Vec<Bytes>,
    pub serial: u64,
}

impl Feed {
    pub fn new(peers: Peers) -> Self {
        Self {
            table: Table::new(peers),
            parts: vec![Part::default(); PARTS],
            recent: VecDeque::new(),
            serial: 0,
        }
    }

    /// Returns the table's new serial.
    pub fn change(&mut self, name: &NodeName, peer: Option<Peer>) -> u64 {
        let update = PeerUpdate::Peer { name: name.clone(), peer };
        self.serial += 1;
        self.parts[part_of(name)] = Part { changed_at: self.serial, frame: OnceLock::new() };
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(encode(&update));
        self.table.apply(update);
        self.serial
    }

    /// For an agent whose table has these sums.
    pub fn lacking(&self, sums: &[u64]) -> News {
        self.news(self.table.differing(sums).map(|number| self.part(number)))
    }

    /// For an agent that has had the news up to `serial`.
    pub fn since(&self, serial: u64) -> News {
        let missed = usize::try_from(self.serial - serial).unwrap_or(usize::MAX);
        match self.recent.len().checked_sub(missed) {
            Some(first) => self.news(self.recent.range(first..).cloned()),
            None => {
                let changed = (0..PARTS).filter(|&number| self.parts[number].changed_at > serial);
                self.news(changed.map(|number| self.part(number)))
            }
        }
    }

    fn part(&self, number: usize) -> Bytes {
        self.parts[number].frame.get_or_init(|| encode(&self.table.part(number))).clone()
    }

    fn news(&self, frames: impl Iterator<Item = Bytes>) -> News {
        let complete = encode(&PeerUpdate::Complete { serial: self.serial });
        News { frames: frames.chain([complete]).collect(), serial: self.serial }
    }
}

fn encode(update: &PeerUpdate) -> Bytes {
    frame::encode(&Reply::Ok(update)).expect("a part of the table is far below a frame's limit").into()
}

pub fn peer(entry: &Entry) -> Peer {
    Peer {
        roles: entry.roles.clone(),
        addresses: entry.addresses.clone(),
        workload_addresses: entry.workload_addresses.clone(),
        pod_cidrs: entry.pod_cidrs.clone(),
        former_pod_cidrs: entry.former_pod_cidrs.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear(table: &mut Table, news: &News) {
        for frame in &news.frames {
            table.apply(serde_json::from_slice::<Reply<PeerUpdate>>(&frame[4..]).unwrap().unwrap());
        }
    }

    #[test]
    fn an_agent_catches_up_however_far_behind_it_is() {
        for missed in [0, 1, RECENT, RECENT + 1, 3 * RECENT] {
            let name = |number| format!("w{number}").parse().unwrap();
            let mut feed = Feed::new((0..50).map(|number| (name(number), Peer::default())).collect());
            let (mut table, first) = (Table::new(Peers::new()), feed.lacking(&[]));
            hear(&mut table, &first);
            for number in 0..missed {
                feed.change(&name(number), (number >= 20).then(Peer::default));
            }
            let news = feed.since(first.serial);
            hear(&mut table, &news);
            assert_eq!(table, feed.table, "{missed}");
            assert!(news.frames.len() <= missed.min(RECENT) + 1, "{missed}");
            assert_eq!(Feed::new(table.peers()).lacking(&table.sums()).frames.len(), 1, "after a restart");
        }
    }
}
