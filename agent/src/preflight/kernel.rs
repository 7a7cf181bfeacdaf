//! The kernel's version, features and cgroup controllers.

use std::{collections::BTreeSet, fs::File, io::read_to_string, path::Path};

use flate2::read::GzDecoder;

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
