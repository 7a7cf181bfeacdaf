use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use saltern_model::{Digest, Facts, Os};
use serde_json::{Map, Value, json};

/// The release of Salt whose language the compiler follows. Formulas compare against it.
const SALT_RELEASE: u32 = 3008;

/// A node's facts under the names that Salt's formulas know.
pub fn grains(id: &str, facts: &Facts) -> Value {
    let (os, family) = distribution(&facts.os);
    let release = &facts.os.version_id;
    let release_info: Vec<Value> = release
        .split('.')
        .map(|part| part.parse::<u64>().map_or_else(|_| part.into(), Value::from))
        .collect();
    let full_name = &facts.os.name;
    let finger_name = if os == "Debian" { os } else { full_name };
    let finger_release = if os == "Ubuntu" { release } else { release.split('.').next().unwrap_or_default() };
    let cpu = match facts.arch.as_str() {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    };
    let fqdn = if facts.fqdn.is_empty() { &facts.hostname } else { &facts.fqdn };
    let (host, domain) = fqdn.split_once('.').unwrap_or((fqdn, ""));

    let mut interfaces = vec![("lo", vec![IpAddr::from(Ipv4Addr::LOCALHOST)])];
    interfaces[0].1.extend(facts.ipv6.then_some(IpAddr::from(Ipv6Addr::LOCALHOST)));
    for interface in &facts.interfaces {
        interfaces.push((&interface.name, interface.addresses.iter().map(|held| held.cidr.addr()).collect()));
    }
    let only =
        |all: &[IpAddr], wanted: fn(&IpAddr) -> bool| all.iter().copied().filter(wanted).collect::<Vec<_>>();
    let by_interface = |wanted: fn(&IpAddr) -> bool| -> Map<_, _> {
        interfaces.iter().map(|(name, all)| ((*name).to_owned(), json!(only(all, wanted)))).collect()
    };
    let mut addresses: Vec<_> = interfaces.iter().flat_map(|(_, all)| all).copied().collect();
    addresses.sort();
    addresses.dedup();
    let outward = only(&addresses, |address| address.is_ipv4() && !address.is_loopback());
    let macs: Map<_, _> = facts.interfaces.iter().map(|held| (held.name.clone(), json!(held.mac))).collect();

    let system = json!({
        "id": id,
        "host": host,
        "domain": domain,
        "fqdn": fqdn,
        "nodename": facts.hostname,
        "localhost": facts.hostname,
        "machine_id": facts.machine_id,
        "kernel": "Linux",
        "kernelrelease": facts.kernel_release,
        "init": "systemd",
        "os": os,
        "os_family": family,
        "osfullname": full_name,
        "oscodename": facts.os.codename,
        "osrelease": release,
        "osmajorrelease": release_info[0],
        "osrelease_info": release_info,
        "osfinger": format!("{finger_name}-{finger_release}"),
        "osarch": if family == "Debian" { &facts.arch } else { cpu },
        "cpuarch": cpu,
        "num_cpus": facts.cpus,
        "mem_total": facts.memory_mib,
        "saltversion": format!("{SALT_RELEASE}.0"),
        "saltversioninfo": [SALT_RELEASE, 0],
    });
    let network = json!({
        "ipv4": only(&addresses, IpAddr::is_ipv4),
        "ipv6": only(&addresses, IpAddr::is_ipv6),
        "fqdn_ip4": if outward.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { outward },
        "fqdn_ip6": only(&addresses, |address| address.is_ipv6() && !address.is_loopback()),
        "ip_interfaces": by_interface(|_| true),
        "ip4_interfaces": by_interface(IpAddr::is_ipv4),
        "ip6_interfaces": by_interface(IpAddr::is_ipv6),
        "hwaddr_interfaces": macs,
        "nameservers": facts.nameservers,
        "dns": {
            "nameservers": facts.nameservers,
            "ip4_nameservers": only(&facts.nameservers, IpAddr::is_ipv4),
            "ip6_nameservers": only(&facts.nameservers, IpAddr::is_ipv6),
            "search": facts.search_domains,
        },
    });
    let platform = json!({
        "virtual": virtualization(&facts.virtualization),
        "systemd": {"version": facts.systemd_version},
        "lsb_distrib_id": full_name,
        "pythonversion": [3, 11, 0, "final", 0],
        "server_id": server_id(id),
        "shell": "/bin/sh",
        "username": "root",
        "groupname": "root",
        "uid": 0,
        "gid": 0,
        "lsb_distrib_release": release,
        "lsb_distrib_codename": facts.os.codename,
    });
    let mut grains = system;
    crate::data::merge(&mut grains, platform);
    crate::data::merge(&mut grains, network);
    if !facts.selinux.is_empty() || family == "RedHat" {
        let mode = if facts.selinux.is_empty() { "Disabled" } else { &facts.selinux };
        grains["selinux"] = json!({"enabled": !facts.selinux.is_empty(), "enforced": mode});
    }
    grains
}

/// The number that Salt makes of a name: the last 31 bits of its SHA-256.
fn server_id(id: &str) -> u32 {
    let [.., a, b, c, d] = Digest::of(id).0;
    u32::from_be_bytes([a, b, c, d]) & u32::MAX >> 1
}

/// Salt's word for one of systemd's.
fn virtualization(kind: &str) -> &str {
    match kind {
        "none" => "physical",
        "vmware" => "VMware",
        "oracle" => "VirtualBox",
        "microsoft" => "VirtualPC",
        "lxc" | "lxc-libvirt" | "systemd-nspawn" | "docker" | "podman" | "container-other" => "container",
        other => other,
    }
}

/// Salt's `os` and `os_family`.
fn distribution(os: &Os) -> (&str, &str) {
    let known = |id: &str| match id {
        "debian" => Some(("Debian", "Debian")),
        "ubuntu" => Some(("Ubuntu", "Debian")),
        "raspbian" => Some(("Raspbian", "Debian")),
        "linuxmint" => Some(("Mint", "Debian")),
        "rhel" => Some(("RedHat", "RedHat")),
        "centos" if os.name.contains("Stream") => Some(("CentOS Stream", "RedHat")),
        "centos" => Some(("CentOS", "RedHat")),
        "fedora" => Some(("Fedora", "RedHat")),
        "rocky" => Some(("Rocky", "RedHat")),
        "almalinux" => Some(("AlmaLinux", "RedHat")),
        "amzn" => Some(("Amazon", "RedHat")),
        "ol" => Some(("OEL", "RedHat")),
        "sles" | "suse" | "opensuse" | "opensuse-leap" | "opensuse-tumbleweed" => Some(("SUSE", "Suse")),
        "arch" => Some(("Arch", "Arch")),
        _ => None,
    };
    known(&os.id).unwrap_or_else(|| {
        let relative = os.id_like.iter().find_map(|id| known(id));
        (&os.name, relative.map_or(os.name.as_str(), |(_, family)| family))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_platform_has_salts_names() {
        let os =
            Os { id: "debian".into(), name: "Debian".into(), codename: "trixie".into(), ..Os::default() };
        let facts =
            Facts { os, virtualization: "none".into(), systemd_version: "257".into(), ..Facts::default() };
        let grains = grains("w1", &facts);
        let found = ["virtual", "systemd", "lsb_distrib_id", "lsb_distrib_codename"].map(|key| &grains[key]);
        assert_eq!(json!(found), json!(["physical", {"version": "257"}, "Debian", "trixie"]));
        assert_eq!(super::grains("node1", &facts)["server_id"], 1_797_241_226);
    }

    #[test]
    fn distributions_have_salts_names() {
        for (id, name, version, wanted) in [
            ("debian", "Debian GNU/Linux", "12", json!(["Debian", "Debian", "Debian-12", 12, "amd64"])),
            ("ubuntu", "Ubuntu", "24.04", json!(["Ubuntu", "Debian", "Ubuntu-24.04", 24, "amd64"])),
            ("rocky", "Rocky Linux", "9.4", json!(["Rocky", "RedHat", "Rocky Linux-9", 9, "x86_64"])),
        ] {
            let os = Os { id: id.into(), name: name.into(), version_id: version.into(), ..Os::default() };
            let grains = grains("w1", &Facts { os, arch: "amd64".into(), ..Facts::default() });
            let found = ["os", "os_family", "osfinger", "osmajorrelease", "osarch"].map(|key| &grains[key]);
            assert_eq!(json!(found), wanted);
        }
    }
}
