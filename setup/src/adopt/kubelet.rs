//! The kubelet's flags and configuration, as fields of `cluster.yaml`.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    draft::{Draft, drop_usual, prune, subtract, take},
    survey::{MANIFESTS, Survey, last},
};

const SOCKETS: [&str; 2] = ["/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock"];

/// saltern sets these itself. Labels and taints are on the Node, and stay there.
const USUAL_FLAGS: &[(&str, &str)] = &[
    ("bootstrap-kubeconfig", "*"),
    ("config", "/var/lib/kubelet/config.yaml"),
    ("container-runtime-endpoint", "*"),
    ("hostname-override", "*"),
    ("kubeconfig", "/etc/kubernetes/kubelet.conf"),
    ("node-ip", "*"),
    ("node-labels", "*"),
    ("pod-infra-container-image", "*"),
    ("register-with-taints", "*"),
    ("root-dir", "*"),
    ("rotate-certificates", "*"),
    ("rotate-server-certificates", "*"),
];

pub fn translate(draft: &mut Draft, survey: &Survey) {
    let (mut flags, mut config) = (survey.kubelet.flags.clone(), survey.kubelet.config.clone());
    // kubeadm writes a duration of zero for one that is not set.
    prune(&mut config, &|_, value| *value == "0s" || *value == "");
    draft.flags.insert("kubelet", flags.clone());
    draft.configs.insert("kubelet", config.clone());

    let in_file = take(&mut config, &["containerRuntimeEndpoint"]);
    let socket = last(&flags, "container-runtime-endpoint").or(in_file.as_ref().and_then(Value::as_str));
    let socket = socket.unwrap_or(SOCKETS[0]).trim_start_matches("unix://");
    if !SOCKETS.contains(&socket) || survey.containerd.config.is_null() {
        draft.refuse(format!(
            "its kubelet uses another runtime, at {socket}, than the unit containerd: move the node to containerd first"
        ));
    }
    if survey.has_swap {
        draft.refuse("it has swap in use, which saltern turns off: do that first, with `swapoff -a`");
    }
    if let Some(directory) = last(&flags, "root-dir").filter(|it| *it != "/var/lib/kubelet") {
        draft.set(&["nodeDefaults", "dataDirs", "kubelet"], directory);
    }
    if let Some(domain) = take(&mut config, &["clusterDomain"]).filter(|domain| domain != "cluster.local") {
        draft.set(&["kubernetes", "clusterDomain"], domain);
    }
    let servers = take(&mut config, &["clusterDNS"]).unwrap_or_default();
    draft.cluster_dns = serde_json::from_value(servers).unwrap_or_default();
    if config["staticPodPath"] != MANIFESTS && !survey.static_pods.is_empty() {
        draft.refuse(format!("its kubelet's staticPodPath is not {MANIFESTS}: move the static pods there"));
    }
    for field in ["registerWithTaints", "rotateCertificates", "serverTLSBootstrap"] {
        take(&mut config, &[field]);
    }
    subtract(&mut config, &usual_config());
    // saltern's own choice depends on the host, and another one would restart every pod.
    let driver = flags.remove("cgroup-driver").and_then(|mut values| values.pop()).map(Value::from);
    config["cgroupDriver"] = driver.or(config.get("cgroupDriver").cloned()).unwrap_or(json!("cgroupfs"));

    drop_usual(&mut flags, USUAL_FLAGS);
    let (name, section) = (survey.name.as_str(), ["kubernetes", "kubelet"]);
    for field in ["address", "providerID"] {
        if let Some(value) = take(&mut config, &[field]) {
            draft.set(&["nodes", name, "kubelet", "config", field], value);
        }
    }
    let own = flags.extract_if(.., |flag, _| ["address", "provider-id"].contains(&flag.as_str())).collect();
    draft.set_flags(&["nodes", name, "kubelet", "extraArgs"], own);
    draft.set(&[&section[..], &["config"]].concat(), config);
    draft.set_flags(&[&section[..], &["extraArgs"]].concat(), flags);
    drop_ins(draft, "kubelet", &survey.kubelet.drop_ins);
}

/// What kubeadm writes that is also the kubelet's default, or saltern's.
fn usual_config() -> Value {
    let buffer = json!({"infoBufferSize": "0"});
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "0.0.0.0",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "logging": {"flushFrequency": 0, "options": {"json": buffer, "text": buffer}, "verbosity": 0},
        "port": 10250,
        "registerNode": true,
        "staticPodPath": MANIFESTS,
    })
}

/// Those in /etc are kept aside. One that a package owns would go on changing saltern's unit.
pub fn drop_ins(draft: &mut Draft, unit: &str, paths: &[std::path::PathBuf]) {
    let folder = format!("{unit}.service.d");
    for path in paths.iter().filter(|path| path.parent().is_some_and(|it| it.ends_with(&folder))) {
        if unit == "kubelet" && path.ends_with("10-kubeadm.conf") {
            continue;
        }
        let shown = path.display();
        match path.starts_with(Path::new("/etc")) {
            true => draft.notes.push(format!(
                "The drop-in {shown} is kept aside. Its flags and proxies are carried over; put the rest in a state."
            )),
            false => draft.refuse(format!("{unit} has the drop-in {shown}: move it to /etc/systemd/system/{folder}")),
        }
    }
}
