//! For `saltern reset`: what the runtime, the kubelet and kube-proxy leave behind when they stop.

mod mounts;
mod pods;

use std::{fs, io, path::Path};

pub use mounts::remove_tree;
use serde_json::Value;

use crate::{
    facts::read,
    netlink::{BRIDGE, Netlink, nft},
    preflight::{
        entries,
        processes::{Process, rivals},
    },
    tool,
};

const RUNTIME_STATE: &str = "/run/containerd";
const CNI_STATE: &str = "/var/lib/cni";
/// Where host-local keeps its leases: as saltern sets it up, and by default.
const LEASES: [&str; 2] = ["/run/cni/networks", "/var/lib/cni/networks"];
const TABLES: [&str; 4] = ["ip kube-proxy", "ip6 kube-proxy", "ip cni_hostport", "ip6 cni_hostport"];

/// Call it once the units are stopped. It does all that it can, and returns what it could not.
/// The two folders are left free of mounts, for [`remove_tree`].
pub fn clear_runtime(kubelet_dir: &Path, containerd_dir: &Path) -> Vec<String> {
    // Every runtime uses the same names for its mounts, namespaces and tables. So beside another
    // one, only what is certainly saltern's may go.
    let rival = rivals(&Process::all()).into_iter().next();
    let network = network_name();
    let mut problems = pods::end(rival.is_none());
    problems.extend(remove_bridge().err().map(|error| format!("cannot remove {BRIDGE}: {error}")));
    problems.extend(LEASES.iter().filter_map(|folder| remove_tree(&Path::new(folder).join(&network))));
    problems.extend(forget_results(&network));
    if let Some(rival) = rival {
        problems.push(format!(
            "{rival} and is not saltern's, so pods' mounts, namespaces and rules were left alone"
        ));
        return problems;
    }

    // This fails where no pod ever ran, which leaves nothing to stop.
    let _ = tool::run("systemctl", ["stop", "kubepods.slice"]);
    for folder in [kubelet_dir, containerd_dir, Path::new(RUNTIME_STATE)] {
        problems.extend(mounts::unmount_beneath(folder));
    }
    for namespace in entries("/run/netns").iter().filter(|path| has_prefix(path, "cni-")) {
        problems.extend(mounts::unmount(namespace).or_else(|| remove_tree(namespace)));
    }
    problems.extend(remove_tree(Path::new(RUNTIME_STATE)));
    problems.extend(forget_results("cni-loopback"));
    for folder in ["networks", "results", ""] {
        // Each stays if another network has something in it.
        let _ = fs::remove_dir(Path::new(CNI_STATE).join(folder));
    }
    if tool::find("nft").is_some() {
        let script = TABLES.map(|table| format!("table {table}\ndelete table {table}\n")).concat();
        problems
            .extend(nft::load(&script).err().map(|error| format!("cannot delete the pods' rules: {error}")));
    }
    problems
}

/// The name under which the CNI plugins keep their state.
fn network_name() -> String {
    let config: Value = serde_json::from_str(&read("/etc/cni/net.d/10-saltern.conflist")).unwrap_or_default();
    let is_plain = |name: &&str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    config["name"].as_str().filter(is_plain).unwrap_or("saltern").into()
}

fn forget_results(network: &str) -> Vec<String> {
    let results = entries(Path::new(CNI_STATE).join("results"));
    results
        .iter()
        .filter(|path| has_prefix(path, &format!("{network}-")))
        .filter_map(|path| remove_tree(path))
        .collect()
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

fn remove_bridge() -> io::Result<()> {
    let netlink = Netlink::open()?;
    netlink.link(BRIDGE)?.map_or(Ok(()), |bridge| netlink.delete_link(bridge.index))
}
