use super::*;
use crate::change;

fn change_to(text: &str) -> Result<(), Vec<String>> {
    let (old, mut inventory) = (Config::default(), Inventory::default());
    join(&old, &mut inventory, "cp1", "eth0 192.0.2.11/24").unwrap();
    join(&old, &mut inventory, "w1", "eth0 192.0.2.21/24").unwrap();
    change::check(&old, &config(text), &inventory)
}

#[test]
fn what_a_live_cluster_cannot_take_is_refused_with_the_reason() {
    for (text, words) in [
        ("networks: {pods: 10.244.0.0/16}", "from 10.233.0.0/16 to 10.244.0.0/16"),
        ("networks: {services: 10.96.0.0/16}", "networks.services"),
        ("kubernetes: {clusterDomain: other.local}", "clusterDomain"),
        ("nodes: {w1: {podCIDRs: /24#7}}", "from 10.233.1.0/24 to 10.233.7.0/24"),
        ("nodes: {w1: {podCIDRs: /25}}", "to a /25"),
        ("nodes: {w2: {podCIDRs: /25#2}}", "which w1 holds"),
        ("nodeDefaults: {dataDirs: {etcd: /data/etcd}}", "dataDirs.etcd of cp1"),
        ("networks: {controlPlane: 192.0.2.0/28}", "leaves out 192.0.2.21"),
        ("nodes: {cp1: {roles: [master, etcd]}}", "the control-plane role"),
        ("nodes: {cp1: {roles: [master, control-plane]}, absent: {roles: etcd}}", "the etcd role"),
        ("nodes: {w2: {addresses: 192.0.2.21}}", "w1 holds it"),
        ("api: {vip: 192.0.2.21}", "an address of w1"),
        ("api: {vip: 198.51.100.1}", "outside 192.0.2.0/24"),
    ] {
        let reasons = change_to(text).unwrap_err();
        assert!(reasons.len() == 1 && reasons[0].contains(words), "{text}: {reasons:?}");
    }
}

#[test]
fn ordinary_changes_pass() {
    for text in [
        "nodes: {w1: {podCIDRs: /24#1, labels: {rack: a1}, dataDirs: {etcd: /data/etcd}}}",
        "nodes: {w2: {dataDirs: {kubelet: /data/kubelet}}}",
        "networks: {nodeMask: {ipv4: 25}, controlPlane: 192.0.2.0/28}\nnodes: {w1: {addresses: 192.0.2.12}}",
        "nodes: {cp1: {roles: [master, etcd]}, w1: {roles: control-plane}}",
    ] {
        assert_eq!(change_to(text), Ok(()), "{text}");
    }
}
