use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use saltern_model::{Changes, Digest, action::cluster::NetworkFirewall};

use super::{
    delete, own, read_or_empty, record_lines,
    ruleset::{CLEAR, Ruleset},
    write,
};
use crate::{
    error::{Context, Result},
    facts::has_ipv6,
    host::{Host, WriteAccess},
    netlink::{
        nft,
        tables::{TableFamily, TableName, Tables},
    },
    preflight::ssh,
    resource::Resource,
    sync::lock,
};

const TABLE: TableName = TableName(TableFamily::Inet, "saltern");

impl Resource for NetworkFirewall {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let wanted = render(self, host)?;
        let mut changes = Changes::new();
        record_lines(&mut changes, "file", &read_or_empty(Path::new(&self.name))?, wanted.as_bytes());
        let receipt = read_or_empty(&receipt(host))?;
        match (live()?, receipt.strip_prefix(heading(&wanted).as_bytes())) {
            (None, _) => drop(changes.insert("table".into(), "created".into())),
            (Some(_), None) => drop(changes.insert("table".into(), "replaced".into())),
            (Some(live), Some(loaded)) => record_lines(&mut changes, "table", live.as_bytes(), loaded),
        }
        Ok(changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let wanted = render(self, host)?;
        // Loaded first, so that rules the kernel refuses never reach the file for the next boot.
        nft::load(&wanted).context(format_args!("load the nftables table {TABLE}"))?;
        let loaded = live()?.unwrap_or_default();
        write(writer, Path::new(&self.name), &wanted)?;
        write(writer, &receipt(host), &(heading(&wanted) + &loaded))?;
        Ok(found)
    }

    fn remove(&self, host: &Host, _: &WriteAccess) -> Result<Changes> {
        let mut changes = Changes::new();
        delete(Path::new(&self.name), &mut changes)?;
        if live()?.is_some() {
            nft::load(CLEAR).context(format_args!("delete the nftables table {TABLE}"))?;
            changes.insert("table".into(), "removed".into());
        }
        delete(&receipt(host), &mut Changes::new()).map(|()| changes)
    }

    fn note(&self, _: &Host) -> Option<String> {
        let ranges = self.api.iter().chain(&self.ssh).flatten().filter(|range| range.addr().is_ipv6());
        let ranges: std::collections::BTreeSet<_> = ranges.map(ToString::to_string).collect();
        (!ranges.is_empty() && !has_ipv6())
            .then(|| format!("left out {}: this host has no IPv6", Vec::from_iter(ranges).join(", ")))
    }
}

fn render(state: &NetworkFirewall, host: &Host) -> Result<String> {
    // Filtering before the peers are known would shut them out.
    let filters = state.api.is_some() || state.ssh.is_some();
    let own = match own(host) {
        Ok(own) => &own.addresses[..],
        Err(unlisted) if filters => return Err(unlisted),
        Err(_) => &[],
    };
    Ok(Ruleset { state, peers: &host.peers, own, ssh_ports: &ssh::ports(), ipv6: has_ipv6() }.to_string())
}

/// Each version of nft prints rules its own way. So the live table is compared with what nft printed
/// just after the load, which this file keeps under a heading that names what was loaded.
fn receipt(host: &Host) -> PathBuf {
    host.state_dir.join("firewall.loaded")
}

fn heading(ruleset: &str) -> String {
    format!("# {}\n", Digest::of(ruleset))
}

/// nft is asked again only after a change to any table, which the kernel counts.
fn live() -> Result<Option<String>> {
    static LISTED: Mutex<Option<((u64, u64), String)>> = Mutex::new(None);
    let version = || {
        let tables = Tables::open().ok()?;
        Some((tables.generation().ok()?, tables.handle(TABLE, None).ok()??))
    };
    let (mut listed, version) = (lock(&LISTED), version());
    if let Some((_, text)) = listed.as_ref().filter(|(then, _)| Some(*then) == version) {
        return Ok(Some(text.clone()));
    }
    let text = nft::list(&TABLE.to_string()).context(format_args!("list the nftables table {TABLE}"))?;
    *listed = version.zip(text.clone());
    Ok(text)
}
