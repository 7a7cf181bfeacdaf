//! The host's own guards and network managers, where they are set up to get in the way.

use super::{
    Expectation, Snapshot, entries,
    processes::{Process, is_enabled},
    when,
};
use crate::facts::read;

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
fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let (_, value) =
        text.lines().filter_map(|line| line.split_once('=')).rfind(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches(['"', '\'']))
}

pub fn firewalld(Snapshot { obstacles, .. }: &Snapshot, _: &Expectation) -> Vec<(String, String)> {
    when(
        obstacles.firewalld.as_ref().is_some_and(|config| setting(config, "DefaultZone") != Some("trusted")),
        "firewalld is on, and its default zone rejects the cluster's ports and the pods' traffic",
        "run systemctl disable --now firewalld, or trust the node and pod ranges in it and skip this check",
    )
}

pub fn ufw(Snapshot { obstacles, .. }: &Snapshot, _: &Expectation) -> Vec<(String, String)> {
    let drops = |defaults: &String| {
        ["DEFAULT_INPUT_POLICY", "DEFAULT_FORWARD_POLICY"]
            .iter()
            .any(|key| setting(defaults, key) != Some("ACCEPT"))
    };
    when(
        obstacles.ufw.as_ref().is_some_and(drops),
        "ufw is on, and by default drops the cluster's ports or the pods' traffic",
        "run ufw disable, or allow and route the node and pod ranges in it and skip this check",
    )
}

pub fn selinux(Snapshot { obstacles, .. }: &Snapshot, _: &Expectation) -> Vec<(String, String)> {
    when(
        obstacles.selinux_enforcing,
        "SELinux is enforcing, and saltern brings no policy for its runtime and kubelet",
        "run setenforce 0 and set SELINUX=permissive in /etc/selinux/config",
    )
}

/// By default NetworkManager leaves alone the devices that others made. These two settings do not.
pub fn network_manager(Snapshot { obstacles, .. }: &Snapshot, _: &Expectation) -> Vec<(String, String)> {
    let Some(config) = &obstacles.network_manager else { return Vec::new() };
    let claims_all = |section: &str| {
        section.trim_start_matches('[').starts_with("device")
            && matches!(setting(section, "managed"), Some("1" | "true" | "yes" | "on"))
            && matches!(setting(section, "match-device"), None | Some("*" | "interface-name:*"))
    };
    let spares_ours = setting(config, "unmanaged-devices").is_some_and(|devices| devices.contains("saltern"));
    let greedy = when(
        config.split("\n[").any(claims_all) && !spares_ours,
        "NetworkManager is set to manage every device, which would include the pods'",
        "set unmanaged-devices=interface-name:saltern*;interface-name:veth* under [keyfile] in its configuration",
    );
    let cloud = when(
        obstacles.nm_cloud_setup,
        "nm-cloud-setup adds routing rules that take this host's packets past the routes to pods",
        "run systemctl disable --now nm-cloud-setup.service nm-cloud-setup.timer, and reboot",
    );
    [greedy, cloud].concat()
}
