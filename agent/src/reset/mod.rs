//! For `saltern reset`: what the runtime, the kubelet and kube-proxy leave behind when they stop.

mod mounts;
mod pods;

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use crate::{
    addons,
    cni::{NETWORK, RESULTS},
    disk::entries,
    netlink::{BRIDGE, Netlink, nft},
    preflight::processes::{Process, rivals},
    settings::DataDirs,
    tool,
};

pub use mounts::remove_tree;

const RUNTIME_STATE: &str = "/run/containerd";
const CNI_STATE: &str = "/var/lib/cni";
/// Where host-local keeps its leases: as saltern sets it up, and by default.
const LEASES: [&str; 2] = ["/run/cni/networks", "/var/lib/cni/networks"];
const TABLES: [&str; 4] = ["ip kube-proxy", "ip6 kube-proxy", "ip cni_hostport", "ip6 cni_hostport"];
/// How the names of what containerd and the kubelet make in their folders begin. The folders may be shared.
pub(crate) const CONTAINERD_MAKES: &[&str] = &["io.containerd.", "tmpmounts"];
pub(crate) const KUBELET_MAKES: &[&str] = &[
    "actuated_pods_state",
    "allocated_pods_state",
    "checkpoints",
    "cpu_manager_state",
    "device-plugins",
    "dra_manager_state",
    "image_manager",
    "memory_manager_state",
    "pki",
    "plugins",
    "pod-resources",
    "pods",
];

/// Call it once the units are stopped. It does all that it can, and returns what it could not.
pub fn clear_runtime(DataDirs { containerd, kubelet }: &DataDirs) -> Vec<String> {
    let mut problems = release(kubelet, containerd);
    if !problems.is_empty() {
        return problems;
    }
    let usual = DataDirs::default().kubelet;
    for (folder, makes) in [(containerd, CONTAINERD_MAKES), (kubelet, KUBELET_MAKES), (&usual, KUBELET_MAKES)]
    {
        let is_made = |path: &&PathBuf| makes.iter().any(|start| has_prefix(path, start));
        problems.extend(entries(folder).iter().filter(is_made).filter_map(|path| remove_tree(path)));
        let _ = fs::remove_dir(folder);
    }
    // This fails where there were none, and where the folder has static pods of the operator's.
    let _ = fs::rename("/etc/kubernetes/manifests.before-saltern", "/etc/kubernetes/manifests");
    problems
}

/// Ends the pods and their network, and leaves the two folders free of mounts.
fn release(kubelet_dir: &Path, containerd_dir: &Path) -> Vec<String> {
    // Every runtime uses the same names for its mounts, namespaces and tables. So beside another
    // one, only what is certainly saltern's may go.
    let rival = rivals(&Process::all()).into_iter().next();
    let mut problems = pods::end(rival.is_none());
    problems.extend(remove_bridge().err().map(|error| format!("cannot remove {BRIDGE}: {error}")));
    problems.extend(LEASES.iter().filter_map(|folder| remove_tree(&Path::new(folder).join(NETWORK))));
    problems.extend(forget_results(NETWORK));
    // While there are volumes, the list of their directories stays for the next reset.
    let state = match addons::volumes().is_empty() {
        true => vec![addons::STATE.into()],
        false => {
            entries(addons::STATE).into_iter().filter(|it| !it.ends_with(addons::VOLUME_ROOTS)).collect()
        }
    };
    let folders = [crate::upkeep::COPIES, addons::RUN].map(PathBuf::from);
    problems.extend(folders.iter().chain(&state).filter_map(|it| remove_tree(it)));
    // A kernel that lacks a family has no table of it.
    for table in addons::POLICY_TABLES.iter().filter(|it| matches!(nft::list(&it.to_string()), Ok(Some(_)))) {
        problems.extend(delete_tables([table]));
    }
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
        problems.extend(delete_tables(TABLES));
    }
    problems
}

fn delete_tables(tables: impl IntoIterator<Item = impl fmt::Display>) -> Option<String> {
    let script: String = tables
        .into_iter()
        .map(|table| {
            format!(
                "table {table}
delete table {table}
"
            )
        })
        .collect();
    nft::load(&script).err().map(|error| format!("cannot delete the pods' rules: {error}"))
}

fn forget_results(network: &str) -> Vec<String> {
    let results = entries(RESULTS);
    results
        .iter()
        .filter(|path| has_prefix(path, &format!("{network}-")))
        .filter_map(|path| remove_tree(path))
        .collect()
}

pub(crate) fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

fn remove_bridge() -> io::Result<()> {
    let netlink = Netlink::open()?;
    netlink.link(BRIDGE)?.map_or(Ok(()), |bridge| netlink.delete_link(bridge.index))
}
