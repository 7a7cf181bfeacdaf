use std::{fs, os::unix::fs::symlink};

use super::*;

#[test]
fn a_template_error_gives_its_line_and_the_chain_that_led_to_it() {
    let compiler = compiler(
        &[
            FOR_ALL,
            ("main.sls", "include:\n  - web\n"),
            ("web/init.sls", "# A comment.\n{% from 'web/map.jinja' import port %}\n"),
            ("web/map.jinja", "{% set ports = [\n  80,\n] %}\n{% set port = prots[0] %}\n"),
        ],
        &[],
    );
    let message = compiler.highstate(&node(), &Default::default()).unwrap_err().to_string();
    assert_says(
        &message,
        &["web/map.jinja:4: `prots`", "\n  from web/init.sls:2\n  from main.sls:2\n  from top.sls:2"],
    );
}

#[test]
fn a_yaml_error_gives_the_line_of_the_source_and_not_of_the_rendered_text() {
    let source = "{% for n in range(9) %}\ns{{ n }}: test.nop\n{% endfor -%}\n\n\nlast:\n  test.nop:\n    - name: a: b\n";
    assert_says(&error(&[("main.sls", source)]), &["main.sls:8: bad YAML"]);
}

#[test]
fn mistakes_are_named_with_their_remedy() {
    for (source, parts) in [
        ("a:\n  file.manged: []\n", &["main.sls:1", "did you mean file.managed"][..]),
        ("/a:\n  file.managed:\n    - mdoe: 644\n", &["main.sls:1", "mdoe", "mode"]),
        ("/a:\n  file.managed:\n    mode: 644\n", &["main.sls:3", "begin each with `- `"]),
        ("/a:\n  file.managed:\n    - mode:644\n", &["main.sls:3", "a space after the colon"]),
        ("web: test.nop\nb:\n  test.nop:\n    - require: [wbe]\n", &["main.sls:4", "did you mean `web`"]),
        (
            "a:\n  test.nop:\n    - require: [b]\nb:\n  test.nop:\n    - watch: [a]\n",
            &["cycle", "main.sls:1", "main.sls:4"],
        ),
        ("a: test.nop\na: test.nop\n", &["main.sls:2", "`a`", "same key"]),
        ("include: [mian]\n", &["main.sls:1", "did you mean `main`"]),
        ("extend:\n  a:\n    test: []\n", &["main.sls:2", "no state `a`"]),
        ("\n{{ salt['cmd.run']('id') }}", &["main.sls:2", "`cmd.run` asks the node"]),
        ("{{ salt.file.remove('/a') }}", &["cannot call `file.remove`"]),
        ("{{ salt['mysql.query']('a') }}", &["mysql.query"]),
        ("{{ salt.pillar.gte('a') }}", &["did you mean `pillar.get`"]),
        ("{{ raise('no disk') }}", &["main.sls:1: no disk"]),
        ("{{ [absent] }}", &["undefined"]),
        ("{{ absent | json }}", &["`absent` is undefined"]),
        ("a: test.nop\n{% if true %}\n", &["main.sls:", "syntax error"]),
        ("#!py\ndef run(): pass\n", &["main.sls:1", "only renderers"]),
        ("a:\n  kubernetes.applied:\n    - dataset: []\n", &["list `main` under `cluster:`"]),
    ] {
        assert_says(&error(&[("main.sls", source)]), parts);
    }
}

#[test]
fn runaway_input_meets_a_limit() {
    let aliases = (1..30)
        .fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (source, limit) in [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        (
            "{% set n = namespace(s='x') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "main.sls:1",
        ),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "nested too deeply"),
        ("{% include 'main.sls' %}", "nested too deeply"),
        ("{{ salt.slsutil.renderer('salt://main.sls') }}", "nested more than"),
        ("{% set a = [] %}{% do a.append({'b': a}) %}", "inside itself"),
        ("{% set n = namespace(a=[]) %}{% for _ in range(999) %}{% set n.a = [n.a] %}{% endfor %}", "deep"),
        (&aliases, "aliases"),
        (&"- ".repeat(5000), "deep"),
        ("{% include '../outside' %}", "leaves the tree"),
        ("include: [...outside]", "leaves the tree"),
        ("/a:\n  file.managed:\n    - source: salt://b/../../etc/passwd\n", "leaves the tree"),
    ] {
        assert_says(&error(&[("main.sls", source)]), &[limit]);
    }
}

#[test]
fn two_owners_of_one_path_are_both_named() {
    let message = error(&[
        ("main.sls", "include: [other]\n\nmine:\n  file.absent:\n    - name: /etc//motd\n"),
        ("other.sls", "/etc/motd:\n  file.managed:\n    - contents: hello\n"),
    ]);
    assert_says(&message, &["main.sls:3", "`mine`", "the path /etc/motd", "other.sls:1"]);
}

#[test]
fn a_broken_file_or_a_link_out_of_the_tree_fails_only_the_nodes_that_use_it() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("states");
    fs::create_dir(&root).unwrap();
    fs::write(folder.path().join("outside.sls"), "outside: test.nop").unwrap();
    fs::write(root.join("top.sls"), "base: {w1: [inside], w2: [broken], w3: [outside]}").unwrap();
    fs::write(root.join("good.sls"), "good: test.nop").unwrap();
    fs::write(root.join("broken.sls"), "{% if").unwrap();
    symlink("good.sls", root.join("inside.sls")).unwrap();
    symlink("../outside.sls", root.join("outside.sls")).unwrap();
    symlink(".", root.join("ring")).unwrap();

    let states = Tree::load(&root).unwrap();
    assert_eq!(serde_json::from_value::<Tree>(json!(states)).unwrap(), states);
    assert_eq!(Tree::load(&root.join("absent")).unwrap(), Tree::default());
    let compiler = Compiler::new(Sources { states, ..Sources::default() });
    let highstate =
        |id: &str| compiler.highstate(&Node { id: id.into(), ..Node::default() }, &Default::default());
    assert_says(&highstate("w2").unwrap_err().to_string(), &["broken.sls:1"]);
    assert_says(&highstate("w3").unwrap_err().to_string(), &["outside.sls", "leaves the tree"]);
    assert_eq!(highstate("w1").unwrap().states[0].id, "good");
}

#[test]
fn what_salt_fails_only_when_it_runs_fails_only_its_state() {
    for (state, reason) in [
        ("file.managed: [source: salt://bad, template: jinja]", "bad:2: `absent` is undefined"),
        ("file.recurse: [source: salt://folder, template: jinja]", "folder/bad:1: syntax error"),
        ("file.managed: [contents: text, template: mako]", "only `template` is jinja"),
        ("file.managed: [source: /on/the/node, template: jinja]", "put it in the tree"),
        ("file.managed: [contents: text, attrs: i]", "Salt's argument `attrs`"),
        ("mysql_user.present: [host: db]", "lacks Salt's mysql_user.present"),
        ("mount.swap: []", "lacks Salt's mount.swap"),
        ("module.run: [name: swarm.leave]", "cannot call `swarm.leave`"),
        ("lamp.lit: []", "no state function lamp.lit"),
        ("torch.lit: []", "no state function torch.lit"),
    ] {
        let main = format!("/a: {{{state}}}\nb: test.nop");
        let plan = plan(&[
            ("main.sls", &main),
            ("bad", "\n{{ absent }}"),
            ("folder/bad", "{% if"),
            ("_states/lamp.py", ""),
            ("_states/other.py", "__virtualname__ = 'torch'"),
        ]);
        assert_says(&plan.certain_failure().expect(state), &["`/a` will fail", reason]);
        assert_eq!(plan.states[1].content, Content::None);
    }
}

#[test]
fn a_slip_or_a_runaway_still_stops_the_compilation() {
    let runaway = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for (state, reason) in [
        ("lamp.lit: []", "no state function lamp.lit"),
        ("module.run: [name: service.restrat]", "cannot call"),
        ("file.managed: [source: salt://runaway, template: jinja]", "steps"),
        ("test.nop: [watch_in: [service: web]]", "no state on this node"),
        ("test.nop: [require_in: [sls: mian]]", "not loaded"),
        ("file.directory: [mode: 700, clean: True]}\n/a/: {file.directory: [mode: 755]", "already managed"),
    ] {
        assert_says(&error(&[("main.sls", &format!("/a: {{{state}}}")), ("runaway", runaway)]), &[reason]);
    }
    let encrypted = "#!yaml|gpg\na:\n  cmd.run:\n    - stdin: |\n        -----BEGIN PGP MESSAGE-----\n";
    assert_says(&error(&[("main.sls", encrypted)]), &["main.sls:5", "saltern encrypt"]);
}

#[test]
fn an_sls_is_shown_without_the_states_that_it_only_adds_to() {
    let main = "extend: {other: {test: [comment: x]}}\na: {test.nop: [watch_in: [service: web], use: [b]]}\nb: {test.nop: [c: d]}";
    let shown =
        apply(&compiler(&[("main.sls", main)], &[]), &Node { keeps_written: true, ..node() }).unwrap();
    assert_eq!(
        json!(shown.states[0].written),
        json!({"watch_in": [{"service": "web"}], "use": [{"test": "b"}]})
    );
}
