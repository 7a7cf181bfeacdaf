//! The flags and settings that saltern's wiring or the cluster's security depends on.

use super::field::Field;

/// Names, where a final `*` stands for any ending, and what to do instead of setting them.
pub type Rules = &'static [(&'static str, &'static str)];

const CERTIFICATES: &str = "saltern issues and renews these: see certificates.lifetime and api.extraSANs";
const ADDRESSES: &str = "set networks.controlPlane, or the node's addresses";
const DATA_DIRS: &str = "set dataDirs, in nodeDefaults or on the node";
const PODS: &str = "set networks.pods, networks.nodeMask or the node's podCIDRs";
const SERVICES: &str = "set networks.services";
const NAME: &str = "a node has the name under which it joined: see `saltern join --help`";
const ETCD_MEMBERS: &str = "give nodes the etcd role";
const WIRING: &str = "remove it: the parts of the cluster find each other by it";
const SECURITY: &str = "remove it: the cluster's security depends on it";
const DNS: &str = "the DNS service has the tenth address of networks.services";
const DOMAIN: &str = "set kubernetes.clusterDomain";

pub const API_SERVER: Rules = &[
    ("advertise-address bind-address", ADDRESSES),
    ("secure-port", "the API is on port 6443: for another, put a load balancer behind api.endpoint"),
    ("service-cluster-ip-range", SERVICES),
    ("etcd-servers", ETCD_MEMBERS),
    ("etcd-prefix storage-backend", "remove it: the cluster would no longer find its data"),
    (
        "etcd-cafile etcd-certfile etcd-keyfile client-ca-file tls-cert-file tls-private-key-file",
        CERTIFICATES,
    ),
    ("cert-dir kubelet-client-* kubelet-certificate-authority proxy-client-*", CERTIFICATES),
    ("requestheader-client-ca-file service-account-key-file service-account-signing-*", CERTIFICATES),
    ("requestheader-allowed-names encryption-provider-config", SECURITY),
];

/// Beside [`API_SERVER`], while `audit` is on.
pub const AUDIT: Rules = &[(
    "audit-policy-file audit-log-path audit-log-maxage audit-log-maxsize audit-log-maxbackup",
    "set it in kubernetes.apiServer.audit",
)];

pub const CONTROLLER_MANAGER: Rules = &[
    ("cluster-cidr allocate-node-cidrs node-cidr-mask-size*", PODS),
    ("service-cluster-ip-range", SERVICES),
    ("cluster-name", "set name"),
    (
        "root-ca-file client-ca-file requestheader-client-ca-file service-account-private-key-file",
        CERTIFICATES,
    ),
    (
        "cluster-signing-cert-file cluster-signing-key-file cluster-signing-kube* cluster-signing-legacy*",
        CERTIFICATES,
    ),
    ("tls-cert-file tls-private-key-file cert-dir", CERTIFICATES),
    ("kubeconfig authentication-kubeconfig authorization-kubeconfig master secure-port", WIRING),
    ("use-service-account-credentials", SECURITY),
];

pub const SCHEDULER: Rules = &[
    ("client-ca-file requestheader-client-ca-file tls-cert-file tls-private-key-file cert-dir", CERTIFICATES),
    ("kubeconfig authentication-kubeconfig authorization-kubeconfig master secure-port", WIRING),
];

pub const ETCD: Rules = &[
    ("data-dir wal-dir", DATA_DIRS),
    ("name", NAME),
    ("listen-peer-urls listen-client-* advertise-client-urls initial-advertise-peer-urls", ADDRESSES),
    ("initial-cluster* discovery*", ETCD_MEMBERS),
    ("force-new-cluster", "use `saltern restore`"),
    ("config-file", "etcd would ignore every flag: put the settings in extraArgs"),
    ("cert-file key-file trusted-ca-file client-cert-file client-key-file auto-tls", CERTIFICATES),
    ("peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-file", CERTIFICATES),
    ("peer-client-key-file peer-auto-tls", CERTIFICATES),
    ("client-cert-auth peer-client-cert-auth", SECURITY),
    ("enable-grpc-gateway", WIRING),
];

pub const PROXY: Rules = &[
    ("config", "set kubernetes.proxy.config"),
    ("hostname-override", NAME),
    ("cluster-cidr", PODS),
    ("kubeconfig master", WIRING),
];

pub const PROXY_CONFIG: Rules = &[
    ("hostnameOverride", NAME),
    ("clusterCIDR", PODS),
    ("apiVersion kind clientConnection>kubeconfig", WIRING),
];

pub const KUBELET: Rules = &[
    ("config config-dir", "set kubelet.config"),
    ("hostname-override", NAME),
    ("node-ip", ADDRESSES),
    ("root-dir", DATA_DIRS),
    ("node-labels", "set labels, in nodeDefaults or on the node"),
    ("register-with-taints", "set taints, in nodeDefaults or on the node"),
    ("cluster-dns", DNS),
    ("cluster-domain", DOMAIN),
    ("pod-cidr", PODS),
    ("rotate-certificates rotate-server-certificates bootstrap-kubeconfig cert-dir", CERTIFICATES),
    ("client-ca-file tls-cert-file tls-private-key-file", CERTIFICATES),
    ("kubeconfig container-runtime-endpoint port register-node", WIRING),
    ("anonymous-auth authorization-mode", SECURITY),
];

pub const KUBELET_CONFIG: Rules = &[
    ("clusterDNS", DNS),
    ("clusterDomain", DOMAIN),
    ("podCIDR", PODS),
    ("registerWithTaints", "set taints, in nodeDefaults or on the node"),
    ("rotateCertificates serverTLSBootstrap tlsCertFile tlsPrivateKeyFile authentication>x509", CERTIFICATES),
    ("apiVersion kind containerRuntimeEndpoint port registerNode", WIRING),
    ("authentication>anonymous authorization>mode", SECURITY),
];

pub const CONTAINERD_CONFIG: Rules = &[("root", DATA_DIRS), ("version state grpc>address", WIRING)];

pub const LABELS: Rules = &[
    ("node-role.kubernetes.io/control-plane", "give the node the control-plane role"),
    ("kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch", "remove it: the kubelet sets it"),
];

const CAUSE: &str = "saltern manages this, and it cannot be overridden";

/// What to do instead of setting a flag or label, if it is protected.
pub fn remedy(rules: Rules, name: &str) -> Option<&'static str> {
    let matches =
        |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    rules.iter().find(|(patterns, _)| patterns.split(' ').any(matches)).map(|(_, remedy)| *remedy)
}

/// Refuses a flag or label that is protected.
pub fn check_name(rules: Rules, name: &str, field: &Field) {
    if let Some(remedy) = remedy(rules, name) {
        field.fail(CAUSE, remedy);
    }
}

/// Refuses protected settings, and a null that would remove one. `a>b` is the key `b` under `a`.
pub fn check_settings(rules: Rules, config: &Field) {
    for (paths, remedy) in rules {
        for path in paths.split(' ') {
            if let Some(field) = touched(config, path) {
                field.fail(CAUSE, *remedy);
            }
        }
    }
}

fn touched<'a>(config: &Field<'a>, path: &str) -> Option<Field<'a>> {
    let (key, rest) = path.split_once('>').map_or((path, None), |(key, rest)| (key, Some(rest)));
    let field = config.has(key).then(|| config.get(key))?;
    match rest {
        Some(rest) if field.is_map() => touched(&field, rest),
        _ => Some(field),
    }
}
