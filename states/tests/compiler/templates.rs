use super::*;

const LIBRARY: &str = "{% set where = tplfile ~ '|' ~ tpldir ~ '|' ~ tpldot %}{% macro show() %}{{ tpldir }}{% endmacro %}\
    {% from './set.jinja' import v %}";

fn render(template: &str) -> String {
    let states = [
        ("main.sls", "/a:\n  file.managed:\n    - source: salt://app/a\n    - template: jinja\n"),
        ("app/a", template),
        ("lib/a.jinja", LIBRARY),
        ("formula/defaults.yaml", "a: {b: 7}\n"),
        ("lib/d.json", "{\"a\": 1}\n"),
        ("lib/set.jinja", "{% set v = 2 %}i{{ v }}\n"),
    ];
    let compiler =
        compiler(&states, &[FOR_ALL, ("main.sls", "l: [1, 2]\nm: {a: 1}\nports: {80: http}\nnothing: null")]);
    let peer = |id: &str, address: &str| {
        (id.into(), json!({"ip4_interfaces": {"lo": ["127.0.0.1"], "eth0": [address]}}))
    };
    let mine = vec![peer("cp1", "192.0.2.1"), peer("w1", "192.0.2.2")].into();
    let node = Node { grains: json!({"kernel": "Linux"}), mine, ..node() };
    apply(&compiler, &node).map_or_else(|error| error.to_string(), |plan| text(&plan.states[0]).to_owned())
}

#[test]
fn templates_render_as_they_did_in_salt() {
    let cases: Vec<_> = include_str!("recorded.txt").split("\n>>> ").skip(1).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let (template, recorded) = case.split_once('\n').unwrap();
        assert_eq!(render(&format!("{template}\n")), recorded, "{template}");
    }
}

#[test]
fn an_import_has_its_own_location_unless_it_takes_the_context() {
    let uses = "{{ where }} {{ show() }} {{ v }} {{ tpldir }}";
    assert_eq!(
        render(&format!("{{% from '../lib/a.jinja' import where, show, v %}}{uses}")),
        "lib/a.jinja|lib|lib lib 2 app"
    );
    assert_eq!(
        render(&format!("{{% from 'lib/a.jinja' import where, show, v with context %}}{uses}")),
        "app/a|app|app app 2 app"
    );
}

#[test]
fn null_gives_the_default() {
    assert_eq!(render("{{ salt.pillar.get('nothing', 1) }} {{ pillar.nothing | default(2) }}"), "1 2");
}

#[test]
fn the_mine_answers_from_facts() {
    assert_eq!(render("{{ salt['mine.get']('cp*', 'network.ip_addrs') }}"), "{'cp1': ['192.0.2.1']}");
}

#[test]
fn a_merge_patch_merges_maps_removes_nulls_and_changes_neither_side() {
    let template = "{% set a = {'b': {'c': 1, 'd': 2}, 'e': [1], 'f': 1} %}\
        {{ a | merge_patch({'b': {'c': none}, 'e': [2], 'f': {'g': none, 'h': 1}}) | json }} {{ a.b }}";
    assert_eq!(render(template), r#"{"b": {"d": 2}, "e": [2], "f": {"h": 1}} {'c': 1, 'd': 2}"#);
}

#[test]
fn systemd_quote_keeps_text_as_text() {
    let template =
        r#"{% for word in ['--a=b', '', ';', 'a "b"\\\n%i $X'] %}{{ word | systemd_quote }} {% endfor %}"#;
    assert_eq!(render(template), r#"--a=b "" ";" "a \"b\"\\\n%%i $$X" "#);
    assert_eq!(render("{{ 'A=$B%' | systemd_quote(false) }}"), r#""A=$B%%""#);
}

#[test]
fn formulas_have_their_defaults_banners_and_address_filters() {
    assert_eq!(
        render("{{ salt.defaults.get('formula:a:b') }} {{ salt.defaults.get('formula:c', 1) }}"),
        "7 1"
    );
    assert_eq!(
        render("{{ salt.slsutil.banner(width=11, title='Top', text='one two three') }}"),
        "###########\n#   Top   #\n#         #\n# one two #\n# three   #\n###########"
    );
    assert_eq!(
        render("{{ ['2001:db8::1/64', '192.0.2.1', 'db'] | ipwrap }} {{ '192.0.2.1' | ip_host }}"),
        "['[2001:db8::1]/64', '192.0.2.1', 'db'] 192.0.2.1/32"
    );
}
