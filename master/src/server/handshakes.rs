//! Who may begin a handshake, and when. Until it is over, nothing but its address tells a peer apart.
//!
//! Addresses that nodes are known at have one lane and all others another, so that strangers never
//! stand between a node and the master. A peer that shows neither an identity nor a token keeps its
//! place for [`HOLD`], which makes each number of places a number of attempts a second too.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until, timeout},
};

use crate::lock;

/// A peer in line repeats its greeting ever more slowly, and may give up just as its turn comes. A fleet
/// that waited long would fill every place that way, so an agent is soon told to come again.
const NODES: Size =
    Size { places: 384, places_each: 64, line: 8192, line_each: 1024, patience: Duration::from_millis(400) };
const STRANGERS: Size =
    Size { places: 128, places_each: 16, line: 2048, line_each: 256, patience: Duration::from_secs(3) };
const HOLD: Duration = Duration::from_secs(1);
const MAX_KNOWN: usize = 1 << 16;

/// How many may be in a handshake, and how many may be there or waiting: in all, and from each address.
#[derive(Clone, Copy)]
struct Size {
    places: usize,
    places_each: usize,
    line: usize,
    line_each: usize,
    /// The longest wait. It leaves time for a handshake before the peer gives up.
    patience: Duration,
}

pub struct HandshakeLimiter {
    nodes: Arc<Lane>,
    strangers: Arc<Lane>,
    known: Mutex<HashSet<IpAddr>>,
}

struct Lane {
    size: Size,
    places: Arc<Semaphore>,
    line: Arc<Semaphore>,
    /// For each address that is in line: how often, and its own places.
    addresses: Mutex<HashMap<IpAddr, (usize, Arc<Semaphore>)>>,
}

/// A turn in a lane.
pub struct Ticket {
    lane: Arc<Lane>,
    from: IpAddr,
    own_places: Arc<Semaphore>,
    held: Vec<OwnedSemaphorePermit>,
    since: Instant,
}

impl HandshakeLimiter {
    pub fn new(known: impl IntoIterator<Item = IpAddr>) -> Self {
        let known = Mutex::new(known.into_iter().collect());
        Self { nodes: Lane::new(NODES), strangers: Lane::new(STRANGERS), known }
    }

    /// `None` if the line is full.
    pub fn enqueue(&self, from: IpAddr) -> Option<Ticket> {
        let from = from.to_canonical();
        let lane = if lock(&self.known).contains(&from) { &self.nodes } else { &self.strangers };
        let in_line = lane.line.clone().try_acquire_owned().ok()?;
        let mut addresses = lock(&lane.addresses);
        let (count, own_places) =
            addresses.entry(from).or_insert_with(|| (0, Semaphore::new(lane.size.places_each).into()));
        if *count >= lane.size.line_each {
            return None;
        }
        *count += 1;
        let own_places = own_places.clone();
        Some(Ticket { lane: lane.clone(), from, own_places, held: vec![in_line], since: Instant::now() })
    }

    /// The peer was a node.
    pub fn remember(&self, ticket: Ticket) {
        let mut known = lock(&self.known);
        if known.len() < MAX_KNOWN {
            known.insert(ticket.from);
        }
    }

    /// The peer showed nothing. Pods share their node's address, so that is known no longer.
    pub async fn penalize(&self, ticket: Ticket) {
        lock(&self.known).remove(&ticket.from);
        sleep_until(ticket.since + HOLD).await;
    }
}

impl Lane {
    fn new(size: Size) -> Arc<Self> {
        let [places, line] = [size.places, size.line].map(|count| Semaphore::new(count).into());
        Arc::new(Self { size, places, line, addresses: Mutex::default() })
    }
}

impl Ticket {
    /// Whether a place came free in time.
    pub async fn wait(&mut self) -> bool {
        let taking = async {
            for places in [&self.own_places, &self.lane.places] {
                self.held.extend(places.clone().acquire_owned().await);
            }
        };
        let is_placed = timeout(self.lane.size.patience, taking).await.is_ok();
        self.since = Instant::now();
        is_placed
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut addresses = lock(&self.lane.addresses);
        match addresses.get_mut(&self.from) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(addresses.remove(&self.from)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::{FutureExt, future::join_all};

    use super::*;

    fn addresses(first: u8, count: u32) -> impl Iterator<Item = IpAddr> + Clone {
        (0..count).map(move |n| Ipv4Addr::from_bits((u32::from(first) << 24) + n).into())
    }

    /// Those of the tickets that have a place at once.
    fn placed(tickets: &mut [Ticket]) -> usize {
        let now = |ticket: &mut Ticket| tokio::task::unconstrained(ticket.wait()).now_or_never();
        tickets.iter_mut().filter_map(now).count()
    }

    #[tokio::test]
    async fn five_thousand_nodes_get_in_at_once_while_strangers_fill_their_own_lane() {
        let limiter = HandshakeLimiter::new(addresses(10, 5000));
        let mut strangers: Vec<_> = addresses(11, 100_000).filter_map(|from| limiter.enqueue(from)).collect();
        assert_eq!((strangers.len(), placed(&mut strangers)), (STRANGERS.line, STRANGERS.places));

        let tickets: Vec<_> = addresses(10, 5000).map(|from| limiter.enqueue(from).unwrap()).collect();
        let enter = async |mut ticket: Ticket| {
            assert!(ticket.wait().await);
            tokio::task::yield_now().await;
            limiter.remember(ticket);
        };
        join_all(tickets.into_iter().map(enter)).await;
        drop(strangers);
        assert!([&limiter.nodes, &limiter.strangers].iter().all(|lane| lock(&lane.addresses).is_empty()));
    }

    #[tokio::test]
    async fn one_address_leaves_room_for_the_others() {
        let (limiter, loud) = (HandshakeLimiter::new([]), IpAddr::from([11, 0, 0, 1]));
        let mut flood: Vec<_> = (0..100_000).filter_map(|_| limiter.enqueue(loud)).collect();
        assert_eq!((flood.len(), placed(&mut flood)), (STRANGERS.line_each, STRANGERS.places_each));
        let mut rack: Vec<_> = addresses(10, 100).filter_map(|from| limiter.enqueue(from)).collect();
        assert_eq!(placed(&mut rack), 100);
    }

    #[tokio::test]
    async fn an_address_is_known_by_who_came_from_it_last() {
        let (limiter, from) = (HandshakeLimiter::new([]), Ipv4Addr::new(10, 0, 0, 1));
        let ticket = || limiter.enqueue(from.to_ipv6_mapped().into()).unwrap();
        limiter.remember(limiter.enqueue(from.into()).unwrap());
        assert!(Arc::ptr_eq(&ticket().lane, &limiter.nodes));
        assert!(limiter.penalize(ticket()).now_or_never().is_none());
        assert!(Arc::ptr_eq(&ticket().lane, &limiter.strangers));
    }
}
