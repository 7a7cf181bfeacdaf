//! Checks what the config passes to other programs against the versions that will get it.
//!
//! This is apart from `parse`, since a config that was once adopted must always open. Fields are held
//! to a table, as the programs ignore those that they do not know. Flags and feature gates are put to
//! the bundle's own programs, which are right for any version.

mod fields;
mod flags;
mod tables;
#[cfg(test)]
mod tests;

use std::io;

use saltern_model::{
    Component, Version,
    bundle::Manifest,
    releases::{Release, Wanted},
};

use super::{Problem, Problems, field::Field, read};

/// Runs one of a bundle's programs, and gives all that it printed.
pub type Run<'a> = &'a mut dyn FnMut(&str, &[String]) -> io::Result<String>;

/// Gives the notes. With no bundle, the versions are those that the config asks for, or any supported.
pub fn check(
    file_name: &str,
    text: &str,
    bundle: Option<(&Manifest, Run)>,
) -> Result<Vec<Problem>, Problems> {
    let ((), notes) = read::with_root(file_name, text, |root| {
        root.forget_notes();
        let kubernetes = root.get("kubernetes");
        let (version, containerd) = match &bundle {
            Some((manifest, _)) => (manifest.version("kubernetes"), manifest.version("containerd")),
            None => (asked_version(&kubernetes), None),
        };
        let nodes = root.get("nodes").entries().into_iter().map(|(_, node)| node);
        let layers: Vec<_> = [root.get("nodeDefaults")].into_iter().chain(nodes).collect();
        let kubelets: Vec<_> = [&kubernetes].into_iter().chain(&layers).map(|it| it.get("kubelet")).collect();

        let configs = |sections: &[Field<'_>], table, version| {
            let checker = fields::Checker::new(table, version);
            sections.iter().for_each(|section| checker.check(&section.get("config")));
        };
        let runtimes: Vec<_> = layers.iter().map(|layer| layer.get("containerd")).collect();
        configs(&kubelets, &tables::KUBELET, version);
        configs(&[kubernetes.get("proxy")], &tables::KUBE_PROXY, version);
        configs(&runtimes, &tables::CONTAINERD, containerd);
        runtimes.iter().for_each(|runtime| check_mirrors(&runtime.get("config"), containerd));

        let given = [
            (Component::ApiServer, vec![kubernetes.get("apiServer")]),
            (Component::ControllerManager, vec![kubernetes.get("controllerManager")]),
            (Component::Scheduler, vec![kubernetes.get("scheduler")]),
            (Component::Etcd, vec![kubernetes.get("etcd")]),
            (Component::KubeProxy, vec![kubernetes.get("proxy")]),
            (Component::Kubelet, kubelets),
        ];
        let given = given.map(|(component, sections)| flags::Given::read(component, &sections));
        match bundle {
            Some((manifest, run)) => given.iter().for_each(|given| given.check(manifest, run)),
            None => {
                if let Some(first) = given.iter().find_map(flags::Given::first) {
                    first.note("flags and feature gates were not checked", "name a bundle with --bundle");
                }
            }
        }
    })?;
    Ok(notes)
}

fn asked_version(kubernetes: &Field) -> Option<Version> {
    let field = kubernetes.get("version");
    let wanted: Wanted = field.text()?.trim().parse().ok()?;
    if let Err(reason) = Release::of(wanted) {
        field.note("saltern makes no bundle of this version", reason.0);
    }
    wanted.resolve().ok()
}

/// These two releases put their default `config_path` back, and then refuse it beside `mirrors`.
fn check_mirrors(config: &Field, containerd: Option<Version>) {
    let mirrors = config.get("plugins").get("io.containerd.grpc.v1.cri").get("registry").get("mirrors");
    if let Some(version @ Version(2, 2, 0 | 1)) = containerd.filter(|_| !mirrors.entries().is_empty()) {
        mirrors.fail(
            format!("containerd {version} starts no pod when it has this setting"),
            "list the mirrors in the section `registries`, or upgrade to a bundle with containerd 2.3",
        );
    }
}
