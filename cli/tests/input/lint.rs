//! `saltern lint`.

use std::{fs, process::Command};

/// The exit status, and the lines of the findings.
fn lint(files: &[(&str, &str)], args: &[&str]) -> (i32, Vec<String>) {
    let scratch = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = scratch.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltern"));
    let done = command.args(["lint", "."]).args(args).current_dir(&scratch).output().unwrap();
    assert!(!scratch.path().join("ran").exists());
    (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap().lines().map(Into::into).collect())
}

#[test]
fn one_run_lists_every_fault_for_every_kind_of_node() {
    let files = [
        ("cluster.yaml", "nodes: {cp1: {roles: [master, control-plane, etcd]}, w1: {}}"),
        ("pillar/top.sls", "base: {'*': [bad, good]}"),
        ("pillar/bad.sls", "a: 1\nb: [\n"),
        ("pillar/good.sls", "port: 80"),
        ("states/top.sls", "base: {'R@etcd': [store], 'R@worker': [web, python, broken]}"),
        (
            "states/store.sls",
            "a:\n  docker_container.running: []\nb:\n  file.managed: [attrs: i, selinux: {}]",
        ),
        (
            "states/web.sls",
            "c{{ pillar.port | json_query('x') }}: test.nop\nd{{ salt['vault.read']('x') }}:\n  gem.installed: []",
        ),
        ("states/python.sls", "#!py\n"),
        ("states/broken.sls", "{{ nothing }}\ne:\n  npm.installed: []"),
        ("states/_modules/own.py", ""),
    ];
    let wanted = [
        ("pillar/bad.sls:", "error: bad YAML"),
        ("states/_modules/own.py: warning", "no Python"),
        ("states/broken.sls:1: error", "`nothing` is undefined"),
        ("states/broken.sls:3: warning", "npm.installed"),
        ("states/python.sls:1: error", "renderers"),
        ("states/store.sls:1: error", "docker_container.running"),
        ("states/store.sls:3: error", "`attrs`"),
        ("states/store.sls:3: error", "`selinux`"),
        ("states/web.sls:1: error", "json_query"),
        ("states/web.sls:2: error", "vault.read"),
        ("states/web.sls:2: error", "gem.installed"),
    ];
    let (status, lines) = lint(&files, &[]);
    let is_listed = |(start, text): &(&str, &str)| {
        lines.iter().any(|line| line.starts_with(start) && line.contains(text))
    };
    assert!(status == 1 && lines.len() == wanted.len() && wanted.iter().all(is_listed), "{lines:#?}");
}

#[test]
fn a_bare_tree_runs_no_command_and_its_warnings_fail_only_if_asked_to() {
    let files = [("web/init.sls", "/a{{ salt['cmd.run']('touch ran') }}:\n  file.absent: [painted: red]")];
    let (status, lines) = lint(&files, &[]);
    assert_eq!((status, lines.len()), (0, 1), "{lines:#?}");
    assert!(lines[0].starts_with("web/init.sls:1: warning") && lines[0].contains("`painted`"), "{lines:#?}");
    assert_eq!(lint(&files, &["--strict"]).0, 1);
    assert_eq!(lint(&[("notes.txt", "")], &[]).0, 2);
}

#[test]
fn what_no_node_gets_and_what_needs_a_real_answer_are_warnings() {
    let files = [
        ("states/top.sls", "base: {'*': [asks], 'db*': [db]}"),
        ("states/asks.sls", "{{ salt['user.info']('root').home }}/a: file.absent"),
        ("states/db.sls", "shop: mysql_user.present"),
    ];
    let (status, lines) = lint(&files, &[]);
    assert_eq!((status, lines.len()), (0, 2), "{lines:#?}");
    assert!(lines[0].contains("node's answers") && lines[1].contains("mysql_user.present"), "{lines:#?}");
}

#[test]
fn what_fails_only_its_own_state_is_still_an_error() {
    let main = "/a: {file.managed: [source: salt://a, template: jinja]}\n\
        /b: {file.directory: [mode: 700]}\nb: {file.directory: [name: /b, mode: 755]}\n\
        c: {test.nop: [require_in: [sls: elsewhere]]}";
    let (status, lines) = lint(&[("main.sls", main), ("a", "\n{{ absent }}")], &[]);
    assert_eq!((status, lines.len()), (1, 3), "{lines:#?}");
    assert!(lines[0].starts_with("a:2: error: `absent`"), "{lines:#?}");
    assert!(
        lines[1].starts_with("main.sls:3: warning") && lines[1].contains("another owner or mode"),
        "{lines:#?}"
    );
    assert!(lines[2].starts_with("main.sls:4: warning") && lines[2].contains("elsewhere"), "{lines:#?}");
}
