//! The `nodes` section.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use saltern_model::{Family, NodeName, Role, Roles};

use super::{
    Config, Fault, Networks, Node, PodCidr,
    field::Field,
    networks::{self, Written},
    settings, syntax,
    yaml::Kind,
};
use crate::{
    inventory::Inventory,
    place::pods::Allocator,
    subnet::{self, Notation, covers, of_family},
};

/// Four times what Kubernetes supports.
const MAX_NODES: usize = 20_000;
const MAX_INHERITED: usize = 2_000_000;

/// Whether the nodes are few enough, given that each gets a copy of the defaults.
pub fn fit(section: &Field, defaults: &Field) -> bool {
    let Kind::Map(listed) = section.kind else { return true };
    let remedy = "leave out the nodes that have no settings of their own: they can join by token";
    if listed.len() > MAX_NODES {
        section.fail(format!("more than {MAX_NODES} nodes are listed"), remedy);
    } else if listed.len() * defaults.kind.size() > MAX_INHERITED {
        section.fail(format!("these nodes inherit over {MAX_INHERITED} values from nodeDefaults"), remedy);
    } else {
        return true;
    }
    false
}

/// Adds the listed nodes to a config that is otherwise whole.
pub fn read(section: &Field, config: &mut Config) {
    let mut fields = BTreeMap::<NodeName, Field>::new();
    for (key, field) in section.entries() {
        let name = key.parse().map_err(|error| Fault::from_invalid("is not a valid node name", error));
        let name = field.accept(key, name);
        let node = node(&field, config);
        let Some(name) = name else { continue };
        if let Some(first) = fields.get(&name) {
            let cause =
                format!("{name} is given twice, also on line {}: letter case does not count", first.line);
            field.fail(cause, "merge the two, or rename one");
            continue;
        }
        if config.api.name.as_deref() == Some(name.as_str()) {
            field.fail("a node cannot have the API's name", "give api.name a name of its own");
        }
        config.nodes.insert(name.clone(), node);
        fields.insert(name, field);
    }
    check_addresses(config, &fields);
    check_pod_cidrs(config, &fields);
    note_roles(config, section);
}

fn node(field: &Field, config: &Config) -> Node {
    let [roles, addresses, pod_cidrs, ssh, settings @ ..] = field.section([
        "roles",
        "addresses",
        "podCIDRs",
        "ssh",
        "labels",
        "taints",
        "kubelet",
        "containerd",
        "dataDirs",
    ]);
    let failures = field.failures();
    let given =
        roles.list(|text| text.parse::<Role>().map_err(|error| Fault::from_invalid("is not a role", error)));
    if given.is_empty() && !roles.is_absent() && field.failures() == failures {
        roles.fail("a node needs at least one role", "list some, or leave roles out for a worker");
    }
    let ranges = networks::written(&pod_cidrs);
    networks::one_per_family(&pod_cidrs, ranges.iter().map(|range| range.notation.family()));
    let node = Node {
        roles: (!given.is_empty()).then(|| Roles::from_iter(given)),
        addresses: addresses.list(|text| address(text, &config.networks)),
        pod_cidrs: ranges.iter().filter_map(|range| pod_cidr(range, &config.networks)).collect(),
        ssh: ssh.parse(destination),
        settings: settings::read(settings, &config.node_defaults),
    };
    networks::one_per_family(&addresses, node.addresses.iter().copied().map(Family::of));
    node
}

/// One argument of `ssh`, which it cannot take for an option.
fn destination(text: &str) -> Result<String, Fault> {
    let remedy = "write [USER@]HOST or ssh://[USER@]HOST[:PORT], and put options in ~/.ssh/config";
    let host = text.rsplit('@').next().unwrap_or(text);
    if text.starts_with('-')
        || host.is_empty()
        || text.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        return Err(Fault::new("is not a destination for ssh", remedy));
    }
    if !text.starts_with("ssh://") && host.matches(':').count() == 1 {
        return Err(Fault::new("has a port, which ssh takes only in a URL", remedy));
    }
    Ok(text.into())
}

/// An address on the control plane: a node's, or the VIP.
pub fn address(text: &str, networks: &Networks) -> Result<IpAddr, Fault> {
    let address = syntax::address(text)?;
    for (key, ranges) in [("pods", &networks.pods), ("services", &networks.services)] {
        if let Some(range) = ranges.iter().find(|range| range.contains(&address)) {
            return Err(Fault::new(
                format!("is inside networks.{key}, {range}"),
                format!("set networks.{key} to a range that no host uses"),
            ));
        }
    }
    if let Some(range) = networks.pool_with(address) {
        return Err(Fault::new(
            format!("is inside networks.loadBalancers, {range}"),
            "take it out of that pool",
        ));
    }
    let plane = &networks.control_plane;
    if !plane.is_empty() && !covers(plane, address) {
        return Err(Fault::new(
            format!("is outside networks.controlPlane, {}", crate::joined(plane)),
            "correct the address, or add its network to controlPlane",
        ));
    }
    let is_edge = |net: &IpNet| net.prefix_len() < 31 && [net.network(), net.broadcast()].contains(&address);
    match plane.iter().find(|net| address.is_ipv4() && is_edge(net)) {
        Some(net) => Err(Fault::new(format!("is the first or last address of {net}"), "use one in between")),
        None => Ok(address),
    }
}

fn pod_cidr(range: &Written, networks: &Networks) -> Option<PodCidr> {
    // Empty only where the pod ranges have a problem of their own.
    networks.pods.first()?;
    let family = range.notation.family();
    let resolve = || {
        let parent = of_family(&networks.pods, family).ok_or_else(|| {
            Fault::new(
                format!("is {family}, and networks.pods has no such range"),
                "remove it, or add one there",
            )
        })?;
        let (cidr, len) = match range.notation {
            Notation::Cidr(net) if !parent.contains(&net) => {
                return Err(Fault::new(
                    format!("is outside the pod range {parent}"),
                    "choose a part of that range",
                ));
            }
            Notation::Cidr(net) => (PodCidr::Fixed(networks::exact(net)?), net.prefix_len()),
            Notation::Numbered { len, index } => (PodCidr::Fixed(subnet::carve(parent, len, index)?), len),
            Notation::Open(len) => subnet::fits(parent, len).map(|()| (PodCidr::Open(len), len))?,
        };
        let longest = networks::longest_node_range(family);
        if len > longest {
            return Err(Fault::new("has no room for a pod", format!("use a length of /{longest} or less")));
        }
        Ok(cidr)
    };
    range.field.accept(range.text, resolve())
}

fn check_addresses(config: &Config, fields: &BTreeMap<NodeName, Field>) {
    let primary = config.networks.primary_family();
    let can_be_found = !config.networks.control_plane.is_empty();
    let mut owners = BTreeMap::new();
    let mut only_family = BTreeMap::new();
    for ((name, node), field) in config.nodes.iter().zip(fields.values()) {
        let field = field.get("addresses");
        for address in &node.addresses {
            if config.api.vips.contains(address) {
                field.fail(format!("{address} is also api.vip"), "give the VIP an address that no host has");
            }
            if let Some(other) = owners.insert(address, name) {
                field.fail(format!("{other} and {name} both have {address}"), "give each its own address");
            }
        }
        // Without a controlPlane to search, one address is all that the node is known to have.
        let ([address], false) = (node.addresses.as_slice(), can_be_found) else { continue };
        let family = Family::of(*address);
        if family != primary && node.roles.as_ref().is_some_and(|roles| roles.contains(&Role::ControlPlane)) {
            field.fail(
                format!(
                    "a control-plane node needs an {primary} address, the family of the first service range"
                ),
                format!("add one, or put {family} ranges first in networks.pods and networks.services"),
            );
        } else if only_family.insert(family, name).is_none()
            && let Some((other_family, other)) = only_family.iter().find(|(other, _)| **other != family)
        {
            field.fail(
                format!("{name} has only {family} and {other} only {other_family}"),
                "give all nodes an address of one family",
            );
        }
    }
}

fn check_pod_cidrs(config: &Config, fields: &BTreeMap<NodeName, Field>) {
    let mut fixed: Vec<_> = config
        .nodes
        .iter()
        .zip(fields.values())
        .flat_map(|((name, node), field)| node.fixed_pod_cidrs().map(move |net| (net, name, field)))
        .collect();
    // Sorted, a range comes straight before those inside it.
    fixed.sort_by_key(|(net, ..)| *net);
    let mut outer: Option<(IpNet, &NodeName)> = None;
    for (net, name, field) in fixed {
        match outer {
            Some((held, holder)) if held.contains(&net) => field.get("podCIDRs").fail(
                format!("{net} of {name} overlaps {held} of {holder}"),
                "give each node a range of its own",
            ),
            _ => outer = Some((net, name)),
        }
    }
    let networks = &config.networks;
    if networks.pods.iter().any(|range| networks.node_mask(subnet::family(*range)) < range.prefix_len()) {
        return;
    }
    let mut allocator = Allocator::new(config, &Inventory::default());
    for (name, field) in fields {
        if let Err(fault) = allocator.assign(name) {
            return field.fail(fault.cause, fault.remedy);
        }
    }
}

fn note_roles(config: &Config, section: &Field) {
    let count = |role| {
        config.nodes.values().flat_map(|node| &node.roles).filter(|roles| roles.contains(&role)).count()
    };
    if count(Role::ControlPlane) == 0 {
        section.note(
            "no control-plane node is listed",
            "the host that runs bootstrap.sh takes all four roles, unless its own are spelled out",
        );
    }
    let members = count(Role::Etcd);
    if members > 0 && members.is_multiple_of(2) {
        section.note(
            format!("{members} etcd members survive no more failures than {}", members - 1),
            "give the etcd role to an odd number of nodes",
        );
    }
}
