//! The host's own firewall tables, as text that loads elsewhere.

use std::{io, net::IpAddr};

use crate::{
    facts::read,
    netlink::nft,
    process::{self, Tools},
    tool,
};

const SALTERNS: [&str; 4] = ["saltern", "saltern-policy", "kube-proxy", "cni_hostport"];

#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub text: String,
    /// The iptables program that loads it. `None`: nft does.
    restorer: Option<String>,
}

impl Table {
    /// Into the calling thread's network namespace.
    pub fn load(&self) -> io::Result<()> {
        let Some(restorer) = &self.restorer else { return nft::load(&self.text) };
        let restore = |mut command| process::succeed(&mut command, Some(&format!("{}\n", self.text)));
        Tools::default().command(restorer).and_then(restore).map(drop).map_err(io::Error::other)
    }

    fn of_iptables(program: &str, table: &str) -> Option<Self> {
        let text = tool::run(&format!("{program}-save"), ["-t", table])
            .ok()
            .filter(|text| text.contains("COMMIT"))?;
        Some(Self {
            name: format!("the {program} table {table}"),
            text,
            restorer: Some(format!("{program}-restore")),
        })
    }

    fn of_nftables(family: &str, table: &str) -> Option<Self> {
        let text = nft::list(&format!("{family} {table}")).ok()?.filter(|text| text.contains(" hook "))?;
        // nft cannot load all that iptables has put there.
        let of_iptables = match (
            family,
            text.contains("xt ")
                || text.contains("xt_")
                || text.contains("chain INPUT")
                || text.contains("chain FORWARD"),
        ) {
            ("ip" | "ip6", true) => Self::of_iptables(&format!("{family}tables-nft"), table),
            _ => None,
        };
        // A table with an owner goes when the program that loaded it ends.
        let is_ownership = |line: &&str| line.trim_start().starts_with("flags ") && line.contains("owner");
        let text = text.lines().filter(|line| !is_ownership(line)).flat_map(|line| [line, "\n"]).collect();
        of_iptables.or(Some(Self {
            name: format!("the nftables table {family} {table}"),
            text,
            restorer: None,
        }))
    }
}

pub fn of_host() -> Vec<Table> {
    let listed = tool::run("nft", ["list", "tables"]).unwrap_or_default();
    let nftables = listed.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        // The model's links are all bridges, which those of the host are not.
        ["table", family, table] if family != "bridge" && !SALTERNS.contains(&table) => {
            Table::of_nftables(family, table)
        }
        _ => None,
    });
    let legacy = ["ip", "ip6"].into_iter().flat_map(|family| {
        let (names, program) =
            (read(format!("/proc/net/{family}_tables_names")), format!("{family}tables-legacy"));
        names.lines().filter_map(|table| Table::of_iptables(&program, table)).collect::<Vec<_>>()
    });
    nftables.chain(legacy).collect()
}

/// The addresses that rules name. A range gives its first.
pub fn addresses(text: &str) -> impl Iterator<Item = IpAddr> {
    text.split(|it: char| !(it.is_ascii_alphanumeric() || it == '.' || it == ':'))
        .filter_map(|word| word.parse().ok())
}
