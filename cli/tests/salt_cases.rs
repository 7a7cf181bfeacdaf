//! Runs `saltern call` on the cases in `salt-cases/`, whose results were recorded from Salt 3008.
//!
//! `NAME.toml` gives the command lines (`steps`; `!` marks one meant to fail) and the files of the
//! state tree, the pillar tree and a scratch folder, which `@TMP@` stands for. `NAME.json` holds,
//! for each step, whether it succeeded, each state's outcome, and the scratch folder afterwards.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use nix::sys::stat::{Mode, umask};
use serde_json::{Map, Value, json};

const TOKEN: &str = "@TMP@";

#[test]
fn every_case_ends_as_it_does_in_salt() {
    umask(Mode::from_bits_truncate(0o022));
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/salt-cases");
    let mut cases: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    cases.sort();
    assert!(!cases.is_empty());
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| run(case).err().map(|why| format!("{}: {why}", case.display())))
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases differ:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

fn run(path: &Path) -> Result<(), String> {
    let case: Value = toml::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    let recorded: Vec<Value> =
        serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
    let steps = case["steps"].as_array().unwrap();
    assert_eq!(steps.len(), recorded.len());

    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().canonicalize().unwrap();
    let scratch = root.join("scratch");
    let scratch_text = scratch.to_str().unwrap();
    for tree in ["states", "pillar", "scratch"] {
        write_tree(&root.join(tree), &case[tree], scratch_text);
    }
    for (step, recorded) in steps.iter().zip(recorded) {
        let words = shlex::split(step.as_str().unwrap().trim_start_matches('!')).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_saltern"))
            .current_dir(&root)
            .env("XDG_STATE_HOME", root.join("state"))
            .args(["call", "--local", "--file-root", "states", "--pillar-root", "pillar", "--out", "json"])
            .args(["--id", case["id"].as_str().unwrap_or("node1")])
            .args(words.iter().map(|word| word.replace(TOKEN, scratch_text)))
            .output()
            .unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).replace(scratch_text, TOKEN);
        let mut files = Map::new();
        describe(&scratch, &scratch, &mut files);
        let observed = json!({"ok": output.status.success(), "states": outcomes(&stdout), "scratch": files});
        if let Some(part) =
            ["ok", "states", "scratch"].into_iter().find(|part| observed[part] != recorded[part])
        {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "{step}: {part}\n  Salt:    {}\n  saltern: {}\n{stderr}",
                recorded[part], observed[part]
            ));
        }
    }
    Ok(())
}

/// An entry is a file's text, `{ text, mode }`, `{ link }` or, for a folder, `{ mode }`.
fn write_tree(root: &Path, entries: &Value, scratch: &str) {
    fs::create_dir(root).unwrap();
    for (name, entry) in entries.as_object().into_iter().flatten() {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match (entry["link"].as_str(), entry.as_str().or(entry["text"].as_str())) {
            (Some(target), _) => symlink(target.replace(TOKEN, scratch), &path),
            (_, Some(text)) => fs::write(&path, text.replace(TOKEN, scratch)),
            _ => fs::create_dir_all(&path),
        }
        .unwrap();
        if let Some(mode) = entry["mode"].as_str() {
            fs::set_permissions(&path, Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap()))
                .unwrap();
        }
    }
}

/// Output that is not a run's, such as that of a compile error, has no states.
fn outcomes(stdout: &str) -> Value {
    let output: Value = serde_json::from_str(stdout).unwrap_or_default();
    let outcome =
        |state: &Value| json!({"result": state["result"], "changed": state["changes"] != json!({})});
    output["local"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, state)| (key.clone(), outcome(state)))
        .collect()
}

fn describe(scratch: &Path, folder: &Path, found: &mut Map<String, Value>) {
    let general = |text: &str| text.replace(scratch.to_str().unwrap(), TOKEN);
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        let mode = format!("{:04o}", metadata.permissions().mode() & 0o7777);
        let description = if metadata.is_symlink() {
            json!({"kind": "link", "target": general(path.read_link().unwrap().to_str().unwrap())})
        } else if metadata.is_dir() {
            describe(scratch, &path, found);
            json!({"kind": "dir", "mode": mode})
        } else {
            let text = general(&String::from_utf8_lossy(&fs::read(&path).unwrap()));
            json!({"kind": "file", "mode": mode, "lines": text.split_inclusive('\n').collect::<Vec<_>>()})
        };
        found.insert(path.strip_prefix(scratch).unwrap().to_str().unwrap().to_owned(), description);
    }
}
