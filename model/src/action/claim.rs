//! What a state fully manages. Each such thing has one owner on a node.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Action;

/// The last file in order wins, and distributions number theirs up to 99.
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/zz-saltern.conf";
pub const MODULES_FILE: &str = "/etc/modules-load.d/saltern.conf";
pub const HOSTS_FILE: &str = "/etc/hosts";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Path(PathBuf),
    Unit(String),
    Sysctl(String),
    Mount(PathBuf),
    User(String),
    Group(String),
}

impl Claim {
    pub fn path(path: impl AsRef<Path>) -> Self {
        Self::Path(normal_path(path.as_ref()))
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "the path {}", path.display()),
            Self::Unit(unit) => write!(f, "the unit {unit}"),
            Self::Sysctl(key) => write!(f, "the sysctl {key}"),
            Self::Mount(path) => write!(f, "the mount point {}", path.display()),
            Self::User(name) => write!(f, "the user {name}"),
            Self::Group(name) => write!(f, "the group {name}"),
        }
    }
}

impl Action {
    /// What no other state on the node may also manage. Partial edits claim nothing.
    pub fn claims(&self) -> Vec<Claim> {
        let claim = match self {
            // This is how Salt's users set the owner or mode of a file that something else writes.
            Self::FileManaged(file) if !file.replace && !file.has_content => return Vec::new(),
            Self::FileManaged(file) if file.merge_if_exists => return Vec::new(),
            Self::FileManaged(file) => Claim::path(&file.name),
            Self::FileDirectory(directory) => Claim::path(&directory.name),
            Self::FileSymlink(link) => Claim::path(&link.name),
            Self::FileAbsent(file) => Claim::path(&file.name),
            Self::FileCopy(copy) if copy.force && !copy.subdir => Claim::path(&copy.name),
            Self::FileRecurse(tree) if tree.include_pat.is_empty() && tree.exclude_pat.is_empty() => {
                let in_reach =
                    |file: &&String| tree.maxdepth.is_none_or(|max| file.matches('/').count() <= max);
                return tree
                    .files
                    .iter()
                    .filter(in_reach)
                    .map(|file| Claim::path(tree.name.join(file)))
                    .collect();
            }
            Self::ServiceRunning(service) => Claim::Unit(unit_name(&service.name)),
            Self::ServiceDead(service) => Claim::Unit(unit_name(&service.name)),
            Self::SysctlPresent(sysctl) => Claim::Sysctl(sysctl_key(&sysctl.name)),
            Self::MountMounted(mount) => Claim::Mount(normal_path(&mount.name)),
            Self::MountUnmounted(mount) => Claim::Mount(normal_path(&mount.name)),
            Self::UserPresent(user) => Claim::User(user.name.clone()),
            Self::UserAbsent(user) => Claim::User(user.name.clone()),
            Self::GroupPresent(group) => Claim::Group(group.name.clone()),
            Self::GroupAbsent(group) => Claim::Group(group.name.clone()),
            Self::BundleInstalled(binary) => Claim::path(&binary.name),
            Self::PkiCertificate(pair) => return vec![Claim::path(&pair.name), Claim::path(&pair.key)],
            Self::PkiKubeconfig(kubeconfig) => Claim::path(&kubeconfig.name),
            Self::EtcdData(data) => Claim::path(&data.name),
            Self::NetworkBackends(backends) => Claim::path(&backends.name),
            Self::NetworkFirewall(firewall) => Claim::path(&firewall.name),
            _ => return Vec::new(),
        };
        vec![claim]
    }

    /// The file in which it keeps lines of its own, beside those of others.
    pub fn shared_file(&self) -> Option<&Path> {
        match self {
            Self::SysctlPresent(sysctl) => Some(sysctl.config.as_deref().unwrap_or(Path::new(SYSCTL_FILE))),
            Self::KmodPresent(kmod) if kmod.persist => Some(Path::new(MODULES_FILE)),
            Self::NetworkApiName(_) => Some(Path::new(HOSTS_FILE)),
            _ => None,
        }
    }
}

/// The path without `.`, `..` or doubled and trailing slashes. Links are not looked at.
pub fn normal_path(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            other => normal.push(other),
        }
    }
    normal
}

/// A unit's full name: `etcd` is `etcd.service`.
pub fn unit_name(name: &str) -> String {
    const KINDS: &[&str] = &[
        "service",
        "socket",
        "timer",
        "target",
        "path",
        "mount",
        "automount",
        "swap",
        "slice",
        "scope",
        "device",
    ];
    match name.rsplit_once('.') {
        Some((_, kind)) if KINDS.contains(&kind) => name.into(),
        _ => format!("{name}.service"),
    }
}

/// A sysctl's dotted name. As in sysctl.d(5), dots and slashes trade places if a slash comes first.
pub fn sysctl_key(name: &str) -> String {
    let swap = |character| match character {
        '/' => '.',
        '.' => '/',
        other => other,
    };
    match name.chars().find(|character| matches!(character, '.' | '/')) {
        Some('/') => name.trim_start_matches('/').chars().map(swap).collect(),
        _ => name.into(),
    }
}
