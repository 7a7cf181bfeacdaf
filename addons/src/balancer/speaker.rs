//! Carries the election out. A holder has the address on its link, so the kernel answers ARP and NDP. The
//! address expires unless it is renewed, so it goes if this process does.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    time::{Duration, Instant},
};

use saltern_agent::{
    netlink::{Link, Mac, Netlink},
    vip::{announce::announce, link_to, probe},
};
use saltern_model::AddressRange;
use tokio::sync::{mpsc, watch};

use super::{
    election::{ADVERTISE_EVERY, Candidate, Fitness, Move, Priority},
    frames::{self, Advertisement, Listener},
};
use crate::error::{Context, LastProblem};

const TICK: Duration = Duration::from_millis(50);
/// An announcement can be lost, so it goes out with this many advertisements.
const ANNOUNCEMENTS: u8 = 4;
/// A node whose process has died answers for less long than this many probes take.
const STRANGER_AFTER: u8 = 4;

pub type Wishes = BTreeMap<IpAddr, Fitness>;

pub struct Speaker {
    pub node: String,
    pub pool: Vec<AddressRange>,
    /// An address on none of the node's subnets goes on the link with one of these.
    pub workload_addresses: Vec<IpAddr>,
    pub wishes: watch::Receiver<Wishes>,
    /// Is told of each address that a machine outside the cluster answers for.
    pub strangers: mpsc::Sender<(IpAddr, Mac)>,
}

struct Place {
    candidate: Candidate,
    link: Link,
    announcements: u8,
    answered_probes: u8,
}

impl Speaker {
    /// It blocks until the sender of the wishes is gone.
    pub fn run(mut self) -> io::Result<()> {
        let (listener, mut places, mut problem) =
            (Listener::open(TICK)?, BTreeMap::new(), LastProblem::default());
        let (mut own_macs, mut due) = (Vec::new(), Instant::now());
        while let Ok(has_changed) = self.wishes.has_changed() {
            let is_due = has_changed || Instant::now() >= due;
            if is_due {
                due = Instant::now() + ADVERTISE_EVERY;
            }
            let placed = if is_due { self.place(&mut places).map(|macs| own_macs = macs) } else { Ok(()) };
            let done = placed.and(self.act(&mut places, is_due));
            if is_due || done.is_err() {
                problem.note("LoadBalancer addresses", done.context("announce"));
            }
            for (from, link, advertisements) in listener.receive()? {
                for (address, priority) in advertisements.into_iter().filter(|_| !own_macs.contains(&from)) {
                    // A pod can send such frames too, but only on the pods' bridge.
                    let Some(place) = places.get_mut(&address).filter(|it| it.link.index as usize == link)
                    else {
                        continue;
                    };
                    place.candidate.hear(priority, Instant::now());
                    // Clients may have learnt the other node's MAC.
                    (place.announcements, place.answered_probes) = (ANNOUNCEMENTS, 0);
                }
            }
        }
        Ok(())
    }

    /// Follows the wishes and the host's links. Gives the host's MACs.
    fn place(&mut self, places: &mut BTreeMap<IpAddr, Place>) -> io::Result<Vec<Mac>> {
        let mut wishes = self.wishes.borrow_and_update().clone();
        places.retain(|address, place| place.candidate.is_holder || wishes.contains_key(address));
        places.keys().for_each(|address| _ = wishes.entry(*address).or_insert(Fitness::Unfit));
        if wishes.is_empty() {
            return Ok(Vec::new());
        }
        let netlink = Netlink::open()?;
        let (links, held) = (netlink.links()?, netlink.addresses()?);
        let beside = held.iter().filter(|it| self.workload_addresses.contains(&it.cidr.addr()));
        let fallback =
            beside.filter_map(|it| links.iter().find(|link| link.index == it.link && link.up)).next();
        for (address, fitness) in wishes {
            let found = held.iter().find(|it| it.cidr.addr() == address);
            let is_free =
                found.is_none_or(|it| it.floating) && self.pool.iter().any(|it| it.contains(address));
            let link = link_to(address, &held, &links).or(fallback).filter(|_| is_free);
            let priority =
                Priority::new(if link.is_some() { fitness } else { Fitness::Unfit }, &self.node, address);
            match (places.get_mut(&address), link) {
                (Some(place), link) => {
                    place.candidate.priority = priority;
                    place.link = link.unwrap_or(&place.link).clone();
                }
                (None, Some(link)) => {
                    let mut candidate = Candidate::new(priority, Instant::now());
                    // This process has restarted.
                    candidate.is_holder = found.is_some();
                    places.insert(
                        address,
                        Place { candidate, link: link.clone(), announcements: 0, answered_probes: 0 },
                    );
                }
                (None, None) => {}
            }
        }
        Ok(links.iter().filter_map(|link| link.mac).collect())
    }

    fn act(&self, places: &mut BTreeMap<IpAddr, Place>, is_due: bool) -> io::Result<()> {
        let now = Instant::now();
        let mut by_link = BTreeMap::<_, Vec<_>>::new();
        for (&address, place) in places {
            match place.candidate.decide(now) {
                Move::Wait => {}
                Move::Hold if !is_due => {}
                next => by_link.entry(place.link.index).or_default().push((address, next, place)),
            }
        }
        by_link.into_values().map(|moves| self.act_on_link(moves)).fold(Ok(()), io::Result::and)
    }

    fn act_on_link(&self, moves: Vec<(IpAddr, Move, &mut Place)>) -> io::Result<()> {
        let (netlink, link) = (Netlink::open()?, moves[0].2.link.clone());
        let asked: Vec<_> = moves.iter().filter(|(_, next, _)| *next == Move::Probe).map(|it| it.0).collect();
        let holders = probe::holders(&link, &asked, &netlink.links()?)?;
        let (mut said, mut announced, mut all) = (Vec::<Advertisement>::new(), Vec::new(), Ok(()));
        for (address, next, place) in moves {
            if let Some(&mac) = holders.get(&address) {
                place.candidate.find_taken(Instant::now());
                place.answered_probes = place.answered_probes.saturating_add(1);
                if place.answered_probes == STRANGER_AFTER {
                    let _ = self.strangers.try_send((address, mac));
                }
            } else if next == Move::Release {
                tracing::info!("giving up {address}");
                place.candidate.is_holder = false;
                all = all.and(netlink.delete_address(link.index, address.into()));
                said.extend(
                    Some((address, place.candidate.priority)).filter(|it| it.1.fitness == Fitness::Unfit),
                );
            } else if let Err(error) = netlink.lease_address(link.index, address) {
                all = Err(io::Error::other(format!("{address} on {}: {error}", link.name)));
                place.candidate.find_taken(Instant::now());
            } else {
                if next != Move::Hold {
                    tracing::info!("taking {address} on {}", link.name);
                    place.candidate.take();
                    place.announcements = ANNOUNCEMENTS;
                }
                said.push((address, place.candidate.priority));
                announced.extend((place.announcements > 0).then_some(address));
                place.announcements = place.announcements.saturating_sub(1);
            }
        }
        all.and(frames::send(&link, &said)).and(announced.into_iter().try_for_each(|it| announce(&link, it)))
    }
}
