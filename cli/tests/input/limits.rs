//! Input over each limit of docs/limits.md, given to the real binary with little memory and time.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
};

use tempfile::TempDir;

/// 1 GiB of memory and 20 s of processor time. A process that wants more dies of a signal.
const CAPPED: &str = r#"ulimit -d 1048576 && ulimit -t 20 && exec "$@""#;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (path, text) in [("states/main.sls", ""), ("pillar/top.sls", "")].iter().chain(files) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    folder
}

/// What was wrong, unless it was refused in a few words that include `reason`.
fn fault(folder: &Path, arguments: &str, reason: &str) -> Option<String> {
    let mut command = Command::new("sh");
    command.args(["-c", CAPPED, "sh", env!("CARGO_BIN_EXE_saltern")]).args(arguments.split(' '));
    let done = command.current_dir(folder).output().unwrap();
    let said = String::from_utf8_lossy(&[done.stderr, done.stdout].concat()).into_owned();
    let is_refused =
        matches!(done.status.code(), Some(1 | 2)) && said.contains(reason) && said.len() < 1 << 20;
    (!is_refused).then(|| format!("wanted `{reason}`, got {}: {said:.300}", done.status))
}

fn compile(files: &[(&str, &str)], reason: &str) -> Option<String> {
    let arguments = "call --file-root states --pillar-root pillar state.show_low_sls main";
    fault(folder(files).path(), arguments, reason).map(|fault| format!("{:.120}\n  {fault}", files[0].1))
}

#[track_caller]
fn all_refused(faults: impl IntoIterator<Item = Option<String>>) {
    let faults: Vec<_> = faults.into_iter().flatten().collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[track_caller]
fn templates_refused(cases: &[(&str, &str)]) {
    all_refused(cases.iter().map(|(source, reason)| compile(&[("states/main.sls", source)], reason)));
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

/// Each anchor holds the one before, inside `open` and `close`.
fn anchors(first: &str, count: usize, open: &str, close: &str) -> String {
    let next = |n| format!("a{}: &a{0} {open}*a{n}, *a{n}{close}", n + 1);
    format!("a0: &a0 {first}\n{}", lines(count, next))
}

#[test]
fn cluster_yaml() {
    let text = "x".repeat(1 << 16);
    let labels = lines(1000, |n| format!("    l{n}: v"));
    let nodes = |count| format!("nodes:\n{}", lines(count, |n| format!("  n{n}:")));
    let cases = [
        (anchors(&text, 40, "[", "]"), "once aliases are expanded"),
        (anchors(&format!("\n  ? {text}\n  : x"), 40, "[", "]"), "once aliases are expanded"),
        (anchors("x", 3, &"[".repeat(40), &"]".repeat(40)), "nested too deeply"),
        ("- ".repeat(100_000), "nested too deeply"),
        (format!("[{}]", "a,".repeat(4_000_000)), "1000000 commas"),
        (format!("api: {{extraSANs: {}}}", "a ".repeat(100_000)), "more than 10000 items"),
        (format!("? {}\n: x", "k".repeat(1 << 20)), "no such key"),
        (lines(30_000, |n| format!("k{n}:")), "no such key"),
        (nodes(20_001), "more than 20000 nodes"),
        (format!("nodeDefaults:\n  labels:\n{labels}{}", nodes(20_000)), "inherit over"),
    ];
    let check = |(text, reason): &(String, &str)| fault(folder(&[("c", text)]).path(), "check c", reason);
    all_refused(cases.iter().map(check));
}

#[test]
fn files_without_end() {
    let empty = folder(&[]);
    all_refused([
        fault(empty.path(), "check /dev/zero", "over 8192 KiB"),
        fault(empty.path(), "join --token-file /dev/zero", "over 8 KiB"),
        fault(empty.path(), "bundle show /dev/zero", "not a plain tar file"),
    ]);
}

#[test]
fn targets() {
    let cases = [
        (format!("L@{}", "a,".repeat(600_000)), "at most 1 MiB"),
        ("( ".repeat(100_000), "at most 500 words"),
        (format!("G@{}", "a:".repeat(100_000)), "at most 32 parts"),
        (format!("E@{}", "(".repeat(100_000)), "not a regular expression"),
        ("E@((a{1000}){1000}){1000}".into(), "not a regular expression"),
    ];
    let top = |target: &str| format!("base:\n  ? '{target}'\n  : [main]");
    all_refused(cases.iter().map(|(target, reason)| compile(&[("pillar/top.sls", &top(target))], reason)));
}

#[test]
fn yaml() {
    templates_refused(&[
        (&anchors(&"x".repeat(1 << 16), 40, "[", "]"), "once aliases are expanded"),
        (&anchors("x", 3, &"[".repeat(60), &"]".repeat(60)), "more than 100 deep"),
        (&"- ".repeat(100_000), "more than 100 deep"),
        ("[{{ 'a,' * 8000000 }}]", "2000000 commas"),
        (&format!("{}a: [{}", " ".repeat(100_000), "\nb".repeat(100_000)), "bad YAML"),
    ]);
}

#[test]
fn the_shape_of_a_template() {
    let printed = |expression: String| format!("{{{{ {expression} }}}}");
    templates_refused(&[
        (&printed("(".repeat(5000)), "recursion"),
        (&printed("a + ".repeat(200_000) + "a"), "10000 names and operators"),
        // The longest chains that are allowed get as far as being run.
        (&printed("-".repeat(9990) + "1"), "an SLS is a map"),
        (&printed(format!("absent{}", "()".repeat(9990))), "absent"),
        (
            &format!("{{% if 0 %}}{}{{% else %}}{{{{ absent }}}}{{% endif %}}", "{% elif 0 %}".repeat(5000)),
            "absent",
        ),
        (&format!("{{% if 0 %}}{}", "{% elif 0 %}".repeat(100_000)), "5000 macros and `elif`s"),
        (&"{% if 1 %}".repeat(100_000), "recursion"),
        (&printed("1,".repeat(600_000)), "1000000 words and signs"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "nested too deeply"),
        ("{% include 'main.sls' %}", "nested too deeply"),
    ]);
}

#[test]
fn strings_that_grow() {
    let (big, over) = ("{% set big = 'x' * 1000000 %}", "over 16 MiB");
    let with_big = |expression: &str| format!("{big}{{{{ {expression} }}}}");
    templates_refused(&[
        (
            "{% set n = namespace(s='x') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "steps",
        ),
        (&format!("{big}{{% for _ in range(9999) %}}{{{{ big }}}}{{% endfor %}}"), "steps"),
        (&with_big("big * 17"), "more than 16 MiB"),
        ("{{ '%9999999999d' % 1 }}", over),
        ("{{ '%(a)9999999999d' % {'a': 1} }}", over),
        ("{{ '{:9999999999}'.format(1) }}", over),
        (&with_big("('{0}' * 9999).format(big)"), over),
        (&with_big("big.join(range(9999))"), over),
        (&with_big("'a'.ljust(9999, big)"), over),
        (&with_big("('a' * 9999) | replace('a', big)"), over),
        (&with_big("('a' * 9999) | regex_replace('a', big)"), over),
        (&with_big("('a ' * 9999) | wordwrap(1, wrapstring=big)"), over),
        (&with_big("('a\\n' * 9999) | indent(big)"), over),
        (&with_big("salt.slsutil.banner(9999, borderchar=big)"), over),
        (&with_big("([big] * 9999) | json"), "over 1000000 items"),
        ("{{ ([0] * 99999) | json(indent=9999) }}", over),
    ]);
}

#[test]
fn lists_that_grow() {
    let repeated = |first: &str, next: &str| {
        format!("{{% set n = namespace(a={first}) %}}{{% for _ in range(99999) %}}{next}{{% endfor %}}")
    };
    templates_refused(&[
        (&repeated("[0]", "{% set n.a = n.a + n.a %}"), "more than 1000000 items"),
        (&repeated("[]", "{% set n.a = (n.a,) %}"), "more than 100 deep"),
        (&repeated("[]", "{% set n.a = namespace(a=n.a) %}"), "more than 100 deep"),
        (&repeated("[]", "{% do n.a.append([]) %}{% set n.a = n.a[0] %}"), "more than 100 deep"),
        (&repeated("[], big='x' * 999999", "{% do n.a.append(n.big) %}"), "256 MiB"),
        ("{% set n = namespace() %}{% set n.a = n %}{{ n }}", "more than 100 deep"),
        ("{{ (',' * 16000000).split(',') }}", "more than 1000000 items"),
        ("{{ ('[' ~ '0,' * 8000000) | load_json }}", "more than 1000000 items"),
        ("{{ range(999999999) }}", "too many elements"),
    ]);
}

#[test]
fn includes_and_plans() {
    let chain: Vec<_> =
        (0..200).map(|n| (format!("states/s{n}.sls"), format!("include: [s{}]", n + 1))).collect();
    let chain = chain.iter().map(|(path, text)| (path.as_str(), text.as_str()));
    let twice = |n| format!("#!yaml\ninclude: [p{n}: {{key: a}}, p{n}: {{key: b}}]");
    let tree: Vec<_> = (0..40).map(|n| (format!("pillar/p{n}.sls"), twice(n + 1))).collect();
    let tree = tree.iter().map(|(path, text)| (path.as_str(), text.as_str()));
    let top = ("pillar/top.sls", "base: {'*': [p0]}");
    let deep = format!("include: [p1: {{key: '{}'}}]", "a:".repeat(100_000));

    let big = "x".repeat(1 << 22);
    let each = |state: &str| format!("{{% for n in range(3000) %}}\n/a{{{{ n }}}}: {state}\n{{% endfor %}}");
    let with_big = |main: &str, reason| compile(&[("states/main.sls", main), ("states/big", &big)], reason);
    let names = "names: {{ range(3000) | list }}";
    let plan = "the plan for one node is over 256 MiB";
    all_refused([
        compile(&Vec::from_iter(chain.chain([("states/main.sls", "include: [s0]")])), "more than 100 deep"),
        compile(&Vec::from_iter(tree.chain([top, ("pillar/p40.sls", "")])), "more than 10000 times"),
        compile(&[("pillar/p0.sls", &deep), top], "more than 100 keys deep"),
        with_big(&each("{file.managed: [source: salt://big]}"), plan),
        with_big(&each("{file.managed: [source: salt://big, template: jinja]}"), "all that is rendered"),
        with_big(&format!("a: {{cmd.run: [stdin: {big}, {names}]}}"), plan),
        with_big(&format!("a: {{test.nop: [{names}]}}\nb: {{test.nop: [{names}, require: [a]]}}"), plan),
        with_big(
            "/a: {file.append: [sources: {{ ['salt://big'] * 999 }}, template: False]}",
            "more than 16 MiB",
        ),
        with_big("a: {test.nop: [names: {{ range(50001) | list }}]}", "more than 50000 states"),
    ]);
}

#[test]
fn trees() {
    let scratch = folder(&[]);
    let sparse = |name: String, size| File::create(scratch.path().join(name)).unwrap().set_len(size).unwrap();
    let compile = |reason| fault(scratch.path(), "call --file-root states state.show_low_sls main", reason);
    sparse("states/main.sls".into(), 1 << 40);
    let one = compile("over 16 MiB");
    (0..999).for_each(|n| sparse(format!("states/{n}"), 16 << 20));
    let large = compile("256 MiB");
    (0..50_000).for_each(|n| sparse(format!("states/{n}"), 0));
    all_refused([one, large, compile("50000 files")]);
}

/// The header of a member that claims to be a terabyte long.
fn header(path: &str, kind: tar::EntryType) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(path).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(1 << 40);
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[test]
fn bundles_backups_and_archives() {
    let scratch = folder(&[]);
    let at = |name: &str| scratch.path().join(name);
    let sparse = |name, start: &[u8]| {
        let mut file = File::create(at(name)).unwrap();
        file.write_all(start).and_then(|()| file.set_len(1 << 40)).unwrap();
    };
    let long_name = header("name", tar::EntryType::GNULongName);
    sparse("long-name.tar", &long_name);
    sparse("manifest.tar", &header("manifest.json", tar::EntryType::Regular));

    // Frames follow one another, so this unpacks to 4 GiB.
    let zeros = zstd::encode_all(&vec![0; 1 << 22][..], 1).unwrap().repeat(1 << 10);
    let bomb = |header: &[u8]| [zstd::encode_all(header, 1).unwrap(), zeros.clone()].concat();
    let backup =
        |header: &[u8]| [&b"\x50\x2a\x4d\x18\x12\0\0\0saltern backup\x01\0\0\0"[..], &bomb(header)].concat();
    fs::write(at("long-name.backup"), backup(&long_name)).unwrap();
    fs::write(at("store.backup"), backup(&header("store.json", tar::EntryType::Regular))).unwrap();
    fs::write(at("long-name.tar.zst"), bomb(&long_name)).unwrap();
    let mut member = tar::Header::new_gnu();
    member.set_path("a").unwrap();
    member.set_mode(0o644);
    member.set_size(0);
    member.set_cksum();
    let members = zstd::encode_all(&member.as_bytes().repeat(1 << 10)[..], 1).unwrap();
    fs::write(at("members.tar.zst"), members.repeat(1 << 12)).unwrap();

    let preview = |function: &str, source: &str, reason| {
        let (target, source) = (at("target"), at(source));
        fs::write(at("states/main.sls"), format!("{target:?}: {{{function}: [source: {source:?}]}}"))
            .unwrap();
        fault(scratch.path(), "call --file-root states state.apply main test=True", reason)
    };
    all_refused([
        fault(scratch.path(), "bundle verify long-name.tar", "not a plain tar file"),
        fault(scratch.path(), "bundle verify manifest.tar", "at most 4 MiB"),
        fault(scratch.path(), "restore --test long-name.backup", "over the limit of 1 MiB"),
        fault(scratch.path(), "restore --test store.backup", "over 4 GiB"),
        preview("archive.extracted", "long-name.tar.zst", "over the limit of 1 MiB"),
        preview("archive.extracted", "members.tar.zst", "over 1000000 members"),
        preview("file.managed", "manifest.tar", "over 2 GiB"),
    ]);
}
