//! The `networks` section: ranges are read, resolved, and then judged together.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use saltern_model::{AddressRange, Cni, Family};

use super::{Fault, Networks, field::Field, syntax};
use crate::subnet::{self, Notation, Pool, family, of_family, overlap};

const DEFAULT_PODS: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 233, 0, 0), 16);
const DEFAULT_SERVICES: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 96, 0, 0), 12);
/// kube-controller-manager's limit on the number of node ranges in a pod range.
const MAX_NODE_BITS: u8 = 16;

impl Networks {
    /// The family of the first service range.
    pub fn primary_family(&self) -> Family {
        self.services.first().copied().map_or(Family::Ipv4, family)
    }

    /// The range of the pool for Services that has this address.
    pub fn pool_with(&self, address: IpAddr) -> Option<AddressRange> {
        self.load_balancers.iter().copied().find(|range| range.contains(address))
    }

    pub fn node_mask(&self, family: Family) -> u8 {
        match family {
            Family::Ipv4 => self.node_mask_ipv4,
            Family::Ipv6 => self.node_mask_ipv6,
        }
    }
}

/// A range as it was written, and where.
pub struct Written<'a> {
    pub text: &'a str,
    pub field: Field<'a>,
    pub notation: Notation,
}

pub fn written<'a>(field: &Field<'a>) -> Vec<Written<'a>> {
    let read = |(text, field): (&'a str, Field<'a>)| {
        let notation = field.accept(text, text.parse())?;
        if matches!(notation, Notation::Open(_)) && number_became_comment(text, field.source_line()) {
            field.fail(format!("the number after {text} is a YAML comment"), "remove the space before the #");
        }
        Some(Written { text, field, notation })
    };
    field.words().into_iter().filter_map(read).collect()
}

fn number_became_comment(text: &str, line: &str) -> bool {
    line.split_once(&format!("{text} #")).is_some_and(|(_, comment)| {
        let comment = comment.trim_end();
        !comment.is_empty() && comment.chars().all(|c| c.is_ascii_hexdigit())
    })
}

/// A range whose host bits are set has a slip in either its address or its length.
pub fn exact(net: IpNet) -> Result<IpNet, Fault> {
    if net == net.trunc() {
        return Ok(net);
    }
    Err(Fault::new("has host bits set", format!("did you mean {}?", net.trunc())))
}

/// Refuses a second value of a family.
pub fn one_per_family(field: &Field, families: impl Iterator<Item = Family> + Clone) {
    for wanted in [Family::Ipv4, Family::Ipv6] {
        if families.clone().filter(|family| *family == wanted).count() > 1 {
            field.fail(format!("more than one is {wanted}"), "give at most one for each family");
        }
    }
}

/// A list of ranges that could not be read comes back empty, and nothing is judged against it.
pub fn read(field: &Field) -> Networks {
    let [prefix, control, workload, pods, services, mask, cni, mtu, policy, pool] = field.section([
        "prefix",
        "controlPlane",
        "workloadPlane",
        "pods",
        "services",
        "nodeMask",
        "cni",
        "mtu",
        "policy",
        "loadBalancers",
    ]);
    let blocks = prefix.list(|text| subnet::cidr(text).and_then(exact));
    one_per_family(&prefix, blocks.iter().copied().map(family));
    let [control_plane, workload_plane, pod_ranges, service_ranges] = resolve(
        &blocks,
        [
            (&control, None),
            (&workload, None),
            (&pods, Some(DEFAULT_PODS)),
            (&services, Some(DEFAULT_SERVICES)),
        ],
    );
    let [mask_ipv4, mask_ipv6] = mask.section(["ipv4", "ipv6"]);
    let mut networks = Networks {
        prefix: blocks,
        control_plane,
        workload_plane,
        pods: pod_ranges,
        services: service_ranges,
        node_mask_ipv4: mask_ipv4.parse(|text| node_mask(text, Family::Ipv4)).unwrap_or(24),
        node_mask_ipv6: mask_ipv6.parse(|text| node_mask(text, Family::Ipv6)).unwrap_or(64),
        cni: match cni.choice(&["routed", "vxlan", "none"]) {
            Some("vxlan") => Cni::Vxlan,
            Some("none") => Cni::None,
            _ => Cni::Routed,
        },
        mtu: mtu.number(576..=65_535),
        policy: false,
        load_balancers: Vec::new(),
    };
    networks.load_balancers = super::pool::read(&pool, &networks);
    networks.policy = policy.boolean().unwrap_or(networks.cni != Cni::None);
    if networks.policy && networks.cni == Cni::None {
        policy.fail(
            "saltern enforces policies only on its own pod networks",
            "remove this, and have your CNI enforce them",
        );
    }
    let primary = networks.primary_family();
    networks.pods.sort_by_key(|net| family(*net) != primary);

    one_per_family(&pods, networks.pods.iter().copied().map(family));
    one_per_family(&services, networks.services.iter().copied().map(family));
    check_overlaps(&networks, field);
    check_sizes(&networks, field);
    check_families(&networks, field);
    check_mtu(&networks, &mtu);
    networks
}

/// The longest range that leaves a node an address for its bridge and one for a pod.
pub fn longest_node_range(family: Family) -> u8 {
    if family == Family::Ipv4 { 30 } else { 126 }
}

fn node_mask(text: &str, family: Family) -> Result<u8, Fault> {
    let longest = longest_node_range(family);
    let len = text.trim_start_matches('/').parse().ok().filter(|len| (1..=longest).contains(len));
    len.ok_or_else(|| Fault::new("is not a usable length", format!("write a number up to {longest}")))
}

/// Each field comes with its default. One that has none holds hosts' networks, which are often pasted
/// with a host's address.
fn resolve(prefix: &[IpNet], fields: [(&Field, Option<Ipv4Net>); 4]) -> [Vec<IpNet>; 4] {
    let mut fixed = Vec::new();
    let lists = fields.map(|(field, default)| {
        let failures = field.failures();
        let ranges = written(field);
        let slots: Vec<_> =
            ranges.into_iter().filter_map(|range| slot(range, prefix, default.is_none())).collect();
        if field.failures() > failures {
            return Vec::new();
        }
        let default = default.filter(|_| slots.is_empty()).map(|net| Slot::Fixed(net.into()));
        let slots: Vec<_> = slots.into_iter().chain(default).collect();
        fixed.extend(
            slots.iter().filter_map(|slot| if let Slot::Fixed(net) = slot { Some(*net) } else { None }),
        );
        slots
    });
    // Open choices come second, so that they step round fixed ones wherever those are written.
    let mut fill = |slot| match slot {
        Slot::Fixed(net) => Some(net),
        Slot::Open(range, parent, len) => {
            let full =
                || Fault::new(format!("finds no room in {parent}"), "widen the prefix, or ask for less");
            let net = Pool::new(parent, fixed.iter().copied()).take_lowest(len).ok_or_else(full);
            range.field.accept(range.text, net).inspect(|net| fixed.push(*net))
        }
    };
    lists.map(|slots| slots.into_iter().map(&mut fill).collect::<Option<_>>().unwrap_or_default())
}

enum Slot<'a> {
    Fixed(IpNet),
    Open(Written<'a>, IpNet, u8),
}

fn slot<'a>(range: Written<'a>, prefix: &[IpNet], of_hosts: bool) -> Option<Slot<'a>> {
    let family = range.notation.family();
    let parent = of_family(prefix, family).ok_or_else(|| {
        Fault::new(
            format!("has no {family} networks.prefix to be carved from"),
            "add the site's block as networks.prefix, or write the range in full",
        )
    });
    let net = match range.notation {
        Notation::Cidr(net) if of_hosts => Ok(net.trunc()),
        Notation::Cidr(net) => exact(net),
        Notation::Numbered { len, index } => parent.and_then(|parent| subnet::carve(parent, len, index)),
        Notation::Open(len) => {
            let parent = parent.and_then(|parent| subnet::fits(parent, len).map(|()| parent));
            let parent = range.field.accept(range.text, parent)?;
            return Some(Slot::Open(range, parent, len));
        }
    };
    let usable = net.and_then(|net| match syntax::reserved(net) {
        Some(kind) => {
            Err(Fault::new(format!("covers {kind} addresses"), "use a range of ordinary addresses"))
        }
        None => Ok(net),
    });
    range.field.accept(range.text, usable).map(Slot::Fixed)
}

fn check_overlaps(networks: &Networks, section: &Field) {
    let lists = [
        ("pods", &networks.pods),
        ("services", &networks.services),
        ("controlPlane", &networks.control_plane),
        ("workloadPlane", &networks.workload_plane),
    ];
    let label = |key: &str, net: &IpNet| {
        format!("{key} {net}{}", if section.get(key).is_absent() { " (the default)" } else { "" })
    };
    for (index, (key, ranges)) in lists.iter().enumerate().take(2) {
        for (other_key, others) in &lists[index + 1..] {
            let pairs = ranges.iter().flat_map(|a| others.iter().map(move |b| (a, b)));
            for (a, b) in pairs.filter(|(a, b)| overlap(**a, **b)) {
                section.get(if section.has(key) { key } else { other_key }).fail(
                    format!("{} overlaps {}", label(key, a), label(other_key, b)),
                    format!("set networks.{key} to a range that nothing else uses"),
                );
            }
        }
    }
}

fn check_sizes(networks: &Networks, section: &Field) {
    for &range in &networks.services {
        let (widest, narrowest) = if family(range) == Family::Ipv4 { (12, 28) } else { (108, 124) };
        if !(widest..=narrowest).contains(&range.prefix_len()) {
            let size = if range.prefix_len() < widest { "large" } else { "small" };
            section.get("services").fail(
                format!("{range} is too {size} for a service range"),
                format!("use a length from /{widest} to /{narrowest}"),
            );
        }
    }
    for &range in &networks.pods {
        let (len, mask) = (range.prefix_len(), networks.node_mask(family(range)));
        let key = format!("nodeMask.{}", family(range).to_string().to_lowercase());
        let field = section.get(if section.has("nodeMask") { "nodeMask" } else { "pods" });
        if mask < len {
            field.fail(
                format!("the pod range {range} is smaller than one node's share, a /{mask}"),
                format!("widen networks.pods, or set {key} above {len}"),
            );
        } else if mask - len > MAX_NODE_BITS {
            field.fail(
                format!("{key} is {mask}, more than {MAX_NODE_BITS} bits longer than the pod range {range}"),
                format!("set it to {} or less, or narrow networks.pods", len + MAX_NODE_BITS),
            );
        }
    }
}

fn check_families(networks: &Networks, section: &Field) {
    let Networks { control_plane, workload_plane, pods, services, .. } = networks;
    if pods.is_empty() || services.is_empty() {
        return;
    }
    let examples = |family| match family {
        Family::Ipv4 => (DEFAULT_PODS.to_string(), DEFAULT_SERVICES.to_string()),
        Family::Ipv6 => ("fd00:233::/56".into(), "fd00:96::/108".into()),
    };
    let families =
        |ranges: &[IpNet]| ranges.iter().copied().map(family).collect::<std::collections::BTreeSet<_>>();
    if families(pods) != families(services) {
        let names = |ranges| families(ranges).iter().map(Family::to_string).collect::<Vec<_>>().join(" and ");
        let change_pods = !section.has("pods") || (section.has("services") && pods.len() < services.len());
        let (key, model) = if change_pods { ("pods", services) } else { ("services", pods) };
        let example =
            model.iter().map(|net| examples(family(*net))).map(|(p, s)| if change_pods { p } else { s });
        return section.get(key).fail(
            format!(
                "pods are {} and services are {}, but they need the same families",
                names(pods),
                names(services)
            ),
            format!(
                "set networks.{key} to match, such as `{key}: [{}]`",
                example.collect::<Vec<_>>().join(", ")
            ),
        );
    }
    let primary = networks.primary_family();
    if let Some(&hosts) = control_plane.first().filter(|_| of_family(control_plane, primary).is_none()) {
        let (pods, services) = examples(family(hosts));
        return section.get("controlPlane").fail(
            format!("has no {primary} range, but the API server needs an address of the first service range's family"),
            format!(
                "add an {primary} range here, or make the cluster {}, such as with `pods: {pods}` and `services: {services}`",
                family(hosts)
            ),
        );
    }
    let (key, plane) = if workload_plane.is_empty() {
        ("controlPlane", control_plane)
    } else {
        ("workloadPlane", workload_plane)
    };
    for missing in families(pods).difference(&families(plane)) {
        if networks.cni == Cni::Routed && !plane.is_empty() {
            section.get(key).fail(
                format!("has no {missing} range, which `cni: routed` needs to carry {missing} pods"),
                format!("add the nodes' {missing} network, or set `cni: vxlan`"),
            );
        }
    }
}

fn check_mtu(networks: &Networks, field: &Field) {
    let least = if networks.cni == Cni::Vxlan { 1280 + 70 } else { 1280 };
    if networks.mtu.is_some_and(|mtu| mtu < least) && of_family(&networks.pods, Family::Ipv6).is_some() {
        field.fail("too small for IPv6 pods", format!("use at least {least}"));
    }
}
