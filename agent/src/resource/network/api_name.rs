use std::{net::IpAddr, path::Path};

use saltern_model::{
    Changes, Family,
    action::{HOSTS_FILE, cluster::NetworkApiName},
};

use super::{control_planes, has_family, own, read_or_empty, record_lines, rewrite};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, file::lines::editing},
};

const MARK: &str = "# managed by saltern";

impl Resource for NetworkApiName {
    fn observe(&self, host: &Host) -> Result<Changes> {
        edit(&self.name, &addresses(self, host)?).map(|(_, changes)| changes)
    }

    fn apply(&self, host: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        let _editing = editing();
        commit(edit(&self.name, &addresses(self, host)?)?)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let _editing = editing();
        commit(edit(&self.name, &[])?)
    }

    fn note(&self, _: &Host) -> Option<String> {
        let hosts = crate::facts::read(HOSTS_FILE);
        let rival = hosts.lines().find(|line| names(line, &self.name) && !is_ours(line, &self.name))?;
        Some(format!("{HOSTS_FILE} also has {:?}, which saltern leaves alone", rival.trim()))
    }
}

fn addresses(state: &NetworkApiName, host: &Host) -> Result<Vec<IpAddr>> {
    if state.name.is_empty()
        || !state.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    {
        return Err(Failure::Failed(format!(
            "{:?} is not a host name: use letters, digits, hyphens and dots",
            state.name
        )));
    }
    let own = own(host)?;
    let mut addresses = state.vips.clone();
    let has_vip = |address: &IpAddr| state.vips.iter().any(|vip| vip.is_ipv4() == address.is_ipv4());
    let nodes = control_planes(host).flat_map(|(_, peer)| &peer.addresses);
    addresses.extend(nodes.filter(|address| !has_vip(address)));
    let usable = |address: &IpAddr| has_family(own, Family::of(*address));
    if addresses.iter().any(usable) {
        addresses.retain(usable);
    }
    Ok(addresses)
}

fn edit(name: &str, addresses: &[IpAddr]) -> Result<(Vec<u8>, Changes)> {
    let old = read_or_empty(Path::new(HOSTS_FILE))?;
    let new = with_entries(&old, name, addresses);
    let mut changes = Changes::new();
    record_lines(&mut changes, HOSTS_FILE, &old, &new);
    Ok((new, changes))
}

fn commit((hosts, changes): (Vec<u8>, Changes)) -> Result<Changes> {
    if !changes.is_empty() {
        rewrite(Path::new(HOSTS_FILE), &hosts)?;
    }
    Ok(changes)
}

fn names(line: &str, name: &str) -> bool {
    let entry = line.split('#').next().unwrap_or_default();
    entry.split_whitespace().skip(1).any(|word| word.eq_ignore_ascii_case(name))
}

fn is_ours(line: &str, name: &str) -> bool {
    line.trim_end().ends_with(MARK) && names(line, name)
}

/// Our lines stay where they are, and every other byte too.
fn with_entries(hosts: &[u8], name: &str, addresses: &[IpAddr]) -> Vec<u8> {
    let mut entries: Vec<u8> =
        addresses.iter().flat_map(|address| format!("{address} {name} {MARK}\n").into_bytes()).collect();
    let mut edited = Vec::new();
    for line in hosts.split_inclusive(|&byte| byte == b'\n') {
        if is_ours(&String::from_utf8_lossy(line), name) {
            edited.append(&mut entries);
        } else {
            edited.extend(line);
        }
    }
    if !entries.is_empty() && edited.last().is_some_and(|&byte| byte != b'\n') {
        edited.push(b'\n');
    }
    [edited, entries].concat()
}

#[cfg(test)]
mod tests {
    use super::{super::sample, *};

    #[test]
    fn only_our_own_lines_are_touched() {
        let theirs = b"127.0.0.1 localhost # caf\xe9\r\n192.0.2.9 api.example";
        let first = with_entries(theirs, "api.example", &sample::list("192.0.2.1 2001:db8::1"));
        let extended = [&first[..], b"192.0.2.7 later\n"].concat();
        assert_eq!(with_entries(&extended, "api.example", &sample::list("192.0.2.1 2001:db8::1")), extended);
        assert_eq!(with_entries(&extended, "old.example", &[]), extended);
        assert_eq!(
            with_entries(&extended, "api.example", &[]),
            [&theirs[..], b"\n192.0.2.7 later\n"].concat()
        );
    }

    #[test]
    fn the_name_stands_for_the_vip_or_else_the_control_plane_in_this_nodes_families() {
        let host = sample::host(&[
            ["w1", "worker", "192.0.2.3", ""],
            ["cp1", "control-plane", "2001:db8::1 192.0.2.1", ""],
        ]);
        let resolve = |name: &str, vips| {
            addresses(&NetworkApiName { name: name.into(), vips: sample::list(vips) }, &host)
        };
        assert_eq!(resolve("api", ""), Ok(sample::list("192.0.2.1")));
        assert_eq!(resolve("api", "192.0.2.10"), Ok(sample::list("192.0.2.10")));
        assert_eq!(resolve("api", "2001:db8::10"), Ok(sample::list("192.0.2.1")));
        assert!(resolve("api\n192.0.2.66 bank", "").is_err());

        let founder = sample::host(&[["e1", "master etcd", "192.0.2.3", ""]]);
        assert_eq!(
            addresses(&NetworkApiName { name: "api".into(), vips: Vec::new() }, &founder),
            Ok(Vec::new())
        );
    }
}
