use saltern_model::{
    Role, Roles,
    bundle::{BINARIES, Blob, Image},
    releases,
};
use saltern_pillar::node::placeholder;

use std::path::PathBuf;

use super::{check::check_skew, *};
use crate::ledger::upgrade::Set;

const RELEASES: [&str; 5] = ["1.33.4", "1.33.9", "1.34.3", "1.35.0", "1.33.1"];

/// A bundle whose every file is its own.
fn manifest(kubernetes: &str) -> Manifest {
    let mut manifest = placeholder::manifest(&config::parse("", "").unwrap().config);
    manifest.versions.extend([("kubernetes".into(), kubernetes.into()), ("etcd".into(), "3.6.5".into())]);
    manifest.binaries.values_mut().for_each(|blob| blob.digest = Digest::of(kubernetes));
    manifest
        .images
        .insert("coredns".into(), Image { reference: format!("dns:{kubernetes}"), blob: Blob::default() });
    manifest
}

fn read(id: Digest) -> Result<Manifest> {
    Ok(manifest(RELEASES.into_iter().find(|release| Digest::of(release) == id).unwrap()))
}

fn set(release: &str) -> Set {
    [("amd64".to_owned(), Digest::of(release))].into()
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn mixed(progress: &Progress, node: &str, roles: &Roles) -> Manifest {
    progress.manifest(Host { name: &name(node), arch: "amd64", roles }, |id| read(id.unwrap())).unwrap()
}

/// The binaries that the node has from 1.34.3.
fn new_on(progress: &Progress, node: &str, roles: &Roles) -> Vec<String> {
    let binaries = mixed(progress, node, roles).binaries.into_iter();
    binaries.filter(|(_, blob)| blob.digest == Digest::of("1.34.3")).map(|(name, _)| name).collect()
}

#[test]
fn a_patch_or_the_next_minor_is_allowed_and_nothing_else() {
    let refusal = |project, from, to| skew::check(project, from, to).err().map(|error| error.to_string());
    for to in ["1.33.4", "1.33.9", "1.33.1", "1.34.0"] {
        assert_eq!(refusal("kubernetes", "1.33.4", to), None);
    }
    assert!(refusal("kubernetes", "1.33.4", "1.35.0").unwrap().contains("upgrade to 1.34 first"));
    assert!(refusal("kubernetes", "1.34.3", "1.33.9").unwrap().contains("cannot go back"));
    assert!(refusal("etcd", "3.6.5", "3.5.30").unwrap().contains("cannot go back"));
    assert!(refusal("etcd", "3.5.30", "3.6.5").unwrap().contains("--etcd 3.5.32"));
    assert!(refusal("etcd", "3.6.10", "3.7.3").unwrap().contains("--etcd 3.6.11"));
    assert!(refusal("etcd", "3.5.33", "3.7.3").unwrap().contains("upgrade to 3.6 first"));
    for (from, to) in [("3.5.32", "3.6.5"), ("3.6.5", "3.6.16"), ("3.6.11", "3.7.0")] {
        assert_eq!(refusal("etcd", from, to), None);
    }
}

#[test]
fn each_row_of_the_table_leads_to_the_next() {
    // saltern 0.1.0's default bundles had this etcd.
    let mut etcd = "3.6.5".to_owned();
    for (from, to) in releases::RELEASES.iter().zip(&releases::RELEASES[1..]) {
        skew::check("kubernetes", &from.kubernetes.to_string(), &to.kubernetes.to_string()).unwrap();
        for before in [etcd, from.etcd.to_string()] {
            skew::check("etcd", &before, &to.etcd.to_string()).unwrap();
        }
        etcd = to.etcd.to_string();
    }
}

#[test]
fn an_unfinished_upgrade_is_judged_by_its_oldest_and_its_newest_part() {
    let mut progress = Progress::new(set("1.33.4"), PathBuf::new());
    let allows = |progress: &Progress, to| check_skew(progress, &manifest(to), read).is_ok();
    progress.settle(Part::Etcd, &set("1.34.3"));
    assert!(allows(&progress, "1.33.4"), "until an API server has moved, there is a way back");
    progress.shift(&name("cp1"), Part::ApiServer, Digest::of("1.34.3"));
    assert!(allows(&progress, "1.34.3") && !allows(&progress, "1.33.9"));
    progress.settle(Part::ApiServer, &set("1.34.3"));
    assert!(!allows(&progress, "1.35.0"), "the kubelets are still on 1.33");
}

#[test]
fn a_node_has_what_it_was_given_and_a_joiner_what_all_have() {
    let (all, worker) = (Roles::from(Role::ALL), Roles::from([Role::Worker]));
    let mut progress = Progress::new(set("1.33.4"), PathBuf::new());
    assert!(new_on(&progress, "cp1", &all).is_empty());

    progress.settle(Part::Etcd, &set("1.34.3"));
    progress.shift(&name("cp1"), Part::ApiServer, Digest::of("1.34.3"));
    assert_eq!(new_on(&progress, "cp1", &all), ["etcd", "etcdctl", "kube-apiserver"]);
    assert_eq!(new_on(&progress, "joiner", &all), ["etcd", "etcdctl"]);
    let versions = mixed(&progress, "cp1", &all).versions;
    assert_eq!([&versions["kube-apiserver"], &versions["kube-scheduler"]], ["1.34.3", "1.33.4"]);

    progress.settle(Part::ApiServer, &set("1.34.3"));
    progress.settle(Part::Controllers, &set("1.34.3"));
    assert_eq!(mixed(&progress, "w1", &worker), manifest("1.33.4"));
    progress.shift(&name("cp1"), Part::Kubelet, Digest::of("1.34.3"));
    assert_eq!(new_on(&progress, "cp1", &all).len(), BINARIES.len());
    assert!(!progress.is_done(Part::Kubelet, &set("1.34.3")));
}

#[test]
fn coredns_changes_only_once_every_node_has_its_image() {
    let mut progress = Progress::new(set("1.33.4"), PathBuf::new());
    let images = |progress: &Progress| {
        let images = mixed(progress, "w1", &[Role::Worker].into()).images;
        (
            images["coredns"].reference.clone(),
            images.values().filter(|it| it.reference.starts_with("dns:")).count(),
        )
    };
    progress.shift(&name("w1"), Part::Kubelet, Digest::of("1.34.3"));
    assert_eq!(images(&progress), ("dns:1.33.4".into(), 2));
    progress.settle(Part::Kubelet, &set("1.34.3"));
    assert_eq!(images(&progress), ("dns:1.34.3".into(), 2));
}

#[test]
fn a_binary_is_refused_beforehand_if_one_node_has_too_old_a_glibc() {
    let directory = tempfile::TempDir::new().unwrap();
    crate::initialize(directory.path()).unwrap();
    let store = crate::store::Sqlite::open(&crate::store_path(directory.path())).unwrap();
    let ledger = crate::ledger::Ledger::load(Arc::new(store)).unwrap();
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let binaries = [(arch, std::fs::read("/proc/self/exe").unwrap())].into();
    let check = |glibc: &str| {
        let facts =
            saltern_model::Facts { arch: arch.into(), glibc_version: glibc.into(), ..Default::default() };
        let record = crate::ledger::Record { facts, stage: saltern_api::Stage::Joined, ..Default::default() };
        ledger.write().put_node(&name("w1"), Default::default(), record, Vec::new()).unwrap();
        binary::check_nodes(&ledger.read(), &binaries)
    };
    assert!(check("2.17").unwrap_err().to_string().contains("and w1 has 2.17"));
    check("2.99").unwrap();
}
