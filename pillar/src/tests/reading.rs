use serde_json::{Value, json};

use super::*;

const LAYERED: &str = "
kubernetes:
  kubelet: {config: {maxPods: 50, systemReserved: {cpu: 1, memory: 1Gi}}, extraArgs: {v: 1}}
  apiServer: {audit: true, extraArgs: {--V: 2, profiling: null, api-audiences: [a, b]}}
nodeDefaults:
  labels: {rack: a1, zone: 007}
  taints: [spot:NoSchedule, 'tier=low:noexecute']
nodes:
  w1:
    roles: worker
    podCIDRs: /24#1
    labels: {rack: null}
    taints: [spot:NoSchedule-, {key: tier, value: high, effect: NoExecute}]
    kubelet: {config: {maxPods: null, failSwapOn: no, systemReserved: {memory: 2Gi}}}
";

#[test]
fn an_empty_file_is_the_default() {
    for text in ["", "\u{feff}# nothing\r\n", "---\n...\n", "{}"] {
        assert_eq!(config(text), Config::default());
    }
}

#[test]
fn a_nodes_settings_go_over_the_defaults() {
    let config = config(LAYERED);
    let settings = config.settings(&"w1".parse().unwrap());
    assert_eq!(json!(settings.labels), json!({"zone": "007"}));
    assert_eq!(crate::joined(&settings.taints), "tier=high:NoExecute");
    assert_eq!(
        json!(settings.kubelet_config),
        json!({"maxPods": null, "systemReserved": {"cpu": "1", "memory": "2Gi"}, "failSwapOn": false})
    );
    assert_eq!(json!(settings.kubelet_args), json!({"v": ["1"]}));
    assert_eq!(
        json!(config.kubernetes.api_server.extra_args),
        json!({"api-audiences": ["a", "b"], "profiling": [], "v": ["2"]})
    );
}

#[test]
fn the_resolved_config_reads_back_the_same() {
    let original = config(LAYERED);
    assert_eq!(config(&original.resolved().to_string()), original);
}

#[test]
fn secrets_are_listed_and_never_shown() {
    let config = config(
        "
proxies: {https: 'http://me:hush%401@proxy.example:3128'}
api: {name: api.example, dns: {server: 192.0.2.53, zone: example, keyName: k, secret: hush}}
kubernetes:
  extraFiles: {a.yaml: {content: hush-file, secret: true}, b.yaml: open}
  apiServer: {extraArgs: {oidc-client-secret: hush-flag, token-auth-file: /etc/tokens}}
nodeDefaults: {containerd: {config: {registry: {auth: {password: hush-registry}}}}}
",
    );
    let secrets = config.secrets();
    let secrets: Vec<_> = secrets.iter().map(|secret| secret.expose()).collect();
    assert_eq!(secrets, ["hush", "hush%401", "hush-file", "hush-flag", "hush-registry"]);
    assert!(!config.resolved().to_string().contains("hush"));
}

#[test]
fn a_minor_version_accepts_only_its_own_patch_releases() {
    let kubernetes = config("kubernetes: {version: v1.34}").kubernetes;
    assert!(kubernetes.accepts("1.34.3") && !kubernetes.accepts("1.35.0") && !kubernetes.accepts("1.340.0"));
}

#[test]
fn aliases_cannot_exhaust_memory() {
    let levels: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let problems = config::parse("f", &format!("a0: &a0 x\n{levels}")).unwrap_err();
    assert!(problems.to_string().contains("once aliases are expanded"), "{problems}");
}

/// In each section, the parser answers a stray key with the list of those it knows.
#[test]
fn the_schema_has_the_parsers_keys() {
    fn compare(schema: &Value, path: &[&str]) -> usize {
        let below = |key, schema| compare(schema, &[path, &[key]].concat());
        if schema["additionalProperties"].is_object() {
            return below("any", &schema["additionalProperties"]);
        }
        let Some(fields) = schema["properties"].as_object() else { return 0 };
        let file = path.iter().rev().fold(json!({"zzzzzzzzzzzz": 1}), |inner, key| json!({*key: inner}));
        let problems = config::parse("f", &file.to_string()).unwrap_err().0;
        let stray = problems.iter().find(|problem| problem.field.ends_with("zzz")).unwrap();
        assert_eq!(
            stray.remedy,
            format!("choose from {}", crate::joined(&fields.keys().collect::<Vec<_>>()))
        );
        1 + fields.iter().map(|(key, schema)| below(key, schema)).sum::<usize>()
    }
    assert!(compare(&config::schema(), &[]) > 20);
}
