//! The kernel's version, features and cgroup controllers.

use std::{collections::BTreeSet, fs::File, io::read_to_string, path::Path};

use flate2::read::GzDecoder;
use saltern_model::Cni;

use super::{Expectation, Snapshot, version, when};
use crate::facts::{has_ipv6, read};

/// Each module, with the build option that makes it.
const MODULES: [(&str, &str); 7] = [
    ("overlay", "OVERLAY_FS"),
    ("nf_tables", "NF_TABLES"),
    ("nf_conntrack", "NF_CONNTRACK"),
    ("veth", "VETH"),
    ("bridge", "BRIDGE"),
    ("br_netfilter", "BRIDGE_NETFILTER"),
    ("vxlan", "VXLAN"),
];

#[derive(Debug, Default)]
pub struct Kernel {
    pub release: String,
    pub ipv6: bool,
    /// Neither built in nor loadable. A kernel that gives no way to tell lacks nothing.
    pub lacks: Vec<&'static str>,
    pub controllers: BTreeSet<String>,
}

impl Kernel {
    pub fn find() -> Self {
        let release = read("/proc/sys/kernel/osrelease").trim().to_owned();
        let lists =
            ["builtin", "dep"].map(|list| read(format!("/lib/modules/{release}/modules.{list}"))).concat();
        let options = File::open("/proc/config.gz")
            .and_then(|packed| read_to_string(GzDecoder::new(packed)))
            .unwrap_or_else(|_| read(format!("/boot/config-{release}")));
        let has = |(module, option): &(&str, &str)| {
            Path::new("/sys/module").join(module).exists()
                || options.contains(&format!("\nCONFIG_{option}=y"))
                || lists.contains(&format!("/{module}.ko"))
                || (options.is_empty() && lists.is_empty())
        };
        let lacks = MODULES.iter().filter(|module| !has(module)).map(|(name, _)| *name).collect();
        let (unified, legacy) = (read("/sys/fs/cgroup/cgroup.controllers"), read("/proc/self/cgroup"));
        let legacy =
            legacy.lines().filter_map(|line| line.split(':').nth(1)).flat_map(|names| names.split(','));
        let controllers = unified.split_whitespace().chain(legacy).map(String::from).collect();
        Self { release, ipv6: has_ipv6(), lacks, controllers }
    }
}

pub fn features(Snapshot { kernel, .. }: &Snapshot, expected: &Expectation) -> Vec<(String, String)> {
    let old = when(
        version(&kernel.release) < vec![5, 13],
        format!("the kernel is {}, and kube-proxy's nftables mode needs 5.13", kernel.release),
        "boot a newer kernel",
    );
    let no_ipv6 = when(
        !kernel.ipv6 && expected.pods.iter().any(|range| range.addr().is_ipv6()),
        "pods are to have IPv6 addresses, and this host has IPv6 turned off",
        "set net.ipv6.conf.all.disable_ipv6 = 0, and take ipv6.disable=1 off the kernel's command line",
    );
    let is_needed = |module: &&&str| match **module {
        "vxlan" => expected.cni == Cni::Vxlan,
        "bridge" | "br_netfilter" => expected.cni != Cni::None,
        _ => true,
    };
    let lacking = kernel.lacks.iter().filter(is_needed).map(|module| {
        let remedy =
            format!("install the modules of kernel {}, or reboot if it was upgraded", kernel.release);
        (format!("the kernel has no {module} module"), remedy)
    });
    old.into_iter().chain(no_ipv6).chain(lacking).collect()
}

pub fn cgroups(Snapshot { kernel, .. }: &Snapshot, _: &Expectation) -> Vec<(String, String)> {
    let missing =
        ["cpu", "cpuset", "memory", "pids"].into_iter().filter(|name| !kernel.controllers.contains(*name));
    let explain = |name| {
        let remedy =
            format!("boot with cgroup_enable={name}; in a container, have its host delegate the controller");
        (format!("the {name} cgroup controller is not available"), remedy)
    };
    missing.map(explain).collect()
}
