use std::{net::TcpListener, time::Duration};

use saltern_model::{Cni, Role};

use super::{
    addresses::Taken,
    firewall::{Blocked, Kind},
    folders::Fault,
    kernel::Kernel,
    processes::Process,
    snapshot::{Port, listening},
    *,
};
use crate::netlink::{Link, Route};

fn expectation(cni: Cni) -> Expectation {
    Expectation {
        roles: Role::ALL.into(),
        pods: vec!["10.233.0.0/16".parse().unwrap(), "fd00:233::/56".parse().unwrap()],
        services: vec!["10.96.0.0/12".parse().unwrap()],
        cni,
        glibc: "2.34".into(),
        ..Expectation::default()
    }
}

fn route(to: &str, link: &str) -> (Route, Link) {
    let route = Route { to: to.parse().unwrap(), link: (!link.is_empty()).into(), ..Route::default() };
    (route, Link { name: link.into(), ..Link::default() })
}

fn port(number: u16) -> Port {
    Port { protocol: "tcp", number, user: "a test" }
}

fn clean() -> Snapshot {
    let controllers = ["cpu", "cpuset", "memory", "pids"].map(String::from).into();
    Snapshot {
        routes: vec![route("0.0.0.0/0", "eth0"), route("192.0.2.0/24", "eth0")],
        systemd: true,
        nft_version: Some("1.1.3".into()),
        glibc: Some("2.41".into()),
        kernel: Kernel { release: "5.14.0-427.el9".into(), ipv6: true, controllers, ..Kernel::default() },
        memory_mib: 1900,
        since_1970: Duration::from_secs(1_790_000_000),
        ..Snapshot::default()
    }
}

fn checks(machine: &Snapshot, cni: Cni) -> Vec<&'static str> {
    findings(machine, &expectation(cni)).iter().map(|finding| finding.check).collect()
}

#[test]
fn every_check_finds_its_own_fault_and_all_are_reported_together() {
    let faults: [fn(&mut Snapshot); CHECKS.len()] = [
        |host| host.routes.push(route("10.233.7.0/24", "eth1")),
        |host| host.listeners.push((port(6443), Some(Process::default()))),
        |host| host.unreachable.push(("192.0.2.2:2380".parse().unwrap(), "timed out".into())),
        |host| {
            host.blocked.push(Blocked { table: "ip filter".into(), kind: Kind::Pods, traffic: Vec::new() })
        },
        |host| host.taken.push(Taken { address: "192.0.2.10".parse().unwrap(), by: None }),
        |host| host.advertised_links.push("eth0".into()),
        |host| host.rivals.push("docker.service is set up".into()),
        |host| host.leftovers.push(("/var/lib/kubelet".into(), vec!["cpu_manager_state".into()])),
        |host| host.cni_configs.push("10-flannel.conflist".into()),
        |host| host.etcd_data.push("/var/lib/etcd".into()),
        |host| host.obstacles.firewalld = Some("DefaultZone=public\n".into()),
        |host| {
            host.obstacles.ufw =
                Some("DEFAULT_INPUT_POLICY=\"ACCEPT\"\nDEFAULT_FORWARD_POLICY=\"DROP\"".into())
        },
        |host| host.obstacles.selinux_enforcing = true,
        |host| host.obstacles.network_manager = Some("[main]\n[device-all]\nmanaged = true\n".into()),
        |host| host.nft_version = Some("0.9.8".into()),
        |host| host.glibc = Some("2.4".into()),
        |host| host.kernel.controllers.retain(|name| name != "memory"),
        |host| host.kernel.release = "5.4.0-200-generic".into(),
        |host| host.faults.push(("/opt/saltern".into(), Fault::Inodes { free: 0 })),
        |host| host.memory_mib = 950,
        |host| host.since_1970 = Duration::from_secs(90),
    ];
    let mut hopeless = clean();
    for (fault, name) in faults.iter().zip(CHECKS) {
        let mut machine = clean();
        fault(&mut machine);
        fault(&mut hopeless);
        assert_eq!(checks(&machine, Cni::Routed), [name]);
    }
    assert_eq!(checks(&hopeless, Cni::Routed), CHECKS);
}

#[test]
fn what_saltern_set_up_is_no_finding() {
    let mut machine = clean();
    let ours = Route::ours("10.96.0.0/12".parse().unwrap(), 1);
    machine.routes.extend([route("10.233.0.0/24", "saltern0"), (ours, Link::default())]);
    machine.listeners =
        vec![(port(6443), Some(Process { ours: true, ..Process::default() })), (port(4789), None)];
    assert_eq!(checks(&machine, Cni::Vxlan), [""; 0]);
}

#[test]
fn harmless_set_ups_are_no_finding() {
    let mut machine = clean();
    machine.routes = vec![route("0.0.0.0/1", "tun0"), route("fd00:233::/48", "")];
    machine.obstacles.firewalld = Some("# DefaultZone=public\nDefaultZone=trusted\n".into());
    machine.obstacles.network_manager = Some("[ifupdown]\nmanaged=true\n[device]\nwifi.backend=iwd\n".into());
    machine.kernel.lacks.push("vxlan");
    assert_eq!(checks(&machine, Cni::Routed), [""; 0]);
}

#[test]
fn another_cni_is_welcome_with_cni_none_but_the_office_network_is_not() {
    let mut machine = clean();
    machine.cni_configs.push("10-calico.conflist".into());
    machine.routes.extend([route("10.233.4.0/26", "eth0"), route("10.233.0.0/16", "cilium_host")]);
    assert_eq!(checks(&machine, Cni::None), [""; 0]);
    machine.routes.push(route("10.0.0.0/8", "eth0"));
    assert_eq!(checks(&machine, Cni::None), ["routes", "routes"]);
}

#[test]
fn a_missing_br_netfilter_is_in_its_own_package_on_rhel_and_its_kin() {
    let remedy = |release: &str, os_release: &str| {
        let mut machine = clean();
        (machine.kernel.release, machine.kernel.os_release) = (release.into(), os_release.into());
        machine.kernel.lacks.push("br_netfilter");
        findings(&machine, &expectation(Cni::Routed)).remove(0).remedy
    };
    assert!(
        remedy("6.12.0-55.el10_0.x86_64", "ID=ol").contains("kernel-modules-extra-6.12.0-55.el10_0.x86_64")
    );
    assert!(
        remedy("6.12.0", "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"").contains("kernel-modules-extra")
    );
    assert!(!remedy("6.12.43+deb13-amd64", "ID=debian").contains("dnf"));
}

#[test]
fn a_real_listener_is_traced_to_its_process() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let table = crate::facts::read("/proc/net/tcp");
    let inodes = listening(&table, listener.local_addr().unwrap().port());
    let this = Process::lineage().next().unwrap();
    assert!(inodes.iter().any(|inode| this.has_socket(inode)));
}

#[test]
fn a_real_snapshot_sees_foreign_etcd_data_and_missing_libraries() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("member")).unwrap();
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let expected = Expectation {
        data_dirs: vec![folder.path().display().to_string()],
        libraries: ["libabsent.so.1".into()].into(),
        peers: vec![peer.local_addr().unwrap()],
        ..Expectation::default()
    };
    let found = || {
        Vec::from_iter(findings(&Snapshot::take(&expected), &expected).iter().map(|finding| finding.check))
    };
    let before = found();
    assert!(before.contains(&"etcd-data") && before.contains(&"libraries") && !before.contains(&"peers"));
    std::fs::write(folder.path().join("saltern-member"), "").unwrap();
    assert!(!found().contains(&"etcd-data"));
}

#[test]
fn kube_proxys_ports_are_needed_exactly_while_it_is_enabled() {
    for (cni, kube_proxy) in [(Cni::None, true), (Cni::Routed, false)] {
        let expected = Expectation { kube_proxy, ..expectation(cni) };
        assert_eq!(super::snapshot::needed_ports(&expected).any(|port| port.number == 10256), kube_proxy);
    }
}

#[test]
fn a_kernel_must_be_fit_for_policies_only_where_they_are_enforced() {
    let mut machine = Snapshot::default();
    machine.kernel.lacks_policy = true;
    for policy in [true, false] {
        let problems = super::judge::features(&machine, &Expectation { policy, ..Expectation::default() });
        assert_eq!(problems.iter().any(|(cause, _)| cause.contains("NetworkPolicy")), policy);
    }
}
