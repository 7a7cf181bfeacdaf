use super::*;
use crate::{offline, proxy, records};

#[track_caller]
fn waits(result: Result<Entry, Unplaced>, words: &str) {
    assert!(matches!(&result, Err(Unplaced::NotYet(reason)) if reason.contains(words)), "{result:?}");
}

#[track_caller]
fn refused(result: Result<Entry, Unplaced>, words: &str) {
    assert!(matches!(&result, Err(Unplaced::Refused(reason)) if reason.contains(words)), "{result:?}");
}

#[test]
fn the_first_node_chooses_its_interface_by_rule() {
    let two = "eth1 198.51.100.5/24, eth0 192.0.2.5/24";
    for (text, links, wanted) in [
        ("", two, "192.0.2.0/24"),
        ("api: {vip: 198.51.100.10}", two, "198.51.100.0/24"),
        ("nodes: {w1: {addresses: 198.51.100.21}}", two, "198.51.100.0/24"),
        ("nodes: {cp1: {addresses: 198.51.100.5}}", two, "198.51.100.0/24"),
        ("", "docker0 172.17.0.1/16, eth0 11.0.0.5/24", "11.0.0.0/24"),
        ("", "eth0 11.0.0.5/24, eth1 192.168.1.5/24", "192.168.1.0/24"),
        ("", "eth0 fd00:1::5/64, eth1 192.168.1.5/24", "192.168.1.0/24"),
        ("", "eth0 10.96.0.5/24, eth1 192.168.1.5/24", "192.168.1.0/24"),
        ("", "eth0 2001:db8::5/128 192.0.2.3/32 192.0.2.5/24", "192.0.2.0/24 2001:db8::/64"),
    ] {
        let found = place::first_networks(&config(text), &"cp1".parse().unwrap(), &facts(links));
        assert_eq!(found, Ok(all(wanted)), "{text} on {links}");
    }
}

#[test]
fn a_node_that_chooses_its_own_network_cannot_choose_loopback() {
    let (config, mut inventory) = (config("networks: {cni: vxlan}"), Inventory::default());
    join(&config, &mut inventory, "cp1", "eth0 10.0.0.2/32").unwrap();
    waits(join(&config, &mut inventory, "w1", "eth0 127.0.0.1/8"), "has no address in");
}

#[test]
fn hosts_with_only_a_slash_32_form_a_cluster() {
    let (config, mut inventory) = (config("networks: {cni: vxlan}"), Inventory::default());
    join(&config, &mut inventory, "cp1", "eth0 10.0.0.2/32").unwrap();
    assert_eq!(
        join(&config, &mut inventory, "w1", "eth0 10.0.0.3/32").unwrap().addresses,
        all::<std::net::IpAddr>("10.0.0.3")
    );
}

#[test]
fn an_address_is_the_lowest_that_is_nobody_elses_and_then_stays() {
    let text =
        "networks: {controlPlane: 192.0.2.0/24}\napi: {vip: 192.0.2.2}\nnodes: {w9: {addresses: 192.0.2.3}}";
    let (config, mut inventory) = (config(text), Inventory::default());
    let links = "eth0 10.0.0.1/24, eth1 192.0.2.9/24 192.0.2.2/24 192.0.2.3/24 192.0.2.4/32 192.0.2.8/24";
    let entry = join(&config, &mut inventory, "cp1", links).unwrap();
    assert_eq!(crate::joined(&entry.addresses), "192.0.2.8");
    assert_eq!(join(&config, &mut inventory, "cp1", "eth1 192.0.2.5/24"), Ok(entry));
    refused(join(&config, &mut inventory, "w1", "eth0 192.0.2.8/24"), "belongs to cp1");
    refused(join(&config, &mut inventory, "w1", "eth0 192.0.2.3/24"), "belongs to w9");
}

#[test]
fn a_listed_address_replaces_the_pinned_one_and_nothing_else() {
    let mut inventory = Inventory::default();
    join(&config(""), &mut inventory, "cp1", "eth0 192.0.2.11/24").unwrap();
    inventory.nodes.values_mut().for_each(|entry| entry.etcd.id = Some(7));
    let before = inventory.nodes.values().next().unwrap().clone();
    let moved = config("nodes: {cp1: {addresses: 192.0.2.12}}");
    waits(join(&moved, &mut inventory, "cp1", "eth0 192.0.2.11/24"), "none of its interfaces");
    let after = join(&moved, &mut inventory, "cp1", "eth0 192.0.2.11/24 192.0.2.12/24").unwrap();
    assert_eq!(
        after,
        Entry { addresses: all("192.0.2.12"), workload_addresses: all("192.0.2.12"), ..before }
    );
}

#[test]
fn a_late_or_tentative_address_makes_the_node_wait() {
    let config =
        config(&format!("networks: {{controlPlane: [192.0.2.0/24, '2001:db8::/64'], {DUAL_STACK}}}"));
    let inventory = &mut Inventory::default();
    waits(join(&config, inventory, "cp1", "eth0 198.51.100.1/24"), "192.0.2.0/24");
    waits(join(&config, inventory, "cp1", "eth0 192.0.2.11/24"), "vxlan");
    waits(join(&config, inventory, "cp1", "eth0 192.0.2.11/24 2001:db8::11/64?"), "tentative");
    let entry = join(&config, inventory, "cp1", "eth0 192.0.2.11/24 2001:db8::11/64").unwrap();
    assert_eq!(entry.pod_cidrs, all("10.233.0.0/24 fd00:233::/64"));
}

#[test]
fn the_primary_family_comes_first() {
    let config =
        config("networks: {pods: '10.233.0.0/16,fd00:233::/56', services: 'fd00:96::/108,10.96.0.0/12'}");
    let entry =
        join(&config, &mut Inventory::default(), "cp1", "eth0 192.0.2.11/24 2001:db8::11/64").unwrap();
    assert_eq!(crate::joined(&entry.addresses), "2001:db8::11, 192.0.2.11");
    assert_eq!(entry.pod_cidrs, all("fd00:233::/64 10.233.0.0/24"));
}

#[test]
fn families_that_cannot_work_are_refused() {
    refused(
        join(&config(""), &mut Inventory::default(), "cp1", "eth0 2001:db8::11/64"),
        "needs an IPv4 address",
    );
    let routed = config(&format!("networks: {{{DUAL_STACK}}}"));
    refused(join(&routed, &mut Inventory::default(), "cp1", "eth0 192.0.2.11/24"), "cni: vxlan");

    let (vxlan, mut inventory) = (config("networks: {cni: vxlan}"), Inventory::default());
    join(&vxlan, &mut inventory, "cp1", "eth0 192.0.2.11/24 2001:db8::11/64").unwrap();
    join(&vxlan, &mut inventory, "w1", "eth0 192.0.2.21/24").unwrap();
    refused(join(&vxlan, &mut inventory, "w2", "eth0 2001:db8::22/64"), "family in common");
}

#[test]
fn a_host_inside_the_service_range_or_away_from_the_vip_is_refused() {
    refused(join(&config(""), &mut Inventory::default(), "cp1", "eth0 10.100.0.5/24"), "networks.services");
    let vip = config("api: {vip: 198.51.100.10}");
    refused(join(&vip, &mut Inventory::default(), "cp1", "eth0 192.0.2.11/24"), "api.vip");
}

#[test]
fn pod_traffic_takes_its_own_plane() {
    let config = config("networks: {controlPlane: 192.0.2.0/24, workloadPlane: 198.51.100.0/24}");
    let inventory = &mut Inventory::default();
    waits(join(&config, inventory, "cp1", "eth0 192.0.2.11/24"), "workloadPlane");
    let entry = join(&config, inventory, "cp1", "eth0 192.0.2.11/24, eth1 198.51.100.11/24").unwrap();
    assert_eq!(crate::joined(&entry.workload_addresses), "198.51.100.11");
}

#[test]
fn a_range_fixed_for_an_absent_node_is_kept_for_it_even_when_the_rest_run_out() {
    let config = config("networks: {pods: 10.233.0.0/23}\nnodes: {late: {podCIDRs: /24#0}}");
    let inventory = &mut Inventory::default();
    assert_eq!(
        join(&config, inventory, "cp1", "eth0 192.0.2.11/24").unwrap().pod_cidrs,
        all("10.233.1.0/24")
    );
    refused(join(&config, inventory, "w1", "eth0 192.0.2.21/24"), "no free /24");
    assert_eq!(
        join(&config, inventory, "late", "eth0 192.0.2.22/24").unwrap().pod_cidrs,
        all("10.233.0.0/24")
    );
}

#[test]
fn five_thousand_nodes_are_read_and_one_more_is_placed() {
    let nodes: String =
        (0..5000).map(|n| format!("  n{n}: {{addresses: 172.16.{}.{}}}\n", n / 250, n % 250 + 1)).collect();
    let config =
        config(&format!("networks: {{controlPlane: 172.16.0.0/16, pods: 10.128.0.0/9}}\nnodes:\n{nodes}"));
    let entry = join(&config, &mut offline::inventory(&config), "last", "eth0 172.16.200.1/16").unwrap();
    assert_eq!(entry.pod_cidrs, all("10.147.136.0/24"));
}

#[test]
fn records_follow_the_hosts_families_and_a_vip_stands_for_its_own() {
    let nodes = "nodes: {cp1: {roles: control-plane, addresses: [192.0.2.11, '2001:db8::11']}, \
                 cp2: {roles: control-plane}, w1: {addresses: 192.0.2.21}}";
    for (api, wanted) in [("", "192.0.2.11, 2001:db8::11"), ("vip: 192.0.2.10", "192.0.2.10, 2001:db8::11")] {
        let config = config(&format!("api: {{{api}}}\n{nodes}"));
        assert_eq!(crate::joined(&records::api_addresses(&config, &offline::inventory(&config))), wanted);
    }
}

#[test]
fn the_proxy_is_bypassed_for_the_cluster_and_a_join_changes_nothing() {
    let config = config("api: {name: api.example}\nproxies: {noProxy: [.corp.example, localhost]}");
    let mut inventory = Inventory::default();
    for (name, links) in [("cp1", "eth0 192.0.2.11/24"), ("w1", "eth0 192.0.2.21/24")] {
        join(&config, &mut inventory, name, links).unwrap();
        assert_eq!(
            proxy::no_proxy(&config, &inventory).join(","),
            "localhost,127.0.0.1,127.0.0.0/8,::1,192.0.2.0/24,10.233.0.0/16,10.96.0.0/12,.svc,.cluster.local,\
             api.example,.corp.example"
        );
    }
}
