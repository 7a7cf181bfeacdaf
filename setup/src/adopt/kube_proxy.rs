//! kubeadm's kube-proxy DaemonSet and its configuration, as fields of `cluster.yaml`.

use saltern_master::kubeadm::CONFINED;
use serde_json::{Value, json};

use super::{
    draft::{Draft, drop_usual, is_zero, prune, subtract, take},
    survey::{self, Survey},
};

/// kubeadm writes null for these unless they are set, so a zero was chosen.
const MAY_BE_ZERO: [&str; 7] = [
    "localhostNodePorts",
    "masqueradeBit",
    "maxPerCore",
    "min",
    "oomScoreAdj",
    "tcpCloseWaitTimeout",
    "tcpEstablishedTimeout",
];

pub fn translate(draft: &mut Draft, survey: &Survey, found: Option<&(Value, Option<String>)>) {
    let Some((set, text)) = found else { return draft.set(&["kubernetes", "proxy", "enabled"], false) };
    let Some(mut config) = text.as_deref().and_then(|text| survey::yaml(text).ok()).filter(Value::is_object)
    else {
        return draft.refuse("the DaemonSet kube-proxy has no config.conf in the ConfigMap of its name");
    };
    let spec = &set["spec"]["template"]["spec"];
    let is_everywhere =
        spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, _)| key == "kubernetes.io/os")
            && (spec["affinity"].is_null() || !set["metadata"]["annotations"][CONFINED].is_null());
    if !is_everywhere {
        draft.refuse(
            "the DaemonSet kube-proxy is kept to some nodes, and saltern runs it on all or none: remove its node \
             selector and affinity, or delete it",
        );
    }
    let container = &spec["containers"][0];
    let arguments = ["command", "args"].into_iter().flat_map(|field| container[field].as_array()).flatten();
    let mut flags = survey::flags(arguments.skip(1).filter_map(Value::as_str));
    drop_usual(&mut flags, &[("config", "/var/lib/kube-proxy/config.conf"), ("hostname-override", "*")]);
    draft.set_flags(&["kubernetes", "proxy", "extraArgs"], flags);

    prune(&mut config, &|key, value| is_zero(value) && !MAY_BE_ZERO.contains(&key));
    let mode = config["mode"].as_str().unwrap_or("iptables").to_owned();
    config["mode"] = json!(mode);
    draft.configs.insert("kube-proxy", config.clone());
    for path in [
        &["apiVersion"][..],
        &["kind"],
        &["bindAddress"],
        &["clientConnection", "kubeconfig"],
        &["clusterCIDR"],
    ] {
        take(&mut config, path);
    }
    let buffer = json!({"infoBufferSize": "0"});
    subtract(
        &mut config,
        &json!({"mode": "nftables", "logging": {"options": {"json": buffer, "text": buffer}}}),
    );
    draft.set(&["kubernetes", "proxy", "config"], config);
    check_programs(draft, survey, &mode);
}

pub fn check_programs(draft: &mut Draft, survey: &Survey, mode: &str) {
    let programs: &[&str] = match mode {
        "iptables" => &["iptables"],
        "ipvs" => &["iptables", "ipset"],
        _ => &[],
    };
    for program in programs.iter().filter(|program| !survey.files.has_program(program)) {
        draft.refuse(format!(
            "kube-proxy's {mode} mode needs {program} outside its image: install that on every node"
        ));
    }
}
