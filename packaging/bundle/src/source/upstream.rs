//! The projects' own releases, each held to the checksum published beside it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::Path,
};

use flate2::read::MultiGzDecoder;
use saltern_model::{
    bundle::{BINARIES, CRICTL, ETCDUTL, HELM},
    releases::{self, Release},
};
use url::Url;

use super::{Gathered, Job, programs};
use crate::{
    Arch, Version,
    download::Downloader,
    error::{Doing, Result},
};

/// One file of a release: a program, or a gzipped tar of several.
struct Asset {
    project: &'static str,
    version: Version,
    /// The URL, without its scheme, of the folder that holds `file` and `checksums`.
    folder: String,
    file: String,
    checksums: String,
}

fn assets(release: &Release, arch: Arch) -> Vec<Asset> {
    let Release { kubernetes, etcd, coredns, containerd, runc, cni, crictl, helm, .. } = *release;
    // A `*` in the name of the checksums stands for the file's own.
    let github = |project, repository: &str, version, file: String, checksums: &str| Asset {
        project,
        version,
        folder: format!("github.com/{repository}/releases/download/v{version}"),
        checksums: checksums.replace('*', &file),
        file,
    };
    let components = BINARIES.into_iter().filter(|(_, project)| *project == "kubernetes");
    let components = components.map(|(name, project)| Asset {
        project,
        version: kubernetes,
        folder: format!("dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}"),
        file: name.to_owned(),
        checksums: format!("{name}.sha256"),
    });
    // containerd's static build, as its other one needs a newer glibc than some servers have.
    let containerd_file = format!("containerd-static-{containerd}-linux-{arch}.tar.gz");
    let cni_file = format!("cni-plugins-linux-{arch}-v{cni}.tgz");
    let coredns_file = format!("coredns_{coredns}_linux_{arch}.tgz");
    let crictl_file = format!("crictl-v{crictl}-linux-{arch}.tar.gz");
    let helm_file = format!("helm-v{helm}-linux-{arch}.tar.gz");
    let others = [
        github("etcd", "etcd-io/etcd", etcd, format!("etcd-v{etcd}-linux-{arch}.tar.gz"), "SHA256SUMS"),
        github("containerd", "containerd/containerd", containerd, containerd_file, "*.sha256sum"),
        github("runc", "opencontainers/runc", runc, format!("runc.{arch}"), "runc.sha256sum"),
        github("cni", "containernetworking/plugins", cni, cni_file, "*.sha256"),
        github("coredns", "coredns/coredns", coredns, coredns_file, "*.sha256"),
        github("crictl", "kubernetes-sigs/cri-tools", crictl, crictl_file, "*.sha256"),
        Asset {
            project: "helm",
            version: helm,
            folder: "get.helm.sh".into(),
            checksums: format!("{helm_file}.sha256"),
            file: helm_file,
        },
    ];
    components.chain(others).collect()
}

pub fn gather(job: &Job, mirror: Option<&Url>, etcd: Option<Version>) -> Result<Gathered> {
    let wanted = job.recipe.kubernetes.unwrap_or(releases::DEFAULT.minor());
    let row = Release::of(wanted)?;
    let release = Release { kubernetes: wanted.resolve()?, etcd: etcd.unwrap_or(row.etcd), ..*row };
    let downloader = Downloader::new(&job.recipe.proxies)?;
    let base = mirror.map_or("https:/", |mirror| mirror.as_str().trim_end_matches('/'));
    let download = job.scratch.join("download");
    let mut versions = BTreeMap::new();
    for Asset { project, version, folder, file, checksums } in assets(&release, job.recipe.arch) {
        (job.progress)(&format!("Downloading {file}"));
        downloader.save(
            &format!("{base}/{folder}/{file}"),
            &format!("{base}/{folder}/{checksums}"),
            &download,
        )?;
        match file.split_once('.') {
            Some(_) if file.ends_with("gz") => unpack(&download, project, job.scratch),
            Some((program, _arch)) => fs::rename(&download, job.scratch.join(program)),
            None => fs::rename(&download, job.scratch.join(&file)),
        }
        .doing("unpack", Path::new(&file))?;
        versions.insert(project.to_owned(), version);
    }
    Ok(Gathered { folders: vec![job.scratch.to_owned()], libraries: Vec::new(), versions })
}

/// Takes a project's programs out of its archive by name. The archive's own paths are not followed.
fn unpack(archive: &Path, project: &str, into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(MultiGzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let wanted = programs()
            .chain([ETCDUTL, CRICTL, HELM])
            .find(|(name, owner)| *owner == project && path.ends_with(name));
        if let Some((name, _)) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            io::copy(&mut entry, &mut File::create(into.join(name))?)?;
        }
    }
    Ok(())
}
