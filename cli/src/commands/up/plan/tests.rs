use saltern_model::Facts;
use serde_json::json;

use super::*;

const NODES: &str = "nodes: {cp1: {ssh: a, roles: [master, control-plane, etcd]}, cp2: {ssh: b, roles: [master, \
                     control-plane, etcd]}, w1: {ssh: c}}";

/// `hosts` and `members` have a word for each of cp1, cp2 and w1. The answer has the same, or the first problem.
fn decide(config: &str, hosts: &str, members: &str, flag: &str) -> String {
    let config = &saltern_pillar::config::parse("cluster.yaml", config).unwrap().config;
    let names = || config.nodes.iter().filter(|(_, node)| node.ssh.is_some()).map(|(name, _)| name.clone());
    let host = |(name, word): (NodeName, &str)| {
        let machine_id = if word == "clone" { "cp1".into() } else { name.to_string() };
        let enrolled = match word {
            "node" | "master" => Some((name.clone(), Digest::of("ours"))),
            "foreign" => Some((name.clone(), Digest::of("theirs"))),
            "swapped" => Some(("w9".parse().unwrap(), Digest::of("ours"))),
            _ => None,
        };
        let facts = Facts { machine_id, ..Facts::default() };
        let (has_key, has_store) = (word == "begun", ["master", "stored"].contains(&word));
        let host = Host { facts, enrolled, has_key, has_store, ..Host::default() };
        (name, if word == "off" { Err("no route".into()) } else { Ok(host) })
    };
    let member = |(name, word): (NodeName, &str)| {
        let stage = if ["up", "down"].contains(&word) { "joined" } else { word };
        let node = json!({"name": name, "roles": [], "addresses": [], "pod_cidrs": [], "connected": word == "up",
                          "stage": stage, "condition": {"state": "unknown"}});
        (word != "-").then(|| (name, serde_json::from_value(node).unwrap()))
    };
    let about = json!({"fingerprint": Digest::of("ours"), "addresses": [], "is_rolling_out": false, "bootstrapped": true,
                       "api_addresses": []});
    let cluster = (!members.is_empty()).then(|| Cluster {
        about: serde_json::from_value(about).unwrap(),
        nodes: names().zip(members.split(' ')).filter_map(member).collect(),
    });
    let hosts = &names().zip(hosts.split(' ')).map(host).collect();
    let (restores, replaces) = (flag == "restore", flag == "replace");
    let plan = Situation { config, hosts, cluster: cluster.as_ref(), restores, replaces }.decide();
    if let Some((whom, problem)) = plan.problems.first() {
        return format!("{} of them, {whom}: {problem}", plan.problems.len());
    }
    let word = |name| match plan.joins.get(&name) {
        _ if plan.first.as_ref() == Some(&name) => "First".into(),
        Some(joining) => format!("{joining:?}"),
        None => "-".into(),
    };
    Vec::from_iter(names().map(word)).join(" ")
}

#[test]
fn it_builds_finishes_and_extends_and_leaves_what_runs() {
    for (hosts, members, flag, expected) in [
        ("blank blank blank", "", "", "First New New"),
        ("blank stored blank", "", "", "New First New"),
        ("master blank blank", "up - -", "", "- New New"),
        ("master node begun", "up joining joining", "", "- Again Again"),
        ("master off off", "up up down", "", "- - -"),
        ("master master blank", "up up down", "replace", "- - Replacement"),
        ("off blank node", "", "restore", "- First -"),
        ("blank master node", "down up down", "restore", "Replacement - Again"),
    ] {
        assert_eq!(decide(NODES, hosts, members, flag), expected, "{hosts}, {members}");
    }
    assert_eq!(decide("nodes: {cp1: {ssh: a}, w1: {ssh: b}}", "blank blank", "", ""), "First New");
}

#[test]
fn it_makes_no_second_cluster_and_takes_no_machine_from_another() {
    for (hosts, members, flag, expected) in [
        ("off blank off", "", "", "2 of them, cp1: no route"),
        ("blank blank node", "", "", "add --restore"),
        ("node blank blank", "", "", "add --restore"),
        ("blank blank clone", "", "", "w1: it has the machine-id of cp1"),
        ("master foreign blank", "up - -", "", "cp2: it is a node of another cluster"),
        ("master master swapped", "up up up", "", "it is the node w9"),
        ("master master node", "up up -", "", "it was removed"),
        ("master master node", "up up leaving", "", "being removed"),
        ("master master blank", "up up down", "", "add --replace"),
        ("master master blank", "up up up", "replace", "runs on another machine"),
        ("off off node", "", "restore", "needs a blank host"),
    ] {
        let said = decide(NODES, hosts, members, flag);
        assert!(said.contains(expected), "{hosts}, {members}: {said}");
    }
    assert!(decide(&NODES.replace("ssh: a, ", ""), "blank blank", "", "").contains("may run there already"));
}
