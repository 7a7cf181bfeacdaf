//! Runs the binary on every file in `config-cases/`. A file's header says what must happen:
//!
//! ```text
//! # run: ARGS     with {} for the file (default: check {})
//! # exit: N       the exit status
//! # shows: TEXT   must be in the output, in any letter case and spacing; hides: must not. Both may repeat.
//! ```

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn cases() -> Vec<(PathBuf, String)> {
    let files = fs::read_dir(Path::new(ROOT).join("tests/config-cases")).unwrap();
    let cases: Vec<_> = files
        .map(|file| file.unwrap().path())
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect();
    assert!(!cases.is_empty());
    cases
}

fn header<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("# {key}: ");
    text.lines().filter_map(move |line| line.strip_prefix(&prefix))
}

/// The file is always `cluster.yaml`, so that a case's own name cannot meet an expectation.
fn saltern(args: &str, config: &str) -> Output {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("cluster.yaml"), config).unwrap();
    let args = args.replace("{}", "cluster.yaml");
    Command::new(env!("CARGO_BIN_EXE_saltern")).args(args.split(' ')).current_dir(&scratch).output().unwrap()
}

#[test]
fn every_case_does_what_its_header_says() {
    let mut failures = Vec::new();
    for (path, text) in cases() {
        let done = saltern(header(&text, "run").next().unwrap_or("check {}"), &text);
        let output = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        let plain = |text: &str| text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let shows = |words: &&str| plain(&output).contains(&plain(words));
        let exit = header(&text, "exit").next().expect("a case states its exit status");
        let mut unmet: Vec<_> = header(&text, "shows").filter(|words| !shows(words)).collect();
        unmet.extend(header(&text, "hides").filter(shows));
        if !unmet.is_empty() || done.status.code() != exit.parse().ok() {
            failures.push(format!("{}: {}, not met: {unmet:?}\n{output:.2000}", path.display(), done.status));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    for (path, text) in cases() {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(saltern("check {}", &windows), saltern("check {}", &text), "{}", path.display());
    }
}

#[test]
fn what_check_prints_is_a_config_that_resolves_to_itself() {
    for (path, text) in cases() {
        let printed = String::from_utf8(saltern("check {}", &text).stdout).unwrap();
        if !printed.is_empty() && !printed.contains(saltern_model::MASK) {
            assert_eq!(
                String::from_utf8(saltern("check {}", &printed).stdout).unwrap(),
                printed,
                "{}",
                path.display()
            );
        }
    }
}

#[test]
fn the_published_schema_is_current() {
    let published = fs::read(Path::new(ROOT).join("../docs/cluster.schema.json")).unwrap();
    assert!(
        saltern("check --schema", "").stdout == published,
        "run: saltern check --schema > docs/cluster.schema.json"
    );
}

#[test]
fn the_manuals_examples_are_valid() {
    let start = ["up", "install", "apps"];
    let others = ["cluster-yaml", "backup", "jobs", "maintenance", "monitoring", "networking"];
    for page in start.into_iter().chain(others) {
        let manual = fs::read_to_string(Path::new(ROOT).join(format!("../docs/{page}.md"))).unwrap();
        let blocks = manual.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        // An example of a state begins with its file's name.
        let examples: Vec<_> = blocks.filter(|block| !block.starts_with("# states/")).collect();
        assert!(!examples.is_empty(), "{page}");
        for example in examples {
            let indent = &example[..example.len() - example.trim_start().len()];
            let head = format!("{indent}apiVersion: saltern/v1\n{indent}kind: Cluster\n");
            let whole = if example.contains("apiVersion") { example.to_owned() } else { head + example };
            let done = saltern("check {}", &whole);
            assert!(done.status.success(), "{page}: {example}{}", String::from_utf8_lossy(&done.stderr));
        }
    }
}
