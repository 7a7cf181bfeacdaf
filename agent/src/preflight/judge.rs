//! The checks of the network, of what is installed already, and of the machine's means.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use ipnet::IpNet;
use saltern_model::{Cni, Expectation, Role, ports};

use super::{
    firewall::{Blocked, Kind},
    folders::{Fault, Operation},
    kernel::module_remedy,
    obstacles::setting,
    snapshot::{Port, Snapshot},
};
use crate::netlink::{Link, Route};

type Problems = Vec<(String, String)>;

pub fn routes(machine: &Snapshot, expected: &Expectation) -> Problems {
    if let Some(error) = &machine.routes_error {
        return when(
            true,
            format!("cannot read the routing table: {error}"),
            "run this where netlink is allowed",
        );
    }
    let clashes = |range: &IpNet, (route, link): &(Route, Link)| {
        // VPNs and IPv6 routers spell a default route as a few vast ones.
        let is_default = route.to.prefix_len() <= 3;
        // Sites null-route their whole block, so that its unused parts do not loop.
        let covers = route.to.contains(range) && route.link != 0;
        let of_other_cni =
            expected.cni == Cni::None && (link.serves_pods() || !machine.cni_configs.is_empty());
        let inside = range.contains(&route.to) && !of_other_cni;
        (covers || inside)
            && !(is_default || route.is_ours() || link.is_ours() || of_other_cni && route.to == *range)
    };
    let ranges = [("pods", &expected.pods), ("services", &expected.services)];
    let ranges = ranges.into_iter().flat_map(|(key, ranges)| ranges.iter().map(move |range| (key, range)));
    ranges
        .filter_map(|(key, range)| {
            let (route, link) = machine.routes.iter().find(|pair| clashes(range, pair))?;
            let on = if link.name.is_empty() { String::new() } else { format!(" on {}", link.name) };
            Some((
                format!("networks.{key} {range} overlaps this host's route {route}{on}"),
                format!("set networks.{key} in cluster.yaml to a range that the site does not use, or remove the route"),
            ))
        })
        .collect()
}

pub fn ports(machine: &Snapshot, _: &Expectation) -> Problems {
    let held = machine.listeners.iter().filter_map(|(Port { protocol, number, user }, holder)| {
        let holder = match holder {
            Some(process) if process.ours => return None,
            Some(process) => process.to_string(),
            // The kernel's own socket, which VXLAN devices share.
            None if *number == ports::VXLAN => return None,
            None => "an unknown process".into(),
        };
        let protocol = protocol.to_uppercase();
        let problem = format!("{protocol} port {number}, which {user} needs, is held by {holder}");
        Some((problem, "stop that program, or move it to another port".into()))
    });
    held.collect()
}

pub fn peers(machine: &Snapshot, _: &Expectation) -> Problems {
    let explain = |(peer, error): &(SocketAddr, String)| {
        let remedy = format!(
            "check that the node is up, and that no firewall on the way drops TCP port {}",
            peer.port()
        );
        (format!("cannot reach {peer}: {error}"), remedy)
    };
    let blocked = machine.blocked.iter().filter(|blocked| blocked.kind == Kind::Nodes);
    let blocked =
        blocked.map(|blocked| (stops(blocked), "accept those ports there, and their replies".into()));
    machine.unreachable.iter().map(explain).chain(blocked).collect()
}

pub fn with_master(closed: &[(u16, String)], rejecting: &[SocketAddr]) -> Problems {
    let closed = closed.iter().map(|(port, error)| {
        let port = format!("{} port {port}", if *port == ports::VXLAN { "UDP" } else { "TCP" });
        (
            format!("the master cannot reach {port} of this host: {error}"),
            format!("open {port} in the firewalls of this host, of the master's, and on the way"),
        )
    });
    let rejecting = rejecting.iter().map(|peer| {
        (
            format!("{peer} answers the master, and refuses this host"),
            format!(
                "open TCP port {} in the firewalls of that node, of this host, and on the way",
                peer.port()
            ),
        )
    });
    closed.chain(rejecting).collect()
}

fn stops(Blocked { table, traffic, .. }: &Blocked) -> String {
    format!("{table} of this host's firewall stops {}", traffic.join(", "))
}

pub fn firewall(machine: &Snapshot, expected: &Expectation) -> Problems {
    let pods = Vec::from_iter(expected.pods.iter().map(IpNet::to_string)).join(" and ");
    let explain = |blocked: &Blocked| {
        let remedy = match blocked.kind {
            Kind::Nodes => return None,
            Kind::Loopback => "accept all traffic on the link lo there".into(),
            Kind::NodePorts => {
                format!("let TCP and UDP 30000-32767 in, and accept traffic to {pods} in its forward chain")
            }
            Kind::Pods => format!(
                "accept traffic from and to {pods} in its forward, input and output chains. If Docker left \
                 the rules and is gone, reboot"
            ),
        };
        Some((stops(blocked), remedy))
    };
    machine.blocked.iter().filter_map(explain).collect()
}

pub fn addresses(machine: &Snapshot, expected: &Expectation) -> Problems {
    let explain = |taken: &super::addresses::Taken| {
        let holder =
            taken.by.map_or("this host".into(), |mac| format!("another machine, with the MAC {mac}"));
        let (what, remedy) = match expected.vips.contains(&taken.address) {
            true => ("api.vip", "set api.vip in cluster.yaml to an address that no machine has"),
            false if expected.load_balancers.iter().any(|range| range.contains(taken.address)) => {
                ("networks.loadBalancers:", "take that address out of the pool in cluster.yaml")
            }
            false => ("this host's address", "give one of the two machines another address"),
        };
        (format!("{what} {} is in use by {holder}", taken.address), remedy.into())
    };
    machine.taken.iter().map(explain).collect()
}

pub fn leftovers(machine: &Snapshot, _: &Expectation) -> Problems {
    let data = machine.leftovers.iter().map(|(folder, names)| {
        (
            format!(
                "{} holds what an earlier kubelet or runtime left: {}",
                folder.display(),
                names.join(", ")
            ),
            "unmount whatever is mounted below it, and move those out of it".into(),
        )
    });
    let rules = machine.service_rules.iter().map(|table| {
        (
            format!("{table} has an earlier kube-proxy's rules, which would take Services' traffic"),
            "reboot, and see that nothing loads them again".into(),
        )
    });
    data.chain(rules).collect()
}

pub fn accept_ra(machine: &Snapshot, expected: &Expectation) -> Problems {
    let forwards = expected.pods.iter().any(|range| range.addr().is_ipv6());
    let explain = |link| {
        (
            format!(
                "{link} would lose its IPv6 default route: a kernel that forwards ignores router advertisements"
            ),
            format!("set net/ipv6/conf/{link}/accept_ra = 2 in /etc/sysctl.d, and run sysctl --system"),
        )
    };
    machine.advertised_links.iter().filter(|_| forwards).map(explain).collect()
}

pub fn runtime(machine: &Snapshot, _: &Expectation) -> Problems {
    let rivals = machine.rivals.iter().map(|rival| {
        (
            format!("{rival}, and is not saltern's"),
            "stop and uninstall it: saltern brings its own runtime and kubelet".into(),
        )
    });
    let drop_ins = machine.drop_ins.iter().map(|path| {
        (
            format!("{} would replace the command of one of saltern's units", path.display()),
            "uninstall its package, such as kubeadm, or remove the file".into(),
        )
    });
    rivals.chain(drop_ins).chain(machine.names_in_use.iter().cloned()).collect()
}

pub fn cni_config(machine: &Snapshot, expected: &Expectation) -> Problems {
    let remedy = "move the file away, or set networks.cni: none to keep that CNI";
    let configs = machine.cni_configs.iter().filter(|_| expected.cni != Cni::None);
    configs
        .map(|path| (format!("{} configures another pod network", path.display()), remedy.into()))
        .collect()
}

pub fn etcd_data(machine: &Snapshot, _: &Expectation) -> Problems {
    let remedy = "move the folder aside, or choose another data directory in cluster.yaml";
    let explain = |folder| (format!("{folder} holds etcd data that saltern did not make"), remedy.into());
    machine.etcd_data.iter().map(explain).collect()
}

pub fn tools(machine: &Snapshot, _: &Expectation) -> Problems {
    let mut problems = when(!machine.systemd, "systemd is not running", "use a host that boots with systemd");
    problems.extend(machine.missing_tools.iter().map(|&tool| {
        let package = match tool {
            "nft" => "nftables",
            "useradd" => "shadow-utils (passwd on Debian)",
            _ => "util-linux (mount on Debian)",
        };
        (format!("{tool} is not installed"), format!("install the package {package}"))
    }));
    if let Some(found) = machine.nft_version.as_ref().filter(|found| version(found) < vec![1, 0, 1]) {
        problems
            .push((format!("nft is version {found}, and kube-proxy needs 1.0.1"), "upgrade nftables".into()));
    }
    problems
}

pub fn libraries(machine: &Snapshot, expected: &Expectation) -> Problems {
    let found = machine.glibc.as_deref();
    let mut problems = when(
        version(found.unwrap_or_default()) < version(&expected.glibc),
        format!("the bundle needs glibc {}, and this host has {}", expected.glibc, found.unwrap_or("none")),
        "upgrade the host, or build the bundle from the upstream releases",
    );
    problems.extend(machine.missing_libraries.iter().map(|library| {
        (
            format!("the bundle needs {library}, which this host lacks"),
            "install the package that provides it".into(),
        )
    }));
    problems
}

pub fn disk(machine: &Snapshot, _: &Expectation) -> Problems {
    const MORE_ROOM: &str = "free some space, or grow it";
    let explain = |(path, fault): &(String, Fault)| {
        let (operation, error) = match fault {
            Fault::Failed { operation, error } => (operation, error),
            Fault::Space { free_mib, needed_mib } => {
                let problem = format!(
                    "the file system for {path} has {free_mib} MiB free, and a node needs {needed_mib}"
                );
                return (problem, MORE_ROOM.into());
            }
            Fault::Inodes { free } => {
                return (format!("the file system for {path} has only {free} free inodes"), MORE_ROOM.into());
            }
        };
        let (doing, remedy) = match operation {
            Operation::Write => {
                ("write in", "make it a folder that root can write in: mount it writable, or free some space")
            }
            Operation::Edit => ("change", "mount it writable, or run chattr -i on it"),
            Operation::Attributes => {
                ("set owners, modes, links and locks in", "put it on a file system such as ext4 or XFS")
            }
            Operation::Execute => ("run programs from", "mount it without noexec"),
            Operation::Reach => (
                "let a service's user reach",
                "run chmod o+x on it and each folder above it, and keep it out of /home, /root, /tmp and /var/tmp",
            ),
            Operation::MountOverlay => (
                "mount overlayfs, as containerd does, in",
                "put it on ext4 or XFS, or choose another folder with dataDirs.containerd",
            ),
            Operation::MountVolume => (
                "make sockets and mounts, as the kubelet does, in",
                "put it on ext4 or XFS, or choose another folder with dataDirs.kubelet",
            ),
        };
        (format!("cannot {doing} {path}: {error}"), remedy.into())
    };
    machine.faults.iter().map(explain).collect()
}

pub fn memory(machine: &Snapshot, expected: &Expectation) -> Problems {
    // What machines sold as 2 GB and as 512 MB have left once the kernel has had its share.
    let (needed, kind) = if expected.roles.contains(&Role::ControlPlane) {
        (1700, "a control-plane node")
    } else {
        (400, "a node")
    };
    let problem = format!("this host has {} MiB of memory, and {kind} needs {needed}", machine.memory_mib);
    when(machine.memory_mib < needed, problem, "give it more memory")
}

pub fn clock(machine: &Snapshot, _: &Expectation) -> Problems {
    const YEAR: u64 = 31_556_952;
    // From 2025, before saltern was written, to 2070.
    let plausible = Duration::from_secs(55 * YEAR)..Duration::from_secs(100 * YEAR);
    let shown = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + machine.since_1970);
    when(
        !plausible.contains(&machine.since_1970),
        format!("the clock says {shown}, so certificates would be valid at the wrong time"),
        "set the clock, and keep it right with NTP",
    )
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
        (
            format!("the kernel has no {module} module"),
            module_remedy(module, &kernel.release, &kernel.os_release),
        )
    });
    let forbidden = kernel.forbidden.iter().filter(is_needed).map(|module| {
        (
            format!("modprobe is set not to load the {module} module"),
            format!("remove the line `install {module}` from /etc/modprobe.d"),
        )
    });
    let no_policy = (expected.policy && kernel.lacks_policy).then(|| {
        (
            "the kernel cannot enforce NetworkPolicy: it lacks CONFIG_NF_TABLES_BRIDGE or CONFIG_NFT_FIB_INET".into(),
            "use a kernel that has them, or set networks.policy to false in cluster.yaml".into(),
        )
    });
    old.into_iter().chain(no_ipv6).chain(lacking).chain(forbidden).chain(no_policy).collect()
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

/// The problems of a check that has at most one thing to say.
fn when(found: bool, problem: impl Into<String>, remedy: impl Into<String>) -> Vec<(String, String)> {
    Vec::from_iter(found.then(|| (problem.into(), remedy.into())))
}

/// The leading numbers of a version such as `5.14.0-427.el9`, for comparing.
fn version(text: &str) -> Vec<u32> {
    text.split(|character: char| !character.is_ascii_digit())
        .map_while(|part| part.parse().ok())
        .take(3)
        .collect()
}
