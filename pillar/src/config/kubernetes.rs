//! The `kubernetes` section.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    Audit, Component, ExtraFile, Kubernetes, NodeSettings,
    field::Field,
    protected::{self, Rules},
    settings, syntax, workable,
};

pub const EXTRA_DIR: &str = "/etc/kubernetes/extra/";

/// Also gives the settings that every node starts from.
pub fn read(field: &Field) -> (Kubernetes, NodeSettings) {
    let [version, domain, api_server, controller_manager, scheduler, etcd, proxy, dns, kubelet, files] =
        field.section([
            "version",
            "clusterDomain",
            "apiServer",
            "controllerManager",
            "scheduler",
            "etcd",
            "proxy",
            "coreDNS",
            "kubelet",
            "extraFiles",
        ]);
    let [api_args, audit] = api_server.section(["extraArgs", "audit"]);
    let [proxy_enabled, proxy_args, proxy_config] = proxy.section(["enabled", "extraArgs", "config"]);
    let audit = read_audit(&audit);
    let extra_files = extra_files(&files);

    let component = |args: &Field, rules: &[Rules]| {
        let extra_args = flags(args, rules);
        note_missing_files(args, &extra_args, &extra_files);
        Component { extra_args, config: Map::new() }
    };
    let plain = |field: &Field, rules| component(&field.section(["extraArgs"])[0], &[rules]);
    let audit_rules = if audit.is_some() { protected::AUDIT } else { &[] };
    let mut kubernetes = Kubernetes {
        version: version.parse(syntax::version),
        cluster_domain: domain.parse(syntax::dns_name).unwrap_or_else(|| "cluster.local".into()),
        api_server: component(&api_args, &[protected::API_SERVER, audit_rules]),
        controller_manager: plain(&controller_manager, protected::CONTROLLER_MANAGER),
        scheduler: plain(&scheduler, protected::SCHEDULER),
        etcd: plain(&etcd, protected::ETCD),
        proxy: Component {
            extra_args: flags(&proxy_args, &[protected::PROXY]),
            config: config(&proxy_config, protected::PROXY_CONFIG),
        },
        proxy_enabled: proxy_enabled.boolean().unwrap_or(true),
        coredns_enabled: dns.section(["enabled"])[0].boolean().unwrap_or(true),
        audit,
        extra_files,
    };
    workable::check_flags(field, &kubernetes);
    check_authorization(&api_args, &kubernetes.api_server);
    if kubernetes.has_own_authorizers() {
        api_args.note(
            "with your own authorization flags, a removed machine can read as its kubelet until its certificate expires",
            "remove those flags, or rotate the CA after each removal",
        );
    }
    note_bare_groups(&api_args, &kubernetes.api_server);
    keep_node_restriction(&api_args, &mut kubernetes.api_server);
    let mut base = NodeSettings::default();
    settings::read_kubelet(&kubelet, &mut base);
    (kubernetes, base)
}

pub fn flags(field: &Field, rules: &[Rules]) -> BTreeMap<String, Vec<String>> {
    let mut flags = BTreeMap::new();
    for (key, flag) in field.entries() {
        let name = flag_name(key);
        if name.is_empty() || !name.split('-').all(|word| syntax::is_word(word, "")) {
            flag.fail("not the name of a flag", "write `flag-name: value`");
            continue;
        }
        rules.iter().for_each(|rules| protected::check_name(rules, &name, &flag));
        let values = flag_values(&flag);
        if values.iter().any(|value| value.contains(char::is_control)) {
            flag.fail("the value has a line break or another control character", "write it on one line");
        }
        if flags.insert(name, values).is_some() {
            flag.fail("given twice, in different spellings", "keep one; a list of values repeats a flag");
        }
    }
    flags
}

/// Kubernetes reads an underscore in a flag as a hyphen.
pub fn flag_name(key: &str) -> String {
    key.trim_start_matches('-').replace('_', "-").to_ascii_lowercase()
}

pub fn flag_values(flag: &Field) -> Vec<String> {
    flag.items().iter().filter_map(Field::text).map(|text| text.trim_end_matches('\n').to_owned()).collect()
}

/// Settings to merge into another program's configuration file.
pub fn config(field: &Field, rules: Rules) -> Map<String, Value> {
    protected::check_settings(rules, field);
    field.object()
}

/// More authorizers are welcome, but kubelets and controllers get their rights from these two.
fn check_authorization(args: &Field, api_server: &Component) {
    let Some(values) = api_server.extra_args.get("authorization-mode") else { return };
    let has = |mode| values.iter().flat_map(|value| value.split(',')).any(|given| given == mode);
    // kube-apiserver takes its modes from the flag or from a file, never from both.
    let from_file = values.is_empty() && api_server.extra_args.contains_key("authorization-config");
    if !from_file && (!has("Node") || !has("RBAC") || has("AlwaysAllow")) {
        args.get("authorization-mode").fail(
            "the cluster's security depends on Node and RBAC",
            "keep both and leave out AlwaysAllow, as in Node,RBAC,Webhook",
        );
    }
}

fn note_bare_groups(args: &Field, api_server: &Component) {
    let has =
        |flag| api_server.extra_args.get(flag).is_some_and(|values| values.iter().any(|it| !it.is_empty()));
    if has("oidc-groups-claim") && !has("oidc-groups-prefix") {
        args.get("oidc-groups-claim").note(
            "a group of the identity provider's that is named system:masters would have every right",
            "add `oidc-groups-prefix: 'oidc:'`, and that prefix to the groups in your role bindings",
        );
    }
}

/// An operator's list of admission plugins replaces saltern's, and without this one any kubelet may edit
/// any node.
fn keep_node_restriction(args: &Field, api_server: &mut Component) {
    const PLUGIN: &str = "NodeRestriction";
    let names_it =
        |values: &Vec<String>| values.iter().flat_map(|value| value.split(',')).any(|name| name == PLUGIN);
    if api_server.extra_args.get("disable-admission-plugins").is_some_and(names_it) {
        args.get("disable-admission-plugins")
            .fail(format!("the cluster's security depends on {PLUGIN}"), "take it off this list");
    }
    if let Some(values) =
        api_server.extra_args.get_mut("enable-admission-plugins").filter(|values| !names_it(values))
    {
        values.push(PLUGIN.into());
        *values = vec![values.join(",")];
    }
}

fn note_missing_files(
    args: &Field,
    flags: &BTreeMap<String, Vec<String>>,
    files: &BTreeMap<String, ExtraFile>,
) {
    for (flag, values) in flags {
        let names = values.iter().filter_map(|value| value.strip_prefix(EXTRA_DIR));
        for name in names.filter(|name| !files.contains_key(*name)) {
            args.get(flag).note(
                format!("kubernetes.extraFiles has no {name}"),
                "add it, unless something else puts it on every control-plane node",
            );
        }
    }
}

fn read_audit(field: &Field) -> Option<Audit> {
    let defaults = Audit { policy: None, max_age_days: 30, max_size_mib: 100, max_backups: 10 };
    if !field.is_map() {
        return field.boolean()?.then_some(defaults);
    }
    let [enabled, policy, age, size, backups] =
        field.section(["enabled", "policy", "maxAgeDays", "maxSizeMiB", "maxBackups"]);
    let audit = Audit {
        policy: (!policy.is_absent()).then(|| audit_policy(&policy)),
        max_age_days: age.number(0..=36_500).unwrap_or(defaults.max_age_days),
        max_size_mib: size.number(1..=1_000_000).unwrap_or(defaults.max_size_mib),
        max_backups: backups.number(0..=100_000).unwrap_or(defaults.max_backups),
    };
    enabled.boolean().unwrap_or(true).then_some(audit)
}

/// The API server does not start on a policy that it cannot read.
fn audit_policy(field: &Field) -> Value {
    let mut policy = field.object();
    for (key, value) in [("apiVersion", "audit.k8s.io/v1"), ("kind", "Policy")] {
        field.get(key).choice(&[value]);
        policy.insert(key.into(), value.into());
    }
    let rules = field.get("rules");
    if policy.get("rules").and_then(Value::as_array).is_none_or(Vec::is_empty) {
        rules.fail("a policy needs a list of rules", "add some, such as `rules: [{level: Metadata}]`");
    }
    for level in rules.items().iter().map(|rule| rule.get("level")) {
        if !matches!(level.text(), Some("None" | "Metadata" | "Request" | "RequestResponse")) {
            level.fail("every rule needs a level", "choose from None, Metadata, Request, RequestResponse");
        }
    }
    policy.into()
}

fn extra_files(field: &Field) -> BTreeMap<String, ExtraFile> {
    let mut files = BTreeMap::new();
    for (name, file) in field.entries() {
        if !syntax::is_file_name(name) {
            file.fail(
                "not a plain file name",
                format!("use letters, digits, dots, hyphens and underscores; the file goes in {EXTRA_DIR}"),
            );
        }
        let (content, secret) = if file.is_map() {
            let [content, secret] = file.section(["content", "secret"]);
            (content, secret.boolean())
        } else {
            (file, None)
        };
        if content.is_absent() {
            content.fail("the file has no content", "give its text, as a block that starts with |");
        }
        let content = content.text().unwrap_or_default().to_owned();
        let secret = secret.unwrap_or_else(|| content.contains("PRIVATE KEY-----"));
        files.insert(name.to_owned(), ExtraFile { content, secret });
    }
    files
}
