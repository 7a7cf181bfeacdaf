//! conda-forge and Debian, through their own clients. Nothing is installed on this host.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use saltern_model::releases::{self, RELEASES, Wanted};
use url::Url;

use super::{Gathered, Job, library_folders};
use crate::{
    Arch, Version,
    error::{Doing, Error, Result},
    proxies::mask_passwords,
};

const DEFAULT_SUITE: &str = "forky";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// It has what a partial suite, such as experimental, lacks. The plugins are the newer of its and the
/// chosen suite's: trixie's `portmap` predates nftables, and nodes have no iptables.
const BASE_SUITE: &str = "forky";
const PLUGINS: &str = "containernetworking-plugins";
const DEBS: [&str; 5] = ["containerd", "runc", "etcd-server", "etcd-client", "libc6"];

/// Keeps the host's hooks and pins out of our private state. Its proxies and credentials still apply.
const APT_CONF: &str = r#"
#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::CNF;
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
"#;

pub fn gather(job: &Job, suite: Option<&str>, mirror: Option<&Url>) -> Result<Gathered> {
    let suite = suite.unwrap_or(DEFAULT_SUITE);
    if suite.is_empty() || !suite.chars().all(|c| c.is_ascii_lowercase()) {
        return Err(Error::Recipe(format!(
            "{suite:?} is not a Debian suite: use trixie, forky or experimental"
        )));
    }
    let archive = mirror.map(Url::to_string).or_else(host_archive).ok_or_else(|| {
        Error::Recipe(
            "apt on this host has no Debian archive among its sources: name one with --mirror".into(),
        )
    })?;

    (job.progress)("Fetching Kubernetes, CoreDNS and Helm from conda-forge");
    let conda = job.scratch.join("conda");
    create_environment(job, &conda)?;

    (job.progress)(&format!("Fetching containerd, runc, etcd and the CNI plugins from Debian {suite}"));
    let (debs, debian) = (download_debs(job, &archive, suite)?, job.scratch.join("debian"));
    for deb in files_in(&debs)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(&debian))?;
    }

    let records = conda.join("conda-meta");
    let mut versions = BTreeMap::new();
    for (project, folder, package) in [
        ("kubernetes", &records, "kubernetes-server-"),
        ("coredns", &records, "coredns-"),
        ("helm", &records, "kubernetes-helm-"),
        ("containerd", &debs, "containerd_"),
        ("runc", &debs, "runc_"),
        ("etcd", &debs, "etcd-server_"),
        ("cni", &debs, PLUGINS),
    ] {
        versions.insert(project.to_owned(), version_of(package, folder)?);
    }
    let mut folders = vec![conda.join("bin")];
    folders.extend(["usr/bin", "usr/sbin", "usr/lib/cni", "usr/libexec/cni"].map(|path| debian.join(path)));
    // conda's programs look in their environment first, through their RPATH.
    let libraries = [vec![conda.join("lib")], library_folders(&debian, job.recipe.arch)].concat();
    Ok(Gathered { folders, libraries, versions })
}

fn create_environment(job: &Job, prefix: &Path) -> Result<()> {
    let platform = match job.recipe.arch {
        Arch::Amd64 => "linux-64",
        Arch::Arm64 => "linux-aarch64",
    };
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
    micromamba.args(["--platform", platform, "--prefix"]).arg(prefix).args(["coredns", "kubernetes-helm=4"]);
    let versions = match job.recipe.kubernetes {
        Some(exact @ Wanted { patch: Some(_), .. }) => format!("=={exact}"),
        Some(minor) => format!("={minor}"),
        // conda-forge may be behind the table.
        None => {
            let Version(major, minor, _) = releases::DEFAULT.kubernetes;
            format!(">={},<{major}.{}", RELEASES[0].minor(), minor + 1)
        }
    };
    micromamba.args(["server", "node", "client"].map(|part| format!("kubernetes-{part}{versions}")));
    job.recipe.proxies.pass_to(&mut micromamba);
    run(&mut micromamba).map(drop)
}

/// Returns the folder that holds the packages. apt checks them against Debian's signature.
fn download_debs(job: &Job, archive: &str, suite: &str) -> Result<PathBuf> {
    let state = job.scratch.join("apt");
    for folder in ["lists/partial", "cache/archives/partial", "empty", "debs"].map(|name| state.join(name)) {
        fs::create_dir_all(&folder).doing("create", &folder)?;
    }
    let mut sources =
        [suite, BASE_SUITE].map(|s| format!("deb [signed-by={KEYRING}] {archive} {s} main\n")).to_vec();
    sources.dedup();
    let pins = [(PLUGINS, BASE_SUITE), ("*", suite)]
        .map(|(package, suite)| format!("Package: {package}\nPin: release {suite}\nPin-Priority: 990\n\n"));
    for (name, text) in [
        ("sources.list", sources.concat().as_str()),
        ("pins", pins.concat().as_str()),
        ("apt.conf", APT_CONF),
        ("nothing", ""),
    ] {
        fs::write(state.join(name), text).doing("write in", &state)?;
    }

    let apt_get = |verb: &str| {
        let mut apt = Command::new("apt-get");
        apt.current_dir(state.join("debs")).args(["-qq", "-c"]).arg(state.join("apt.conf"));
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::Preferences", "pins"),
            ("Dir::Etc::PreferencesParts", "empty"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "nothing"),
            ("Dir::Cache", "cache"),
        ] {
            apt.arg("-o").arg(format!("{option}={}", state.join(name).display()));
        }
        for option in ["APT::Architecture", "APT::Architectures"] {
            apt.arg("-o").arg(format!("{option}={}", job.recipe.arch));
        }
        job.recipe.proxies.pass_to(apt.arg(verb));
        apt
    };
    run(&mut apt_get("update"))?;
    run(apt_get("download").arg(PLUGINS).args(DEBS))?;
    Ok(state.join("debs"))
}

/// The Debian archive that this host's apt uses, whichever release it takes from there.
fn host_archive() -> Option<String> {
    let archives = |filter: &[&str]| {
        let format = ["indextargets", "--format", "$(REPO_URI)", "Component: main"];
        run(Command::new("apt-get").args(format).args(filter)).unwrap_or_default()
    };
    // Only lists that have been fetched tell their origin. Without any, the path has to do.
    let by_origin = archives(&["Origin: Debian", "Label: Debian"]).lines().next().map(str::to_owned);
    by_origin.or_else(|| {
        let usual = |uri: &&str| uri.ends_with("/debian/") || uri.ends_with("/debian.list/");
        archives(&["--no-release-info"]).lines().find(usual).map(str::to_owned)
    })
}

fn version_of(package: &str, folder: &Path) -> Result<Version> {
    let in_name = |path: &PathBuf| Version::find_in(path.file_name()?.to_str()?.strip_prefix(package)?);
    files_in(folder)?.iter().find_map(in_name).ok_or_else(|| {
        Error::Recipe(format!("the downloads hold no release of {package}*: try another --from"))
    })
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect()).doing("read", folder)
}

/// Runs a client and returns its output. A failure carries the last of what it said.
fn run(command: &mut Command) -> Result<String> {
    const LINES: usize = 15;
    let program = command.get_program().to_string_lossy().into_owned();
    let failure = |said: &str| Error::Tool { program: program.clone(), said: mask_passwords(said) };
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| failure(&format!("{error}. Is it installed, and on PATH?")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines: Vec<_> = said.trim().lines().collect();
    Err(failure(&lines[lines.len().saturating_sub(LINES)..].join("\n")))
}
