//! The compiler against a plain reading of the API, which works on the objects' JSON.

use std::net::IpAddr;

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{
    compile::{Filters, Peers, Ports},
    objects::{Direction, Protocol},
    *,
};

const PROTOCOLS: [(&str, Protocol); 3] =
    [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)];

fn namespace_labels(name: &str) -> Value {
    match name {
        "x" => json!({"team": "red"}),
        "y" => json!({"team": "red", "tier": "front"}),
        _ => json!({}),
    }
}

/// Nine dual-stack pods. Those with an even number are on the first of two nodes.
fn pods() -> Vec<Value> {
    let pod = |number: usize| {
        let labels =
            [json!({"app": "a", "tier": "front"}), json!({"app": "b"}), json!({})][number % 3].clone();
        let ports = json!([{"name": "web", "containerPort": 80 + number % 2}, {"name": "dns", "containerPort": 81, "protocol": "UDP"}]);
        json!({
            "metadata": {"uid": number.to_string(), "namespace": (["x", "y", "z"][number / 3]), "labels": labels},
            "spec": {"containers": [{"ports": if number == 4 { json!([]) } else { ports }}]},
            "status": {"podIPs": [{"ip": format!("10.0.{}.{number}", number % 2)}, {"ip": format!("fd00::{number}")}]},
        })
    };
    (0..9).map(pod).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |term: &Value| {
        let value = labels.get(term["key"].as_str().unwrap());
        match term["operator"].as_str().unwrap() {
            "In" => value.is_some_and(|it| items(&term["values"]).contains(it)),
            "NotIn" => !value.is_some_and(|it| items(&term["values"]).contains(it)),
            operator => value.is_some() == (operator == "Exists"),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}

#[derive(Debug, Clone, Copy)]
struct End<'a> {
    address: IpAddr,
    /// Null outside the cluster.
    pod: &'a Value,
}

fn is_allowed(policies: &[Value], from: End, to: End, protocol: &str, port: u64) -> bool {
    let is_port = |rule: &Value| {
        let is_named = |it: &Value| {
            it["name"] == rule["port"]
                && it["containerPort"] == port
                && it["protocol"].as_str().unwrap_or("TCP") == protocol
        };
        rule["protocol"].as_str().unwrap_or("TCP") == protocol
            && match rule["port"].as_u64() {
                Some(first) => (first..=rule["endPort"].as_u64().unwrap_or(first)).contains(&port),
                None => {
                    rule["port"].is_null()
                        || items(&to.pod["spec"]["containers"][0]["ports"]).iter().any(is_named)
                }
            }
    };
    let passes = |kind: &str, key: &str, own: End, other: End| {
        let (home, theirs) = (&own.pod["metadata"]["namespace"], &other.pod["metadata"]);
        let is_peer = |peer: &Value| {
            let within =
                |range: &Value| range.as_str().unwrap().parse::<IpNet>().unwrap().contains(&other.address);
            if let Some(block) = peer.get("ipBlock") {
                return within(&block["cidr"]) && !items(&block["except"]).iter().any(within);
            }
            let Some(namespace) = theirs["namespace"].as_str() else { return false };
            peer.get("namespaceSelector")
                .map_or(home == namespace, |it| selects(it, &namespace_labels(namespace)))
                && selects(&peer["podSelector"], &theirs["labels"])
        };
        let any = |list: &Value, test: &dyn Fn(&Value) -> bool| {
            items(list).is_empty() || items(list).iter().any(test)
        };
        let specs = policies.iter().filter(|it| it["metadata"]["namespace"] == *home).map(|it| &it["spec"]);
        let specs = specs.filter(|it| items(&it["policyTypes"]).contains(&kind.into()));
        let specs: Vec<_> =
            specs.filter(|it| selects(&it["podSelector"], &own.pod["metadata"]["labels"])).collect();
        let mut rules = specs.iter().flat_map(|spec| items(&spec[kind.to_lowercase()]));
        specs.is_empty() || rules.any(|rule| any(&rule[key], &is_peer) && any(&rule["ports"], &is_port))
    };
    passes("Egress", "to", from, to) && passes("Ingress", "from", to, from)
}

fn lets_through(filters: &Filters, from: IpAddr, to: IpAddr, protocol: Protocol, port: u16) -> bool {
    [(Direction::Egress, from, to), (Direction::Ingress, to, from)].into_iter().all(
        |(direction, own, peer)| {
            let pod = filters.pods.iter().find(|pod| pod.addresses.contains(&own));
            let chains = pod.map(|pod| pod.chains(direction)).unwrap_or_default();
            chains.is_empty()
                || chains.iter().flat_map(|index| &filters.chains[*index].1).any(|allowance| {
                    (match &allowance.peers {
                        Peers::Any => true,
                        Peers::Set(index) => filters.peer_sets[*index].contains(&peer),
                        Peers::Block { range, except } => {
                            range.contains(&peer) && !except.iter().any(|it| it.contains(&peer))
                        }
                    }) && match &allowance.ports {
                        Ports::Any => true,
                        Ports::Protocol(only) => *only == protocol,
                        Ports::Range(only, range) => *only == protocol && range.contains(&port),
                        Ports::Set(index) => filters.port_sets[*index].contains(&(to, protocol, port)),
                    }
                })
        },
    )
}

fn read<T: serde::de::DeserializeOwned>(all: &[Value]) -> Vec<T> {
    serde_json::from_value(all.into()).unwrap()
}

/// As each of the two nodes would, which sees other nodes' pods only if a policy names any.
fn compiled(pods: &[Value], policies: &[Value]) -> [Filters; 2] {
    let (pods, policies) = (read::<Pod>(pods), read::<Policy>(policies));
    let namespaces =
        ["x", "y", "z"].map(|name| json!({"metadata": {"name": name, "labels": namespace_labels(name)}}));
    let (namespaces, sees_all) = (read::<Namespace>(&namespaces), policies.iter().any(Policy::names_pods));
    [0, 1].map(|node| {
        let locals = pods.iter().skip(node).step_by(2);
        compile(&Cluster {
            locals: locals.map(|pod| Local { link: "veth0", addresses: &pod.addresses, pod }).collect(),
            pods: pods.iter().filter(|_| sees_all).collect(),
            namespaces: namespaces.iter().filter(|_| sees_all).collect(),
            policies: policies.iter().collect(),
        })
    })
}

fn selectors() -> impl Strategy<Value = Value> + Clone {
    let (keys, values) = (select(&["app", "tier", "team"][..]), select(&["a", "b", "front", "red"][..]));
    let term =
        (keys.clone(), select(&["In", "NotIn", "Exists", "DoesNotExist"][..]), vec(values.clone(), 1..3));
    let term = term.prop_map(|(key, operator, values)| match operator.ends_with("In") {
        true => json!({"key": key, "operator": operator, "values": values}),
        false => json!({"key": key, "operator": operator}),
    });
    prop_oneof![
        Just(json!({})),
        (keys, values).prop_map(|(key, value)| json!({"matchLabels": {key: value}})),
        vec(term, 1..3).prop_map(|terms| json!({"matchExpressions": terms})),
    ]
}

fn rules(key: &'static str) -> impl Strategy<Value = Vec<Value>> {
    let blocks = select(vec![
        json!({"cidr": "0.0.0.0/0"}),
        json!({"cidr": "10.0.0.9/16", "except": ["10.0.1.0/24", "10.0.1.3/32", "10.0.0.4/32"]}),
        json!({"cidr": "::/0", "except": ["fd00::/126"]}),
        json!({"cidr": "192.0.2.0/24"}),
    ]);
    let peer = prop_oneof![
        selectors().prop_map(|it| json!({"podSelector": it})),
        selectors().prop_map(|it| json!({"namespaceSelector": it})),
        (selectors(), selectors())
            .prop_map(|(pods, it)| json!({"podSelector": pods, "namespaceSelector": it})),
        blocks.prop_map(|it| json!({"ipBlock": it})),
    ];
    let ports = vec![
        json!({}),
        json!({"port": 80}),
        json!({"port": 81, "endPort": 82}),
        json!({"port": "web"}),
        json!({"port": "dns"}),
    ];
    let port = (select(ports), select(&PROTOCOLS[..])).prop_map(|(mut port, (protocol, _))| {
        port["protocol"] = protocol.into();
        port
    });
    vec(
        (vec(peer, 0..3), vec(port, 0..3))
            .prop_map(move |(peers, ports)| json!({key: peers, "ports": ports})),
        0..3,
    )
}

fn policies() -> impl Strategy<Value = Vec<Value>> {
    let kinds = select(vec![json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    let policy = (select(&["x", "y", "z"][..]), selectors(), kinds, rules("from"), rules("to"));
    let policy = policy.prop_map(|(namespace, pods, kinds, ingress, egress)| {
        let spec = json!({"podSelector": pods, "policyTypes": kinds, "ingress": ingress, "egress": egress});
        json!({"metadata": {"namespace": namespace}, "spec": spec})
    });
    vec(policy, 0..5)
}

proptest! {
    #[test]
    fn two_nodes_let_through_exactly_what_the_policies_allow(policies in policies()) {
        let (pods, outside) = (pods(), Value::Null);
        let nodes = compiled(&pods, &policies);
        for (family, stranger) in ["192.0.2.7", "2001:db8::7"].into_iter().enumerate() {
            let address = |pod: &Value| pod["status"]["podIPs"][family]["ip"].as_str().unwrap_or(stranger).parse().unwrap();
            let ends: Vec<_> = pods.iter().chain([&outside]).map(|pod| End { address: address(pod), pod }).collect();
            let pairs = ends.iter().flat_map(|from| ends.iter().map(move |to| (*from, *to)));
            for (from, to) in pairs.filter(|(from, to)| from.address != to.address) {
                for ((name, protocol), port) in PROTOCOLS.into_iter().flat_map(|it| [(it, 80), (it, 81), (it, 83)]) {
                    let passes = nodes.iter().all(|node| lets_through(node, from.address, to.address, protocol, port));
                    let expected = is_allowed(&policies, from, to, name, port.into());
                    prop_assert_eq!(passes, expected, "{} to {} {} {}", from.address, to.address, name, port);
                }
            }
        }
    }
}

fn ingress(rule: Value) -> Value {
    json!({"metadata": {"namespace": "x"}, "spec": {"policyTypes": ["Ingress"], "ingress": [rule]}})
}

#[test]
fn an_address_belongs_to_the_latest_pod_that_runs_with_it() {
    let policies = [ingress(json!({"from": [{"podSelector": {"matchLabels": {"app": "b"}}}]}))];
    let admits = |change: &dyn Fn(&mut Vec<Value>)| {
        let mut pods = pods();
        change(&mut pods);
        lets_through(
            &compiled(&pods, &policies)[0],
            "10.0.1.1".parse().unwrap(),
            "10.0.0.0".parse().unwrap(),
            Protocol::Tcp,
            80,
        )
    };
    let attached =
        json!([{"type": ATTACHED, "message": "10.0.1.1", "lastTransitionTime": "2027-01-01T00:00:00Z"}]);
    assert!(admits(&|_| {}));
    assert!(admits(&|pods| pods[1]["status"] = json!({"conditions": attached})));
    assert!(!admits(&|pods| pods[3]["status"]["conditions"] = attached.clone()));
    assert!(!admits(&|pods| pods[1]["status"]["phase"] = "Succeeded".into()));
    assert!(!admits(&|pods| pods[1]["spec"]["hostNetwork"] = true.into()));
}

#[test]
fn sctp_is_matched_by_number_and_a_block_only_in_its_own_family() {
    let block = json!({"ipBlock": {"cidr": "10.0.0.1/8", "except": ["10.1.0.0/16"]}});
    let policy =
        ingress(json!({"from": [block], "ports": [{"protocol": "SCTP", "port": 90, "endPort": 99}]}));
    let ranges = ["10.0.0.0/24", "fd00::/64"].map(|range| range.parse().unwrap());
    let script = Ruleset::new(&compiled(&pods(), &[policy])[0], &ranges).script(None);
    let chain = "chain policy_0 {\n\t\tip saddr 10.0.0.0/8 ip saddr != { 10.1.0.0/16 } meta l4proto 132 th dport 90-99 accept\n\t}";
    assert!(script.contains(chain), "{script}");
}

#[test]
fn a_new_pod_waits_until_its_policies_are_known() {
    let (pod, policy) = (&read::<Pod>(&pods())[0], &read::<Policy>(&[ingress(json!({"ports": [{}]}))])[0]);
    let sandbox = |namespace: &str, uid: &str| Sandbox {
        id: "new".into(),
        namespace: namespace.into(),
        name: String::new(),
        uid: uid.into(),
        link: String::new(),
        addresses: Vec::new(),
    };
    let (none, earlier) = (BTreeMap::new(), BTreeMap::from([("old".to_owned(), pod.clone())]));
    let known = |admitted, is_current| Known { admitted, policies: vec![policy], is_current };
    assert_eq!(known(&none, true).admit(&sandbox("x", "0"), Some(pod)).as_ref(), Some(pod));
    assert_eq!(known(&none, true).admit(&sandbox("x", "its successor"), Some(pod)), None);
    assert_eq!(known(&none, false).admit(&sandbox("x", "0"), Some(pod)), None);
    assert_eq!(known(&earlier, false).admit(&sandbox("x", "0"), None).as_ref(), Some(pod));
    assert!(known(&none, true).admit(&sandbox("y", "unseen"), None).is_some());
}
