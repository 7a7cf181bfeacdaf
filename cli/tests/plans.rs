//! What `saltern render` and `saltern pillar` give each kind of node, from a config alone.
//!
//! After a change to the built-in states, run `INSTA_UPDATE=always cargo test --test plans`, and read
//! the difference in `snapshots/`.

use std::{fs, process::Command};

use saltern_model::{bundle::Manifest, releases::RELEASES};
use saltern_pillar::config::components;
use serde_json::{Value, json};

const PLAIN: &str = "
name: demo
kubernetes: {version: 1.34.3}
networks: {controlPlane: 192.0.2.0/24}
nodes:
  all: {roles: [master, control-plane, etcd, worker], addresses: 192.0.2.11}
  control-plane: {roles: [control-plane], addresses: 192.0.2.12}
  etcd: {roles: [etcd], addresses: 192.0.2.13}
  worker: {addresses: 192.0.2.21}
";

/// Each secret in it has `hush` in its text.
const ELABORATE: &str = r#"
name: demo
kubernetes:
  version: 1.34.3
  apiServer:
    audit: {maxAgeDays: 90}
    extraArgs:
      token-auth-file: /etc/kubernetes/extra/tokens.csv
      example-password: hush-flag
  extraFiles:
    notes.txt: "kept as it is\n"
    tokens.csv: {content: "hush-file,robot,1\n", secret: true}
networks:
  controlPlane: [192.0.2.0/24, "2001:db8:1::/64"]
  pods: [10.233.0.0/16, "fd00:233::/56"]
  services: [10.96.0.0/12, "fd00:96::/108"]
  cni: vxlan
api: {name: api.demo.example, vip: [192.0.2.10, "2001:db8:1::10"]}
access: {api: [198.51.100.0/24, "2001:db8:7::/48"], ssh: 198.51.100.0/24}
proxies: {https: "http://robot:hush-proxy@proxy.example:3128", noProxy: .corp.example}
registries:
  docker.io: {mirrors: ["mirror.example:5000/v2/hub", "http://192.0.2.5"], username: robot, password: hush-hub}
  mirror.example:5000: {ca: "-----BEGIN CERTIFICATE----- MAMCAQA= -----END CERTIFICATE-----"}
  "*": {mirrors: "mirror.example:5000"}
nodes:
  all: {roles: [master, control-plane, etcd, worker], addresses: [192.0.2.11, "2001:db8:1::11"]}
  worker: {addresses: [192.0.2.21, "2001:db8:1::21"]}
"#;

/// Runs with `cluster.yaml` and any trees in a folder of their own. An error is what it complained of.
fn saltern(args: &str, config: &str, trees: &[(&str, &str)]) -> Result<String, String> {
    let scratch = tempfile::tempdir().unwrap();
    for (name, text) in trees.iter().chain([&("cluster.yaml", config)]) {
        let path = scratch.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltern"));
    command.args(args.split(' ')).arg("--config").arg(scratch.path().join("cluster.yaml"));
    let done = command.env_remove("CLICOLOR_FORCE").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
}

fn render(node: &str, config: &str) -> String {
    saltern(&format!("render {node}"), config, &[]).unwrap()
}

/// The body of the file that the state with this ID manages.
fn body(plan: &str, id: &str) -> String {
    let state = plan.split("\n\n").find(|state| state.starts_with(&format!("{id}  #"))).unwrap();
    let lines = state.lines().filter_map(|line| line.strip_prefix("  |"));
    lines.map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

/// The words of a unit's command, by the rules of systemd.service(5). It panics on what systemd would expand.
fn command_line(plan: &str, unit: &str) -> Vec<String> {
    let unit = body(plan, &format!("{unit} has its unit")).replace("\\\n", " ");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let (mut words, mut quote, mut characters) = (vec![String::new()], None, line.chars());
    while let Some(character) = characters.next() {
        let word = words.last_mut().unwrap();
        match character {
            '\\' => word.push(characters.next().filter(|next| "\\\"'".contains(*next)).unwrap()),
            '%' | '$' => word.push(characters.next().filter(|next| *next == character).unwrap()),
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            ' ' if quote.is_none() => words.push(String::new()),
            _ => word.push(character),
        }
    }
    assert_eq!(quote, None, "{line}");
    words.retain(|word| !word.is_empty());
    words
}

fn with_kubernetes(section: Value) -> String {
    PLAIN.replace("{version: 1.34.3}", &section.to_string())
}

#[test]
fn each_kind_of_node_has_its_plan() {
    for node in ["all", "control-plane", "etcd", "worker"] {
        insta::assert_snapshot!(node, render(node, PLAIN), node);
    }
}

#[test]
fn a_dual_stack_control_plane_with_every_feature_has_its_plan() {
    insta::assert_snapshot!("elaborate", render("all", ELABORATE));
}

/// Before accepting a new flag here, look it up in that version's reference. The fields are checked below.
#[test]
fn each_supported_version_has_its_flags_and_fields() {
    for release in RELEASES {
        let plan = render("all", &with_kubernetes(json!({"version": release.kubernetes})));
        let units =
            ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];
        let commands = units.map(|unit| command_line(&plan, unit).join("\n  "));
        let files =
            ["kubelet", "kube-proxy", "containerd"].map(|it| body(&plan, &format!("{it} is configured")));
        let shown = [&commands[..], &files[..]].concat().join("\n\n");
        insta::assert_snapshot!(format!("kubernetes-{}", release.minor()), shown, "all");

        let [kubelet, proxy, containerd] = files;
        let [kubelet, proxy] = [kubelet, proxy].map(|yaml| yaml.replace('\n', "\n      "));
        let containerd = json!(toml::from_str::<toml::Table>(&containerd).unwrap());
        let as_settings = format!(
            "kubernetes:\n  kubelet:\n    config:\n      {kubelet}\n  proxy:\n    config:\n      {proxy}\n\
             nodeDefaults: {{containerd: {{config: {containerd}}}}}"
        );
        let versions = [("kubernetes", release.kubernetes), ("containerd", release.containerd)];
        let versions = versions.map(|(project, version)| (project.into(), version.to_string())).into();
        let mut run =
            |name: &str, _: &[String]| panic!("{name} was given a feature gate, which nothing here checks");
        let bundle = Manifest { versions, ..Manifest::default() };
        assert_eq!(components::check("plan", &as_settings, Some((&bundle, &mut run))), Ok(vec![]));
    }
}

#[test]
fn awkward_text_in_a_flag_stays_one_argument() {
    let values = [
        "two  words --v=9",
        r#"say "it" and 'it'"#,
        "100% %H %%",
        "$HOME ${HOME} $$",
        r"back\slash \n \",
        "a ; b # c",
        "{{ pillar }} {% raw %}",
        "a: [b, *c]",
        "é ✓",
        "",
    ];
    let units = [
        ("apiServer", "kube-apiserver"),
        ("controllerManager", "kube-controller-manager"),
        ("scheduler", "kube-scheduler"),
        ("etcd", "etcd"),
        ("proxy", "kube-proxy"),
        ("kubelet", "kubelet"),
    ];
    let sections = units.map(|(section, _)| (section, json!({"extraArgs": {"vmodule": values}})));
    let awkward = render("all", &with_kubernetes(sections.into_iter().collect()));
    let plain = render("all", &with_kubernetes(json!({})));
    for (_, unit) in units {
        let (added, rest): (Vec<_>, Vec<_>) =
            command_line(&awkward, unit).into_iter().partition(|word| word.starts_with("--vmodule="));
        assert_eq!(added, values.map(|value| format!("--vmodule={value}")), "{unit}");
        assert_eq!(rest, command_line(&plain, unit));
    }
}

#[test]
fn a_line_break_in_a_flag_is_refused() {
    let config = with_kubernetes(json!({"kubelet": {"extraArgs": {"example": "a\nUser=nobody"}}}));
    let complaint = saltern("render worker", &config, &[]).unwrap_err();
    assert!(complaint.contains("line break") && complaint.contains("write it on one line"), "{complaint}");
}

#[test]
fn null_removes_a_default_and_nothing_else() {
    let before = render("all", &with_kubernetes(json!({})));
    let after = render(
        "all",
        &with_kubernetes(json!({
            "apiServer": {"extraArgs": {"tls-min-version": null, "never-set": null}},
            "kubelet": {"config": {"makeIPTablesUtilChains": null, "neverSet": null}},
        })),
    );
    let mut flags = command_line(&before, "kube-apiserver");
    flags.remove(flags.iter().position(|flag| flag.starts_with("--tls-min-version=")).unwrap());
    assert_eq!(command_line(&after, "kube-apiserver"), flags);

    let [before, after] = [before, after].map(|plan| body(&plan, "kubelet is configured"));
    assert_ne!(after, before);
    assert_eq!(after, before.replace("\nmakeIPTablesUtilChains: false", ""));
}

#[test]
fn secrets_are_masked_in_every_form_of_output() {
    let trees = [
        ("pillar/top.sls", "base: {'*': [site]}"),
        ("pillar/site.sls", "site:\n  password: !secret hush-pillar\n"),
        ("states/top.sls", "base: {'*': [site]}"),
        (
            "states/site.sls",
            "/etc/site:\n  file.managed:\n    - contents: password={{ pillar.site.password }}\n",
        ),
    ];
    for command in ["pillar all", "pillar all --out json", "render all", "render all --out json"] {
        let shown = saltern(command, ELABORATE, &trees).unwrap();
        for secret in ["hush", "<the service account key>", "<the CSR API's key>", "<the encryption key>"] {
            assert!(!shown.contains(secret), "{command} shows {secret}");
        }
        assert!(shown.contains("<secret>") && shown.contains("tokens.csv"), "{command}");
    }
    let plan = saltern("render all", ELABORATE, &trees).unwrap();
    assert_eq!(body(&plan, "/etc/site"), "password=<secret>");
    assert_eq!(body(&plan, "/etc/kubernetes/extra/tokens.csv"), "<secret>");
    assert_eq!(body(&plan, "/etc/kubernetes/extra/notes.txt"), "kept as it is");
}

#[test]
fn only_a_control_plane_node_gets_shared_keys() {
    for (node, has_them) in [("control-plane", true), ("etcd", false), ("worker", false)] {
        let pillar = saltern(&format!("pillar {node} --out json"), PLAIN, &[]).unwrap();
        let pillar: Value = serde_json::from_str(&pillar).unwrap();
        assert_eq!(pillar["saltern"]["private"] != json!({}), has_them, "{node}");
        // A key would show as the mask or, if it were not known to be secret, as its placeholder.
        let plan = render(node, PLAIN);
        for sign in ["<secret>", "sa.key", "signing-ca.key", "encryption.yaml"] {
            assert_eq!(plan.contains(sign), has_them, "{node}: {sign}");
        }
        assert_eq!(plan.replace("public key>", "").matches(" key>").count(), 0, "{node}");
    }
    let worker = render("worker", ELABORATE);
    assert!(!worker.contains("tokens.csv") && !worker.contains("example-password"));
}
