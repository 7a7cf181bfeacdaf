//! The text of saltern's nftables table. Only typed addresses and ports go into it.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use ipnet::IpNet;
use saltern_model::{AddressRange, Family, Peers, Role, action::cluster::NetworkFirewall, ports};

/// Declaring the table first lets the deletion pass where there is none. nft commits a file as a whole.
pub const CLEAR: &str = "table inet saltern\ndelete table inet saltern\n";

pub struct Ruleset<'a> {
    pub state: &'a NetworkFirewall,
    pub peers: &'a Peers,
    /// This node's pinned addresses.
    pub own: &'a [IpAddr],
    pub ssh_ports: &'a BTreeSet<u16>,
    pub ipv6: bool,
}

impl Ruleset<'_> {
    fn has(&self, address: IpAddr) -> bool {
        self.ipv6 || address.is_ipv4()
    }

    /// The ranges in this host's families, with overlaps merged.
    fn usable(&self, ranges: &[IpNet]) -> Vec<IpNet> {
        IpNet::aggregate(&ranges.iter().filter(|range| self.has(range.addr())).map(IpNet::trunc).collect())
    }

    fn filter(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ssh_ports = self.ssh_ports.iter().map(u16::to_string).collect::<Vec<_>>().join(", ");
        let restricted =
            [("api", ports::API.to_string(), &self.state.api), ("ssh", ssh_ports, &self.state.ssh)];
        let restricted: Vec<_> = restricted
            .iter()
            .filter_map(|(name, ports, allowed)| Some((name, ports, allowed.as_ref()?)))
            .collect();
        if restricted.is_empty() {
            return Ok(());
        }

        let nodes =
            self.peers.values().flat_map(|peer| peer.addresses.iter().chain(&peer.workload_addresses));
        let nodes: BTreeSet<_> = nodes.copied().filter(|&address| self.has(address)).collect();
        let mut cluster = Vec::new();
        for (protocol, kind) in [("ip", "ipv4"), ("ip6", "ipv6")] {
            let members = nodes.iter().filter(|&&address| keyword(address) == protocol);
            let members: String = members.map(|address| format!("\t\t\t{address},\n")).collect();
            if !members.is_empty() {
                writeln!(
                    f,
                    "\tset nodes_{kind} {{\n\t\ttype {kind}_addr\n\t\telements = {{\n{members}\t\t}}\n\t}}"
                )?;
                cluster.push(format!("{protocol} saddr @nodes_{kind} accept"));
            }
        }
        cluster.extend(self.usable(&self.state.pods).iter().map(accept));
        let always = ["iifname \"lo\" accept".into(), "ct state established,related accept".into()];
        chain(f, "cluster", always.into_iter().chain(cluster))?;

        for (name, _, allowed) in &restricted {
            let listed = self.usable(allowed);
            let rules = ["jump cluster".into()].into_iter().chain(listed.iter().map(accept));
            // The prefix keeps the name clear of nft's keywords.
            chain(f, &format!("access_{name}"), rules.chain(["counter drop".into()]))?;
        }
        let jumps =
            restricted.iter().map(|(name, ports, _)| format!("tcp dport {{ {ports} }} jump access_{name}"));
        chain(
            f,
            "input",
            ["type filter hook input priority filter; policy accept;".into()].into_iter().chain(jumps),
        )
    }

    /// API servers behind an access list, and etcd's peers by its certificate, know a node by its pinned
    /// address. Left to itself, the kernel may send from another: the first of the subnet, or an IPv6
    /// privacy address.
    fn pin_source(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rules = Vec::new();
        if self.state.api.is_some() {
            rules.extend(self.pins(Role::ControlPlane, ports::API));
        }
        if self.peers.values().any(|peer| peer.addresses == self.own && peer.roles.contains(&Role::Etcd)) {
            rules.extend(self.pins(Role::Etcd, ports::ETCD_PEER));
        }
        if rules.is_empty() {
            return Ok(());
        }
        // Ahead of every masquerade, kube-proxy's too.
        let hook = "type nat hook postrouting priority srcnat - 1; policy accept;".into();
        chain(f, "pinned_source", [hook].into_iter().chain(rules))
    }

    /// For each family, the rule for connections to a port of the other nodes that have a role.
    fn pins(&self, role: Role, port: u16) -> Vec<String> {
        let servers = self.peers.values().filter(|peer| peer.roles.contains(&role));
        let servers: Vec<_> =
            servers.flat_map(|peer| &peer.addresses).filter(|at| !self.own.contains(at)).collect();
        let rule = |&own: &IpAddr| {
            let protocol = keyword(own);
            let servers = servers.iter().filter(|&&&server| keyword(server) == protocol);
            let servers = servers.map(ToString::to_string).collect::<Vec<_>>().join(", ");
            (self.has(own) && !servers.is_empty()).then(|| {
                format!("{protocol} daddr {{ {servers} }} tcp dport {port} snat {protocol} to {own}")
            })
        };
        self.own.iter().filter_map(rule).collect()
    }

    /// kube-proxy has changed the address of all that is meant for a Service before this sees it.
    fn close_pool(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.state.load_balancers.is_empty() {
            return Ok(());
        }
        let first =
            ["type filter hook input priority filter; policy accept;", "meta l4proto { 1, 58 } accept"];
        let close = |range: &AddressRange| {
            format!(
                "{} daddr {range} counter drop",
                if range.family() == Family::Ipv4 { "ip" } else { "ip6" }
            )
        };
        chain(
            f,
            "load_balancers",
            first.map(String::from).into_iter().chain(self.state.load_balancers.iter().map(close)),
        )
    }

    fn masquerade(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pods = self.usable(&self.state.pods);
        if !self.state.masquerade || pods.is_empty() {
            return Ok(());
        }
        let mut rules = vec!["type nat hook postrouting priority srcnat; policy accept;".into()];
        for range in &pods {
            let multicast = if range.addr().is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" };
            rules.push(format!("{} daddr {{ {range}, {multicast} }} return", keyword(range.addr())));
        }
        rules.extend(
            pods.iter()
                .map(|range| format!("{} saddr {range} masquerade fully-random", keyword(range.addr()))),
        );
        chain(f, "postrouting", rules)
    }
}

impl fmt::Display for Ruleset<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# Managed by saltern.\n{CLEAR}table inet saltern {{")?;
        self.filter(f)?;
        self.close_pool(f)?;
        self.pin_source(f)?;
        self.masquerade(f)?;
        writeln!(f, "}}")
    }
}

fn keyword(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

fn accept(range: &IpNet) -> String {
    format!("{} saddr {range} accept", keyword(range.addr()))
}

fn chain(f: &mut fmt::Formatter, name: &str, rules: impl IntoIterator<Item = String>) -> fmt::Result {
    writeln!(f, "\tchain {name} {{")?;
    rules.into_iter().try_for_each(|rule| writeln!(f, "\t\t{rule}"))?;
    writeln!(f, "\t}}")
}

#[cfg(test)]
mod tests {
    use super::{super::sample, *};

    fn render(api: Option<&str>, ssh: Option<&str>, ipv6: bool) -> String {
        let state = NetworkFirewall {
            name: String::new(),
            api: api.map(sample::list),
            ssh: ssh.map(sample::list),
            pods: sample::list("10.233.0.0/16"),
            masquerade: true,
            load_balancers: vec![],
        };
        let host =
            sample::host(&[["a", "", "192.0.2.1", ""], ["b", "control-plane", "192.0.2.2 2001:db8::2", ""]]);
        let own = &sample::list("192.0.2.1");
        Ruleset { state: &state, peers: &host.peers, own, ssh_ports: &[22, 2222].into(), ipv6 }.to_string()
    }

    #[test]
    fn each_rule_takes_its_family_from_its_range_and_overlaps_merge() {
        let text = render(Some("10.0.0.0/8 10.1.2.3/16 ::/0"), Some(""), true);
        let api = "jump cluster\n\t\tip saddr 10.0.0.0/8 accept\n\t\tip6 saddr ::/0 accept\n\t\tcounter drop";
        assert!(text.contains(api), "{text}");
        assert!(text.contains("chain access_ssh {\n\t\tjump cluster\n\t\tcounter drop"), "{text}");
        assert!(text.contains("ip daddr { 192.0.2.2 } tcp dport 6443 snat ip to 192.0.2.1"), "{text}");
        assert!(text.contains("tcp dport { 22, 2222 } jump access_ssh"), "{text}");
    }

    #[test]
    fn an_etcd_member_speaks_to_its_peers_from_its_pinned_address() {
        let state = NetworkFirewall {
            name: String::new(),
            api: None,
            ssh: None,
            pods: vec![],
            masquerade: false,
            load_balancers: vec![],
        };
        let host = sample::host(&[
            ["a", "etcd", "2001:db8::1", ""],
            ["b", "etcd control-plane", "2001:db8::2", ""],
            ["w", "worker", "2001:db8::3", ""],
        ]);
        let of = |own| {
            let own = &sample::list(own);
            Ruleset { state: &state, peers: &host.peers, own, ssh_ports: &[22].into(), ipv6: true }
                .to_string()
        };
        let text = of("2001:db8::1");
        assert!(text.contains("ip6 daddr { 2001:db8::2 } tcp dport 2380 snat ip6 to 2001:db8::1"), "{text}");
        assert!(!text.contains("6443") && !of("2001:db8::3").contains("snat"), "{text}");
    }

    #[test]
    fn a_host_without_ipv6_gets_no_ipv6_rule() {
        let text = render(Some("::/0 198.51.100.0/24"), None, false);
        assert!(!text.contains("ip6") && !text.contains("::") && !text.contains("ssh"), "{text}");
    }

    #[test]
    fn without_access_lists_nothing_is_filtered_and_peers_do_not_matter() {
        let text = render(None, None, true);
        assert!(!text.contains("hook input") && !text.contains("192.0.2.2"), "{text}");
        assert!(text.contains("ip saddr 10.233.0.0/16 masquerade"), "{text}");
    }
}
