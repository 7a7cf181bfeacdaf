//! Each layer of the master uses only those below it, and no files import each other in a cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// From the top down. `Master` stands for the struct, which reaches everything.
const LAYERS: &[&[&str]] = &[
    &["server"],
    &["Master"],
    &["controllers"],
    &["jobs"],
    &["executor"],
    &["kubeadm", "revisions"],
    &["archive", "audit", "bundles", "clients", "components", "mirror", "pki", "render", "rollback"],
    &["encrypted", "images"],
    &["ledger"],
    &["keys", "store"],
    &["etcd"],
    &["disk", "error", "probe"],
];

/// A module's path in the crate, as `store::log`.
type Module = String;
type Imports = BTreeMap<Module, BTreeSet<Module>>;

/// The code of each module, without comments and tests.
fn read_modules(folder: &Path, parent: &str, into: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.into() } else { join(parent, name) };
        if ["lib", "tests", "mock", "releases"].contains(&name) {
            continue;
        } else if path.is_dir() {
            read_modules(&path, &module, into);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().take_while(|line| *line != "mod tests {");
            into.insert(
                module,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            );
        }
    }
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}::{name}") }
}

fn parent(module: &str) -> &str {
    module.rsplit_once("::").map_or("", |(parent, _)| parent)
}

fn top(module: &str) -> &str {
    module.split("::").next().unwrap()
}

/// Collects the paths of the `use` tree at the start of `text`, and returns what follows it.
fn expand<'a>(base: &str, text: &'a str, paths: &mut Vec<String>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = expand(base, rest, paths).trim_start_matches(|c| c != ',' && c != '}');
            match rest.strip_prefix(',') {
                Some(more) => rest = more,
                None => return &rest[1..],
            }
        }
    }
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
    let path = match word {
        "" => return rest,
        "crate" => String::new(),
        "self" => base.into(),
        "super" => parent(base).into(),
        name => join(base, name),
    };
    match rest.strip_prefix("::") {
        Some(rest) => expand(&path, rest, paths),
        None => {
            paths.push(path);
            rest
        }
    }
}

fn paths_in(module: &str, code: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (at, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        if !code[..at].ends_with("::") {
            expand(module, &code[at..], &mut paths);
        }
    }
    paths
}

/// For each file, the other files that it names, and `Master` if it does. A module owns its children, so
/// naming those does not count.
fn imports(package: &str) -> Imports {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{package}/src")), "", &mut modules);
    let file_of = |path: String| {
        let mut ancestors =
            std::iter::successors(Some(path.as_str()), |it| (!it.is_empty()).then(|| parent(it)));
        ancestors.find(|it| *it == "Master" || modules.contains_key(*it)).map(String::from)
    };
    let of = |(module, code): (&Module, &String)| {
        let files = paths_in(module, code).into_iter().filter_map(file_of);
        let others = files.filter(|file| file != module && !file.starts_with(&format!("{module}::")));
        (module.clone(), others.collect())
    };
    modules.iter().map(of).collect()
}

fn depth(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&top(module)));
    found.unwrap_or_else(|| panic!("{module} is in no layer: add it to LAYERS"))
}

fn upward(imports: &Imports) -> Vec<String> {
    let edges = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    edges.filter(|(from, to)| depth(to) < depth(from)).map(|(from, to)| format!("{from} uses {to}")).collect()
}

/// The files that can reach themselves.
fn cyclic(imports: &Imports) -> Vec<&Module> {
    let reaches_itself = |start: &&Module| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|to| seen.insert(*to)));
        }
        seen.contains(start)
    };
    imports.keys().filter(reaches_itself).collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    let imports = imports("master");
    assert!(imports["ledger"].contains("store") && imports["server::admin"].contains("Master"));
    assert_eq!(upward(&imports), [""; 0]);
}

#[test]
fn no_files_import_each_other() {
    for package in ["master", "agent"] {
        assert_eq!(cyclic(&imports(package)), [""; 0]);
    }
}

#[test]
fn a_breach_of_either_rule_is_found() {
    let code = "use crate::{\n Master,\n ledger::{self, Meta as M},\n};\nuse super::kv; super::super::jobs::start();";
    assert_eq!(
        paths_in("store::log", code),
        ["Master", "ledger", "ledger::Meta", "store::kv", "jobs::start"]
    );

    let edges = [("jobs", "ledger"), ("ledger", "store"), ("store", "ledger")];
    let imports = edges.map(|(from, to)| (from.into(), [to.into()].into())).into();
    assert_eq!(upward(&imports), ["store uses ledger"]);
    assert_eq!(cyclic(&imports), ["ledger", "store"]);
}
