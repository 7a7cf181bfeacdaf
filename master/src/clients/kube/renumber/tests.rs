use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use saltern_pillar::renumber::{Progress, Ranges, Renumbering};
use serde_json::{Value, json};

use super::{
    addresses::{self, Change, Service},
    aliases, node, obstacles, replicas, services,
};
use crate::clients::kube::mock;

const DUAL: &str = "10.96.0.0/12 fd00:96::/108";

fn all<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn of_services(from: &str, to: &str) -> Renumbering {
    let ranges = |text| Ranges { services: all(text), ..Ranges::default() };
    Renumbering { from: ranges(from), to: ranges(to), ..Renumbering::default() }
}

fn service(name: &str, addresses: &str, policy: &str) -> Service {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let addresses: Vec<_> = addresses.split(' ').collect();
    let families: Vec<_> =
        addresses.iter().map(|it| if it.contains(':') { "IPv6" } else { "IPv4" }).collect();
    Service(json!({
        "metadata": {"namespace": namespace, "name": name, "uid": "1"},
        "spec": {
            "type": "ClusterIP", "selector": {"app": name}, "ports": [{"port": 80}],
            "clusterIP": addresses[0], "clusterIPs": addresses, "ipFamilies": families, "ipFamilyPolicy": policy,
        },
    }))
}

fn single(name: &str, address: &str) -> Service {
    service(name, address, "SingleStack")
}

fn changes(services: &[Service], from: &str, to: &str) -> Result<Vec<String>, Vec<String>> {
    let changes = addresses::changes(services, &of_services(from, to))?;
    Ok(changes.iter().map(|(service, change)| format!("{} {change:?}", service.name())).collect())
}

/// As the API server does, by RFC 7386.
fn merge(object: &mut Value, patch: &Value) {
    let Some(patch) = patch.as_object() else { return object.clone_from(patch) };
    for (key, value) in patch {
        merge(&mut object[key], value);
        object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
}

#[test]
fn cluster_dns_of_another_name_gets_the_tenth_address_too() {
    let (from, to) = ("10.96.0.0/12", "10.112.0.0/16");
    let dns = |address| [single("kube-system/coredns", address)];
    assert_eq!(changes(&dns("10.96.0.10"), from, to).unwrap(), ["coredns Move([10.112.0.10])"]);
    let begun = Renumbering { progress: Progress::MovingServices, ..of_services(from, to) };
    assert!(addresses::changes(&dns("10.112.0.10"), &begun).unwrap().is_empty());
}

#[test]
fn an_address_keeps_its_ending_where_that_is_free_and_dns_moves_last() {
    let services = [
        single("kube-system/kube-dns", "10.96.0.10"),
        single("kubernetes", "10.96.0.1"),
        single("a", "10.100.3.7"),
        single("b", "10.101.3.7"),
        single("like-dns", "10.97.0.10"),
        single("like-broadcast", "10.97.255.255"),
        single("of-another-range", "172.16.0.5"),
        single("headless", "None"),
    ];
    let expected = [
        "kubernetes Move([10.112.0.1])",
        "a Move([10.112.3.7])",
        "b Move([10.112.3.8])",
        "like-dns Move([10.112.0.11])",
        "like-broadcast Move([10.112.0.2])",
        "kube-dns Move([10.112.0.10])",
    ];
    assert_eq!(changes(&services, "10.96.0.0/12", "10.112.0.0/16").unwrap(), expected);
    assert_eq!(changes(&services[..3], "10.96.0.0/12", "10.96.0.0/16").unwrap(), ["a Move([10.96.3.7])"]);
    assert_eq!(changes(&services, "10.96.0.0/12", DUAL).unwrap(), [""; 0]);
}

#[test]
fn a_range_that_is_full_or_whose_fixed_addresses_are_taken_is_refused() {
    let many: Vec<_> = (20..33).map(|n| single(&format!("s{n}"), &format!("10.96.0.{n}"))).collect();
    assert_eq!(changes(&many[..12], "10.96.0.0/12", "10.112.0.0/28").unwrap().len(), 12);
    assert!(
        changes(&many, "10.96.0.0/12", "10.112.0.0/28").unwrap_err()[0].contains("s32 finds no free address")
    );
    let refusal = changes(&[single("web", "10.100.0.10")], "10.96.0.0/12", "10.100.0.0/16").unwrap_err();
    assert!(refusal[0].contains("which kube-system/kube-dns needs"), "{refusal:?}");
}

#[test]
fn a_family_goes_only_from_services_that_can_do_without_it() {
    let prefers = [service("web", "10.96.0.5 fd00:96::5", "PreferDualStack")];
    assert_eq!(changes(&prefers, DUAL, "10.96.0.0/12").unwrap(), ["web DropFamily"]);
    assert_eq!(changes(&prefers, DUAL, "10.112.0.0/12").unwrap(), ["web Move([10.112.0.5])"]);
    assert_eq!(
        changes(&prefers, DUAL, "10.96.0.0/12 fd00:97::/108").unwrap(),
        ["web Move([10.96.0.5, fd00:97::5])"]
    );
    let mut by_hand = service("by-hand", "None", "RequireDualStack");
    merge(&mut by_hand.0, &json!({"spec": {"selector": null, "ipFamilies": ["IPv4", "IPv6"]}}));
    let needy =
        [service("a", "10.96.0.5 fd00:96::5", "RequireDualStack"), single("b", "fd00:96::6"), by_hand];
    let reasons = changes(&needy, DUAL, "10.96.0.0/12").unwrap_err();
    assert!(reasons.len() == 2 && reasons.iter().all(|it| it.contains("needs IPv6")), "{reasons:?}");
}

#[test]
fn a_load_balancer_that_was_left_parked_goes_first_and_comes_back_whole() {
    let mut original = single("web", "10.96.0.5");
    let more = json!({
        "metadata": {"annotations": {"service.beta.kubernetes.io/load-balancer-source-ranges": "192.0.2.0/24"}},
        "spec": {"type": "LoadBalancer", "healthCheckNodePort": 31000, "ports": [{"port": 80, "nodePort": 30080}]},
        "status": {"conditions": [{"type": "saltern.io/AddressAssigned"}], "loadBalancer": {"ingress": [{"ip": "192.0.2.201"}]}},
    });
    merge(&mut original.0, &more);
    let mut live = original.clone();
    merge(&mut live.0, &services::parked(&original, &services::save(&original), "alias").unwrap());
    let spec = json!({"type": "ExternalName", "externalName": "alias", "selector": {"app": "web"}, "ports": [{"port": 80}]});
    assert_eq!(live.0["spec"], spec);

    let mut alias = Service(aliases::of(&live, &all("10.96.0.5")));
    assert_eq!(
        (&alias.0["spec"]["ports"], &alias.0["spec"]["selector"]),
        (&spec["ports"], &spec["selector"])
    );
    alias.0["metadata"]["namespace"] = "default".into();
    let found = [single("first", "10.96.0.4"), alias, live.clone()];
    let left = addresses::changes(&found, &of_services("10.96.0.0/12", "10.112.0.0/12")).unwrap();
    assert_eq!((left.len(), left[0].0.name(), &left[0].1), (2, "web", &Change::Move(all("10.112.0.5"))));

    let patch = services::restored(&live.saved().unwrap(), &all("10.112.0.5"));
    merge(&mut live.0, &patch);
    merge(&mut original.0, &json!({"spec": {"clusterIP": "10.112.0.5", "clusterIPs": ["10.112.0.5"]}}));
    assert_eq!(live.0["spec"], original.0["spec"]);
    let annotations = &live.0["metadata"]["annotations"];
    assert_eq!(annotations["saltern.io/load-balancer-ips"], "192.0.2.201");
    assert_eq!(annotations["service.beta.kubernetes.io/load-balancer-source-ranges"], "192.0.2.0/24");
    assert_eq!(changes(&[live], "10.96.0.0/12", "10.112.0.0/12").unwrap(), ["web Unmark"]);
}

#[test]
fn aliases_of_long_names_fit_and_differ() {
    let [one, other] = ["a", "b"].map(|end| aliases::name(&("s".repeat(62) + end)));
    assert!(one.len() <= 63 && one != other, "{one} {other}");
}

#[tokio::test]
async fn a_node_that_is_made_again_keeps_all_but_its_ranges_wherever_that_is_cut_short() {
    let former = json!({
        "metadata": {"name": "w1", "uid": "1", "labels": {"rack": "a"}, "annotations": {"a": "b"}, "managedFields": [{"manager": "m"}]},
        "spec": {"podCIDR": "10.233.1.0/24", "podCIDRs": ["10.233.1.0/24"], "unschedulable": true, "taints": [{"key": "gpu"}]},
    });
    let mut expected = former.clone();
    merge(
        &mut expected,
        &json!({"metadata": {"uid": null}, "spec": {"podCIDR": "10.244.1.0/24", "podCIDRs": ["10.244.1.0/24"]}}),
    );
    for (cut_at, kubelet_registers) in (1..=6).flat_map(|request| [(request, false), (request, true)]) {
        let live = Arc::new(Mutex::new(Some(former.clone())));
        let (served, mut count) = (live.clone(), 0);
        let kube = mock::serve(move |request| {
            let mut live = served.lock().unwrap();
            count += 1;
            match (request.method.as_str(), &mut *live) {
                _ if count == cut_at => return Some((500, json!({"code": 500}))),
                ("POST", None) => merge(live.insert(json!({})), &request.body),
                ("PATCH", Some(node)) => merge(node, &request.body),
                ("DELETE", Some(_)) => *live = None,
                ("GET", Some(_)) => {}
                _ => return Some((404, json!({"code": 404, "status": "Failure"}))),
            }
            Some((200, live.clone().unwrap_or(json!({}))))
        });
        let (kube, store, name) = (kube.await, mock::Memory::default(), "w1".parse().unwrap());
        let ranges = all("10.244.1.0/24");
        if node::remake(&kube, &store, &name, &ranges).await.is_err() {
            if kubelet_registers {
                live.lock().unwrap().get_or_insert(json!({"metadata": {"name": "w1"}}));
            }
            node::remake(&kube, &store, &name, &ranges).await.unwrap();
        }
        assert_eq!(live.lock().unwrap().as_ref(), Some(&expected), "cut at {cut_at}");
        assert_eq!(node::unfinished(&store).unwrap(), []);
    }
}

#[test]
fn a_drain_waits_for_a_replica_elsewhere_and_evicts_one_only_if_none_is_coming() {
    let judge = |replicas: &[&str]| {
        let pod = |replica: &&str| {
            let (node, state) = replica.split_once(' ').unwrap();
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
            let deleted = (state == "leaving").then_some("2030-01-01T00:00:00Z");
            let ready =
                json!({"type": "Ready", "status": if state == "starting" { "False" } else { "True" }});
            let metadata = json!({"ownerReferences": [owner], "deletionTimestamp": deleted});
            let spec = json!({"nodeName": node, "containers": []});
            serde_json::from_value(
                json!({"metadata": metadata, "spec": spec, "status": {"conditions": [ready]}}),
            )
            .unwrap()
        };
        let (pods, cordoned) = (Vec::from_iter(replicas.iter().map(pod)), BTreeSet::from(["drained".into()]));
        replicas::last_ready(&pods, "here", &cordoned).first().map(|(_, evicts)| *evicts)
    };
    assert_eq!(judge(&["here ready", "there ready"]), None);
    assert_eq!(judge(&["here ready"]), None);
    assert_eq!(judge(&["here starting", "there starting"]), None);
    assert_eq!(judge(&["here ready", "here ready"]), Some(true));
    for other in ["there starting", "there leaving", "drained ready", "here leaving"] {
        assert_eq!(judge(&["here ready", other]), Some(false), "{other}");
    }
}

#[test]
fn only_a_webhook_that_must_admit_its_own_service_is_in_the_way() {
    let guards = |change: Value| {
        let mut webhook = json!({"failurePolicy": "Fail", "rules": [{"apiGroups": ["*"], "resources": ["*"], "operations": ["UPDATE"]}]});
        merge(&mut webhook, &change);
        obstacles::guards(
            &webhook,
            &single("hook", "10.96.0.5"),
            &json!({"metadata": {"labels": {"name": "own"}}}),
        )
    };
    let term = |operator| json!({"namespaceSelector": {"matchExpressions": [{"key": "name", "operator": operator, "values": ["own"]}]}});
    assert!(guards(json!({})) && guards(term("In")));
    let of_pods = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "operations": ["*"]}]});
    let of_others = json!({"objectSelector": {"matchLabels": {"checked": "yes"}}});
    for harmless in
        [term("NotIn"), term("DoesNotExist"), of_pods, of_others, json!({"failurePolicy": "Ignore"})]
    {
        assert!(!guards(harmless.clone()), "{harmless}");
    }
}

#[test]
fn a_policy_is_named_if_a_block_would_mean_other_pods() {
    let ranges = |text| Ranges { pods: all(text), ..Ranges::default() };
    let renumbering =
        Renumbering { from: ranges("10.233.0.0/16"), to: ranges("172.20.0.0/16"), ..Default::default() };
    let outdated = |block: Value| {
        let policy = json!({"spec": {"egress": [{"to": [{"podSelector": {}}, {"ipBlock": block}]}]}});
        obstacles::outdated_block(&policy, &renumbering).map(|block| block.to_string())
    };
    assert_eq!(outdated(json!({"cidr": "10.233.4.0/24"})).unwrap(), "10.233.4.0/24");
    assert_eq!(outdated(json!({"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]})).unwrap(), "10.0.0.0/8");
    assert_eq!(outdated(json!({"cidr": "172.16.0.0/12"})).unwrap(), "172.16.0.0/12");
    assert_eq!(outdated(json!({"cidr": "0.0.0.0/0", "except": ["192.0.2.0/24"]})), None);
}
