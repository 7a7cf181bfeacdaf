//! An operator's states beside the built-in ones, as `render --config` shows them.

use std::{fs, process::Command};

const FIRST: &str = "nodes: {cp1: {roles: [master, control-plane, etcd, worker], addresses: 192.0.2.11}}\n";

/// Whether it succeeded, and all that it printed.
fn render(config: &str, sls: &str, args: &[&str]) -> (bool, String) {
    let scratch = tempfile::tempdir().unwrap();
    fs::create_dir(scratch.path().join("states")).unwrap();
    let config = format!("{FIRST}{config}");
    for (path, text) in
        [("cluster.yaml", &*config), ("states/top.sls", "base: {'*': [own]}"), ("states/own.sls", sls)]
    {
        fs::write(scratch.path().join(path), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltern"));
    let done = command
        .args(["render", "cp1", "--config", "cluster.yaml"])
        .args(args)
        .current_dir(&scratch)
        .output()
        .unwrap();
    (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[test]
fn what_would_undo_a_built_in_state_does_not_compile() {
    for (sls, reason) in [
        ("exclude: [id: etcd's data is this member's]", "cannot be excluded"),
        ("exclude: [sls: saltern.etcd]", "cannot be excluded"),
        ("/etc/cni: file.absent", "the path /etc/cni/net.d is already managed"),
        ("/etc/sysctl.d/zz-saltern.conf: file.managed", "already managed by `net.ipv4.ip_forward`"),
        ("/etc/modules-load.d: file.absent", "saltern.conf is already managed"),
        ("kubelet: service.disabled", "already managed by `kubelet runs`"),
        ("etcd.service: service.masked", "already managed by `etcd runs`"),
        ("a: {service.running: [enable: True]}\nb: {service.disabled: [name: a]}", "already managed by `a`"),
    ] {
        let (succeeded, output) = render("", sls, &[]);
        assert!(!succeeded && output.contains(reason), "{sls}: {output:.600}");
    }
}

#[test]
fn what_only_stands_beside_one_does() {
    let sls = "exclude: [id: etcd runs]\n/etc/cni/old: file.absent\n/etc/sysctl.d/own.conf: file.managed\n\
        kubelet: service.enabled\na: service.running\nb: {service.disabled: [name: a]}\n\
        c: {service.masked: [name: a, unless: which a]}";
    let (succeeded, output) = render("", sls, &[]);
    assert!(succeeded, "{output}");
}

#[test]
fn a_grain_that_is_not_known_is_asked_for() {
    let sls = "{{ salt['grains.filter_by']({'Debian': 'chosen-for-debian'}) }}: test.nop";
    let (succeeded, output) = render("", sls, &[]);
    assert!(!succeeded && output.contains("--grain os_family=VALUE"), "{output:.600}");
    assert!(render("", sls, &["--grain", "os_family=Debian"]).1.contains("chosen-for-debian"));
}

#[test]
fn a_component_restarts_for_a_file_that_its_files_name() {
    let config = "kubernetes:\n  scheduler: {extraArgs: {config: /etc/kubernetes/extra/z.yaml}}\n  extraFiles:\n    \
        {z.yaml: 'next: /etc/kubernetes/extra/m.yaml', m.yaml: 'ca: a.pem', a.pem: text, unused.pem: text}";
    let (_, output) = render(config, "", &[]);
    let scheduler =
        output.split("\n\n").find(|state| state.starts_with("kube-scheduler runs")).expect(&output);
    let watched = ["z.yaml", "m.yaml", "a.pem", "unused.pem"]
        .map(|name| scheduler.contains(&format!("watch: /etc/kubernetes/extra/{name}")));
    assert_eq!(watched, [true, true, true, false], "{scheduler}");
}
