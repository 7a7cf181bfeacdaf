//! What runs on this machine, and which of it is saltern's.

use std::{
    fmt, fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{disk::entries, facts::read};

pub const HOME: &str = "/opt/saltern";
const HEADER: &str = "# Managed by saltern.";
pub const UNITS: &str = "/etc/systemd/system";
/// Programs and units that would fight saltern's over the same sockets, folders and rules.
const RIVALS: [&str; 11] = [
    "containerd",
    "docker",
    "dockerd",
    "crio",
    "kubelet",
    "kube-proxy",
    "k3s",
    "k3s-server",
    "k3s-agent",
    "rke2",
    "k0s",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    /// At most 15 bytes of it.
    pub name: String,
    /// Empty where it is not ours to see.
    pub program: PathBuf,
    /// It is saltern, or was installed by it.
    pub ours: bool,
}

impl Process {
    /// None once it has ended, reaped or not.
    pub fn with_id(id: i32) -> Option<Self> {
        let stat = read(format!("/proc/{id}/stat"));
        // The name is in brackets and may hold anything, brackets included.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = rest.split_whitespace();
        fields.next().filter(|&state| state != "Z")?;
        let program = fs::read_link(format!("/proc/{id}/exe")).unwrap_or_default();
        let home = fs::canonicalize(HOME).unwrap_or_else(|_| HOME.into());
        let is_saltern =
            program.file_name().is_some_and(|file| file.to_string_lossy().starts_with("saltern"));
        let ours = is_saltern || program.starts_with(home);
        Some(Self { id, parent: fields.next()?.parse().ok()?, name: name.into(), program, ours })
    }

    pub fn all() -> Vec<Self> {
        let ids = entries("/proc").into_iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok());
        ids.filter_map(Self::with_id).collect()
    }

    /// This process, its parent, and so on up.
    pub fn lineage() -> impl Iterator<Item = Self> {
        std::iter::successors(Self::with_id(std::process::id() as i32), |child| Self::with_id(child.parent))
    }

    pub fn has_socket(&self, inode: &str) -> bool {
        let socket = PathBuf::from(format!("socket:[{inode}]"));
        entries(format!("/proc/{}/fd", self.id))
            .iter()
            .any(|fd| fs::read_link(fd).is_ok_and(|open| open == socket))
    }

    /// `None` for one in a container, whose users are its own.
    pub fn user(&self) -> Option<u32> {
        fs::metadata(format!("/proc/{}", self.id))
            .ok()
            .map(|found| found.uid())
            .filter(|_| !self.is_contained())
    }

    fn is_contained(&self) -> bool {
        fs::read_link(format!("/proc/{}/ns/pid", self.id)).ok() != fs::read_link("/proc/self/ns/pid").ok()
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (process {})", self.name.escape_debug(), self.id)
    }
}

/// By the line that begins each of its units.
pub fn is_written_by_saltern(file: &Path) -> bool {
    let mut start = [0; HEADER.len()];
    file.is_file()
        && fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == HEADER.as_bytes()
}

pub fn is_enabled(unit: &str) -> bool {
    let target = if unit.ends_with(".socket") { "sockets" } else { "multi-user" };
    Path::new(UNITS).join(format!("{target}.target.wants")).join(unit).exists()
}

/// Each container runtime or kubelet that is not saltern's and runs, or would at the next boot.
pub fn rivals(processes: &[Process]) -> Vec<String> {
    let rival = |name: &str| {
        let runs = |process: &&Process| process.name == name && !process.ours && !process.is_contained();
        if let Some(process) = processes.iter().find(runs) {
            return Some(format!("{process} is running"));
        }
        let is_foreign = |unit: &String| {
            let local = Path::new(UNITS).join(unit);
            let is_masked = fs::read_link(&local).is_ok_and(|target| target == Path::new("/dev/null"));
            is_enabled(unit) && !is_masked && !is_written_by_saltern(&local)
        };
        let unit = ["service", "socket"].map(|kind| format!("{name}.{kind}")).into_iter().find(is_foreign)?;
        Some(format!("{unit} is enabled"))
    };
    RIVALS.into_iter().filter_map(rival).collect()
}
