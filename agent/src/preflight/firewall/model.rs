//! A node and the machines around it, each a network namespace. All of it goes with the last handle.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::{self, File},
    io,
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use ipnet::IpNet;
use nix::sched::{CloneFlags, setns, unshare};
use socket2::{Domain, Socket, Type};

use super::flows::{Flow, Segment};
use crate::{
    netlink::{Netlink, Route, nft},
    preflight::on_own_thread,
};

/// A rule may drop only some packets, and a new link the first few.
const TRIES: usize = 15;
const PATIENCE: Duration = Duration::from_millis(80);
const MTU: u32 = 1500;

pub struct Namespace(File);

impl Namespace {
    fn new(forwards: bool) -> io::Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            let forwards = if forwards { "1" } else { "0" };
            let settings = [
                ("ipv4/ip_forward", forwards),
                ("ipv6/conf/all/forwarding", forwards),
                ("ipv6/conf/default/accept_dad", "0"),
            ];
            for (setting, value) in settings {
                // A kernel may have no IPv6.
                let _ = fs::write(format!("/proc/sys/net/{setting}"), value);
            }
            raise(&Netlink::open()?, "lo")?;
            File::open("/proc/thread-self/ns/net").map(Self)
        })
    }

    /// Sockets that `work` opens, and programs that it runs, are in this namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

/// Brings a link up, and gives its index.
fn raise(netlink: &Netlink, name: &str) -> io::Result<u32> {
    let link = netlink.link(name)?.ok_or(io::ErrorKind::NotFound)?;
    netlink.bring_up(link.index, MTU).map(|()| link.index)
}

pub struct Model {
    pub node: Namespace,
    hosts: Vec<(Vec<IpAddr>, Namespace)>,
}

impl Model {
    /// The node also gets links, that lead nowhere, with the names in `more`.
    pub fn build<'a>(segments: &[Segment], more: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let mut model = Self { node: Namespace::new(true)?, hosts: Vec::new() };
        let netlink = model.node.run(Netlink::open)?;
        for segment in segments {
            netlink.add_bridge(&segment.link)?;
            let bridge = raise(&netlink, &segment.link)?;
            segment.own.iter().try_for_each(|&own| netlink.add_address(bridge, own.into()))?;
            for addresses in &segment.hosts {
                let (host, port) = (Namespace::new(false)?, format!("veth{:08x}", model.hosts.len()));
                netlink.add_veth(&port, bridge, "eth0", host.0.as_fd())?;
                raise(&netlink, &port)?;
                addresses
                    .iter()
                    .try_for_each(|&address| netlink.add_route(&Route::ours(address.into(), bridge)))?;
                connect(&host.run(Netlink::open)?, addresses, &segment.own)?;
                model.hosts.push((addresses.clone(), host));
            }
        }
        for name in more {
            if netlink.link(name)?.is_none() {
                netlink.add_bridge(name)?;
            }
        }
        Ok(model)
    }

    /// Does for the flows that have a backend what kube-proxy will.
    pub fn forward(&self, flows: &[Flow]) -> io::Result<()> {
        let rule = |flow: &Flow| {
            let server = flow.backend.map(|pod| flow.server(pod))?;
            let family = if server.is_ipv4() { "ip" } else { "ip6" };
            Some(format!("tcp dport {} dnat {family} to {server}\n", flow.port))
        };
        let rules: String = flows.iter().filter_map(rule).collect();
        let hook = "type nat hook prerouting priority dstnat";
        self.node
            .run(|| nft::load(&format!("table inet saltern {{\nchain services {{\n{hook}\n{rules}}}\n}}\n")))
    }

    fn namespace_with(&self, address: IpAddr) -> &Namespace {
        self.hosts
            .iter()
            .find(|(addresses, _)| addresses.contains(&address))
            .map_or(&self.node, |(_, host)| host)
    }

    /// Tries all at once. Gives the flows that got through both ways, and those that did not.
    pub fn try_all(&self, flows: Vec<Flow>) -> io::Result<(Vec<Flow>, Vec<Flow>)> {
        let mut servers = BTreeMap::new();
        for flow in &flows {
            for &(_, to) in &flow.ends {
                let at = flow.server(to);
                if let Entry::Vacant(place) = servers.entry(at) {
                    place.insert(self.namespace_with(at.ip()).run(|| Server::open(at, flow.is_udp)).ok());
                }
            }
        }
        let flows: Vec<_> = flows.into_iter().map(|flow| (flow, AtomicBool::new(false))).collect();
        thread::scope(|scope| {
            for (flow, has_passed) in &flows {
                for &(from, to) in &flow.ends {
                    let Some(Some(server)) = servers.get(&flow.server(to)) else { continue };
                    thread::Builder::new().spawn_scoped(scope, move || {
                        let Ok(()) = setns(&self.namespace_with(from).0, CloneFlags::CLONE_NEWNET) else {
                            return;
                        };
                        for _ in (0..TRIES).take_while(|_| !has_passed.load(Ordering::Relaxed)) {
                            match server.reach(from, (to, flow.port).into()) {
                                Ok(()) => has_passed.store(true, Ordering::Relaxed),
                                Err(_) => thread::sleep(PATIENCE / 8),
                            }
                        }
                    })?;
                }
            }
            io::Result::Ok(())
        })?;
        let (passed, stopped): (Vec<_>, Vec<_>) =
            flows.into_iter().partition(|(_, it)| it.load(Ordering::Relaxed));
        let plain = |flows: Vec<(Flow, AtomicBool)>| flows.into_iter().map(|(flow, _)| flow).collect();
        Ok((plain(passed), plain(stopped)))
    }
}

/// Gives a machine its addresses, and routes all that it sends through the node.
fn connect(netlink: &Netlink, addresses: &[IpAddr], gateways: &[IpAddr]) -> io::Result<()> {
    let link = raise(netlink, "eth0")?;
    addresses.iter().try_for_each(|&address| netlink.add_address(link, address.into()))?;
    for is_ipv4 in [true, false] {
        let Some(&gateway) = gateways.iter().find(|gateway| gateway.is_ipv4() == is_ipv4) else { continue };
        let everywhere = IpNet::new(gateway, 0).map_err(io::Error::other)?;
        netlink.add_route(&Route::ours(gateway.into(), link))?;
        netlink.add_route(&Route { via: Some(gateway), ..Route::ours(everywhere, link) })?;
    }
    Ok(())
}

enum Server {
    /// The kernel completes a connection that nobody accepts.
    Tcp {
        _listener: TcpListener,
    },
    Udp(UdpSocket),
}

impl Server {
    fn open(address: SocketAddr, is_udp: bool) -> io::Result<Self> {
        if !is_udp {
            return Ok(Self::Tcp { _listener: TcpListener::bind(address)? });
        }
        let socket = UdpSocket::bind(address)?;
        socket.set_read_timeout(Some(PATIENCE / 2)).map(|()| Self::Udp(socket))
    }

    /// From the calling thread's namespace.
    fn reach(&self, from: IpAddr, to: SocketAddr) -> io::Result<()> {
        let from = SocketAddr::new(from, 0);
        let Self::Udp(server) = self else {
            let client = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
            client.bind(&from.into())?;
            // Closed by a reset, it leaves nothing that holds the port or the namespace.
            client.set_linger(Some(Duration::ZERO))?;
            return client.connect_timeout(&to.into(), PATIENCE);
        };
        let client = UdpSocket::bind(from)?;
        client.set_read_timeout(Some(PATIENCE / 2))?;
        client.send_to(&[0], to)?;
        // It may be another thread's datagram. That thread then answers this one.
        if let Ok((_, sender)) = server.recv_from(&mut [0]) {
            let _ = server.send_to(&[0], sender);
        }
        client.recv(&mut [0]).map(drop)
    }
}
