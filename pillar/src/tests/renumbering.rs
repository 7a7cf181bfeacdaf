use saltern_model::NodeName;

use super::*;
use crate::{
    node::{Inputs, Pillar, placeholder},
    renumber::{self, Progress, Renumbering},
};

const IPV4: &str = "networks: {controlPlane: 192.0.2.0/24}";
const BOTH_PLANES: &str = "controlPlane: [192.0.2.0/24, '2001:db8::/64']";
const LINKS: [(&str, &str); 3] = [
    ("cp1", "eth0 192.0.2.11/24 2001:db8::11/64"),
    ("w2", "eth0 192.0.2.22/24 2001:db8::22/64"),
    ("w1", "eth0 192.0.2.21/24 2001:db8::21/64"),
];

struct Cluster {
    old: Config,
    inventory: Inventory,
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn dual() -> String {
    format!("networks: {{{BOTH_PLANES}, {DUAL_STACK}}}")
}

impl Cluster {
    fn new(text: &str) -> Self {
        let (old, mut inventory) = (config(text), Inventory::default());
        for (name, links) in LINKS {
            join(&old, &mut inventory, name, links).unwrap();
        }
        Self { old, inventory }
    }

    fn plan(&self, text: &str) -> Result<Option<Renumbering>, Vec<String>> {
        renumber::plan(&self.old, &config(text), &self.inventory)
    }

    fn begin(&mut self, text: &str, progress: Progress) -> &mut Renumbering {
        let planned = self.plan(text).unwrap().unwrap();
        self.inventory.renumbering.insert(Renumbering { progress, ..planned })
    }

    /// Each node that moves, with its ranges.
    fn moves(&self, text: &str) -> Vec<String> {
        let nodes = self.plan(text).unwrap().unwrap().nodes;
        nodes.iter().map(|(name, it)| format!("{name} {}", crate::joined(&it.pod_cidrs))).collect()
    }

    fn pillar(&self, text: &str, of: &str) -> Pillar {
        let (config, name) = (&config(text), &name(of));
        Pillar::new(Inputs {
            config,
            inventory: &self.inventory,
            keys: &placeholder::keys(),
            manifest: &placeholder::manifest(config),
            name,
            entry: &self.inventory.nodes[name],
            facts: &Facts::default(),
            blocked: &Default::default(),
        })
    }
}

#[test]
fn a_node_moves_only_if_it_must_and_keeps_its_place_in_the_order() {
    let cluster = Cluster::new(IPV4);
    assert_eq!(cluster.plan(IPV4), Ok(None));
    let all_stay = ["cp1 10.233.0.0/24", "w1 10.233.2.0/24", "w2 10.233.1.0/24"];
    for (text, moves) in [
        (
            "networks: {pods: 10.244.0.0/16}",
            &["cp1 10.244.0.0/24", "w1 10.244.2.0/24", "w2 10.244.1.0/24"][..],
        ),
        ("networks: {pods: 10.232.0.0/15}", &[]),
        (
            "networks: {pods: 10.233.2.0/23, nodeMask: {ipv4: 25}}",
            &["cp1 10.233.3.0/25", "w2 10.233.3.128/25"],
        ),
        ("nodes: {w1: {podCIDRs: /23#1}}", &["w1 10.233.2.0/23"]),
        ("nodes: {w1: {podCIDRs: /25}}", &["w1 10.233.3.0/25"]),
        ("networks: {services: 10.96.0.0/16}", &[]),
        ("networks: {services: 10.112.0.0/16}", &all_stay),
    ] {
        assert_eq!(cluster.moves(text), moves, "{text}");
    }
    assert_eq!(cluster.moves(&dual())[1], "w1 10.233.2.0/24, fd00:233:0:2::/64");
    assert_eq!(Cluster::new(&dual()).moves(IPV4), all_stay);
}

#[test]
fn what_no_renumbering_can_do_is_refused_with_the_reason() {
    let cluster = Cluster::new(IPV4);
    for (text, words) in [
        ("networks: {pods: 'fd00:233::/56', services: 'fd00:96::/108'}", "beginning with an IPv4 range"),
        ("networks: {pods: 10.96.0.0/16, services: 10.112.0.0/16}", "which Services use"),
        ("networks: {pods: 10.244.0.0/16, services: 10.233.0.0/20}", "which pods use"),
        ("networks: {pods: 10.244.0.0/23}", "no free /24 left for w1"),
        ("nodes: {w1: {podCIDRs: /24#1}, w2: {podCIDRs: /24#9}}", "in use by w2"),
        ("networks: {pods: 10.244.0.0/16, cni: none}", "cni: none"),
        ("networks: {pods: 10.244.0.0/16}\nkubernetes: {clusterDomain: other.local}", "clusterDomain"),
    ] {
        let reasons = cluster.plan(text).unwrap_err();
        assert!(reasons.len() == 1 && reasons[0].contains(words), "{text}: {reasons:?}");
    }
}

#[test]
fn the_target_may_change_until_something_has_moved() {
    const NEW: &str = "networks: {pods: 10.244.0.0/16, services: 10.112.0.0/16}";
    let mut cluster = Cluster::new(IPV4);
    cluster.begin(NEW, Progress::Preparing);
    cluster.old = config(NEW);
    assert_eq!(cluster.moves("networks: {pods: 10.245.0.0/16}")[0], "cp1 10.245.0.0/24");
    let back = cluster.begin(IPV4, Progress::Preparing);
    assert!(back.from == back.to && back.nodes.is_empty());
    // A node that the way back has yet to reach.
    assert_eq!(cluster.pillar(NEW, "w1").node.dns_address.to_string(), "10.96.0.10");

    cluster.begin(NEW, Progress::MovingNodes).nodes.remove(&name("cp1"));
    cluster.inventory.nodes.get_mut(&name("cp1")).unwrap().pod_cidrs = all("10.244.0.0/24");
    assert_eq!(cluster.moves(NEW), ["w1 10.244.2.0/24", "w2 10.244.1.0/24"]);
    let refusal = cluster.plan(IPV4).unwrap_err().concat();
    assert!(refusal.contains("Left to do: renumber w1, w2; finish"), "{refusal}");
}

#[test]
fn both_ranges_are_in_every_plan_until_the_last_node_has_moved() {
    const NEW: &str =
        "networks: {pods: 10.244.0.0/16, services: 10.112.0.0/16}\nproxies: {http: 'http://p:1'}";
    let mut cluster = Cluster::new(IPV4);
    let (before, after) = (cluster.pillar(IPV4, "cp1").to_value(), cluster.pillar(NEW, "cp1").to_value());
    cluster.begin(NEW, Progress::Preparing);
    assert_eq!(cluster.pillar(IPV4, "cp1").to_value(), before);
    let prepared = cluster.pillar(NEW, "cp1");
    assert_eq!(prepared.networks.pods, all("10.244.0.0/16 10.233.0.0/16"));
    assert_eq!(prepared.api.service_ranges, all("10.112.0.0/16"));
    assert!(
        prepared.proxy_environment["NO_PROXY"]
            .contains("10.244.0.0/16,10.233.0.0/16,10.112.0.0/16,10.96.0.0/12")
    );
    let certificate = serde_json::to_string(&prepared.certificates["apiserver"]).unwrap();
    assert!(certificate.contains("\"10.112.0.1\"") && certificate.contains("\"10.96.0.1\""), "{certificate}");

    let numbers = |cluster: &Cluster, of| {
        let Pillar { cluster, node, .. } = cluster.pillar(NEW, of);
        format!("{} {} {}", cluster.dns_address, node.dns_address, node.cluster_cidrs[0])
    };
    assert_eq!(numbers(&cluster, "w1"), "10.96.0.10 10.96.0.10 10.233.0.0/16");
    cluster.begin(NEW, Progress::MovingNodes).nodes.get_mut(&name("w1")).unwrap().is_begun = true;
    assert_eq!(numbers(&cluster, "w1"), "10.112.0.10 10.112.0.10 10.244.0.0/16");
    assert_eq!(numbers(&cluster, "w2"), "10.112.0.10 10.96.0.10 10.233.0.0/16");
    cluster.begin(NEW, Progress::Finishing);
    assert_eq!(cluster.pillar(NEW, "cp1").to_value(), after);
}

#[test]
fn the_api_has_a_second_family_only_while_all_pods_do() {
    for (old, new) in [(IPV4, &*dual()), (&*dual(), IPV4)] {
        let mut cluster = Cluster::new(old);
        let renumbering = cluster.begin(new, Progress::MovingNodes);
        assert_eq!(renumbering.moves_services(), new == IPV4);
        let pillar = cluster.pillar(new, "cp1");
        assert_eq!((pillar.api.service_ranges, pillar.networks.families.len()), (all("10.96.0.0/12"), 2));
    }
}

#[test]
fn a_family_that_goes_takes_the_nodes_addresses_along_at_the_end() {
    let new = "networks: {controlPlane: 192.0.2.0/24, workloadPlane: 192.0.2.0/24}";
    let mut cluster = Cluster::new(&dual());
    for (progress, addresses) in
        [(Progress::MovingNodes, "192.0.2.11 2001:db8::11"), (Progress::Finishing, "192.0.2.11")]
    {
        cluster.begin(new, progress);
        let entry = join(&config(new), &mut cluster.inventory, LINKS[0].0, LINKS[0].1).unwrap();
        assert_eq!((entry.addresses, entry.workload_addresses), (all(addresses), all(addresses)));
    }
}
