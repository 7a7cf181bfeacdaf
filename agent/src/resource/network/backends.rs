use std::{net::SocketAddr, path::Path};

use saltern_model::{Changes, Family, Role, action::cluster::NetworkBackends, ports};

use super::{control_planes, delete, has_family, not_yet, own, read_or_empty, record_lines, write};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    proxy::{client::LOCAL_API, pool::PACE},
    resource::Resource,
};

/// About what all proxies together ask of each API server, however many nodes there are.
const PROBES_A_SECOND: usize = 500;

impl Resource for NetworkBackends {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let mut changes = Changes::new();
        record_lines(
            &mut changes,
            "backends",
            &read_or_empty(Path::new(&self.name))?,
            wanted(host)?.as_bytes(),
        );
        if !Path::new(&self.name).exists() {
            changes.entry("backends").or_insert("none yet".into());
        }
        Ok(changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        write(writer, Path::new(&self.name), &wanted(host)?).map(|()| found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let mut changes = Changes::new();
        delete(Path::new(&self.name), &mut changes).map(|()| changes)
    }
}

/// One line for each API server: its address, then the name of its node. A cluster may have none yet.
/// In a large one, workers also get a line that slows their probes.
fn wanted(host: &Host) -> Result<String> {
    let own = own(host)?;
    let lines = control_planes(host).filter_map(|(name, peer)| {
        let address = if host.node.as_ref() == Some(name) {
            LOCAL_API
        } else {
            let shared = peer.addresses.iter().find(|&&address| has_family(own, Family::of(address)))?;
            SocketAddr::new(*shared, ports::API)
        };
        Some(format!("{address} {name}\n"))
    });
    let pace = host.peers.len() / PROBES_A_SECOND;
    let pace = (pace > 1 && !own.roles.contains(&Role::ControlPlane)).then(|| format!("{PACE} {pace}\n"));
    Some(lines.collect::<String>())
        .filter(|text| !text.is_empty() || control_planes(host).next().is_none())
        .map(|text| text + &pace.unwrap_or_default())
        .ok_or_else(|| not_yet("no control-plane node has an address of a family that this node has".into()))
}

#[cfg(test)]
mod tests {
    use super::{super::sample, *};

    #[test]
    fn before_there_is_a_control_plane_the_file_is_empty() {
        let host = sample::host(&[["e1", "master etcd", "192.0.2.1", ""]]);
        let folder = tempfile::tempdir().unwrap();
        let state = NetworkBackends { name: folder.path().join("backends").display().to_string() };
        assert!(!state.apply(&host, &sample::writer(), state.observe(&host).unwrap()).unwrap().is_empty());
        assert_eq!(std::fs::read_to_string(&state.name).unwrap(), "");
        assert!(state.observe(&host).unwrap().is_empty());
    }

    #[test]
    fn the_workers_of_a_large_cluster_probe_less_often() {
        let names: Vec<_> = (0..5000).map(|number| format!("w{number}")).collect();
        let mut nodes = vec![["cp1", "control-plane", "192.0.2.1", ""]];
        nodes.extend(names.iter().map(|name| [name.as_str(), "worker", "192.0.2.2", ""]));
        let server = sample::host(&nodes);
        let worker = Host { node: "w1".parse().ok(), ..server.clone() };
        assert_eq!(wanted(&server).unwrap(), "127.0.0.1:6443 cp1\n");
        assert_eq!(wanted(&worker).unwrap(), "192.0.2.1:6443 cp1\nprobe-seconds 10\n");
    }

    #[test]
    fn the_own_server_is_on_loopback_and_the_others_in_a_shared_family() {
        let host = sample::host(&[
            ["cp1", "control-plane", "2001:db8::1", ""],
            ["cp2", "control-plane", "192.0.2.2 2001:db8::2", ""],
            ["w1", "worker", "2001:db8::3", ""],
        ]);
        let folder = tempfile::tempdir().unwrap();
        let state = NetworkBackends { name: folder.path().join("new/backends").display().to_string() };
        state.apply(&host, &sample::writer(), state.observe(&host).unwrap()).unwrap();
        let written = std::fs::read_to_string(&state.name).unwrap();
        assert_eq!(written, "127.0.0.1:6443 cp1\n[2001:db8::2]:6443 cp2\n");
        assert!(state.observe(&host).unwrap().is_empty());

        let before_the_table = Host { peers: Default::default(), ..host.clone() };
        assert!(matches!(state.observe(&before_the_table), Err(crate::error::Failure::NotYet { .. })));
        assert_eq!(state.remove(&host, &sample::writer()).unwrap().len(), 1);
    }
}
