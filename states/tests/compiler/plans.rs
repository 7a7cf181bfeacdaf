use super::*;

/// Each state as `id: kind target, ...`.
fn edges(plan: &Plan) -> Vec<String> {
    let line = |state: &State| {
        let edges =
            state.requisites.iter().map(|edge| format!("{:?} {}", edge.kind, plan.states[edge.target].id));
        format!("{}: {}", state.id, edges.collect::<Vec<_>>().join(", "))
    };
    plan.states.iter().map(line).collect()
}

#[test]
fn definition_order_becomes_edges_and_a_requisite_pulls_a_state_earlier() {
    let plan =
        plan(&[("main.sls", "a: test.nop\nb:\n  test.nop:\n    - require: [d]\nc: test.nop\nd: test.nop\n")]);
    assert_eq!(edges(&plan), ["a: ", "d: After a", "b: Require d", "c: After b"]);
    assert_says(
        &saltern_states::dot(&plan),
        &["s0 [label=\"a\\ntest.nop\"]", "s0 -> s1 [style=dotted]", "s1 -> s2;"],
    );
}

#[test]
fn ordered_states_do_not_wait_for_unordered_ones() {
    let plan = plan(&[
        ("main.sls", "include: [free]\na: test.nop\nb:\n  test.nop:\n    - watch_in: [x]\n"),
        ("free.sls", "ordering: requisites\nx: test.nop\nz: test.nop\n"),
    ]);
    assert_eq!(edges(&plan), ["z: ", "a: ", "b: After a", "x: Watch b"]);
}

#[test]
fn follow_gives_order_alone() {
    let main = "ordering: requisites\na:\n  test.nop:\n    - follow: [b]\nb: test.nop\n";
    assert_eq!(edges(&plan(&[("main.sls", main)])), ["b: ", "a: After b"]);
}

#[test]
fn a_prereq_waits_for_what_its_target_needs() {
    let main = "ordering: requisites\ndrain:\n  test.nop:\n    - prereq: [deploy]\n\
        deploy:\n  test.nop:\n    - require: [fetch]\nfetch: test.nop\n";
    let wanted = ["fetch: ", "drain: Prereq deploy, After fetch", "deploy: Require drain, Require fetch"];
    assert_eq!(edges(&plan(&[("main.sls", main)])), wanted);
}

#[test]
fn an_sls_that_only_includes_stands_for_what_it_includes() {
    let plan = plan(&[
        (
            "main.sls",
            "include: [part, role]\nordering: requisites\na:\n  test.nop:\n    - require: [sls: role]\n",
        ),
        ("role.sls", "include: [part]"),
        ("part.sls", "part: test.nop"),
    ]);
    assert_eq!(edges(&plan), ["part: ", "a: Require part"]);
}

#[test]
fn use_copies_arguments_and_null_removes_one() {
    let main = "/a:\n  file.managed:\n    - user: ada\n    - source: salt://a\n\
        /b:\n  file.managed:\n    - use: [file: /a]\n    - source: null\n    - contents: [one, two]\n";
    let plan = plan(&[("main.sls", main)]);
    assert!(matches!(plan.states[0].content, Content::Missing(_)));
    assert_eq!((json!(plan.states[1].args), text(&plan.states[1])), (json!({"user": "ada"}), "one\ntwo\n"));
}

#[test]
fn files_saved_on_windows_give_the_same_plan() {
    let main = "/a:\n  file.managed:\n    - contents: |\n        {{ 'one' }}\n        two\n";
    assert_eq!(
        plan(&[("main.sls", &format!("\u{feff}{}", main.replace('\n', "\r\n")))]),
        plan(&[("main.sls", main)])
    );
}

#[test]
fn a_dataset_is_written_as_toml() {
    let main = "/a:\n  file.serialize:\n    - serializer: toml\n    - dataset: {plugins: {a.b: {debug: true}}, version: 3}\n";
    assert_eq!(
        text(&plan(&[("main.sls", main)]).states[0]),
        "version = 3\n\n[plugins.\"a.b\"]\ndebug = true\n"
    );
}

#[test]
fn the_cluster_plan_holds_the_objects_of_manifests() {
    let main = "add-on:\n  kubernetes.applied:\n    - source: salt://a.yaml\n    - template: jinja\n    - context: {app: b}\n";
    let manifest = "---\napiVersion: v1\nkind: A\nmetadata: {name: a}\nmode: 0644\n---\n# Nothing.\n---\n\
        {\"kind\": \"List\", \"items\": [{\"apiVersion\": \"v1\", \"kind\": \"B\", \"metadata\": {\"name\": \"{{ app }}\"}}]}\n";
    let cluster = |files: Files| compiler(files, &[]).cluster(&node(), &Default::default());
    let top = ("top.sls", "cluster: [main]");
    let objects = json!([
        {"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "mode": 420},
        {"apiVersion": "v1", "kind": "B", "metadata": {"name": "b"}},
    ]);
    let plan = cluster(&[top, ("main.sls", main), ("a.yaml", manifest)]).unwrap();
    assert_eq!(json!(plan.states[0].args), json!({"objects": objects}));
    assert_says(&cluster(&[top, ("main.sls", main)]).unwrap_err().to_string(), &["has no salt://a.yaml"]);
    assert_says(
        &cluster(&[top, ("main.sls", "a: test.nop")]).unwrap_err().to_string(),
        &["only kubernetes and helm states"],
    );
}

#[test]
fn a_release_has_its_chart_unrendered_and_its_values_in_order() {
    let cluster = |arguments: &str| {
        let main = format!("web: {{helm.release_present: [{arguments}]}}");
        let files = [
            ("top.sls", "cluster: [main]"),
            ("main.sls", &main),
            ("web/Chart.yaml", "name: web"),
            ("web/templates/a.yaml", "{{ .Values.a }}"),
            ("values.yaml", "a: {{ 1 + 1 }}"),
        ];
        let pillar = saltern_states::Pillar { data: json!({"web": {"c": 3}}), ..Default::default() };
        compiler(&files, &[]).cluster(&node(), &pillar).map_err(|error| error.to_string())
    };
    let arguments =
        "chart: 'salt://web/', values_pillar: web, values: ['salt://values.yaml', {b: 2}], template: jinja";
    let state = cluster(arguments).unwrap().states.remove(0);
    assert_eq!(state.args["values"], json!(["a: 2", {"b": 2}, {"c": 3}]));
    assert!(
        matches!(&state.content, Content::Tree(files) if files["templates/a.yaml"].0 == b"{{ .Values.a }}")
    );
    for (arguments, says) in [
        ("chart: 'salt://wbe'", "no salt://wbe/Chart.yaml"),
        ("chart: bitnami/nginx", "repo: URL"),
        ("chart: 'salt://web', version: 1.0.0", "`version` is for a chart from a repository"),
        ("chart: 'salt://web', values: /root/values.yaml", "a salt:// file"),
        ("chart: 'salt://web', values_pillar: wbe", "no pillar key wbe"),
        ("chart: 'salt://web', flags: [force]", "`flags`"),
        ("chart: 'salt://web', timeout: soon", "from 1s to 2h"),
        ("namespace: web", "needs the argument `chart`"),
    ] {
        assert_says(&cluster(arguments).unwrap_err(), &[says]);
    }
}

#[test]
fn a_packages_file_and_a_repositorys_key_come_from_the_tree() {
    let main = "a: {pkg.installed: [sources: [{one: 'salt://file'}, {two: /on/node}]]}\n\
        b: {pkgrepo.managed: [key_url: 'salt://file']}";
    for function in ["installed", "latest", "held"] {
        let states = plan(&[("main.sls", &main.replace("installed", function)), ("file", "body")]).states;
        assert!(matches!(&states[0].content, Content::Tree(files) if files.keys().eq(["one"])));
        assert_eq!(text(&states[1]), "body");
    }
}

#[test]
fn a_part_has_what_it_includes_and_requires_and_the_services_that_watch_it() {
    let states = [
        ("top.sls", "base: {'*': [base, other]}"),
        (
            "base.sls",
            "needed: test.nop\nunneeded: test.nop\nunit: {service.running: [watch: [test: needed]]}",
        ),
        ("other.sls", "other: test.nop"),
        ("lib.sls", "included: test.nop"),
        ("alone.sls", "include: [lib]\nalone: test.nop"),
        ("needy.sls", "needy: {test.nop: [require: [needed]]}"),
        ("giving.sls", "giving: {test.nop: [watch_in: [unit]]}"),
    ];
    let (compiler, node) = (compiler(&states, &[]), node());
    let part = |name: &str| compiler.part(&node, &compiler.pillar(&node).unwrap(), &[name.into()]);
    let ids = |name| Vec::from_iter(part(name).unwrap().states.into_iter().map(|state| state.id));
    assert_eq!(ids("alone"), ["included", "alone"]);
    assert_eq!(ids("needy"), ["needed", "unit", "needy"]);
    assert!(ids("giving").contains(&"unit".to_owned()));
    assert_says(&part("alome").unwrap_err().to_string(), &["did you mean `alone`"]);
}

#[test]
fn own_states_share_a_thing_unless_they_would_undo_each_other() {
    let pair = |a: &str, b: &str| {
        let main = format!("a: {{file.managed: [name: /x, {a}]}}\nb: {{file.managed: [name: /x, {b}]}}");
        apply(&compiler(&[("main.sls", &main)], &[]), &node()).is_ok()
    };
    assert!(pair("contents: one, mode: 644", "mode: '0644', user: root"));
    assert!(pair("contents: one, replace: False", "contents: two"));
    assert!(pair("contents: one, unless: 'true'", "contents: two"));
    assert!(!pair("contents: one", "contents: two"));
    assert!(!pair("mode: 600", "mode: 644"));
}

#[test]
fn the_state_after_a_parallel_one_does_not_wait_for_it() {
    let states = plan(&[("main.sls", "a: test.nop\nb: {test.nop: [parallel: True]}\nc: test.nop")]).states;
    let waits = states.iter().map(|state| Vec::from_iter(state.requisites.iter().map(|it| it.target)));
    assert_eq!(Vec::from_iter(waits), [vec![], vec![0], vec![0]]);
}

#[test]
fn modes_and_links_outlive_a_copy_of_the_files_alone() {
    use std::{fs, os::unix::fs::PermissionsExt};
    let (first, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let main =
        "/x: {file.recurse: [source: 'salt://', file_mode: keep, keep_symlinks: True, include_empty: True]}";
    fs::write(first.path().join("main.sls"), main).unwrap();
    fs::set_permissions(first.path().join("main.sls"), PermissionsExt::from_mode(0o751)).unwrap();
    std::os::unix::fs::symlink("main.sls", first.path().join("link")).unwrap();
    fs::create_dir(first.path().join("void")).unwrap();
    let tree = Tree::load(first.path()).unwrap();
    tree.files().for_each(|(path, bytes)| fs::write(copy.path().join(path), bytes).unwrap());
    let states = Tree::load(copy.path()).unwrap();
    assert_eq!(states, tree);
    let args = apply(&Compiler::new(Sources { states, ..Sources::default() }), &node())
        .unwrap()
        .states
        .remove(0)
        .args;
    let wanted = json!({"tree_modes": {"main.sls": "0751"}, "tree_links": {"link": "main.sls"}, "tree_directories": ["void"]});
    assert_eq!(json!(args), wanted);
}
