//! This node's pods, from what the runtime keeps of each call of the CNI plugins. That is written before a
//! pod's first container starts, and long before the API has its address.

use std::{collections::BTreeMap, fs, io, net::IpAddr, os::fd::AsFd, path::Path};

use ipnet::IpNet;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use saltern_agent::{
    cni::{LEASES, NETWORK, RESULTS},
    disk::{entries, make_dirs},
    netlink::BRIDGE,
};
use serde::Deserialize;
use tokio::net::unix::pipe;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sandbox {
    pub id: String,
    pub namespace: String,
    pub name: String,
    /// For a static pod, the kubelet's own.
    pub uid: String,
    pub link: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    container_id: String,
    network_name: String,
    cni_args: Vec<(String, String)>,
    result: CniResult,
}

#[derive(Deserialize)]
struct CniResult {
    interfaces: Vec<Interface>,
    ips: Vec<Assigned>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
    sandbox: Option<String>,
}

#[derive(Deserialize)]
struct Assigned {
    address: IpNet,
}

impl Sandbox {
    fn parse(text: &[u8]) -> Option<Self> {
        let cached: Cached =
            serde_json::from_slice(text).ok().filter(|it: &Cached| it.network_name == NETWORK)?;
        let mut arguments: BTreeMap<_, _> = cached.cni_args.into_iter().collect();
        let is_veth = |it: &Interface| {
            it.sandbox.is_none() && it.name != BRIDGE && it.name.chars().all(|it| it.is_ascii_alphanumeric())
        };
        let mut addresses: Vec<_> = cached.result.ips.iter().map(|it| it.address.addr()).collect();
        addresses.sort();
        Some(Self {
            id: cached.container_id,
            namespace: arguments.remove("K8S_POD_NAMESPACE")?,
            name: arguments.remove("K8S_POD_NAME")?,
            uid: arguments.remove("K8S_POD_UID")?,
            link: cached.result.interfaces.into_iter().find(is_veth)?.name,
            addresses,
        })
    }

    fn is_live(&self) -> bool {
        let lease = |address: &IpAddr| fs::read_to_string(Path::new(LEASES).join(address.to_string()));
        self.addresses
            .iter()
            .all(|address| lease(address).is_ok_and(|it| it.lines().next() == Some(&self.id)))
    }
}

pub struct Sandboxes {
    inotify: Inotify,
    /// Only that there are some matters, so they are read as from a pipe.
    events: pipe::Receiver,
}

impl Sandboxes {
    pub fn open() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let events = pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
        Ok(Self { inotify, events })
    }

    pub fn list(&self) -> io::Result<Vec<Sandbox>> {
        // Each time, since the folder may have been deleted.
        make_dirs(Path::new(RESULTS), 0o700)?;
        let changes = AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_DELETE;
        self.inotify.add_watch(RESULTS, changes)?;
        let all = entries(RESULTS).into_iter().filter_map(|path| Sandbox::parse(&fs::read(path).ok()?));
        let mut live: Vec<_> = all.filter(Sandbox::is_live).collect();
        live.sort_by(|one, other| one.addresses.cmp(&other.addresses));
        Ok(live)
    }

    pub async fn changed(&self) {
        if self.events.readable().await.is_ok() {
            while self.events.try_read(&mut [0; 4096]).is_ok() {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sandbox_is_known_by_the_hosts_end_of_its_veth() {
        let mut cached = json!({
            "containerId": "abc", "networkName": "saltern",
            "cniArgs": [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web"], ["K8S_POD_UID", "1"]],
            "result": {
                "interfaces": [{"name": "saltern0"}, {"name": "veth12ab34cd"}, {"name": "eth0", "sandbox": "/run/netns/a"}],
                "ips": [{"address": "fd00::5/64"}, {"address": "10.233.0.5/24"}],
            },
        });
        let sandbox = Sandbox::parse(cached.to_string().as_bytes()).unwrap();
        assert_eq!(
            (sandbox.link.as_str(), sandbox.addresses[0].to_string().as_str()),
            ("veth12ab34cd", "10.233.0.5")
        );
        cached["networkName"] = "another".into();
        assert_eq!([Sandbox::parse(cached.to_string().as_bytes()), Sandbox::parse(b"{\"torn")], [None, None]);
    }
}
