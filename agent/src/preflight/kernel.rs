//! The kernel's version, features and cgroup controllers.

use std::{collections::BTreeSet, fs::File, io::read_to_string, path::Path};

use flate2::read::GzDecoder;

use super::obstacles::setting;
use crate::{
    disk::entries,
    facts::{has_ipv6, read},
    netlink::nft,
};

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

const POLICY_RULES: &str = "table bridge saltern-trial { chain a { type filter hook prerouting priority 0; }; }
    table inet saltern-trial { chain a { type filter hook forward priority 0; fib daddr type broadcast counter; }; }\n";

#[derive(Debug, Default)]
pub struct Kernel {
    pub release: String,
    pub ipv6: bool,
    /// Neither built in nor loadable. A kernel that gives no way to tell lacks nothing.
    pub lacks: Vec<&'static str>,
    /// Not loaded, and modprobe is set to run something else in their place.
    pub forbidden: Vec<&'static str>,
    pub os_release: String,
    pub controllers: BTreeSet<String>,
    /// nftables works, but not with all that NetworkPolicy needs.
    pub lacks_policy: bool,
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
        let settings = entries("/etc/modprobe.d")
            .into_iter()
            .filter(|path| path.extension().is_some_and(|kind| kind == "conf"));
        let settings = settings.map(read).collect::<Vec<_>>().join("\n");
        let is_forbidden = |module: &&str| {
            let mut commands =
                settings.lines().filter_map(|line| line.strip_prefix(&format!("install {module} ")));
            lists.contains(&format!("/{module}.ko"))
                && !Path::new("/sys/module").join(module).exists()
                && commands.any(|command| !command.contains("modprobe"))
        };
        let forbidden = MODULES.iter().map(|(name, _)| *name).filter(is_forbidden).collect();
        let lacks_policy = nft::check(POLICY_RULES).is_err()
            && nft::check(
                "table inet saltern-trial
",
            )
            .is_ok();
        let (ipv6, os_release) = (has_ipv6(), read("/etc/os-release"));
        Self { release, ipv6, lacks, forbidden, os_release, controllers, lacks_policy }
    }
}

/// How to get a module that the kernel `release` lacks, on the system that `os_release` describes.
pub fn module_remedy(module: &str, release: &str, os_release: &str) -> String {
    let names = ["ID", "ID_LIKE"].into_iter().filter_map(|key| setting(os_release, key));
    let is_rhel = release.contains(".el") || names.flat_map(str::split_whitespace).any(|name| name == "rhel");
    // Without the release, dnf installs the modules of the newest kernel and not of the running one.
    match module == "br_netfilter" && is_rhel && !release.contains("uek") {
        true => {
            format!("run dnf install kernel-modules-extra-{release}, or reboot if the kernel was upgraded")
        }
        false => format!("install the modules of kernel {release}, or reboot if it was upgraded"),
    }
}
