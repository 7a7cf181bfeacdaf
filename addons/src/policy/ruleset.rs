//! [`Filters`] as nftables rules. Pure. Only addresses, numbers and the kernel's names of links go into them.
//!
//! The `bridge` table knows pods by their links: it holds a new pod's traffic back, and keeps a pod to its own
//! addresses. The `inet` table sees packets after a Service's address has been replaced, and applies the policies.

use std::{fmt::Display, net::IpAddr};

use ipnet::IpNet;
use saltern_agent::{addons::POLICY_TABLES, netlink::BRIDGE};
use saltern_model::Family;
use serde::{Deserialize, Serialize};

use super::{
    compile::{Allowance, Filtered, Filters, Peers, Ports},
    objects::{Direction, Protocol},
};

const NEIGHBOUR_DISCOVERY: &str = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, mld-listener-query, \
    mld-listener-report, mld2-listener-report } accept";
const REPLIES: &str = "ct state established,related accept";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruleset {
    text: String,
    /// Its sets, and its chains that have no hook.
    parts: Vec<String>,
}

impl Ruleset {
    /// `ranges` are those of this node's pods.
    pub fn new(filters: &Filters, ranges: &[IpNet]) -> Self {
        let families = ranges.iter().map(|range| Family::of(range.addr())).collect();
        let mut writer = Writer {
            filters,
            families,
            table: String::new(),
            rules: Self { text: String::new(), parts: Vec::new() },
        };
        let [bridge, inet] = POLICY_TABLES;
        writer.table(bridge, |writer| writer.links(ranges));
        writer.table(inet, Writer::policies);
        writer.rules
    }

    /// One transaction. Given what is loaded, the chains with hooks stay, since a packet could otherwise pass
    /// the new one before the change and the old one after it.
    pub fn script(&self, loaded: Option<&Self>) -> String {
        let Some(loaded) = loaded else { return Self::removal() + &self.text };
        let flushes = POLICY_TABLES.map(|table| format!("flush table {table}\n"));
        let deletions = loaded.parts.iter().map(|part| format!("delete {part}\n"));
        flushes.into_iter().chain(deletions).chain([self.text.clone()]).collect()
    }

    pub fn removal() -> String {
        POLICY_TABLES.map(|table| format!("table {table}\ndelete table {table}\n")).concat()
    }
}

struct Writer<'a> {
    filters: &'a Filters,
    families: Vec<Family>,
    table: String,
    rules: Ruleset,
}

impl Writer<'_> {
    fn table(&mut self, name: impl Display, fill: impl FnOnce(&mut Self)) {
        self.table = name.to_string();
        self.rules.text += &format!("table {name} {{\n");
        fill(self);
        self.rules.text += "}\n";
    }

    fn set(&mut self, name: &str, kind: &str, elements: impl IntoIterator<Item = impl Display>) {
        let elements = Some(listed(elements)).filter(|it| !it.is_empty());
        let elements = elements.map(|it| format!("; elements = {{ {it} }}")).unwrap_or_default();
        self.rules.text += &format!("\tset {name} {{ type {kind}{elements}; }}\n");
        self.rules.parts.push(format!("set {} {name}", self.table));
    }

    fn chain(&mut self, name: &str, hook: Option<&str>, rules: impl IntoIterator<Item = String>) {
        let hook = hook.map(|hook| format!("type filter hook {hook}; policy accept;"));
        if hook.is_none() {
            self.rules.parts.push(format!("chain {} {name}", self.table));
        }
        let rules: String = hook.into_iter().chain(rules).map(|rule| format!("\t\t{rule}\n")).collect();
        self.rules.text += &format!("\tchain {name} {{\n{rules}\t}}\n");
    }

    fn links(&mut self, ranges: &[IpNet]) {
        let Filters { pods, is_strict, .. } = self.filters;
        let quoted = |pod: &Filtered| format!("\"{}\"", pod.link);
        let (mut from, mut to) = (Vec::new(), Vec::new());
        // With an address that is not its own, a pod could pass for another, or get round the other table.
        self.set("may_send_any", "ifname", pods.iter().filter(|_| !is_strict).map(quoted));
        self.set("may_get_any", "ifname", pods.iter().filter(|pod| pod.ingress.is_empty()).map(quoted));
        self.set("pods", "ifname", pods.iter().map(quoted));
        from.push("iifname @may_send_any accept".to_owned());
        to.push("oifname @may_get_any accept".to_owned());
        for family in self.families.clone() {
            let (ip, kind) = words(family);
            let pairs = pods
                .iter()
                .flat_map(|pod| of(family, &pod.addresses).map(|it| format!("{} . {it}", quoted(pod))));
            self.set(&format!("pods_{kind}"), &format!("ifname . {kind}_addr"), pairs);
            from.push(format!("ether type {ip} iifname . {ip} saddr @pods_{kind} accept"));
            to.push(format!("ether type {ip} oifname . {ip} daddr @pods_{kind} accept"));
        }
        for (name, hook, link, end, mut rules) in [
            ("from_pods", "prerouting", "iifname", "saddr", from),
            ("to_pods", "postrouting", "oifname", "daddr", to),
        ] {
            rules.extend(["ether type arp accept".into(), format!("ether type ip6 {NEIGHBOUR_DISCOVERY}")]);
            rules.push(format!("{link} @pods counter drop"));
            // The table sees every bridge of the host, so a pod that is not known yet is told by its address.
            let unknown = |range: &IpNet| {
                format!("{link} \"veth*\" {} {end} {range} counter drop", words(Family::of(range.addr())).0)
            };
            rules.extend(ranges.iter().map(unknown));
            self.chain(name, Some(&format!("{hook} priority filter")), rules);
        }
    }

    fn policies(&mut self) {
        let filters = self.filters;
        for family in self.families.clone() {
            let kind = words(family).1;
            for (index, set) in filters.peer_sets.iter().enumerate() {
                self.set(&format!("peers_{index}_{kind}"), &format!("{kind}_addr"), of(family, set));
            }
            for (index, set) in filters.port_sets.iter().enumerate() {
                let set = set.iter().filter(|(address, ..)| Family::of(*address) == family);
                let set = set
                    .map(|(address, protocol, port)| format!("{address} . {} . {port}", number(*protocol)));
                self.set(
                    &format!("ports_{index}_{kind}"),
                    &format!("{kind}_addr . inet_proto . inet_service"),
                    set,
                );
            }
        }
        for (index, (direction, allowances)) in filters.chains.iter().enumerate() {
            let in_each =
                |allowance| self.families.iter().filter_map(move |it| allow(allowance, *direction, *it));
            let mut rules: Vec<_> = allowances.iter().flat_map(in_each).collect();
            rules.dedup();
            self.chain(&format!("policy_{index}"), None, rules);
        }
        let (from, to) = (self.dispatch(Direction::Egress), self.dispatch(Direction::Ingress));
        // An accept ends only its own chain, so a packet between two pods must pass both.
        self.chain("egress", Some("forward priority filter - 2"), from.clone());
        self.chain("egress_to_host", Some("input priority filter - 2"), from);
        self.chain("ingress", Some("forward priority filter - 1"), to);
    }

    /// Writes each isolated pod's chain, and gives the rules that send a packet to it.
    fn dispatch(&mut self, direction: Direction) -> Vec<String> {
        let (name, link, end) = match direction {
            Direction::Ingress => ("to", "oifname", "daddr"),
            Direction::Egress => ("from", "iifname", "saddr"),
        };
        let mut verdicts = Vec::new();
        for pod in &self.filters.pods {
            let (chains, chain) = (pod.chains(direction), format!("{name}_{}", pod.link));
            let verdict = if chains.is_empty() { "accept".into() } else { format!("goto {chain}") };
            verdicts.extend(pod.addresses.iter().map(|&address| (address, verdict.clone())));
            if !chains.is_empty() {
                // A pod may always reach itself, also by way of a Service.
                let own =
                    |&it: &IpAddr| format!("{0} saddr {it} {0} daddr {it} accept", words(Family::of(it)).0);
                let jumps = chains.iter().map(|index| format!("jump policy_{index}"));
                self.chain(
                    &chain,
                    None,
                    pod.addresses.iter().map(own).chain(jumps).chain(["counter drop".into()]),
                );
            }
        }
        let mut rules = vec![format!("{link} != \"{BRIDGE}\" accept")];
        if !self.filters.is_strict {
            return rules;
        }
        rules.extend([REPLIES.into(), NEIGHBOUR_DISCOVERY.into()]);
        for &family in &self.families {
            let entries = verdicts.iter().filter(|(address, _)| Family::of(*address) == family);
            let entries = listed(entries.map(|(address, verdict)| format!("{address} : {verdict}")));
            rules.extend(
                (!entries.is_empty()).then(|| format!("{} {end} vmap {{ {entries} }}", words(family).0)),
            );
        }
        if direction == Direction::Ingress {
            // The other table keeps these from isolated pods.
            rules.push("fib daddr type { broadcast, multicast } accept".into());
        }
        rules.push("counter drop".into());
        rules
    }
}

/// `None` if it has no meaning in that family.
fn allow(Allowance { peers, ports }: &Allowance, direction: Direction, family: Family) -> Option<String> {
    let (ip, kind) = words(family);
    let peer = format!("{ip} {}", if direction == Direction::Ingress { "saddr" } else { "daddr" });
    let peers = match peers {
        Peers::Any => String::new(),
        Peers::Set(index) => format!("{peer} @peers_{index}_{kind} "),
        Peers::Block { range, .. } if Family::of(range.addr()) != family => return None,
        Peers::Block { range, except } if except.is_empty() => format!("{peer} {range} "),
        Peers::Block { range, except } => format!("{peer} {range} {peer} != {{ {} }} ", listed(except)),
    };
    let ports = match ports {
        Ports::Any => String::new(),
        Ports::Protocol(protocol) => format!("meta l4proto {} ", number(*protocol)),
        Ports::Range(protocol, range) => {
            let last = Some(range.end()).filter(|last| *last != range.start());
            let last = last.map(|last| format!("-{last}")).unwrap_or_default();
            format!("meta l4proto {} th dport {}{last} ", number(*protocol), range.start())
        }
        Ports::Set(index) => format!("{ip} daddr . meta l4proto . th dport @ports_{index}_{kind} "),
    };
    Some(format!("{peers}{ports}accept"))
}

/// Names would need `/etc/protocols`.
fn number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => 6,
        Protocol::Udp => 17,
        Protocol::Sctp => 132,
    }
}

/// nft's words for a family's packets, and for its addresses.
fn words(family: Family) -> (&'static str, &'static str) {
    match family {
        Family::Ipv4 => ("ip", "ipv4"),
        Family::Ipv6 => ("ip6", "ipv6"),
    }
}

fn of<'a>(
    family: Family,
    addresses: impl IntoIterator<Item = &'a IpAddr>,
) -> impl Iterator<Item = &'a IpAddr> {
    addresses.into_iter().filter(move |address| Family::of(**address) == family)
}

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
