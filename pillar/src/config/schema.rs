//! The JSON Schema of `cluster.yaml`, for editors. It knows the shape; only the parser knows the rules.

use saltern_model::Role;
use serde_json::{Map, Value, json};

pub fn schema() -> Value {
    let mut schema =
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "cluster.yaml"});
    let root = section(
        "A saltern cluster. Every field is optional.",
        [
            ("apiVersion", choice("The version of this format.", &["saltern/v1"])),
            ("kind", choice("What this file describes.", &["Cluster"])),
            ("name", scalar("The cluster's name in kubeconfigs. Default: saltern.")),
            ("kubernetes", kubernetes()),
            ("networks", networks()),
            ("storage", storage()),
            ("api", api()),
            ("access", access()),
            ("proxies", proxies()),
            ("registries", map("Image registries by host. \"*\" stands for all others.", registry())),
            (
                "metrics",
                section("The master's metrics.", [("listen", scalar("ADDRESS:PORT. Default: none."))]),
            ),
            ("drift", drift()),
            ("backup", backup()),
            ("gates", map("Your own checks by name, which must pass before a node is disrupted.", gate())),
            ("certificates", section("Leaf certificates.", [("lifetime", scalar("Default: 365d."))])),
            ("nodeDefaults", section("What every node starts from.", settings())),
            ("nodes", map("Nodes by name. Others may join by token.", node())),
        ],
    );
    for (key, value) in root.as_object().into_iter().flatten() {
        schema[key] = value.clone();
    }
    schema
}

fn kubernetes() -> Value {
    let component = |name| section(name, [("extraArgs", flags())]);
    let audit = section(
        "Audit logging: true, or its settings.",
        [
            ("enabled", switch("Default: true, once this section is there.")),
            ("policy", object("An audit Policy. Default: the built-in one.")),
            ("maxAgeDays", number("How long old logs are kept. Default: 30.", 0, 36_500)),
            ("maxSizeMiB", number("The size at which the log is rotated. Default: 100.", 1, 1_000_000)),
            ("maxBackups", number("How many old logs are kept. Default: 10.", 0, 100_000)),
        ],
    );
    let file = section(
        "The file's text, or its settings.",
        [("content", scalar("The file's text.")), ("secret", switch("Masks the text wherever it is shown."))],
    );
    let proxy = [
        ("enabled", switch("Default: true.")),
        ("extraArgs", flags()),
        ("config", object("Merged into KubeProxyConfiguration.")),
    ];
    section(
        "Kubernetes and its components.",
        [
            ("version", scalar("1.33 or later. Default: the bundle's.")),
            ("clusterDomain", scalar("Default: cluster.local.")),
            (
                "apiServer",
                section("kube-apiserver", [("extraArgs", flags()), ("audit", or("boolean", audit))]),
            ),
            ("controllerManager", component("kube-controller-manager")),
            ("scheduler", component("kube-scheduler")),
            ("etcd", component("etcd")),
            ("proxy", section("kube-proxy", proxy)),
            ("kubelet", kubelet()),
            (
                "extraFiles",
                map("Files for /etc/kubernetes/extra on control-plane nodes.", or("string", file)),
            ),
        ],
    )
}

fn networks() -> Value {
    let masks = [("ipv4", number("Default: 24.", 1, 30)), ("ipv6", number("Default: 64.", 1, 126))];
    section(
        "A range is a CIDR, or /LEN#N or /LEN to carve it from prefix.",
        [
            ("prefix", list("The site's block, at most one for each family.")),
            ("controlPlane", list("Chooses node addresses. Default: the first node's networks.")),
            ("workloadPlane", list("Carries pod traffic. Default: controlPlane.")),
            ("pods", list("One for each family. Default: 10.233.0.0/16.")),
            ("services", list("The first sets the primary family. Default: 10.96.0.0/12.")),
            ("nodeMask", section("The length of each node's pod range.", masks)),
            (
                "cni",
                choice(
                    "How pod traffic gets from node to node. Default: routed.",
                    &["routed", "vxlan", "none"],
                ),
            ),
            ("mtu", number("Default: from the nodes' interfaces.", 576, 65_535)),
            ("policy", switch("Enforces NetworkPolicy. Default: true, unless cni is none.")),
            (
                "loadBalancers",
                list("Addresses for Services of the type LoadBalancer: FIRST-LAST, a CIDR or /LEN#N."),
            ),
        ],
    )
}

fn storage() -> Value {
    let local =
        [("enabled", switch("Default: true.")), ("directory", scalar("Default: /var/lib/saltern-volumes."))];
    section("Volumes for claims.", [("local", section("Directories on the nodes' own disks.", local))])
}

fn api() -> Value {
    let dns = [
        ("server", scalar("The address of the zone's primary server, with or without a port.")),
        ("zone", scalar("The zone that holds api.name.")),
        ("ttl", number("In seconds. Default: 60.", 0, 604_800)),
        ("keyName", scalar("The TSIG key's name.")),
        ("algorithm", choice("Default: hmac-sha256.", &["hmac-sha256", "hmac-sha384", "hmac-sha512"])),
        ("secret", scalar("The TSIG key's secret, in base64.")),
    ];
    section(
        "How the Kubernetes API is reached.",
        [
            ("name", scalar("Resolves on every node, and is in the certificate.")),
            ("vip", list("A floating address in controlPlane, at most one for each family.")),
            ("extraSANs", list("More names and addresses for the certificate.")),
            ("dns", section("Keeps the records of api.name in the site's DNS, by RFC 2136.", dns)),
        ],
    )
}

fn access() -> Value {
    section(
        "Firewall rules. A list that is absent leaves its port open.",
        [("api", list("Who may reach the API.")), ("ssh", list("Who may reach SSH."))],
    )
}

fn proxies() -> Value {
    section(
        "The site's HTTP proxy.",
        [
            ("http", scalar("The proxy's URL, for HTTP.")),
            ("https", scalar("The proxy's URL, for HTTPS.")),
            ("noProxy", list("What bypasses it, beside the cluster's own networks and names.")),
        ],
    )
}

fn registry() -> Value {
    section(
        "How containerd pulls from it.",
        [
            ("mirrors", list("URLs that are tried in order, before the registry itself.")),
            ("ca", scalar("Certificates in PEM, trusted for this host.")),
            ("username", scalar("For pods that bring no login of their own.")),
            ("password", scalar("That user's password.")),
        ],
    )
}

fn drift() -> Value {
    section(
        "How nodes watch for changes made by hand.",
        [("interval", scalar("Default: 10m.")), ("repair", switch("Undoes them. Default: false."))],
    )
}

fn backup() -> Value {
    section(
        "Backups that the master makes by itself.",
        [
            ("interval", scalar("How often, such as 6h. Default: never.")),
            ("directory", scalar("On the master. Default: /var/backups/saltern.")),
            ("keep", number("How many scheduled backups are kept. Default: 7.", 1, 10_000)),
            ("recipients", list("The age public keys that backups are encrypted to.")),
            ("encrypt", switch("With no recipients, use the cluster's own backup key. Default: true.")),
        ],
    )
}

fn gate() -> Value {
    section(
        "A gate.",
        [
            ("run", scalar("A shell command. The gate is open when it exits with 0.")),
            ("timeout", scalar("How long it is retried. Default: 10m.")),
            ("where", choice("Where it runs. Default: master.", &["master", "node"])),
            ("nodes", list("A target: the nodes that it guards. Default: all.")),
        ],
    )
}

fn node() -> Value {
    let mut roles = list("Default: all four for the first node, the token's for any other.");
    roles["items"] = json!({"enum": Role::ALL});
    let own = [
        ("roles", roles),
        ("addresses", list("At most one for each family. Default: found in controlPlane.")),
        ("podCIDRs", list("Carved from networks.pods. Default: the lowest free, kept for good.")),
    ];
    section("A node.", own.into_iter().chain(settings()))
}

fn settings() -> [(&'static str, Value); 5] {
    let mut taints = list("KEY=VALUE:EFFECT. A final - removes a default one.");
    taints["items"] = json!({"type": ["string", "object"]});
    let dirs =
        ["etcd", "containerd", "kubelet"].map(|name| (name, scalar(&format!("Default: /var/lib/{name}."))));
    [
        ("labels", map("Node labels.", scalar("A null removes a default one."))),
        ("taints", taints),
        ("kubelet", kubelet()),
        ("containerd", section("containerd", [("config", object("Merged into config.toml."))])),
        ("dataDirs", section("Where data is kept. Fixed once a node has joined.", dirs)),
    ]
}

fn kubelet() -> Value {
    section("kubelet", [("config", object("Merged into KubeletConfiguration.")), ("extraArgs", flags())])
}

fn flags() -> Value {
    let value = or("array", scalar("A list repeats the flag. A null removes saltern's default."));
    map("Flags by name, without their dashes.", value)
}

fn section(description: &str, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let mut section = map(description, false.into());
    section["properties"] =
        fields.into_iter().map(|(key, field)| (key.into(), field)).collect::<Map<_, _>>().into();
    section
}

fn map(description: &str, values: Value) -> Value {
    json!({"description": description, "type": ["object", "null"], "additionalProperties": values})
}

fn object(description: &str) -> Value {
    map(description, true.into())
}

fn list(description: &str) -> Value {
    json!({"description": description, "type": ["array", "string", "null"], "items": {"type": "string"}})
}

/// Text, which an editor's YAML may take for a number or a boolean.
fn scalar(description: &str) -> Value {
    json!({"description": description, "type": ["string", "number", "boolean", "null"]})
}

fn switch(description: &str) -> Value {
    json!({"description": description, "type": ["boolean", "null"]})
}

fn number(description: &str, least: u32, most: u32) -> Value {
    json!({"description": description, "type": ["integer", "null"], "minimum": least, "maximum": most})
}

fn choice(description: &str, choices: &[&str]) -> Value {
    json!({"description": description, "enum": choices})
}

fn or(other_type: &str, mut schema: Value) -> Value {
    if let Some(types) = schema["type"].as_array_mut() {
        types.push(other_type.into());
    }
    schema
}
