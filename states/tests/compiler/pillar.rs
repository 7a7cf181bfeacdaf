use saltern_model::{Redactor, Secret};

use super::*;

fn on_master() -> Node {
    Node { builtin: Some(json!({"roles": ["worker"]})), on_master: true, ..node() }
}

fn pillar_error(files: Files) -> String {
    compiler(&[], files).pillar(&on_master()).unwrap_err().to_string()
}

#[test]
fn tagged_values_are_secret_however_a_template_encodes_them() {
    let pillar = "db: !secret {password: \"it's 100%\", pin: 902817}\ncode: !secret 0123\nplain: visible\n";
    let template = "{{ ('ada:' ~ pillar.db.password) | base64_encode }} {{ pillar.db.password | quote }} \
        {{ pillar.db.password | systemd_quote }} {{ pillar.db.pin }} {{ pillar.code }} {{ pillar.plain | base64_encode }}";
    let main = "/a:\n  file.managed:\n    - source: salt://a\n    - template: jinja\n";
    let compiler = compiler(&[("main.sls", main), ("a", template)], &[FOR_ALL, ("main.sls", pillar)]);
    assert_eq!(compiler.pillar(&node()).unwrap().data["code"], "0123");
    let plan = apply(&compiler, &node()).unwrap();
    let mut shown = text(&plan.states[0]).to_owned();
    Redactor::new(&plan.secrets).text(&mut shown);
    assert_eq!(shown, "<secret> '<secret>' \"<secret>\" <secret> <secret> dmlzaWJsZQ==");
}

#[test]
fn errors_quote_neither_a_secret_nor_a_pillar_file() {
    for source in [
        "a: hunter2: b",
        "a: !hunter2",
        "a: x{{ hunter2 }}",
        "hunter2: 1\nhunter2: 2",
        "a: {{ 1 | hunter2 }}",
        "a: *hunter2",
        "{% hunter2 %}",
    ] {
        let message = pillar_error(&[FOR_ALL, ("main.sls", source)]);
        assert!(message.starts_with("pillar/main.sls:") && !message.contains("hunter2"), "{message}");
    }
    let node = Node { secrets: vec![Secret::new("hunter2")], overrides: json!({"a": "hunter2"}), ..node() };
    let message =
        apply(&compiler(&[("main.sls", "{{ raise(pillar.a) }}")], &[]), &node).unwrap_err().to_string();
    assert_eq!(message, "main.sls:1: <secret>");
}

#[test]
fn the_built_in_key_cannot_be_replaced() {
    for source in
        ["saltern: null", "saltern: {roles: [master]}", "include: [{other: {key: 'saltern:roles'}}]"]
    {
        assert_says(&pillar_error(&[FOR_ALL, ("main.sls", source)]), &["pillar/main.sls:1", "built in"]);
    }
    assert!(compiler(&[], &[]).pillar(&Node { overrides: json!({"saltern": null}), ..on_master() }).is_err());
}

#[test]
fn on_a_master_facts_choose_no_pillar() {
    let data = ("main.sls", "key: value");
    for target in ["G@os_family:Debian", "w* and not P@os:x", "S@10.0.0.0/8"] {
        let top = format!("base:\n  '{target}': [main]\n");
        assert_says(&pillar_error(&[("top.sls", &top), data]), &["pillar/top.sls:2", "R@"]);
    }
    let pillar = |top| compiler(&[], &[("top.sls", top), data]).pillar(&on_master()).unwrap().data;
    assert_eq!(pillar("base: {'R@worker and G@id:w1': [main]}")["key"], "value");
    assert!(pillar("{% if grains.get('os_family') %}base: {'*': [main]}{% endif %}")["key"].is_null());
}

#[test]
fn on_a_master_the_built_in_pillar_that_comes_from_facts_chooses_no_pillar() {
    let builtin = json!({"node": {"search_domains": ["prod"], "labels": {"tier": "prod"}}});
    let node = Node { builtin: Some(builtin), ..on_master() };
    let main = ("main.sls", "key: {{ pillar.saltern.node.search_domains[0] }}");
    let pillar = |top: &str| compiler(&[], &[("top.sls", top), main]).pillar(&node);
    let matching = |target| pillar(&format!("base: {{'{target}': [main]}}"));
    for target in
        ["I@saltern:node:search_domains:prod", "not J|@saltern|networks|mtu|9.*", "I@saltern:node:*:prod"]
    {
        assert_says(&matching(target).unwrap_err().to_string(), &["pillar/top.sls:1", "label"]);
    }
    assert!(matching("I@*:node:search_domains:prod").unwrap().data["key"].is_null());
    let by_template =
        "{% if salt['pillar.get']('saltern:node:search_domains') %}base: {'*': [main]}{% endif %}";
    assert!(pillar(by_template).unwrap().data["key"].is_null());
    assert_eq!(matching("I@saltern:node:labels:tier:prod").unwrap().data["key"], "prod");
}

#[test]
fn an_include_takes_defaults_and_a_key() {
    let main = "include:\n  - .user: {defaults: {shell: zsh}, key: 'users:ada'}\n";
    let compiler = compiler(&[], &[FOR_ALL, ("main.sls", main), ("user.sls", "shell: {{ shell }}")]);
    assert_eq!(compiler.pillar(&node()).unwrap().data, json!({"users": {"ada": {"shell": "zsh"}}}));
}

#[test]
fn a_secret_stays_one_through_whatever_can_be_undone() {
    let main = "/a:\n  file.managed:\n    - source: salt://a\n    - template: jinja\n";
    for way in [
        " | regex_escape",
        " | e",
        " | upper",
        " | title",
        " | reverse",
        " | replace('&', '+')",
        ".upper()",
        " | json | json",
        " | quote | e",
        " | regex_replace('&', '-')",
    ] {
        let template = format!("{{{{ pillar.word{way} }}}}");
        let pillar = [FOR_ALL, ("main.sls", r#"word: !secret 'hunter.2&"x"'"#)];
        let plan =
            apply(&compiler(&[("main.sls", main), ("a", &template)], &pillar), &node()).unwrap().masked();
        let shown = text(&plan.states[0]).to_lowercase();
        assert!(shown.contains("<secret>") && !shown.contains("hunter"), "{way}: {shown}");
    }
}

#[test]
fn a_pillar_check_names_each_key_that_is_amiss() {
    let main = "good: {test.check_pillar: [present: [a], integer: 'a:b']}\n\
        bad: {test.check_pillar: [present: c, string: ['a:b']]}";
    let plan =
        apply(&compiler(&[("main.sls", main)], &[FOR_ALL, ("main.sls", "a: {b: 1}")]), &node()).unwrap();
    assert_eq!(plan.states[0].content, Content::None);
    let reason = "there is no pillar key c; the pillar key a:b is no string";
    assert_eq!(plan.states[1].content, Content::Missing(reason.into()));
}
