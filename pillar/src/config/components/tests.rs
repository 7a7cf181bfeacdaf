use saltern_model::releases::RELEASES;

use super::*;

fn manifest(kubernetes: &str, containerd: &str) -> Manifest {
    let versions = [("kubernetes", kubernetes), ("containerd", containerd), ("etcd", "3.6.16")];
    Manifest { versions: versions.map(|(a, b)| (a.into(), b.into())).into(), ..Manifest::default() }
}

/// Answers in the words of Kubernetes 1.34, for a few flags and gates.
fn program(_: &str, arguments: &[String]) -> io::Result<String> {
    const HELP: &str = "  --max-pods int32  Pods\n  -v, --v Level\n  --enable-admission-plugins strings  \
        AlwaysPullImages, NodeRestriction.\n  --feature-gates\n   kube:NodeSwap=true|false (BETA)\n";
    let (ending, flags) = arguments.split_last().unwrap();
    if ending == "--help" {
        return Ok(HELP.into());
    }
    assert!(ending == "--version" || ending.contains("=/dev/null"), "{ending} would start the program");
    let complaint = |flag: &String| match flag.split_once('=').unwrap() {
        ("--max-pods" | "--v", value) => value.parse::<u32>().err().map(|_| {
            format!(
                r#"Error: invalid argument "{value}" for "--max-pods" flag: strconv.ParseInt: invalid syntax"#
            )
        }),
        ("--feature-gates", "NodeSwap=true" | "NodeSwap=false" | "SidecarContainers=true") => None,
        ("--feature-gates", "SidecarContainers=false") => Some("feature is locked to true".into()),
        ("--feature-gates", gate) => Some(format!("err=\"unrecognized feature gate: {gate}\"")),
        ("--provider-id" | "--enable-admission-plugins", _) => None,
        (name, _) => Some(format!("Error: unknown flag: {name}")),
    };
    Ok(flags.iter().find_map(complaint).unwrap_or_else(|| "failed to load kubelet config file".into()))
}

fn refusal_by(manifest: &Manifest, text: &str) -> String {
    check("f", text, Some((manifest, &mut program))).err().map(|it| it.to_string()).unwrap_or_default()
}

fn refusal(text: &str) -> String {
    refusal_by(&manifest("1.36.8", "2.3.7"), text)
}

fn kubelet(config: &str) -> String {
    format!("kubernetes: {{kubelet: {{config: {{{config}}}}}}}")
}

fn cri(config: &str) -> String {
    format!(
        "nodeDefaults: {{containerd: {{config: {{plugins: {{io.containerd.grpc.v1.cri: {{{config}}}}}}}}}}}"
    )
}

#[test]
fn a_wrong_field_is_named_with_its_remedy() {
    for (text, words) in [
        (kubelet("maxPod: 200"), "kubernetes.kubelet.config.maxPod: the kubelet 1.36 has no such setting"),
        (kubelet("max-pods: 200"), "did you mean maxPods?"),
        (kubelet("maxpods: 200"), "did you mean maxPods?"),
        (kubelet("memorySwap: {swapBehaviour: LimitedSwap}"), "did you mean swapBehavior?"),
        (kubelet("swapBehavior: LimitedSwap"), "belongs in the section memorySwap"),
        (kubelet("reservedMemory: [{numa_node: 0}]"), "did you mean numaNode?"),
        (kubelet("maxPods: '200'"), "takes a whole number"),
        (kubelet("maxPods: 1.5"), "takes a whole number"),
        (kubelet("failSwapOn: 'false'"), "write true or false"),
        (kubelet("reservedSystemCPUs: 0"), "in quotes"),
        (kubelet("shutdownGracePeriod: 30"), "takes a duration"),
        (kubelet("imageMaximumGCAge: 7d"), "h is the longest unit"),
        (kubelet("allowedUnsafeSysctls: net.core.somaxconn"), "takes a list"),
        (kubelet("featureGates: [NodeSwap]"), "takes a mapping"),
        (
            "kubernetes: {proxy: {config: {conntrack.maxPerCore: 0}}}".into(),
            "belongs in the section conntrack",
        ),
        ("nodes:\n  w1:\n    kubelet: {config: {maxPod: 1}}".into(), "f:3: nodes.w1.kubelet.config.maxPod"),
        (cri("max_concurent_downloads: 5"), "did you mean max_concurrent_downloads?"),
        (cri("use_local_image_pull: true"), "belongs in the section plugins > io.containerd.cri.v1.images"),
    ] {
        assert!(refusal(&text).contains(words), "{text}: {}", refusal(&text));
    }
}

#[test]
fn right_fields_pass_in_every_supported_version() {
    let kubelet = kubelet(
        "maxPods: 200, failSwapOn: no, shutdownGracePeriod: 1m30.5s, syncFrequency: '0', neverSet: null,
         systemReserved: {cpu: 1, memory: 1Gi}, evictionHard: {}, tlsCipherSuites: [], memoryThrottlingFactor: 1,
         reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}], logging: {flushFrequency: 5000000000},
         staticPodURLHeader: {A: [b]}, featureGates: {NodeSwap: true}",
    );
    let containerd =
        cri("containerd: {runtimes: {gvisor: {runtime_type: x, options: {Any: [1]}}}}, Enable_CDI: true");
    let other =
        "nodeDefaults: {containerd: {config: {plugins: {io.containerd.nri.v1.nri: {disable: true}}}}}";
    for release in RELEASES {
        for text in [&kubelet, &containerd, other] {
            assert_eq!(refusal_by(&manifest(&release.kubernetes.to_string(), "1.7.24"), text), "");
        }
    }
}

#[test]
fn a_field_is_judged_by_the_version_that_gets_it() {
    let (old, new) = (manifest("1.35.12", "1.7.24"), manifest("1.36.8", "2.3.7"));
    let curves = kubelet("tlsCurvePreferences: [29]");
    assert!(refusal_by(&old, &curves).contains("it comes with 1.36") && refusal_by(&new, &curves).is_empty());
    let tls = cri("registry: {configs: {r.example: {tls: {insecure_skip_verify: true}}}}");
    assert!(refusal_by(&new, &tls).contains("it went in 2.0") && refusal_by(&old, &tls).is_empty());
    let mirrors = cri("registry: {mirrors: {docker.io: {endpoint: ['https://m.example']}}}");
    assert!(refusal_by(&manifest("1.34.3", "2.2.1"), &mirrors).contains("starts no pod"));
    assert_eq!(refusal_by(&new, &mirrors), "");

    let unheard = kubelet("somethingQuiteNew: 1");
    assert!(refusal_by(&new, &unheard).contains("no such setting"));
    let notes = check("f", &unheard, Some((&manifest("1.37.4", "2.3.7"), &mut program))).unwrap();
    assert!(notes[0].cause.contains("unless it is new"));
}

#[test]
fn every_wrong_flag_and_gate_is_found_and_no_value_is_shown() {
    let said = refusal(
        "kubernetes:
  apiServer: {extraArgs: {enable-admission-plugins: 'AlwaysPullImage,NodeRestriction', v: 2}}
  scheduler: {extraArgs: {feature-gates: 'NodeSwap=true,NodeSwop=true'}}
  controllerManager: {extraArgs: {feature-gates: NodeSwap}}
  kubelet: {extraArgs: {--max_pod: 1, max-pods: [5, hush], gone: null}}
nodes:
  a: {kubelet: {config: {featureGates: {SidecarContainers: false}}}}
  b: {kubelet: {config: {featureGates: {SidecarContainers: true}}}}",
    );
    for words in [
        "did you mean AlwaysPullImages?",
        "kube-scheduler 1.36.8 has no feature gate NodeSwop\n    did you mean NodeSwap?",
        "f:4: kubernetes.controllerManager.extraArgs.feature-gates: each gate needs true or false",
        "kubelet 1.36.8 has no such flag\n    did you mean max-pods?",
        "does not take this value\n    write a whole number",
        "f:7: nodes.a.kubelet.config.featureGates.SidecarContainers: kubelet 1.36.8 no longer lets",
    ] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert!(said.lines().count() == 12 && !said.contains("hush"), "{said}");
}

#[test]
fn many_nodes_with_flags_of_their_own_take_one_run() {
    let nodes: String =
        (0..500).map(|n| format!("  n{n}: {{kubelet: {{extraArgs: {{provider-id: {n}}}}}}}\n")).collect();
    let mut runs = 0;
    let mut counting = |name: &str, arguments: &[String]| {
        runs += 1;
        program(name, arguments)
    };
    assert_eq!(
        check("f", &format!("nodes:\n{nodes}"), Some((&Manifest::default(), &mut counting))),
        Ok(vec![])
    );
    assert_eq!(runs, 1);
}

#[test]
fn what_cannot_be_checked_is_noted_and_not_refused() {
    let text = "kubernetes: {etcd: {extraArgs: {anything: 1}}}";
    let mut broken = |_: &str, _: &[String]| Err(io::Error::other("it is built for arm64"));
    assert!(check("f", text, Some((&Manifest::default(), &mut broken))).unwrap()[0].remedy.contains("arm64"));
    assert!(check("f", text, None).unwrap()[0].remedy.contains("--bundle"));
}
