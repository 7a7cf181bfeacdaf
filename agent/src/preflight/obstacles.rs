//! The host's own guards and network managers, where they are set up to get in the way.

use super::processes::{Process, is_enabled};
use crate::{disk::entries, facts::read};

/// The configuration of each that is in force.
#[derive(Debug, Default)]
pub struct Obstacles {
    pub firewalld: Option<String>,
    pub ufw: Option<String>,
    pub network_manager: Option<String>,
    pub nm_cloud_setup: bool,
    pub selinux_enforcing: bool,
}

impl Obstacles {
    pub fn find(processes: &[Process]) -> Self {
        let in_force = |name: &str| {
            processes.iter().any(|process| process.name == name) || is_enabled(&format!("{name}.service"))
        };
        let network_manager = || {
            let parts = entries("/etc/NetworkManager/conf.d").into_iter();
            let parts = parts.filter(|path| path.extension().is_some_and(|kind| kind == "conf"));
            let files = ["/etc/NetworkManager/NetworkManager.conf".into()].into_iter().chain(parts);
            files.map(read).collect::<Vec<_>>().join("\n")
        };
        Self {
            firewalld: in_force("firewalld").then(|| read("/etc/firewalld/firewalld.conf")),
            ufw: (setting(&read("/etc/ufw/ufw.conf"), "ENABLED") == Some("yes"))
                .then(|| read("/etc/default/ufw")),
            network_manager: in_force("NetworkManager").then(network_manager),
            nm_cloud_setup: std::path::Path::new(
                "/etc/systemd/system/NetworkManager.service.wants/nm-cloud-setup.service",
            )
            .exists(),
            selinux_enforcing: read("/sys/fs/selinux/enforce").trim() == "1",
        }
    }
}

/// The last value of `key` in lines of `key=value`.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let (_, value) =
        text.lines().filter_map(|line| line.split_once('=')).rfind(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches(['"', '\'']))
}
