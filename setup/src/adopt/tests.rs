use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use saltern_master::kubeadm::{Found, Member, Node, Pair};
use saltern_model::{Component, Secret};
use saltern_pillar::node::{Provider, placeholder};
use serde_json::{Value, json};

use super::{
    cluster, differences,
    draft::Draft,
    encryption,
    survey::{self, Files, Program, Survey},
    translate_node,
};

const CRI: &str = "io.containerd.grpc.v1.cri";

struct Disk(BTreeMap<PathBuf, String>);

impl Files for Disk {
    fn read(&self, path: &Path) -> Option<String> {
        self.0.get(path).cloned()
    }

    fn exists(&self, _: &Path) -> bool {
        true
    }

    fn has_program(&self, _: &str) -> bool {
        false
    }
}

fn pod(command: &str) -> Value {
    json!({"spec": {
        "hostNetwork": true,
        "containers": [{
            "command": command.split_whitespace().collect::<Vec<_>>(),
            "volumeMounts": [{"name": "etcd-data", "mountPath": "/var/lib/etcd"}],
        }],
        "volumes": [{"name": "etcd-data", "hostPath": {"path": "/var/lib/etcd"}}],
    }})
}

fn node(name: &str, number: u8) -> Node {
    Node {
        name: name.into(),
        pod_cidrs: vec![format!("10.244.{number}.0/24").parse().unwrap()],
        addresses: vec![[192, 0, 2, number].into()],
        is_ready: true,
        os: "linux".into(),
        runtime: "containerd://1.7.27".into(),
        ..Node::default()
    }
}

/// cp1 and w1, as `kubeadm init --pod-network-cidr` and a join leave them.
fn usual() -> (Survey, Found) {
    let static_pods = [
        (Component::Etcd, "etcd --data-dir=/var/lib/etcd --listen-peer-urls=https://192.0.2.11:2380"),
        (Component::ApiServer, "api --advertise-address=192.0.2.11 --service-cluster-ip-range=10.96.0.0/12"),
        (Component::ControllerManager, "manager --cluster-cidr=10.244.0.0/16 --cluster-name=prod"),
        (Component::Scheduler, "scheduler --leader-elect=true --kubeconfig=/etc/kubernetes/scheduler.conf"),
    ];
    let defaults = json!({"version": 2, "plugins": {CRI: {"max_concurrent_downloads": 3}}});
    let survey = Survey {
        name: "cp1".parse().unwrap(),
        credentials: Pair { certificate: String::new(), key: Secret::new("") },
        kubelet: Program {
            config: json!({
                "cgroupDriver": "systemd",
                "clusterDNS": ["10.96.0.10"],
                "staticPodPath": survey::MANIFESTS,
                "syncFrequency": "0s",
            }),
            ..Program::default()
        },
        containerd: Program { config: defaults.clone(), ..Program::default() },
        containerd_defaults: defaults,
        static_pods: static_pods.map(|(component, command)| (component, pod(command))).into(),
        versions: [("kubernetes".into(), "1.35.2".parse().unwrap())].into(),
        has_swap: false,
        files: Box::new(Disk(BTreeMap::new())),
    };
    let peer_urls = vec!["https://192.0.2.11:2380".into()];
    let found = Found {
        configuration: Some("controlPlaneEndpoint: api.example:8443".into()),
        kube_proxy: Some((json!({}), Some("{mode: nftables, conntrack: {min: null, maxPerCore: 0}}".into()))),
        nodes: vec![node("cp1", 11), node("w1", 21)],
        with_saltern: Vec::new(),
        etcd_cluster_id: 1,
        members: vec![(Member { id: 1, name: "cp1".into(), peer_urls, is_learner: false }, None)],
    };
    (survey, found)
}

fn translate(change: impl FnOnce(&mut Survey, &mut Found)) -> (Survey, Draft) {
    let (mut survey, mut found) = usual();
    change(&mut survey, &mut found);
    let mut draft = translate_node(&survey);
    cluster::translate(&mut draft, &survey, &found, &[]);
    (survey, draft)
}

fn file(change: impl FnOnce(&mut Survey, &mut Found)) -> Value {
    let (survey, draft) = translate(change);
    draft.parse(&survey.name).unwrap();
    survey::yaml(&draft.text()).unwrap()
}

fn spec(survey: &mut Survey, component: Component) -> &mut Value {
    &mut survey.static_pods.get_mut(&component).unwrap()["spec"]
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

fn give_flag(survey: &mut Survey, component: Component, flag: &str) {
    push(&mut spec(survey, component)["containers"][0]["command"], json!(flag));
}

/// /srv/site on the host, as /site.
fn give_volume(survey: &mut Survey, files: &[(&str, &str)]) {
    let spec = spec(survey, Component::ApiServer);
    push(&mut spec["containers"][0]["volumeMounts"], json!({"name": "site", "mountPath": "/site"}));
    push(&mut spec["volumes"], json!({"name": "site", "hostPath": {"path": "/srv/site"}}));
    let files = files.iter().map(|(name, text)| (Path::new("/srv/site").join(name), (*text).into()));
    survey.files = Box::new(Disk(files.collect()));
}

#[test]
fn the_usual_cluster_keeps_its_ranges_endpoint_and_add_ons() {
    let entry = |roles: &[&str], number: u8| {
        let (address, range) = (format!("192.0.2.{number}"), format!("10.244.{number}.0/24"));
        json!({"roles": roles, "addresses": [address], "podCIDRs": [range]})
    };
    let file = file(|_, _| {});
    assert_eq!(file["name"], "prod");
    assert_eq!(file["api"], json!({"endpoint": "api.example:8443"}));
    assert_eq!(
        file["networks"],
        json!({"pods": ["10.244.0.0/16"], "services": ["10.96.0.0/12"], "cni": "none"})
    );
    assert_eq!(file["nodes"]["cp1"], entry(&["master", "control-plane", "etcd", "worker"], 11));
    assert_eq!(file["nodes"]["w1"], entry(&["worker"], 21));
    let kubernetes = json!({
        "version": "1.35.2",
        "kubelet": {"config": {"cgroupDriver": "systemd"}},
        "proxy": {"config": {"conntrack": {"maxPerCore": 0}}},
        "coreDNS": {"enabled": false},
    });
    assert_eq!(file["kubernetes"], kubernetes);
}

#[test]
fn a_tainted_control_plane_is_no_worker() {
    let file = file(|_, found| {
        found.nodes[0].taints.push("node-role.kubernetes.io/control-plane:NoSchedule".into())
    });
    assert_eq!(file["nodes"]["cp1"]["roles"], json!(["master", "control-plane", "etcd"]));
}

#[test]
fn a_role_label_keeps_its_value_and_containerd_its_former_defaults() {
    let file = file(|survey, found| {
        found.nodes[1].labels.insert("node-role.kubernetes.io/worker".into(), "true".into());
        survey.containerd_defaults["plugins"][CRI]["enable_unprivileged_ports"] = json!(false);
        survey.containerd.config = survey.containerd_defaults.clone();
    });
    assert_eq!(file["nodes"]["w1"]["labels"], json!({"node-role.kubernetes.io/worker": "true"}));
    assert_eq!(
        file["nodeDefaults"]["containerd"]["config"]["plugins"][CRI]["enable_unprivileged_ports"],
        false
    );
}

#[test]
fn a_flag_takes_its_file_along_and_the_files_that_this_names() {
    let file = file(|survey, _| {
        give_volume(survey, &[("admission.yaml", "path: /site/pods.yaml\n"), ("pods.yaml", "a: b\n")]);
        give_flag(survey, Component::ApiServer, "--admission-control-config-file=/site/admission.yaml");
    });
    let (flags, files) = (&file["kubernetes"]["apiServer"]["extraArgs"], &file["kubernetes"]["extraFiles"]);
    assert_eq!(*flags, json!({"admission-control-config-file": "/etc/kubernetes/extra/admission.yaml"}));
    assert_eq!(files["admission.yaml"]["content"], "path: /etc/kubernetes/extra/pods.yaml\n");
    assert_eq!(files["pods.yaml"]["content"], "a: b\n");
}

#[test]
fn containerd_keeps_what_differs_from_its_defaults_in_either_version_of_its_file() {
    let runtimes = json!({"runtimes": {"runc": {"options": {"SystemdCgroup": true}}}});
    let old =
        json!({"version": 2, "plugins": {CRI: {"max_concurrent_downloads": 9, "containerd": runtimes}}});
    let new = json!({"version": 3, "plugins": {
        "io.containerd.cri.v1.images": {"max_concurrent_downloads": 9, "pinned_images": {"sandbox": "pause"}},
        "io.containerd.cri.v1.runtime": {"containerd": runtimes},
    }});
    for config in [old.clone(), new] {
        let file = file(|survey, _| survey.containerd.config = config);
        assert_eq!(file["nodeDefaults"]["containerd"]["config"], json!({"plugins": old["plugins"]}));
    }
}

#[test]
fn what_cannot_be_carried_over_is_refused_by_name_and_all_at_once() {
    type Change = fn(&mut Survey, &mut Found);
    let cases: [(&str, Change); 15] = [
        ("external etcd", |survey, _| _ = survey.static_pods.remove(&Component::Etcd)),
        ("w1 has another runtime, cri-o", |_, found| found.nodes[1].runtime = "cri-o://1.35".into()),
        ("unknown volume, site at /site", |survey, _| give_volume(survey, &[])),
        ("hostAliases", |survey, _| spec(survey, Component::ApiServer)["hostAliases"] = json!([])),
        ("secure-port", |survey, _| give_flag(survey, Component::ApiServer, "--secure-port=443")),
        ("kubernetes.version", |survey, _| {
            _ = survey.versions.insert("kubernetes".into(), "1.29.0".parse().unwrap())
        }),
        ("saltern has w1 already", |_, found| found.with_saltern.push("w1".into())),
        ("SystemdCgroup = false", |survey, _| {
            _ = survey.versions.insert("containerd".into(), "1.7.27".parse().unwrap())
        }),
        ("--listen-metrics-urls has this node's address", |survey, _| {
            let mut own = pod("etcd --data-dir=/var/lib/etcd --listen-metrics-urls=http://192.0.2.11:2381");
            survey.static_pods.entry(Component::Etcd).and_modify(|pod| *pod = own.take());
        }),
        ("swap", |survey, _| survey.has_swap = true),
        ("clusterDNS", |survey, _| survey.kubelet.config["clusterDNS"] = json!(["169.254.20.10"])),
        ("needs iptables", |_, found| found.kube_proxy = Some((json!({}), Some("mode: ''".into())))),
        ("cp1 is not healthy", |_, found| found.members[0].1 = Some("it has no leader".into())),
        ("not Ready", |_, found| found.nodes[0].is_ready = false),
        ("another runtime, at /run/crio.sock", |survey, _| {
            survey.kubelet.flags = survey::flags(["--container-runtime-endpoint", "unix:///run/crio.sock"]);
        }),
    ];
    let refusal = |(survey, draft): (Survey, Draft)| draft.parse(&survey.name).unwrap_err().to_string();
    let all = refusal(translate(|survey, found| cases.iter().for_each(|(_, change)| change(survey, found))));
    for (named, change) in cases {
        let alone = refusal(translate(change));
        assert!(alone.contains(named) && alone.contains("nothing was changed"), "{named}: {alone}");
        assert!(all.contains(named) || named.starts_with("--listen"), "{named}: {all}");
    }
}

#[test]
fn a_flag_that_changes_is_listed_and_one_that_is_carried_over_is_not() {
    let (survey, draft) = translate(|survey, _| give_flag(survey, Component::ApiServer, "--event-ttl=2h"));
    let config = draft.parse(&survey.name).unwrap();
    let lines = differences::list(&survey, &draft, &config, &placeholder::facts(), None).unwrap().join("\n");
    assert!(
        lines.contains("kube-apiserver --encryption-provider-config: not set → /etc/kubernetes/"),
        "{lines}"
    );
    assert!(lines.contains("Secrets stay unencrypted") && !lines.contains("event-ttl"), "{lines}");
}

#[test]
fn encryption_keeps_its_providers_in_their_order_and_refuses_kms() {
    let config = |provider: Value| json!({"resources": [{"resources": ["secrets", "configmaps"], "providers": [provider, {"identity": {}}]}]});
    let aescbc = config(json!({"aescbc": {"keys": [{"name": "a", "secret": "c2VjcmV0"}]}}));
    let (keys, others) = encryption::read(Some(&aescbc)).unwrap();
    let names: Vec<_> = keys.iter().map(|key| json!(key.provider)).collect();
    assert_eq!(names, ["aescbc", "identity"]);
    assert_eq!((others[0].resources.join(" "), others[0].keys.len()), ("configmaps".into(), 2));
    assert_eq!(encryption::read(None).unwrap().0[0].provider, Provider::Identity);
    assert!(encryption::read(Some(&config(json!({"kms": {}})))).unwrap_err().contains("provider kms"));
}
