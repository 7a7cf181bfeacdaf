//! Reads a MetalK8s `BootstrapConfiguration` by moving its values to where `cluster.yaml` has them.

use std::net::IpAddr;

use ipnet::IpNet;
use saltern_model::{Role, closest};

use super::{
    Fault,
    field::Field,
    yaml::{self, Kind, Node},
};

/// Where a value is in MetalK8s' file, and where in ours.
const MOVES: [(&str, &str); 20] = [
    ("networks.controlPlane.cidr", "networks.controlPlane"),
    ("networks.workloadPlane.cidr", "networks.workloadPlane"),
    ("networks.workloadPlane.mtu", "networks.mtu"),
    ("networks.pods", "networks.pods"),
    ("networks.services", "networks.services"),
    ("proxies.http", "proxies.http"),
    ("proxies.https", "proxies.https"),
    ("proxies.no_proxy", "proxies.noProxy"),
    ("kubernetes.kubelet.config", "kubernetes.kubelet.config"),
    ("kubernetes.apiServer.oidc.issuerURL", "kubernetes.apiServer.extraArgs.oidc-issuer-url"),
    ("kubernetes.apiServer.oidc.clientID", "kubernetes.apiServer.extraArgs.oidc-client-id"),
    ("kubernetes.apiServer.oidc.CAFile", "kubernetes.apiServer.extraArgs.oidc-ca-file"),
    ("kubernetes.apiServer.oidc.usernameClaim", "kubernetes.apiServer.extraArgs.oidc-username-claim"),
    ("kubernetes.apiServer.oidc.groupsClaim", "kubernetes.apiServer.extraArgs.oidc-groups-claim"),
    (
        "kubernetes.controllerManager.config.terminatedPodGCThreshold",
        "kubernetes.controllerManager.extraArgs.terminated-pod-gc-threshold",
    ),
    // These take more than a move.
    ("kubernetes.apiServer.featureGates", ""),
    ("networks.nodeport.cidr", ""),
    ("ca.minion", ""),
    ("apiServer.host", ""),
    ("apiServer.keepalived.enabled", ""),
];

/// Settings that have no counterpart, where the cluster would behave otherwise than the file says.
const DIFFERENCES: [(&str, &str); 5] = [
    ("archives", "saltern installs from its own bundle"),
    (
        "networks.portmap",
        "a hostPort answers on all of its node's addresses: to narrow that, set its hostIP in the pod",
    ),
    ("networks.controlPlane.ingress", "saltern has no ingress controller: install one as for any cluster"),
    (
        "kubernetes.coreDNS",
        "CoreDNS grows with the cluster, and forwards to the nodes' name servers: to change that, exclude the \
         SLS saltern.objects.coredns and apply your own",
    ),
    ("addons", "saltern installs no Dex and no logging: without kubernetes.apiServer.oidc, there is no OIDC"),
];

/// MetalK8s puts this before every name that an identity provider gives. Without it, a group of the
/// provider's could be `system:masters`.
const OIDC_PREFIX: &str = "oidc:";

pub fn is_theirs(root: &Node) -> bool {
    let text = |key| match root.get(key).map(|node| &node.kind) {
        Some(Kind::Scalar { text, .. }) => text.trim().to_ascii_lowercase(),
        _ => String::new(),
    };
    text("apiVersion").starts_with("metalk8s.") || text("kind") == "bootstrapconfiguration"
}

pub fn translate(root: &Field) -> Node {
    root.get("apiVersion").choice(&["metalk8s.scality.com/v1alpha2", "metalk8s.scality.com/v1alpha3"]);
    root.get("kind").choice(&["BootstrapConfiguration"]);
    let mut ours = Node { line: root.line, kind: Kind::Map(Vec::new()) };
    walk(root, &mut ours);

    let host = root.get("apiServer").get("host");
    if let Some(text) = host.text() {
        let floats = root.get("apiServer").get("keepalived").get("enabled").boolean() == Some(true);
        let key = match text.parse::<IpAddr>() {
            Ok(_) if floats => "vip",
            Ok(_) => "extraSANs",
            Err(_) => "name",
        };
        put(&mut ours, &["api", key], scalar(&host, text));
    }
    let minion = root.get("ca").get("minion");
    if let Some(name) = minion.text() {
        put(&mut ours, &["nodes", name, "roles"], scalar(&minion, &Role::list(&Role::ALL.into())));
    }
    let oidc = root.get("kubernetes").get("apiServer").get("oidc");
    if !oidc.entries().is_empty() {
        for flag in ["oidc-username-prefix", "oidc-groups-prefix"] {
            put(&mut ours, &["kubernetes", "apiServer", "extraArgs", flag], scalar(&oidc, OIDC_PREFIX));
        }
    }
    if let Some(ranges) = node_port_ranges(&root.get("networks")) {
        put(&mut ours, &["kubernetes", "proxy", "config", "nodePortAddresses"], ranges);
    }
    let gates = root.get("kubernetes").get("apiServer").get("featureGates");
    let switch = |(gate, field): (&str, Field)| Some(format!("{gate}={}", field.boolean()?));
    let switches: Vec<_> = gates.entries().into_iter().filter_map(switch).collect();
    if !switches.is_empty() {
        let path = ["kubernetes", "apiServer", "extraArgs", "feature-gates"];
        put(&mut ours, &path, scalar(&gates, &switches.join(",")));
    }
    ours
}

/// Unless they are given, they are those of the workload plane.
fn node_port_ranges(networks: &Field) -> Option<Node> {
    let (given, plane) = (networks.get("nodeport").get("cidr"), networks.get("workloadPlane"));
    let read = |text: &str| {
        let range = text.parse::<IpNet>();
        range.map_err(|_| Fault::new("is not a range", "write one such as 192.0.2.0/24"))
    };
    let mut ranges = given.list(read);
    if ranges.is_empty() {
        // What is wrong with these is reported where they are read as the plane.
        let words = if plane.is_map() { plane.get("cidr") } else { plane }.words();
        ranges = words.iter().filter_map(|(word, _)| read(word).ok()).collect();
    }
    let items: Vec<_> = ranges.iter().map(|range| scalar(&given, &range.trunc().to_string())).collect();
    (!items.is_empty()).then_some(Node { line: given.line, kind: Kind::List(items) })
}

fn walk(section: &Field, ours: &mut Node) {
    let below = |path: &str| -> Vec<&str> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
        MOVES.iter().filter_map(|(from, _)| from.strip_prefix(&prefix)?.split('.').next()).collect()
    };
    for (key, field) in section.entries() {
        // v1alpha2 gives a plane's range with no `cidr` key.
        let path = match field.path.as_str() {
            "apiVersion" | "kind" => continue,
            "networks.controlPlane" | "networks.workloadPlane" if !field.is_map() => {
                format!("{}.cidr", field.path)
            }
            path => path.to_owned(),
        };
        match MOVES.iter().find(|(from, _)| *from == path) {
            Some((_, "")) => {}
            Some((_, to)) => {
                put(
                    ours,
                    &to.split('.').collect::<Vec<_>>(),
                    Node { line: field.line, kind: field.kind.clone() },
                );
            }
            None if !below(&path).is_empty() => walk(&field, ours),
            None => match closest(key, below(&section.path)).filter(|_| key.len() > 3) {
                Some(meant) => field.fail("there is no such key", format!("did you mean {meant}?")),
                None => {
                    let difference = DIFFERENCES.iter().find(|(theirs, _)| *theirs == path);
                    field.note(IGNORED, difference.map_or("it is ignored, and can be removed", |(_, it)| it))
                }
            },
        }
    }
}

const IGNORED: &str = "this MetalK8s setting has no meaning here";

fn scalar(at: &Field, text: &str) -> Node {
    Node { line: at.line, kind: yaml::Kind::Scalar { text: text.into(), plain: false } }
}

fn put(tree: &mut Node, path: &[&str], value: Node) {
    let (Kind::Map(entries), [key, rest @ ..]) = (&mut tree.kind, path) else { return *tree = value };
    let index = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
        entries.push((key.to_string(), Node { line: value.line, kind: Kind::Map(Vec::new()) }));
        entries.len() - 1
    });
    put(&mut entries[index].1, rest, value);
}
