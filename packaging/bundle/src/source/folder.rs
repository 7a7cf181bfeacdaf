//! A folder of programs that the operator gathered.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    process::{Command, Stdio},
};

use saltern_model::bundle::{CRICTL, HELM};

use super::{Gathered, Job, library_folders, programs};
use crate::{
    Arch, Version,
    error::{Doing, Error, Result},
};

const VERSIONS: &str = "versions.json";

/// For each project, a program that tells its version when given `--version`.
const SPEAKERS: [(&str, &str); 6] = [
    ("kubernetes", "kubelet"),
    ("etcd", "etcd"),
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("cni", "bridge"),
    ("coredns", "coredns"),
];

pub fn gather(job: &Job, folder: &Path) -> Result<Gathered> {
    let arch = job.recipe.arch;
    fs::read_dir(folder).doing("read the folder", folder)?;
    let missing = programs().map(|(name, _)| name.to_owned()).filter(|name| !folder.join(name).is_file());
    let names: Vec<_> = missing.collect();
    if !names.is_empty() {
        return Err(Error::Incomplete { path: folder.to_owned(), names });
    }

    let stated = stated_versions(&folder.join(VERSIONS))?;
    let mut versions = BTreeMap::new();
    let tools = [CRICTL, HELM].into_iter().filter(|(name, _)| folder.join(name).is_file());
    for (project, speaker) in SPEAKERS.into_iter().chain(tools.map(|(name, project)| (project, name))) {
        let speaker = folder.join(speaker);
        let version = stated.get(project).copied().or_else(|| ask_version(&speaker, arch));
        let version = version.ok_or_else(|| Error::Unfit {
            path: speaker,
            reason: format!(
                r#"it does not tell its version here; put {{"{project}": "X.Y.Z"}} in {VERSIONS}"#
            ),
        })?;
        if let Some(wanted) = job.recipe.kubernetes.filter(|v| project == "kubernetes" && !v.accepts(version))
        {
            let folder = folder.display();
            let reason = format!("{folder} holds Kubernetes {version}, not {wanted}: change one of the two");
            return Err(Error::Recipe(reason));
        }
        versions.insert(project.to_owned(), version);
    }

    let mut libraries = vec![folder.join("lib")];
    if arch == Arch::HOST {
        libraries.extend(library_folders(Path::new("/"), arch));
    }
    Ok(Gathered { folders: vec![folder.to_owned()], libraries, versions })
}

fn stated_versions(path: &Path) -> Result<BTreeMap<String, Version>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        text => serde_json::from_slice(&text.doing("read", path)?).map_err(|error| Error::Unfit {
            path: path.to_owned(),
            reason: format!(r#"{error}; write it as {{"kubernetes": "1.34.3", "etcd": "3.6.5"}}"#),
        }),
    }
}

fn ask_version(program: &Path, arch: Arch) -> Option<Version> {
    if arch != Arch::HOST {
        return None;
    }
    let question = if program.ends_with(HELM.0) { "version" } else { "--version" };
    let output = Command::new(program).arg(question).stdin(Stdio::null()).output().ok()?;
    let said = [output.stdout, output.stderr].concat();
    Version::find_in(String::from_utf8_lossy(&said).lines().next()?).filter(|_| output.status.success())
}
