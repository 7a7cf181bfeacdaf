use std::{collections::BTreeSet, fmt::Display, io};

use ipnet::IpNet;
use nix::errno::Errno;
use saltern_model::{Changes, Cni, Peer, action::cluster::NetworkRoutes};

use super::{
    address::link_with,
    own, record,
    topology::{Device, Paths, Topology, gateway},
};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    netlink::{Address, BRIDGE, Link, Netlink, Route, VXLAN},
    resource::Resource,
};

impl Resource for NetworkRoutes {
    fn observe(&self, host: &Host) -> Result<Changes> {
        Pass::new(None)?.converge(self, host)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, _: Changes) -> Result<Changes> {
        Pass::new(Some(writer))?.converge(self, host)
    }

    fn remove(&self, host: &Host, writer: &WriteAccess) -> Result<Changes> {
        Pass::new(Some(writer))?.converge(&Self { cni: Cni::None, ..self.clone() }, host)
    }
}

/// One walk over the kernel's tables. It notes each difference and, given write access, corrects it.
struct Pass<'a> {
    netlink: Netlink,
    writer: Option<&'a WriteAccess>,
    changes: Changes,
    /// One peer's trouble does not stop the work for the others.
    problems: Vec<String>,
}

impl<'a> Pass<'a> {
    /// Stands for the index of a device that a preview would make.
    const UNBORN: u32 = u32::MAX;

    fn new(writer: Option<&'a WriteAccess>) -> Result<Self> {
        let netlink = Netlink::open().context("open netlink")?;
        Ok(Self { netlink, writer, changes: Changes::new(), problems: Vec::new() })
    }

    fn converge(mut self, state: &NetworkRoutes, host: &Host) -> Result<Changes> {
        let paths = self.lay_paths(state, host)?;
        let routes =
            self.netlink.routes().context("list routes")?.into_iter().filter(Route::is_ours).collect();
        self.reconcile("routes", &routes, &paths.routes, Netlink::delete_route, |netlink, route| {
            netlink.add_route(route).map_err(explain_route)
        });
        self.problems.extend(paths.gaps);
        match &self.problems[..] {
            // Failing here would keep the apply from mending what it can.
            _ if self.writer.is_none() && !self.changes.is_empty() => Ok(self.changes),
            [] => Ok(self.changes),
            [only] => Err(Failure::Failed(only.clone())),
            [first, rest @ ..] => Err(Failure::Failed(format!("{first} (and {} more)", rest.len()))),
        }
    }

    /// Sees to all that the routes rest on.
    fn lay_paths(&mut self, state: &NetworkRoutes, host: &Host) -> Result<Paths> {
        if state.cni == Cni::None {
            return self.drop_device().map(|()| Paths::default());
        }
        let (own, Some(name)) = (own(host)?, &host.node) else { return Ok(Paths::default()) };
        let topology = Topology { name, own, peers: &host.peers, services: &state.services };
        let addresses = self.netlink.addresses().context("list addresses")?;
        self.mend_bridge(own, &addresses)?;
        if state.cni == Cni::Routed {
            let links = self.netlink.links().context("list interfaces")?;
            let exits =
                own.workload_addresses.iter().map(|&own| Ok((own, link_with(own, &links, &addresses)?)));
            let exits = exits.collect::<Result<Vec<_>>>()?;
            let stable = addresses.iter().filter(|held| held.is_stable());
            let subnets: Vec<_> = stable.map(|held| (held.cidr, held.link)).collect();
            return self.drop_device().map(|()| topology.routed(&exits, &subnets));
        }
        let Some(device) = topology.device() else { return self.drop_device().map(|()| Paths::default()) };
        let link = self.raise_device(&device, state.mtu)?;
        let held = addresses.into_iter().filter(|held| held.link == link).filter(Address::is_stable);
        self.reconcile(
            "addresses",
            &held.map(|held| held.cidr).collect(),
            &device.addresses,
            |netlink, &cidr| netlink.delete_address(link, cidr),
            |netlink, &cidr| netlink.add_address(link, cidr),
        );
        let paths = topology.tunnelled(link);
        self.reconcile(
            "neighbours",
            &self.netlink.neighbours(link).context("list neighbours")?.into_iter().collect(),
            &paths.neighbours,
            |netlink, neighbour| netlink.delete_neighbour(link, neighbour),
            |netlink, neighbour| netlink.add_neighbour(link, neighbour),
        );
        Ok(paths)
    }

    /// The CNI plugin makes the bridge, but looks at it again only when a pod starts.
    fn mend_bridge(&mut self, own: &Peer, addresses: &[Address]) -> Result<()> {
        let Some(bridge) = self.netlink.link(BRIDGE).context(format_args!("look for {BRIDGE}"))? else {
            return Ok(());
        };
        if !bridge.up {
            self.changes.insert(BRIDGE.into(), "up".into());
            if self.writer.is_some() {
                self.netlink.bring_up(bridge.index, bridge.mtu).context(format_args!("bring up {BRIDGE}"))?;
            }
        }
        // The plugin refuses a bridge with a second address of the family.
        let on_bridge = addresses.iter().filter(|held| held.link == bridge.index && held.is_stable());
        let former = own.former_pod_cidrs.iter().filter(|range| !own.pod_cidrs.contains(range));
        let is_former = |cidr: &IpNet| former.clone().any(|range| *range == cidr.trunc());
        let stale = on_bridge.clone().map(|held| held.cidr).filter(is_former).collect();
        let held = || on_bridge.clone().filter(|held| !is_former(&held.cidr));
        let bare = own
            .pod_cidrs
            .iter()
            .filter(|range| held().all(|it| it.cidr.addr().is_ipv4() != range.addr().is_ipv4()));
        let wanted = bare.flat_map(|&range| IpNet::new(gateway(range), range.prefix_len())).collect();
        let add = |netlink: &Netlink, &cidr: &IpNet| netlink.add_address(bridge.index, cidr);
        let delete = |netlink: &Netlink, &cidr: &IpNet| netlink.delete_address(bridge.index, cidr);
        self.reconcile("gateways", &stale, &wanted, delete, add);
        Ok(())
    }

    fn device(&self) -> Result<Option<Link>> {
        self.netlink.link(VXLAN).context(format_args!("look for {VXLAN}"))
    }

    fn drop_device(&mut self) -> Result<()> {
        let Some(link) = self.device()? else { return Ok(()) };
        self.changes.insert(VXLAN.into(), "removed".into());
        if self.writer.is_some() {
            self.netlink.delete_link(link.index).context(format_args!("remove {VXLAN}"))?;
        }
        Ok(())
    }

    fn raise_device(&mut self, device: &Device, mtu: u32) -> Result<u32> {
        let fits = |link: &Link| link.mac == Some(device.mac) && link.tunnel == Some(device.tunnel);
        let link = match self.device()?.filter(fits) {
            Some(link) => link,
            None => {
                self.drop_device()?;
                self.changes.insert(VXLAN.into(), format!("created, with MTU {mtu}").into());
                if self.writer.is_none() {
                    return Ok(Self::UNBORN);
                }
                self.netlink
                    .add_vxlan(VXLAN, device.mac, device.tunnel)
                    .context(format_args!("create {VXLAN}, which needs the kernel's vxlan module"))?;
                self.device()?.ok_or_else(|| Failure::Failed(format!("something removed {VXLAN} at once")))?
            }
        };
        if !link.up || link.mtu != mtu {
            self.changes.entry(VXLAN).or_insert(format!("up, with MTU {mtu}").into());
            if self.writer.is_some() {
                self.netlink.bring_up(link.index, mtu).context(format_args!(
                    "bring up {VXLAN} on UDP port {} with MTU {mtu}",
                    device.tunnel.port
                ))?;
            }
        }
        Ok(link.index)
    }

    fn reconcile<T: Ord + Display>(
        &mut self,
        table: &str,
        present: &BTreeSet<T>,
        wanted: &BTreeSet<T>,
        delete: impl Fn(&Netlink, &T) -> io::Result<()>,
        add: impl Fn(&Netlink, &T) -> io::Result<()>,
    ) {
        let stale: Vec<_> = present.difference(wanted).collect();
        let missing: Vec<_> = wanted.difference(present).collect();
        record(&mut self.changes, table, &stale, &missing);
        if self.writer.is_some() {
            let deleted = stale.iter().map(|item| ("remove", item, delete(&self.netlink, item)));
            let added = missing.iter().map(|item| ("add", item, add(&self.netlink, item)));
            self.problems.extend(deleted.chain(added).filter_map(|(verb, item, result)| {
                result.err().map(|error| format!("{table}: cannot {verb} {item}: {error}"))
            }));
        }
    }
}

fn explain_route(error: io::Error) -> io::Error {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENETUNREACH | Errno::EHOSTUNREACH) => io::Error::other(
            "that node is not on this one's segment, which cni: routed needs; use cni: vxlan",
        ),
        _ => error,
    }
}
