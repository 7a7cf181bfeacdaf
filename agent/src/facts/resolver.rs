//! The DNS servers that pods can use. A stub on the host's loopback is out of their reach.

use std::net::IpAddr;

/// Where local stubs keep the list of the servers that they forward to.
const BEHIND_STUBS: [&str; 3] = [
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/dnsmasq/resolv.conf",
];

#[derive(Debug, Default)]
pub struct Resolver {
    pub nameservers: Vec<IpAddr>,
    pub search: Vec<String>,
}

pub fn for_pods(read: impl Fn(&str) -> String) -> Resolver {
    let mut resolver = parse(&read("/etc/resolv.conf"));
    if resolver.nameservers.is_empty() {
        let mut upstreams = BEHIND_STUBS.iter().map(|path| parse(&read(path)).nameservers);
        resolver.nameservers = upstreams.find(|servers| !servers.is_empty()).unwrap_or_default();
    }
    resolver
}

fn parse(text: &str) -> Resolver {
    let mut resolver = Resolver::default();
    for line in text.lines().filter_map(|line| line.split(['#', ';']).next()) {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("nameserver") => {
                let server = words.next().and_then(|word| word.parse().ok());
                let server =
                    server.filter(|server| is_reachable(server) && !resolver.nameservers.contains(server));
                resolver.nameservers.extend(server);
            }
            // The last of either kind wins.
            Some("search" | "domain") => {
                let domains = words.map(|domain| domain.trim_end_matches('.'));
                resolver.search = domains.filter(|domain| !domain.is_empty()).map(String::from).collect();
            }
            _ => {}
        }
    }
    resolver
}

fn is_reachable(server: &IpAddr) -> bool {
    let link_local = matches!(server, IpAddr::V6(address) if address.is_unicast_link_local());
    !(server.to_canonical().is_loopback() || server.is_unspecified() || link_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_etc(etc: &str) -> Resolver {
        for_pods(|path| match path {
            "/etc/resolv.conf" => etc.into(),
            "/run/systemd/resolve/resolv.conf" => "nameserver 192.0.2.53\nnameserver fe80::1%2\n".into(),
            _ => String::new(),
        })
    }

    #[test]
    fn a_stub_gives_way_to_the_servers_behind_it() {
        let resolver = with_etc("nameserver 127.0.0.53\nsearch site.example. .\n");
        assert_eq!(resolver.nameservers, [IpAddr::from([192, 0, 2, 53])]);
        assert_eq!(resolver.search, ["site.example"]);
    }

    #[test]
    fn real_servers_are_kept_once_each() {
        let resolver = with_etc("nameserver ::1\r\nnameserver 192.0.2.1 # a\r\nnameserver 192.0.2.1\r\n");
        assert_eq!(resolver.nameservers, [IpAddr::from([192, 0, 2, 1])]);
    }
}
