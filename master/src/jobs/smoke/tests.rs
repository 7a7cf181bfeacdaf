//! Clusters with one fault each, tried in rounds as the real test is.

use std::{collections::BTreeMap, net::IpAddr};

use saltern_model::Component;
use saltern_wire::dial::Miss;

use super::{
    hops::{Evidence, Tested},
    *,
};
use crate::clients::kube::test_pods::Exposed;

fn config(text: &str) -> Config {
    saltern_pillar::config::parse("cluster.yaml", &format!("apiVersion: saltern/v1\nkind: Cluster\n{text}"))
        .unwrap()
        .config
}

fn addresses(v4: &str, v6: &str, last: usize) -> Vec<IpAddr> {
    vec![format!("{v4}.{last}").parse().unwrap(), format!("{v6}::{last}").parse().unwrap()]
}

/// Dual-stack nodes named n0 and so on, whose pods have started.
fn cluster(scope: Scope, size: usize) -> Findings {
    let node = |n| Tested {
        name: format!("n{n}").parse().unwrap(),
        node_port_addresses: addresses("192.0.2", "2001:db8", n + 1),
        pod: Ok(Progress::Running { uid: String::new(), addresses: addresses("10.233.0", "fd00", n + 1) }),
        serves_node_ports: true,
        is_outdated: false,
    };
    let exposed =
        Exposed { name: "test".into(), addresses: addresses("10.96.0", "fd96", 7), node_port: 31000 };
    let service = (scope != Scope::Join).then_some(Ok(exposed));
    Findings {
        scope,
        nodes: (0..size).map(node).collect(),
        service,
        hops: BTreeMap::new(),
        evidence: Evidence::default(),
    }
}

fn tried_with(mut found: Findings, miss: Miss, fails: impl Fn(Hop) -> bool) -> Findings {
    for _ in 0..3 {
        let pending = found.pending(&config(""));
        found.hops.extend(pending.into_iter().map(|hop| (hop, fails(hop).then(|| miss.clone()))));
    }
    found
}

fn tried(found: Findings, fails: impl Fn(Hop) -> bool) -> Findings {
    tried_with(found, Miss::Silence, fails)
}

fn with_down(mut found: Findings, node: usize, component: Component) -> Findings {
    let probes = [(component, Some("connection refused".into()))].into();
    found.evidence.probes.insert(found.nodes[node].name.clone(), Some(probes));
    found
}

/// Exactly one check fails, for one cause.
#[track_caller]
fn names(config_text: &str, found: &Findings, what: &str, words: &[&str]) {
    let config = config(config_text);
    let failed: Vec<_> = checks(&config, found).into_iter().filter(|it| !it.problems.is_empty()).collect();
    let [check] = &failed[..] else { panic!("{failed:#?}") };
    assert!(check.what.contains(what) && check.problems.len() == 1, "{check:#?}");
    assert!(words.iter().all(|word| check.problems[0].contains(word)), "{check:#?}");
    assert!(!found.is_complete(&config));
}

fn fails_the_join(found: &Findings) -> bool {
    let diagnosis = Diagnosis { config: &config(""), found };
    diagnosis.problems().iter().any(|problem| diagnosis.fails_the_join(problem))
}

/// What misses where a node forwards nothing. The Service's pod and CoreDNS are on n0.
fn without_forwarding(node: usize) -> impl Fn(Hop) -> bool {
    move |hop| match hop {
        Hop::Logs(_) | Hop::Exec(_) => false,
        Hop::Pod { from, to, .. } => from == node || to == node,
        Hop::Host { to, .. } => to == node,
        Hop::Service { from, .. } | Hop::Dns(from) | Hop::NodePort { to: from, .. } => {
            from == node || node == 0
        }
    }
}

#[test]
fn a_sound_cluster_passes_every_check_in_both_families() {
    let found = tried(cluster(Scope::Cluster, 3), |_| false);
    assert!(found.is_complete(&config("")));
    let all = checks(&config(""), &found);
    assert!(all.len() == CHECKS.len() && all.iter().all(|it| it.problems.is_empty() && !it.is_skipped));
    assert_eq!(found.hops.keys().filter(|hop| matches!(hop, Hop::Pod { .. })).count(), 3 * 2 * 2);
    assert!(!found.hops.keys().any(|hop| matches!(hop, Hop::NodePort { from, to, .. } if from == to)));
}

#[test]
fn without_a_scheduler_nothing_later_is_said_to_work() {
    let mut found = with_down(cluster(Scope::Cluster, 2), 0, Component::Scheduler);
    found.nodes.iter_mut().for_each(|node| node.pod = Ok(Progress::Unscheduled(None)));
    let found = tried(found, |_| false);
    names("", &found, "scheduled", &["kube-scheduler on n0 is down"]);
    assert!(checks(&config(""), &found)[1..].iter().all(|check| check.is_skipped));
}

#[test]
fn a_scheduler_that_is_down_is_no_cause_while_another_is_up() {
    let mut found = with_down(cluster(Scope::Cluster, 2), 0, Component::Scheduler);
    found.evidence.probes.insert(found.nodes[1].name.clone(), Some([(Component::Scheduler, None)].into()));
    found.nodes[0].pod = Ok(Progress::Unscheduled(None));
    names("", &found, "scheduled", &["No scheduler has looked"]);
}

#[test]
fn a_pod_that_does_not_start_has_its_runtime_or_its_kubelets_words_as_the_cause() {
    let mut found = cluster(Scope::Cluster, 2);
    found.nodes[1].pod = Ok(Progress::Starting(None));
    found.evidence.warnings.insert(1, "no bridge in /opt/cni/bin".into());
    let found = tried(found, |_| false);
    names("", &found, "starts", &["on n1", "no bridge", "highstate"]);
    names("", &with_down(found, 1, Component::Containerd), "starts", &["containerd on n1 is down"]);
}

#[test]
fn a_closed_kubelet_port_is_named_once() {
    let found = tried(cluster(Scope::Cluster, 2), |hop| matches!(hop, Hop::Logs(1) | Hop::Exec(1)));
    names("", &found, "logs", &["TCP 10250 on n1"]);
    names("", &tried(cluster(Scope::Cluster, 2), |hop| hop == Hop::Exec(1)), "exec", &["on n1"]);
}

#[test]
fn the_node_that_does_not_forward_is_named_and_not_what_follows_from_it() {
    for (size, node) in [(2, 0), (2, 1), (4, 0), (4, 2)] {
        let found = tried(cluster(Scope::Cluster, size), without_forwarding(node));
        let problems: Vec<_> = checks(&config(""), &found).into_iter().flat_map(|it| it.problems).collect();
        assert_eq!(problems.len(), 2, "one for each family: {problems:#?}");
        assert!(problems.iter().all(|it| it.contains(&format!("n{node} does not forward"))), "{problems:#?}");
    }
}

#[test]
fn a_fault_between_the_nodes_has_the_cause_that_fits_the_pod_network() {
    let found = tried(cluster(Scope::Cluster, 2), |hop| matches!(hop, Hop::Pod { .. }));
    names("", &found, "each other", &["pods' addresses", "vxlan"]);
    names("networks: {cni: vxlan}", &found, "each other", &["UDP 4789"]);
    names("networks: {cni: none}", &found, "each other", &["your CNI"]);
    let miss = Miss::TooLarge { mtu: 1500, largest: 1400 };
    let found = tried_with(cluster(Scope::Cluster, 2), miss, |hop| matches!(hop, Hop::Pod { .. }));
    names("", &found, "each other", &["1500 bytes", "networks.mtu by 100"]);
}

#[test]
fn a_service_that_fails_is_put_down_to_its_endpoints_or_to_kube_proxy() {
    let fails = |hop| matches!(hop, Hop::Service { from: 1, .. } | Hop::NodePort { to: 1, .. });
    let mut found = with_down(tried(cluster(Scope::Cluster, 2), fails), 1, Component::KubeProxy);
    names("", &found, "reach a Service", &["kube-proxy on n1 is down"]);
    names("kubernetes: {proxy: {enabled: false}}", &found, "reach a Service", &["turned off"]);
    found.evidence.lacks_endpoints = true;
    let found = with_down(found, 0, Component::ControllerManager);
    names("", &found, "reach a Service", &["kube-controller-manager on n0 is down"]);
}

#[test]
fn a_node_port_that_answers_only_its_own_node_is_behind_a_firewall() {
    let found = tried(cluster(Scope::Cluster, 2), |hop| matches!(hop, Hop::NodePort { from: 0, to: 1, .. }));
    names("", &found, "NodePort", &["answers on n1 itself"]);
    let found = tried(cluster(Scope::Cluster, 2), |hop| matches!(hop, Hop::NodePort { to: 1, .. }));
    names("", &found, "NodePort", &["does not serve that address"]);
}

#[test]
fn dns_that_is_silent_is_told_from_dns_that_is_not_there() {
    let mut found = tried(cluster(Scope::Cluster, 2), |hop| matches!(hop, Hop::Dns(_)));
    names("", &found, "by its name", &["UDP 53", "and 1 more"]);
    found.evidence.lacks_dns_pods = true;
    names("", &found, "by its name", &["CoreDNS has no ready pod"]);
}

#[test]
fn a_node_with_an_older_agent_is_left_out_of_the_network_with_a_note() {
    let mut found = cluster(Scope::Cluster, 3);
    found.nodes[2].is_outdated = true;
    let found =
        tried(found, |hop| matches!(hop, Hop::Pod { to: 2, .. }) || hop.source().is_some_and(|it| it.0 == 2));
    assert!(found.is_complete(&config("")));
    assert!(checks(&config(""), &found).iter().flat_map(|it| &it.notes).any(|note| note.contains("n2")));
}

#[test]
fn a_join_fails_for_its_own_node_and_for_no_other() {
    for size in [2, 3] {
        let join = |fails: &dyn Fn(Hop) -> bool| fails_the_join(&tried(cluster(Scope::Join, size), fails));
        assert!(join(&without_forwarding(0)) && !join(&without_forwarding(1)));
        assert!(join(&|hop| hop == Hop::Logs(0)) && !join(&|hop| matches!(hop, Hop::Logs(_))));
        assert!(join(&|hop| hop == Hop::Dns(0)) && !join(&|hop| matches!(hop, Hop::Dns(_))));
        assert!(join(&|hop| matches!(hop, Hop::Service { from: 0, .. })));
        assert!(join(&|hop| matches!(hop, Hop::Pod { from: 0, .. } | Hop::Pod { to: 0, .. })));
    }
    assert!(!fails_the_join(&tried(cluster(Scope::Join, 3), |hop| matches!(hop, Hop::Pod { .. }))));
    for (node, pod, fails) in [
        (0, Ok(Progress::Starting(None)), true),
        (1, Ok(Progress::Starting(None)), false),
        (0, Err("denied".into()), false),
    ] {
        let mut found = cluster(Scope::Join, 2);
        found.nodes[node].pod = pod;
        assert_eq!(fails_the_join(&tried(found, |_| false)), fails);
    }
}

#[test]
fn a_join_does_not_wait_for_a_second_peer() {
    assert!(tried(cluster(Scope::Join, 3), without_forwarding(2)).is_complete(&config("")));
    assert!(tried(cluster(Scope::Join, 1), |_| false).is_complete(&config("")));
}

#[test]
fn what_was_not_tried_and_has_no_fault_before_it_is_a_problem() {
    let problems = |found| {
        Vec::from_iter(checks(&config(""), &tried(found, |_| false)).into_iter().flat_map(|it| it.problems))
    };
    let mut found = cluster(Scope::Cluster, 3);
    found.nodes[0].is_outdated = true;
    assert!(problems(found)[0].contains("not tried on n0"));
    let mut found = cluster(Scope::Cluster, 2);
    for node in &mut found.nodes {
        (node.node_port_addresses, node.serves_node_ports) = (Vec::new(), false);
    }
    assert!(problems(found)[0].contains("nodePortAddresses"));
}
