//! What a node says about itself must gain it nothing.

use saltern_model::Digest;
use saltern_states::{Compiler, Node, Sources, grains, trusted_part};
use serde_json::json;

use super::*;
use crate::{
    mine,
    node::{Inputs, Pillar, placeholder},
};

/// The pillar of a first node that joined with these links, and now reports `facts`.
fn pillar(config: &Config, links: &str, facts: &Facts, granted: &[Role]) -> Pillar {
    let mut inventory = Inventory::default();
    let mut entry = join(config, &mut inventory, "n1", links).unwrap();
    entry.roles = granted.iter().copied().collect();
    let mut manifest = placeholder::manifest(config);
    manifest.versions.insert("runc".into(), format!("as built for {}", facts.arch));
    Pillar::new(Inputs {
        config,
        inventory: &inventory,
        keys: &placeholder::keys(),
        manifest: &manifest,
        name: &"n1".parse().unwrap(),
        entry: &entry,
        facts,
        blocked: &[(Digest::of("removed"), 0)].into(),
    })
}

#[test]
fn no_fact_reaches_the_part_of_the_pillar_that_chooses_pillar() {
    let config = config("proxies: {http: 'http://proxy.example'}");
    let (honest, other) = ("eth0 192.0.2.11/24", "eth1 198.51.100.7/24");
    let mut claimed = Facts {
        arch: "arm64".into(),
        hostname: "db1".into(),
        cgroup_v1: true,
        nameservers: all("192.0.2.53"),
        search_domains: all("prod.example"),
        ..facts(other)
    };
    claimed.interfaces[0].mtu = 9000;
    let [one, two] = [(honest, facts(honest)), (other, claimed)]
        .map(|(links, facts)| pillar(&config, links, &facts, &Role::ALL).to_value());
    assert_ne!(one, two);
    assert_eq!(trusted_part(&one), trusted_part(&two));
    assert_eq!(trusted_part(&one)["roles"], one["roles"]);
}

#[test]
fn the_mine_holds_only_pinned_addresses() {
    let entry =
        Entry { addresses: all("192.0.2.11"), workload_addresses: all("10.1.0.11"), ..Entry::default() };
    let links = "eth0 192.0.2.11/24 192.0.2.99/24 2001:db8::99/64, eth1 10.1.0.11/24, eth2 203.0.113.9/24";
    let facts = Facts { nameservers: all("203.0.113.53"), ..facts(links) };
    let (_, grains) = mine::entry(&"w1".parse().unwrap(), &entry, &facts);
    assert_eq!(grains["fqdn_ip4"], json!(["10.1.0.11", "192.0.2.11"]));
    for claimed in ["192.0.2.99", "2001:db8", "203.0.113"] {
        assert!(!grains.to_string().contains(claimed), "{claimed}");
    }
}

#[test]
fn api_servers_block_removed_machines_unless_the_operator_chose_the_authorizers() {
    let with = |args: &str, role| {
        let config = config(&format!("kubernetes: {{apiServer: {{extraArgs: {{{args}}}}}}}"));
        let pillar = pillar(&config, "eth0 192.0.2.11/24", &Facts::default(), &[role]);
        let keeps_mode = pillar.components["kube-apiserver"].args.contains_key("authorization-mode");
        (pillar.api.own_authorizers, pillar.api.blocked.len(), keeps_mode)
    };
    assert_eq!(with("", Role::ControlPlane), (false, 1, false));
    assert_eq!(with("", Role::Worker), (false, 0, false));
    assert_eq!(with("authorization-mode: 'Node,RBAC'", Role::ControlPlane), (false, 1, false));
    for args in
        ["authorization-mode: 'Node,RBAC,Webhook'", "authorization-mode: null, authorization-config: /a"]
    {
        assert_eq!(with(args, Role::ControlPlane), (true, 0, true), "{args}");
    }
}

/// An API server does not start with an expression of more than 100,000 characters.
#[test]
fn a_long_list_of_removed_machines_is_spread_over_several_expressions() {
    let facts = placeholder::facts();
    let mut builtin = pillar(&Config::default(), "eth0 192.0.2.11/24", &facts, &Role::ALL);
    builtin.api.blocked = (0..2500).map(|number| Digest::of(number.to_string())).collect();
    let (id, grains) = ("n1".to_owned(), grains("n1", &facts));
    let node = Node { id, grains, builtin: Some(builtin.to_value()), ..Node::default() };
    let compiler = Compiler::new(Sources { builtin: true, ..Sources::default() });
    let plan = compiler.highstate(&node, &compiler.pillar(&node).unwrap()).unwrap();
    let state = plan.states.iter().find(|state| state.name.ends_with("/authorization.yaml")).unwrap();
    let file = serde_json::to_string(state).unwrap();
    let expressions: Vec<_> = file.split("expression").skip(1).collect();
    assert_eq!(expressions.len(), 3);
    assert!(expressions.iter().all(|expression| expression.len() < 100_000));
    assert!(
        builtin.api.blocked.iter().all(|fingerprint| file.contains(&format!("X509SHA256={fingerprint}")))
    );
}
