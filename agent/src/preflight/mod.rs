//! Whether this machine can become the node that it is meant to be. Nothing here changes anything.

mod judge;
mod kernel;
mod obstacles;
pub(crate) mod processes;
mod snapshot;
pub mod ssh;
#[cfg(test)]
mod tests;

pub use saltern_model::Expectation;
use serde::Serialize;
use snapshot::Snapshot;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// One of [`CHECKS`].
    pub check: &'static str,
    pub problem: String,
    pub remedy: String,
}

/// Gives each problem with its remedy.
type Judge = fn(&Snapshot, &Expectation) -> Vec<(String, String)>;

const JUDGES: [(&str, Judge); 18] = [
    ("routes", judge::routes),
    ("ports", judge::ports),
    ("peers", judge::peers),
    ("accept-ra", judge::accept_ra),
    ("runtime", judge::runtime),
    ("cni-config", judge::cni_config),
    ("etcd-data", judge::etcd_data),
    ("firewalld", obstacles::firewalld),
    ("ufw", obstacles::ufw),
    ("selinux", obstacles::selinux),
    ("network-manager", obstacles::network_manager),
    ("tools", judge::tools),
    ("libraries", judge::libraries),
    ("cgroups", kernel::cgroups),
    ("kernel", kernel::features),
    ("disk", judge::disk),
    ("memory", judge::memory),
    ("clock", judge::clock),
];

/// The names that `--skip-check` takes.
pub const CHECKS: [&str; JUDGES.len()] = {
    let mut names = [""; JUDGES.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = JUDGES[index].0;
        index += 1;
    }
    names
};

/// Every finding at once. Blocks for less than a second unless a peer is silent, and needs root to see all.
pub fn check(expected: &Expectation) -> Vec<Finding> {
    findings(&Snapshot::take(expected), expected)
}

fn findings(machine: &Snapshot, expected: &Expectation) -> Vec<Finding> {
    let run = |(check, judge): (&'static str, Judge)| {
        judge(machine, expected).into_iter().map(move |(problem, remedy)| Finding { check, problem, remedy })
    };
    JUDGES.into_iter().flat_map(run).collect()
}

/// The verdict of a check that has at most one thing to say.
fn when(found: bool, problem: impl Into<String>, remedy: impl Into<String>) -> Vec<(String, String)> {
    Vec::from_iter(found.then(|| (problem.into(), remedy.into())))
}

/// The leading numbers of a version such as `5.14.0-427.el9`, for comparing.
fn version(text: &str) -> Vec<u32> {
    text.split(|character: char| !character.is_ascii_digit())
        .map_while(|part| part.parse().ok())
        .take(3)
        .collect()
}

/// A folder's entries in order; none if it cannot be read.
pub(crate) fn entries(folder: impl AsRef<std::path::Path>) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
