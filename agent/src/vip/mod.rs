//! The API's floating address. It is on the control-plane node that holds a Lease.

pub mod announce;
mod election;
mod lease;
mod node_ports;
pub mod probe;

use std::{
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use election::{Move, TERM, decide};
use ipnet::IpNet;
use lease::Lease;
use saltern_model::NodeName;
use serde::Deserialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout, timeout_at},
};

use crate::{
    netlink::{Address, Link, Netlink, Route},
    proxy::{backend::Health, client::Credentials, pool::Pool},
};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// A holder rides out a server that is unready for this long: a slow disk is no reason to move.
const UNREADY_FOR: Duration = Duration::from_secs(3);
/// How long a node that was asked to hand over leaves the Lease to the others.
const ABSTAIN_FOR: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Deserialize)]
pub struct Config {
    pub addresses: Vec<IpAddr>,
    pub node: NodeName,
    /// A client certificate that may get, create and update the Lease.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whether kube-proxy is set to serve NodePorts on these addresses.
    #[serde(default)]
    pub node_ports: bool,
}

/// Stands for election until `stop`, then gives up the address and the Lease, in that order.
pub(crate) async fn keep(config: &Config, ca: &Path, pool: &Pool, stop: impl Future<Output = ()>) {
    let term_ends = watch::Sender::new(None);
    let lease = Lease::new(Credentials::new(ca, &[&config.key, &config.certificate]));
    let mut candidate = Candidate { config, pool, lease, term_ends: &term_ends, renewals: 0, asked: None };
    tokio::select! {
        () = candidate.stand_or_hand_over() => {}
        () = enforce_term(config, &term_ends) => {}
        () = stop => {}
    }
    step_down(config, &term_ends, "the proxy is stopping");
    // A write may have been cut off, so the Lease is read again. If this fails, the term runs out.
    candidate.lease.current = false;
    if let Ok(Err(problem)) = timeout(Duration::from_secs(2), candidate.act(None)).await {
        tracing::info!("{problem}");
    }
}

/// When this node's right to the address ends; none if it has none.
type TermEnds = watch::Sender<Option<Instant>>;

struct Candidate<'a> {
    config: &'a Config,
    pool: &'a Pool,
    lease: Lease,
    term_ends: &'a TermEnds,
    renewals: u64,
    /// When it was last asked to hand over.
    asked: Option<Instant>,
}

impl Candidate<'_> {
    /// etcd's unit sends SIGUSR1 before etcd stops, while the Lease can still be written.
    async fn stand_or_hand_over(&mut self) {
        let Ok(mut requests) = signal(SignalKind::user_defined1()) else { return self.stand().await };
        loop {
            tokio::select! {
                () = self.stand() => {}
                _ = requests.recv() => {}
            }
            step_down(self.config, self.term_ends, "this node's etcd is stopping");
            self.asked = Some(Instant::now());
            // A write may have been cut off.
            self.lease.current = false;
        }
    }

    async fn stand(&mut self) {
        let mut said = None;
        loop {
            let began = Instant::now();
            let problem = self.round().await.err();
            if let Some(problem) = problem.as_ref().filter(|_| problem != said) {
                tracing::warn!("VIP: {problem}");
            }
            said = problem;
            let pause = if self.lease.current { RENEW_EVERY } else { LOOK_EVERY };
            sleep(pause.saturating_sub(began.elapsed())).await;
        }
    }

    async fn round(&mut self) -> Result<(), String> {
        let holding = self.term_ends.borrow().is_some();
        let status = self.pool.local();
        let serving = status.is_some_and(|status| match status.health {
            Health::Ready => true,
            Health::Live => holding && status.since.elapsed() < UNREADY_FOR,
            Health::Closed | Health::Dead => false,
        });
        self.lease.detour = !serving;
        if !serving {
            step_down(self.config, self.term_ends, "this node's API server is not ready");
            // Otherwise the others would wait out the term each time that this server restarts.
            let named = self.lease.seen.as_ref().is_some_and(|seen| seen.holder == self.config.node.as_str());
            return if named { self.act(None).await } else { Ok(()) };
        }
        if self.asked.is_some_and(|asked| asked.elapsed() < ABSTAIN_FOR) {
            return self.act(None).await;
        }
        match places(&self.config.addresses) {
            Ok(places) => self.act(Some(&places)).await,
            Err(problem) => {
                step_down(self.config, self.term_ends, "there is no place for it");
                self.act(None).await.and(Err(problem.to_string()))
            }
        }
    }

    /// One move of the election. `places` is where the addresses would go, if this node is fit for them.
    async fn act(&mut self, places: Option<&[(IpAddr, Link)]>) -> Result<(), String> {
        let node = self.config.node.as_str();
        if !self.lease.current {
            self.lease.read().await?;
        }
        let sent = Instant::now();
        match decide(node, places.is_some(), self.lease.seen.as_ref(), sent) {
            Move::Claim if self.lease.write(node).await? => self.hold(places.unwrap_or_default(), sent),
            Move::Claim => Ok(()),
            Move::Release => self.lease.write("").await.map(|_| self.lease.current = false),
            Move::Wait => {
                step_down(self.config, self.term_ends, "another node has the Lease");
                Ok(())
            }
        }
    }

    fn hold(&mut self, places: &[(IpAddr, Link)], since: Instant) -> Result<(), String> {
        if self.term_ends.send_replace(Some(since + TERM)).is_none() {
            tracing::info!("taking the VIP");
            self.renewals = 0;
        }
        // An announcement can be lost, so it is repeated: often at first, then now and again.
        let announcing = self.renewals < 5 || self.renewals.is_multiple_of(10);
        self.renewals += 1;
        let place = |address, link: &Link| {
            Netlink::open()?.lease_address(link.index, address)?;
            if announcing { announce::announce(link, address) } else { Ok(()) }
        };
        let failures = places.iter().filter_map(|(address, link)| {
            place(*address, link).err().map(|error| format!("cannot put {address} on {}: {error}", link.name))
        });
        let failures: Vec<_> = failures.collect();
        // Twice, since a sync that kube-proxy had begun undoes the first.
        if self.config.node_ports && matches!(self.renewals, 1 | 5) {
            places.iter().for_each(|(address, _)| node_ports::serve_on(*address));
        }
        if failures.is_empty() { Ok(()) } else { Err(failures.join("; ")) }
    }
}

/// Takes the address off when the term ends, even while a request hangs.
async fn enforce_term(config: &Config, term_ends: &TermEnds) {
    let mut watched = term_ends.subscribe();
    loop {
        let end = *watched.borrow_and_update();
        match end {
            Some(end) if timeout_at(end.into(), watched.changed()).await.is_err() => {
                step_down(config, term_ends, "the Lease could not be renewed in time");
            }
            Some(_) => {}
            None => drop(watched.changed().await),
        }
    }
}

fn step_down(config: &Config, term_ends: &TermEnds, reason: &str) {
    if term_ends.borrow().is_none() {
        return;
    }
    term_ends.send_replace(None);
    tracing::info!("giving up the VIP: {reason}");
    let withdraw = || {
        let netlink = Netlink::open()?;
        let held = netlink.addresses()?.into_iter();
        held.filter(|held| held.floating && config.addresses.contains(&held.cidr.addr()))
            .try_for_each(|held| netlink.delete_address(held.link, held.cidr))
    };
    if let Err(error) = withdraw() {
        tracing::warn!("cannot remove the VIP, so it stays until it expires: {error}");
    }
}

/// Each address that belongs on one of this node's segments, with the link to that segment.
pub(crate) fn places(addresses: &[IpAddr]) -> io::Result<Vec<(IpAddr, Link)>> {
    let netlink = Netlink::open()?;
    let held = netlink.addresses()?;
    if let Some(fixed) = held.iter().find(|held| !held.floating && addresses.contains(&held.cidr.addr())) {
        return Err(io::Error::other(format!("{} is a fixed address of this node: remove it", fixed.cidr)));
    }
    let (mut places, links) = (Vec::new(), netlink.links()?);
    for &address in addresses {
        let mut link = link_to(address, &held, &links);
        if link.is_none() {
            // DHCPv6 gives addresses without their subnet, which then shows only as a route.
            let direct = |route: &Route| route.via.is_none() && route.to.prefix_len() > 0 && !route.is_ours();
            let routes = netlink.routes()?.into_iter().filter(direct);
            link = narrowest(address, routes.map(|route| (route.to, route.link)), &links);
        }
        places.extend(link.map(|link| (address, link.clone())));
    }
    if places.is_empty() {
        return Err(io::Error::other("no interface is on its subnet: choose api.vip from the nodes' own"));
    }
    Ok(places)
}

/// The link on which the node has an address of the same subnet.
pub fn link_to<'a>(address: IpAddr, held: &[Address], links: &'a [Link]) -> Option<&'a Link> {
    narrowest(address, held.iter().filter(|held| held.is_stable()).map(|held| (held.cidr, held.link)), links)
}

fn narrowest(address: IpAddr, subnets: impl Iterator<Item = (IpNet, u32)>, links: &[Link]) -> Option<&Link> {
    let holding = subnets.filter(|(subnet, _)| subnet.contains(&address));
    let (_, index) = holding.max_by_key(|(subnet, _)| subnet.prefix_len())?;
    links.iter().find(|link| link.index == index && link.up)
}

/// The VIPs and the addresses of Services that this node has now.
pub(crate) fn floating() -> io::Result<Vec<IpAddr>> {
    Ok(Netlink::open()?
        .addresses()?
        .iter()
        .filter(|held| held.floating)
        .map(|held| held.cidr.addr())
        .collect())
}
