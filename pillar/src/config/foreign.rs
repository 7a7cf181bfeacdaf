//! Names another tool's file that is given as `cluster.yaml`. Suggestions for its keys would only mislead.

use super::{
    Fault,
    yaml::{self, Kind, Node},
};

/// By the start of `apiVersion`.
const API_GROUPS: [(&str, &str); 9] = [
    ("kubeadm.k8s.io/", "a kubeadm config, whose cluster `saltern adopt` takes over"),
    ("k0sctl.k0sproject.io/", "a k0sctl config"),
    ("k0s.k0sproject.io/", "a k0s config"),
    ("kind.x-k8s.io/", "a kind config"),
    ("k3d.io/", "a k3d config"),
    ("kops.k8s.io/", "a kOps cluster"),
    ("cluster.x-k8s.io/", "a Cluster API object"),
    ("kubelet.config.k8s.io/", "a kubelet's config, whose settings go under kubernetes.kubelet.config"),
    ("kubeproxy.config.k8s.io/", "kube-proxy's config, whose settings go under kubernetes.proxy.config"),
];

const LARGEST: usize = 1 << 20;
const INVENTORY: &str = "an Ansible inventory";

/// By a key at the top that no `cluster.yaml` has.
const KEYS: [(&str, &str); 5] = [
    (
        "kube_version kube_network_plugin kube_service_addresses kube_config_dir",
        "Kubespray's Ansible variables",
    ),
    ("kubernetes_version ssh_key_path ignore_docker_version ssh_agent_auth", "an RKE cluster.yml"),
    ("write-kubeconfig-mode tls-san cluster-init cluster-cidr flannel-backend", "a k3s or RKE2 config"),
    ("machine", "a Talos machine config"),
    ("current-context contexts", "a kubeconfig"),
];

/// For a text that is not a valid `cluster.yaml`.
pub fn recognise(text: &str) -> Option<Fault> {
    // A large file is not parsed twice.
    if text.len() > LARGEST {
        return None;
    }
    // kubeadm's files have several documents.
    let documents: Vec<_> = text.split("\n---").take(10).filter_map(|part| yaml::load(part).ok()).collect();
    if documents.iter().any(|it| ["saltern", "metalk8s"].iter().any(|ours| api_version(it).starts_with(ours)))
    {
        return None;
    }
    let what = documents.iter().find_map(of_yaml).or_else(|| is_ini_inventory(text).then_some(INVENTORY))?;
    Some(Fault::new(
        format!("this is {what}, not a cluster.yaml"),
        "saltern does not read it. Write a cluster.yaml: every field is optional, and `saltern check /dev/null` \
         prints them with their defaults",
    ))
}

fn api_version(document: &Node) -> &str {
    match document.get("apiVersion").map(|node| &node.kind) {
        Some(Kind::Scalar { text, .. }) => text.trim(),
        _ => "",
    }
}

fn of_yaml(document: &Node) -> Option<&'static str> {
    let has = |node: &Node, keys: &str| keys.split(' ').any(|key| node.get(key).is_some());
    let entries = match &document.kind {
        Kind::List(plays) => {
            let is_play = |play: &Node| has(play, "hosts import_playbook ansible.builtin.import_playbook");
            return plays.iter().any(is_play).then_some("an Ansible playbook");
        }
        Kind::Map(entries) => entries,
        Kind::Null | Kind::Scalar { .. } => return None,
    };
    let is_group = |(name, group): &(String, Node)| name != "nodes" && has(group, "hosts children");
    // RKE lists its nodes, each with an address and a role.
    let lists_nodes = matches!(document.get("nodes").map(|it| &it.kind), Some(Kind::List(nodes))
        if nodes.iter().any(|node| has(node, "address") && has(node, "role") && has(node, "user")));
    let by_group = API_GROUPS.iter().find(|(group, _)| api_version(document).starts_with(group));
    let by_key = || KEYS.iter().find(|(keys, _)| has(document, keys));
    match by_group.or_else(by_key) {
        Some((_, what)) => Some(what),
        None if lists_nodes => Some(KEYS[1].1),
        None if entries.iter().any(is_group) => Some(INVENTORY),
        None if entries.iter().any(|(key, _)| key.starts_with("ansible_")) => {
            Some("a file of Ansible variables")
        }
        None => (has(document, "metadata") && has(document, "kind")).then_some("a Kubernetes manifest"),
    }
}

/// Groups in brackets, with hosts under them and no `key = value` as TOML has.
fn is_ini_inventory(text: &str) -> bool {
    let lines = || {
        text.lines()
            .map(|line| line.trim_start_matches('\u{feff}').trim())
            .filter(|line| !line.starts_with(['#', ';']))
    };
    let is_heading = |line: &str| line.starts_with('[') && line.ends_with(']') && !line.contains([' ', ',']);
    text.contains("ansible_host=")
        || (lines().any(is_heading) && !lines().any(|line| line.contains(" = ") || line.contains(": ")))
}
