use std::{os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

use super::*;

fn folder(files: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("# {name}\n")).unwrap();
    }
    folder
}

fn git(folder: &Path, line: &str) {
    let identity =
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"];
    let ran = Command::new("git").current_dir(folder).args(identity).args(line.split(' ')).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

#[test]
fn only_the_config_and_the_trees_are_read_without_what_editors_leave() {
    let left =
        ["states/.git/config", "states/top.sls~", "states/.top.sls.swp", "pillar/#a.sls#", "README.md"];
    let folder =
        folder(&[&left[..], &["cluster.yaml", "states/top.sls", "states/.bashrc", "common/a.sls"]].concat());
    symlink("ada@host.1234", folder.path().join("states/.#top.sls")).unwrap();
    symlink("../common/a.sls", folder.path().join("pillar/a.sls")).unwrap();
    let read = Folder::read(folder.path()).unwrap().contents;
    assert_eq!(
        Vec::from_iter(read.files().keys()),
        ["cluster.yaml", "pillar/a.sls", "states/.bashrc", "states/top.sls"]
    );
    assert_eq!(read.states.len() + read.pillar.len(), 3);
}

#[test]
fn every_link_that_leaves_the_folder_is_named() {
    let (outside, folder) = (folder(&["cluster.yaml", "key"]), folder(&["states/top.sls"]));
    for (name, target) in
        [("cluster.yaml", "cluster.yaml"), ("pillar", ""), ("states/key", "key"), ("states/gone", "gone")]
    {
        symlink(outside.path().join(target), folder.path().join(name)).unwrap();
    }
    let said = Folder::read(folder.path()).err().unwrap().to_string();
    for name in [
        "- cluster.yaml: it is a link",
        "- pillar: it is a link",
        "- states/key: it is a link",
        "- states/gone",
    ] {
        assert!(said.contains(name), "{said}");
    }
}

#[test]
fn no_link_leads_into_git() {
    let folder = folder(&[".git/config", "states/top.sls"]);
    for (name, target) in [("cluster.yaml", ".git/config"), ("states/x", "../.git/config")] {
        symlink(target, folder.path().join(name)).unwrap();
    }
    let said = Folder::read(folder.path()).err().unwrap().to_string();
    assert!(said.contains("- cluster.yaml") && said.contains("- states/x"), "{said}");
}

#[test]
fn a_commit_is_clean_only_if_it_has_exactly_what_is_applied() {
    let repository = folder(&["demo/cluster.yaml", "demo/states/top.sls", "other/cluster.yaml"]);
    let (root, demo) = (repository.path(), &repository.path().join("demo"));
    let is_modified = || Folder::read(demo).unwrap().commit.map(|it| it.is_modified);
    assert_eq!(is_modified(), None);
    ["init -q", "add demo", "commit -qm first"].into_iter().for_each(|line| git(root, line));
    assert_eq!(Folder::read(&root.join("other")).unwrap().commit, None);

    let first = Folder::read(demo).unwrap();
    first.remember();
    fs::write(demo.join("states/top.sls~"), "").unwrap();
    assert_eq!(is_modified(), Some(false));
    fs::write(root.join(".gitignore"), "*.key\n").unwrap();
    fs::write(demo.join("states/a.key"), "").unwrap();
    assert_eq!(is_modified(), Some(true));

    git(root, "commit -qm second --allow-empty");
    let foreign = Commit { id: "--all".into(), is_modified: false };
    let history =
        [first.commit.clone(), Some(foreign)].map(|commit| Revision { commit, ..Revision::default() });
    let Trees::Folder(sent) = Folder::read(demo).unwrap().trees(&history, None) else { panic!() };
    assert_eq!(sent.lineage.commits, [first.commit.unwrap().id]);
    assert_eq!(sent.lineage.contents, [first.contents.digest()]);
}
